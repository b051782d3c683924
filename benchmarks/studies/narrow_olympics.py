"""`search_sidebands` on LHC Olympics events, whose signal is narrowed to leave sidebands.

A draw counts as found if it lies beyond the toys of all draws together, which is 1,000 for ten.
"""

import time
from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

import fastpem
from benchmarks.peers.bump_hunter import bump_hunter
from benchmarks.studies.common import arguments, over_seeds, print_row
from benchmarks.studies.public_data import Resplit, dijet_samples

CASES = {"150": (150, 0), "200": (200, 0), "300": (300, 0), "250-noise": (250, 10)}
N_BACKGROUND, CENTRE, HALF_WINDOW, N_TOYS = 120_000, 3.5, 0.05, 100


def samples(name, seed):
    """The test events lie in the window."""
    (n_signal, n_noise), rng = CASES[name], np.random.default_rng([seed, 18])
    background, signal = (
        np.hstack([rng.permutation(events), rng.exponential(size=(len(events), n_noise))])
        for events in dijet_samples()
    )
    signal[:, 0] = CENTRE + (signal[:, 0] - CENTRE) / 5
    tests = (
        x[np.abs(x[:, 0] - CENTRE) < HALF_WINDOW]
        for x in (background[N_BACKGROUND:], signal[n_signal:])
    )
    return Resplit(None, np.vstack([background[:N_BACKGROUND], signal[:n_signal]]), *tests)


def searched(name, seed):
    split, started = samples(name, seed), time.perf_counter()
    result = fastpem.search_sidebands(split.data, 0, n_toys=N_TOYS, first_toy=0, rng=seed)
    seconds = time.perf_counter() - started
    return result.statistic, result.toys.max(), split.sic(result.signal.log_ratio), seconds


def hunted(name, seed):
    """Whether no toy of 1,000 reaches the data in the mass alone, and the seconds."""
    masses, started = samples(name, seed).data[:, 0], time.perf_counter()
    p_value = bump_hunter(masses, seed, np.geomspace(masses.min(), masses.max(), 41), 1000)
    return p_value == 0, time.perf_counter() - started


def boosted(name, seed):
    """Ten classifiers tell the window from its sidebands. They are given the window."""
    split, started = samples(name, seed), time.perf_counter()
    is_inside = np.abs(split.data[:, 0] - CENTRE) < HALF_WINDOW
    trees = [
        HistGradientBoostingClassifier(random_state=k).fit(split.data[:, 1:], is_inside)
        for k in range(10)
    ]
    seconds = time.perf_counter() - started
    return split.sic(lambda x: sum(tree.predict_proba(x[:, 1:])[:, 1] for tree in trees)), seconds


if __name__ == "__main__":
    options = arguments(__doc__, 10, CASES)
    print_row(
        "signal", "found", "SIC", "seconds", "trees: SIC", "seconds", "pyBumpHunter", "seconds"
    )
    for name in options.names:
        ours, hunts = (
            np.array(over_seeds(partial(f, name), options.seeds)) for f in (searched, hunted)
        )
        trees = over_seeds(partial(boosted, name), options.seeds[:3])
        medians = (f"{m:.1f}" for m in (*np.median(ours[:, 2:], axis=0), *np.median(trees, axis=0)))
        n_found = np.sum(ours[:, 0] > ours[:, 1].max())
        print_row(name, n_found, *medians, int(hunts[:, 0].sum()), f"{np.median(hunts[:, 1]):.1f}")
