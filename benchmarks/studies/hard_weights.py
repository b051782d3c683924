"""How often a plain signal is found, and at its place, beside weights that are hard to pool."""

from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.backgrounds import BACKGROUNDS
from benchmarks.studies.common import arguments, over_seeds, print_row

WIDTH = 0.1

# The signal's events and its place, by background.
SIGNALS = {
    "light-tail": (3, 25),
    "wild-weight": (60, 4),
    "wild-negative-weight": (60, 4),
    "heavy-tail": (10, 30),
}


def searched(name, seed):
    rng, (n_signal, place) = np.random.default_rng([seed, 8]), SIGNALS[name]
    (simulation, data), options = BACKGROUNDS[name](rng)
    data = np.append(data, rng.normal(place, WIDTH, n_signal))
    return fastpem.search(simulation, data, **options, n_toys=199, rng=seed)


def experiment(name, seed):
    result = searched(name, seed)
    is_placed = abs(result.signal.components[0].location[0] - SIGNALS[name][1]) < 3 * WIDTH
    return result.p_value <= 0.01, is_placed, result.signal.n_signal


if __name__ == "__main__":
    options = arguments(__doc__, 100, SIGNALS)
    print_row("background", "signal events", "p <= 0.01", "at its place", "median yield")
    for name in options.names:
        found, placed, yields = np.transpose(over_seeds(partial(experiment, name), options.seeds))
        shares = (f"{flags.mean():.0%}" for flags in (found, placed))
        print_row(name, SIGNALS[name][0], *shares, f"{np.median(yields):.1f}")
