"""The search and its parts."""

import os
from pathlib import Path

import h5py
import numpy as np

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

    def time_search_sidebands_with_50_toys(self, n_observed):
        fastpem.search_sidebands(self.data, "mass", n_toys=50, rng=0)

    def track_statistic(self, n_observed):
        return fastpem.search(self.simulation, self.data, n_toys=0, rng=0).statistic

    def track_background_log_likelihood_per_event(self, n_observed):
        return self.background.logpdf(self.simulation).mean()


class Limits:
    def setup(self):
        *samples, _ = fastpem.datasets.dijets(100_000, 10_000, 0, rng=0)
        self.given = fastpem.search(*samples, n_toys=0, rng=0), *samples
        self.signal = fastpem.datasets.dijets(2, 5_000, 5_000, rng=1)[1]
        self.time_upper_limit()

    def time_upper_limit(self):
        fastpem.upper_limit(*self.given, self.signal, rng=0)

    def time_limit_scan_of_20(self):
        fastpem.limit_scan(*self.given, dict.fromkeys(range(20), self.signal), rng=0)

    def time_to_hist(self):
        fastpem.to_hist(*self.given, self.signal, rng=0)


class FiveSigma:
    def setup(self):
        self.samples = fastpem.datasets.dijets(3_000, 500, 40, rng=0)[:2]
        fastpem.search(*self.samples, n_toys=2, rng=0)

    def time_splitting_in_one_variable(self):
        fastpem.search(*self.samples, variables=["mass"], max_sigma=5, rng=0)


class RealDimuons:
    """Their sharp edges take many Gaussians. These run only if FASTPEM_DATA is set."""

    def setup(self):
        if "FASTPEM_DATA" not in os.environ:
            raise NotImplementedError  # This makes asv skip them.
        paths = sorted(Path(os.environ["FASTPEM_DATA"], "nplm_dimuon").glob("*.h5"))
        events = np.vstack([h5py.File(path)["HLF"][:, :5] for path in paths]).astype(float)
        self.samples = np.split(np.random.default_rng(0).permutation(events)[:120_000], [100_000])
        fastpem.search(self.samples[0][:2000], self.samples[1][:500], n_toys=2, rng=0)

    def time_search_with_50_toys(self):
        fastpem.search(*self.samples, n_toys=50, first_toy=0, rng=0)

    def time_fit_background(self):
        fastpem.fit_background(self.samples[1], rng=0)
