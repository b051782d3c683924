// Times EM passes of Armadillo's gmm_full from a given start.
// Usage: armadillo_pass FILE EVENTS VARIABLES COMPONENTS PASSES
// FILE holds float64 events, means and covariances. Prints the seconds and the log-likelihood.
#include <armadillo>
#include <fstream>

int main(int, char** argv) {
  const arma::uword n = atol(argv[2]), p = atol(argv[3]), k = atol(argv[4]), passes = atol(argv[5]);
  arma::mat events(p, n), means(p, k);
  arma::cube covariances(p, p, k);
  std::ifstream file(argv[1], std::ios::binary);
  file.read(reinterpret_cast<char*>(events.memptr()), 8 * events.n_elem);
  file.read(reinterpret_cast<char*>(means.memptr()), 8 * means.n_elem);
  file.read(reinterpret_cast<char*>(covariances.memptr()), 8 * covariances.n_elem);

  arma::gmm_full model;
  model.set_params(means, covariances, arma::rowvec(k, arma::fill::ones) / k);
  arma::wall_clock clock;
  clock.tic();
  if (!file || !model.learn(events, k, arma::eucl_dist, arma::keep_existing, 0, passes, 1e-10, false))
    return 1;
  const double seconds = clock.toc();
  printf("%.6f %.12e\n", seconds, model.sum_log_p(events));
}
