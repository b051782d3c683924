"""The power on public tables with negative weights, and with -999 for missing values."""

from functools import partial

import numpy as np

from benchmarks.studies import backgrounds
from benchmarks.studies.common import arguments, over_seeds, p_value, print_row

CASES = {
    "dark-matter": partial(backgrounds.dark_matter, n_signal=150),
    "higgs-challenge": partial(backgrounds.higgs_challenge, n_signal=200),
}


def experiment(name, seed):
    return p_value(*CASES[name](np.random.default_rng([seed, 6])), seed, n_toys=99)


if __name__ == "__main__":
    options = arguments(__doc__, 50, CASES)
    print_row("table", "experiments", "p <= 0.05", "p <= 0.01")
    for name in options.names:
        p_values = np.array(over_seeds(partial(experiment, name), options.seeds))
        print_row(name, len(p_values), np.sum(p_values <= 0.05), np.sum(p_values <= 0.01))
