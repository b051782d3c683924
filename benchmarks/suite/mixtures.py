"""`fit_mixture` and scoring."""

import fastpem

from .events import events_and_start


class TenPasses:
    params = ([(2, 5), (8, 8), (24, 12)], ["full", "diag", "tied"])
    param_names = ("variables, components", "covariance")

    def setup(self, shape, covariance):
        self.events, self.start = events_and_start(1_000_000, *shape)
        fastpem.fit_mixture(self.events[:100_000], start=self.start, tol=0, max_iter=1)

    def time_fit(self, shape, covariance):
        fastpem.fit_mixture(
            self.events, start=self.start, covariance=covariance, tol=0, max_iter=10
        )


class WholeFit:
    params = ([1_000, 100_000], [None, "auto"])
    param_names = ("events", "penalty")

    def setup(self, n_events, penalty):
        self.events, _ = events_and_start(n_events, 4, 4)
        fastpem.fit_mixture(self.events[:1000], 2, penalty=penalty, rng=0)

    def time_fit_by_bic(self, n_events, penalty):
        fastpem.fit_mixture(self.events, penalty=penalty, rng=0)

    def track_bic_per_event(self, n_events, penalty):
        return fastpem.fit_mixture(self.events, penalty=penalty, rng=0).bic / n_events


class Components:
    params = (4, 64)
    param_names = ("components",)

    def setup(self, n_components):
        self.events, self.mixture = events_and_start(1_000_000, 8, n_components)
        self.mixture.logpdf(self.events[:100_000])

    def peakmem_fit(self, n_components):
        fastpem.fit_mixture(self.events, start=self.mixture, tol=0, max_iter=2)

    def time_logpdf(self, n_components):
        self.mixture.logpdf(self.events)

    def time_predict(self, n_components):
        self.mixture.predict(self.events)

    def time_sample(self, n_components):
        self.mixture.sample(1_000_000, rng=0)
