"""The search and its parts."""

import fastpem


class Dijets:
    params = (1_000, 30_000)
    param_names = ("observed events",)

    def setup(self, n_observed):
        self.simulation, self.data, _ = fastpem.datasets.dijets(10 * n_observed, n_observed, rng=0)
        self.background = fastpem.search(self.simulation, self.data, n_toys=2, rng=0).background

    def time_fit_background(self, n_observed):
        fastpem.fit_background(self.simulation, rng=0)

    def time_fit_signal(self, n_observed):
        fastpem.fit_signal(self.data, self.background, rng=0)

    def time_fit_joint(self, n_observed):
        fastpem.fit_joint(self.simulation, self.data, rng=0)

    def time_search_with_50_toys(self, n_observed):
        fastpem.search(self.simulation, self.data, n_toys=50, rng=0)

    def peakmem_search_with_50_toys(self, n_observed):
        self.time_search_with_50_toys(n_observed)

    def time_background_logpdf(self, n_observed):
        self.background.logpdf(self.simulation)

    def track_statistic(self, n_observed):
        return fastpem.search(self.simulation, self.data, n_toys=0, rng=0).statistic

    def track_background_log_likelihood_per_event(self, n_observed):
        return self.background.logpdf(self.simulation).mean()
