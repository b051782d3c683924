"""Answers the requests of benchmarks/peers/peer.py with scikit-learn, or gmmx in float32."""

import sys
import time
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture


def given_mixture(form, p, k):
    precisions = np.linalg.inv(np.fromfile("covariances").reshape(k, p, p))
    packed = {"full": precisions, "diag": precisions.diagonal(0, 1, 2), "tied": precisions[0]}
    return {
        "weights_init": np.fromfile("proportions"),
        "means_init": np.fromfile("means").reshape(k, p),
        "precisions_init": packed[form],
    }


def answer(make, events, task, form, k, iterations, tol, starts):
    """The seconds, and the model that they gave."""
    given = given_mixture(form, events.shape[1], k)
    effort = {"max_iter": iterations, "tol": tol} if tol else {}
    if task in ("fit", "select"):
        counts = range(1 if task == "select" else k, k + 1)
        models = [
            make(count, covariance_type=form, random_state=seed, **effort)
            for count in counts
            for seed in range(starts)
        ]
        started = time.perf_counter()
        fits = [model.fit(events) for model in models]
        np.asarray(fits[-1].weights_)  # JAX computes only once asked for the result.
        best = min(fits, key=lambda fit: fit.bic(events)) if len(fits) > 1 else fits[0]
        return time.perf_counter() - started, best

    model = make(k, covariance_type=form, tol=0, max_iter=iterations, **given)
    if task != "passes":
        model.max_iter = 1  # Only a fit makes a model that can score.
        model.fit(events[:20_000])
    call = {
        "passes": lambda: model.fit(events).weights_,
        "logpdf": lambda: np.asarray(model.score_samples(events)),
        "predict": lambda: np.asarray(model.predict(events)),
        "sample": lambda: model.sample(len(events)),
    }[task]
    started = time.perf_counter()
    call()
    return time.perf_counter() - started, model


def serve(make, precision):
    for line in sys.stdin:
        task, form, n, p, k, iterations, tol, starts = line.split()
        events = np.fromfile("events").reshape(int(n), int(p)).astype(precision)
        effort = int(iterations), float(tol), int(starts)
        seconds, model = answer(make, events, task, form, int(k), *effort)
        print(seconds, flush=True)
        log_likelihood = np.asarray(model.score_samples(events), dtype=float).sum()
        print(log_likelihood, np.min(model.weights_), len(model.weights_), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "gmmx":
        from gmmx import GaussianMixtureSKLearn

        serve(GaussianMixtureSKLearn, np.float32)
    else:
        serve(GaussianMixture, np.float64)
