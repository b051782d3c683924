"""`fit_mixture` and scoring."""

import fastpem

from .events import events_and_start

FORMS = ["full", "diag", "tied"]


def load_kernels():
    events, start = events_and_start(1000, 2, 2)
    fastpem.fit_mixture(events, 2, penalty="auto", rng=0)
    return start.predict(events)


class TenPasses:
    params = ([(2, 5), (8, 8), (24, 12)], FORMS)
    param_names = ("variables, components", "covariance")

    def setup(self, shape, covariance):
        load_kernels()
        self.events, start = events_and_start(1_000_000, *shape, covariance)
        self.options = {"start": start, "covariance": covariance, "tol": 0, "max_iter": 10}
        self.weights = 1 + self.events[:, 0] ** 2

    def time_plain(self, *_):
        fastpem.fit_mixture(self.events, **self.options)

    def time_weighted(self, *_):
        fastpem.fit_mixture(self.events, weights=self.weights, **self.options)

    def time_penalised(self, *_):
        fastpem.fit_mixture(self.events, penalty=fastpem.Penalty(means=300), **self.options)


class _Fit:
    """Time, memory and quality of `self.fit()`. A faster fit to a worse optimum is no gain."""

    def time_fit(self, *_):
        self.fit()

    def peakmem_fit(self, *_):
        self.fit()

    def track_bic_per_event(self, *_):
        return self.fit().bic / len(self.events)

    def track_passes(self, *_):
        return self.fit().n_iter


class GivenCount(_Fit):
    params = ([(100, 2, 2), (3000, 40, 3), (100_000, 4, 16), (10_000_000, 1, 2)], FORMS)
    param_names = ("events, variables, components", "covariance")

    def setup(self, shape, covariance):
        load_kernels()
        self.events, _ = events_and_start(*shape, covariance, separation=2.0)
        self.options = {"n_components": shape[2], "covariance": covariance}

    def fit(self):
        return fastpem.fit_mixture(self.events, **self.options, rng=0)


class CountByBic(_Fit):
    params = ([1_000, 100_000, 1_000_000], [None, "auto"])
    param_names = ("events", "penalty")

    def setup(self, n_events, penalty):
        load_kernels()
        self.events, self.penalty = events_and_start(n_events, 4, 4)[0], penalty

    def fit(self):
        return fastpem.fit_mixture(self.events, penalty=self.penalty, rng=0)


class Scoring:
    params = ([100, 1_000_000], [4, 64])
    param_names = ("events", "components")

    def setup(self, n_events, n_components):
        load_kernels()
        self.events, self.mixture = events_and_start(n_events, 8, n_components)

    def peakmem_two_passes(self, *_):
        fastpem.fit_mixture(self.events, start=self.mixture, tol=0, max_iter=2)

    def time_logpdf(self, *_):
        self.mixture.logpdf(self.events)

    def time_predict(self, *_):
        self.mixture.predict(self.events)

    def time_sample(self, *_):
        self.mixture.sample(len(self.events), rng=0)
