"""Splitting beside very many plain toys: its bias, its scatter, and the cover of its errors."""

import time
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr
from scipy.stats import hypergeom

from benchmarks.studies.common import arguments, over_seeds, prepared_tests, print_row
from fastpem.counting.count import significance_error
from fastpem.counting.running import ToyRun
from fastpem.counting.toys import significance
from fastpem.permutation.pool import Pool

SIGMAS = (3.5, 4.0)
N_TOYS, N_SHARDS = 10**6, 20
N_SIMULATED, N_OBSERVED = 1000, 200


def one_variable(rng):
    return (rng.exponential(size=N_SIMULATED), rng.exponential(size=N_OBSERVED)), {}


def five_variables(rng):
    return (rng.gamma(3, size=(N_SIMULATED, 5)), rng.gamma(3, size=(N_OBSERVED, 5))), {}


def negative_weights(rng):
    """A fifth of the events are negative, in a process of their own shape."""
    n_negative = N_SIMULATED // 5
    hard = rng.exponential(1.5, (2 * n_negative, 2))
    simulation = np.vstack([hard, rng.exponential(size=(N_SIMULATED - 2 * n_negative, 2))])
    weights = np.where(np.arange(N_SIMULATED) < n_negative, -1.0, 1.0)
    options = {"weights": weights, "expected_background": (N_OBSERVED, 10)}
    return (simulation, rng.exponential(size=(N_OBSERVED, 2))), options


def flawed(rng):
    """The simulation's variables are correlated and too broad, so the correction is at work."""
    simulation = rng.multivariate_normal([0.2, 0], [[1.4, 0.5], [0.5, 1]], N_SIMULATED)
    return (simulation, rng.normal(size=(N_OBSERVED, 2))), {}


PROBLEMS = {
    "one": one_variable,
    "five": five_variables,
    "negative": negative_weights,
    "flawed": flawed,
}


@cache
def prepared(name):
    """A name with "-agreement" means the statistic of all differences."""
    problem, _, kind = name.partition("-")
    return prepared_tests(*PROBLEMS[problem](np.random.default_rng(18)))[bool(kind)]


def plain_toys(name, shard):
    run, size = ToyRun(prepared(name), np.random.SeedSequence(0)), N_TOYS // N_SHARDS
    started = time.process_time()
    toys = run.run(range(shard * size, (shard + 1) * size), None, None, False).statistics
    return toys, (time.process_time() - started) / size


def by_splitting(name, statistics, seed):
    """Z and its error at each statistic, and the seconds. The runs go on to 5 sigma."""
    run, started = ToyRun(prepared(name), np.random.SeedSequence([seed, 1])), time.process_time()
    run.split(range(1000), np.inf, ndtr(-5), None, False)
    seconds, estimates = time.process_time() - started, [run.count(t).estimate for t in statistics]
    return [(significance(e.p_value), significance_error(e), seconds) for e in estimates]


class _Counting(NamedTuple):
    """The number of data among the first events of a pool is hypergeometric."""

    pool: Pool
    n_first: int

    def __call__(self, labellings):
        return labellings.labels[:, : self.n_first].sum(axis=1).astype(float)


def beside_exact(seed):
    """Z by splitting less the exact one, near 5 sigma; and its stated error."""
    test = _Counting(prepared("one").pool, 300)
    tail = hypergeom(len(test.pool.is_data), test.pool.n_data, test.n_first)
    run, statistic = ToyRun(test, np.random.SeedSequence(seed)), tail.isf(ndtr(-5))
    run.split(range(1000), statistic, ndtr(-7), None, False)
    estimate = run.count(statistic).estimate
    exact = significance(tail.sf(statistic - 1))
    return significance(estimate.p_value) - exact, significance_error(estimate)


def summary(errors, stated):
    covers = " and ".join(str(np.sum(np.abs(errors) < k * stated)) for k in (1, 2))
    return f"{errors.mean():+.2f}", f"{errors.std(ddof=1):.2f}", f"{stated.mean():.2f}", covers


if __name__ == "__main__":
    options = arguments(__doc__, 20, [*PROBLEMS, *(f"{name}-agreement" for name in PROBLEMS)])
    print_row(
        "problem", "Z", "bias", "scatter", "stated", "within 1 and 2 errors", "5 sigma, in toys"
    )
    errors, stated = np.transpose(over_seeds(beside_exact, options.seeds))
    print_row("exact", 5, *summary(errors, stated), "")
    for name in options.names:
        shards, seconds = zip(*over_seeds(partial(plain_toys, name), range(N_SHARDS)), strict=True)
        toys = np.nan_to_num(np.concatenate(shards), nan=np.inf)
        statistics = np.sort(toys)[-np.rint(len(toys) * ndtr(-np.array(SIGMAS))).astype(int)]
        found = np.array(over_seeds(partial(by_splitting, name, statistics), options.seeds))
        for truth, (z, errors, times) in zip(SIGMAS, found.transpose(1, 2, 0), strict=True):
            cost = f"{times.mean() / np.mean(seconds):,.0f}"
            print_row(name, truth, *summary(z - truth, errors), cost)
