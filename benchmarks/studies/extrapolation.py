"""The extrapolation from runs of 1,000 toys, where a million toys put 4 sigma."""

import numpy as np
from scipy.special import ndtr

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row
from fastpem.inference.tail import extrapolate

SHARD = 10_000


def shard(index):
    rng = np.random.default_rng(7)
    samples = rng.exponential(size=4000), rng.exponential(size=400)
    return fastpem.search(*samples, n_toys=SHARD, first_toy=index * SHARD, rng=7)


if __name__ == "__main__":
    toys = fastpem.merge(over_seeds(shard, arguments(__doc__, 100).seeds)).toys
    print_row("true Z", "runs", "withheld", "mean", "scatter", "mean error", "within the error")
    for truth in (3.5, 4.0):
        statistic = np.quantile(toys, ndtr(truth))
        found = np.array([extrapolate(run, statistic) for run in toys.reshape(-1, 1000)])
        z, error = found[~np.isnan(found[:, 0])].T
        figures = (f"{x:.2f}" for x in (z.mean(), z.std(), error.mean()))
        print_row(truth, len(found), len(found) - len(z), *figures, np.mean(abs(z - truth) < error))
