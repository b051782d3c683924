"""The power of `agreement` against departures of many shapes, beside other two-sample tests."""

import time
from functools import partial

import numpy as np

from benchmarks.peers import two_sample
from benchmarks.studies.common import arguments, over_seeds, print_row, search_only
from benchmarks.studies.departures import DEPARTURES, samples

MOST_MMDAGG_DRAWS = 30  # Each takes seconds.


def agreement(simulation, data, rng):
    result = search_only((simulation, data), {}, rng, two_sample.N_PERMUTATIONS)
    return result.agreement.p_value <= two_sample.LEVEL


TESTS = (agreement, two_sample.kernel_test, two_sample.mmdagg, two_sample.boosted_trees)


def experiment(test, name, seed):
    events, started = samples(name, seed), time.perf_counter()
    return test(*events, np.random.default_rng(seed)), time.perf_counter() - started


def power_and_seconds(test, name, seeds):
    if test is two_sample.mmdagg:
        seeds = seeds[:MOST_MMDAGG_DRAWS]
    return np.mean(over_seeds(partial(experiment, test, name), seeds), axis=0)


if __name__ == "__main__":
    options = arguments(__doc__, 200, DEPARTURES)
    print_row("departure", *(test.__name__ for test in TESTS))
    for name in options.names:
        cells = (power_and_seconds(test, name, options.seeds) for test in TESTS)
        print_row(name, *(f"{power:.3f} in {seconds:.2f} s" for power, seconds in cells))
