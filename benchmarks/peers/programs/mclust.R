# Answers the requests of benchmarks/peers/peer.py with mclust.
suppressMessages(library(mclust))
read <- function(name, ...) array(readBin(name, "double", prod(c(...))), c(...))

given_mixture <- function(model, p, k) {
  sigma <- read("covariances", p, p, k)
  variance <- list(modelName = model, d = p, G = k, sigma = sigma)
  if (p == 1) {
    variance$sigmasq <- if (model == "E") sigma[1] else c(sigma)
  } else if (model == "VVV") {
    variance$cholsigma <- array(apply(sigma, 3, chol), c(p, p, k))
  } else if (model == "EEE") {
    variance$Sigma <- sigma[, , 1]
    variance$cholSigma <- chol(sigma[, , 1])
  } else {
    diagonals <- apply(sigma, 3, diag)
    variance$scale <- exp(colMeans(log(diagonals)))
    variance$shape <- sweep(diagonals, 2, variance$scale, "/")
  }
  list(pro = c(read("proportions", k)), mean = drop(read("means", p, k)), variance = variance)
}

best_fit <- function(events, model, counts, control, starts) {
  best <- list(bic = -Inf, loglik = -Inf)
  for (start in seq_len(starts)) {
    # Only the subset varies between runs: by default it is of 2,000 events, or else all.
    subset <- if (start > 1) sample(NROW(events), min(2000, NROW(events) %/% 2))
    fit <- Mclust(events, counts, model, control = control,
                  initialization = list(subset = subset), verbose = FALSE)
    if (!is.null(fit) && fit$bic > best$bic) best <- fit
  }
  best
}

requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  words <- strsplit(line, " ")[[1]]
  task <- words[1]
  numbers <- as.list(setNames(as.numeric(words[3:8]), c("n", "p", "k", "iterations", "tol", "starts")))
  with(numbers, {
    model <- if (p == 1) c(full = "V", diag = "V", tied = "E") else c(full = "VVV", diag = "VVI", tied = "EEE")
    model <- unname(model[words[2]])
    events <- drop(t(read("events", p, n)))
    mixture <- given_mixture(model, p, k)
    # mclust's tolerance is relative to the log-likelihood, which is about 1.5 p for each event.
    control <- if (tol > 0) emControl(tol = tol / (1.5 * p), itmax = iterations) else emControl()
    set.seed(0)
    started <- Sys.time()
    result <- switch(task,
      passes = em(events, model, mixture, control = emControl(tol = 0, itmax = iterations), warn = FALSE),
      fit = best_fit(events, model, k, control, starts),
      select = best_fit(events, model, seq_len(k), control, starts),
      logpdf = list(loglik = sum(dens(events, model, mixture, logarithm = TRUE))),
      predict = list(map(estep(events, model, mixture)$z)),
      sample = list(sim(model, mixture, n)))
    seconds <- as.numeric(Sys.time() - started, units = "secs")
    likelihood <- if (is.null(result$loglik) || is.na(result$loglik)) NaN else result$loglik
    shares <- result$parameters$pro
    cat(sprintf("%.9f\n%.15e %.9e %d\n", seconds, likelihood, min(shares, 1, na.rm = TRUE), length(shares)))
    flush(stdout())
  })
}
