// Answers the requests of benchmarks/peers/peer.py with Armadillo's gmm_full and gmm_diag.
#include <armadillo>
#include <fstream>
#include <iostream>

template <typename Array> Array read(const char* name, Array array) {
  std::ifstream(name, std::ios::binary).read(reinterpret_cast<char*>(array.memptr()), 8 * array.n_elem);
  return array;
}

template <typename Model, typename Covariances>
void answer(const std::string& task, const arma::mat& events, const Covariances& covariances,
            arma::uword k, int iterations, int starts) {
  Model model;
  model.set_params(read("means", arma::mat(events.n_rows, k)), covariances,
                   read("proportions", arma::rowvec(k)));
  arma::arma_rng::set_seed(0);
  arma::wall_clock clock;
  double seconds = 0, best = -arma::datum::inf;
  for (int start = 0; start < starts; ++start) {
    bool fitted = true;
    using Mode = const arma::gmm_seed_mode&;
    Mode seeds = start ? Mode(arma::random_subset) : Mode(arma::static_spread);
    arma::mat values;
    arma::umat labels;
    clock.tic();
    if (task == "passes")
      fitted = model.learn(events, k, arma::eucl_dist, arma::keep_existing, 0, iterations, 1e-10, false);
    if (task == "fit")
      fitted = model.learn(events, k, arma::maha_dist, seeds, 10, iterations, 1e-10, false);
    if (task == "logpdf") values = model.log_p(events);
    if (task == "predict") labels = model.assign(events, arma::prob_dist);
    if (task == "sample") values = model.generate(events.n_cols);
    seconds += clock.toc();
    if (start == starts - 1) std::cout << seconds << std::endl;
    if (fitted) best = std::max(best, model.sum_log_p(events));
  }
  printf("%.15e %.9e %d\n", best, k == model.n_gaus() ? model.hefts.min() : 0.0, int(k));
  fflush(stdout);
}

int main() {
  std::string task, form;
  arma::uword n, p, k;
  int iterations, starts;
  double tol;  // Armadillo has none: it stops at the rounding error.
  while (std::cin >> task >> form >> n >> p >> k >> iterations >> tol >> starts) {
    const arma::mat events = read("events", arma::mat(p, n));
    const arma::cube matrices = read("covariances", arma::cube(p, p, k));
    arma::mat variances(p, k);
    for (arma::uword component = 0; component < k; ++component)
      variances.col(component) = matrices.slice(component).diag();
    if (form == "full")
      answer<arma::gmm_full>(task, events, matrices, k, iterations, starts);
    else
      answer<arma::gmm_diag>(task, events, variances, k, iterations, starts);
  }
}
