"""What the studies share: their command line, and experiments spread over processes."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from types import SimpleNamespace
from unittest import mock

import fastpem
from fastpem.bumps.test_statistic import BumpTest
from fastpem.inference import comparison
from fastpem.inference.toy_plan import ToyPlan
from fastpem.signal.record import no_signal


def arguments(description, default_draws, choices=()):
    parser = argparse.ArgumentParser(description=description)
    if choices:
        parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(choices)}")
    parser.add_argument("--draws", type=int, default=default_draws)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    options.seeds = range(options.first_seed, options.first_seed + options.draws)
    if choices:
        if unknown := set(options.names) - set(choices):
            parser.error(f"unknown names {sorted(unknown)}")
        options.names = options.names or list(choices)
    return options


@cache
def _workers():
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = "1"
    return ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))


def over_seeds(experiment, seeds):
    """`experiment(seed)` for each seed, in single-threaded processes."""
    return list(_workers().map(experiment, seeds))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def best_significance(result):
    """The counted Z or, where no toy reached the data, the extrapolated one or its bound."""
    beyond = (result.extrapolated_significance, result.extrapolated_bound)
    return max(result.significance, *beyond) if result.is_bound else result.significance


def search_only(samples, options, seed, n_toys=1000):
    """`fastpem.search`, without the time for the fits that only describe the signal."""
    nothing = no_signal(SimpleNamespace(variables=()))
    with mock.patch.object(comparison, "fitted_signal", return_value=nothing):
        return fastpem.search(*samples, **options, n_toys=n_toys, rng=seed)


def prepared_tests(samples, options):
    """The two permutation tests that `fastpem.search` hands to its toys."""
    with mock.patch.object(ToyPlan, "run") as run:
        search_only(samples, options, 0)
    _, search, differences = run.call_args.args
    return BumpTest(search), differences


def p_value(samples, options, seed, n_toys=1000):
    return search_only(samples, options, seed, n_toys).p_value
