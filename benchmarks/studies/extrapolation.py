"""The extrapolation, up to as far as it is given.

`search`: from runs of 200 and 1,000 toys, to where a million toys put that significance.
`analytic`: from longer runs too, for the largest of 30 chi-squares, whose tail is known.
"""

import numpy as np
from scipy.special import log_ndtr, ndtr

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row
from fastpem.counting.tail import fit_tail, greatest_significance

SHARD = 10_000


def shard(index):
    rng = np.random.default_rng(7)
    samples = rng.exponential(size=4000), rng.exponential(size=400)
    return fastpem.search(*samples, n_toys=SHARD, first_toy=index * SHARD, rng=7)


def largest_chi_square(log_cdf):
    """Its quantile. Each of the 30 has two degrees of freedom."""
    return -2 * np.log(-np.expm1(log_cdf / 30))


def report(name, runs, truth, statistic):
    z, error = np.transpose([tail.significance(statistic) for tail in map(fit_tail, runs) if tail])
    figures = (z.mean(), z.std(), error.mean(), np.mean(abs(z - truth) < error))
    counts = (runs.shape[1], f"{truth:.2f}", len(runs), len(runs) - len(z))
    print_row(name, *counts, *(f"{x:.2f}" for x in figures))


if __name__ == "__main__":
    options = arguments(__doc__, 100, ["search", "analytic"])
    figures = ("mean", "scatter", "mean error", "within the error")
    print_row("statistic", "toys", "true Z", "runs", "withheld", *figures)
    if "search" in options.names:
        toys = fastpem.merge(over_seeds(shard, options.seeds)).toys
        for n_toys, truth in ((200, greatest_significance(200)), (1000, 3.5), (1000, 4.0)):
            report("search", toys.reshape(-1, n_toys), truth, np.quantile(toys, ndtr(truth)))
    if "analytic" in options.names:
        rng = np.random.default_rng(options.first_seed)
        for n_toys in (200, 1000, 10_000, 100_000):
            runs = largest_chi_square(-rng.exponential(size=(options.draws, n_toys)))
            truth = greatest_significance(n_toys)
            report("analytic", runs, truth, largest_chi_square(log_ndtr(truth)))
