"""Clustering 100 events in 300 variables, of which 21 differ between the clusters."""

from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row


def experiment(variance, seed):
    events, _ = fastpem.datasets.sparse_clusters(variance=variance, rng=[seed, 3])
    fit = fastpem.fit_mixture(events, covariance="diag", penalty="auto", rng=seed)
    selected = np.array(fit.selected_variables)
    return fit.mixture.n_components, np.sum(selected < 21), np.sum(selected >= 21)


if __name__ == "__main__":
    seeds = arguments(__doc__, 50).seeds
    print_row(
        "variance", "two clusters", "median kept of 21", "median kept of 279", "all goals met"
    )
    for variance in (1.0, 2.0):
        counts, real, noise = np.transpose(over_seeds(partial(experiment, variance), seeds))
        met = (counts == 2) & (real >= 18) & (noise <= 0.05 * 279)
        print_row(
            variance,
            np.sum(counts == 2),
            np.median(real),
            np.median(noise),
            f"{met.sum()} of {len(met)}",
        )
