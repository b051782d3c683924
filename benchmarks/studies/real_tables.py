"""The power on public tables with negative weights, and with -999 for missing values."""

from functools import partial

import numpy as np

from benchmarks.studies import backgrounds
from benchmarks.studies.common import arguments, over_seeds, p_value, print_row, search_only

CASES = {
    "dark-matter": partial(backgrounds.dark_matter, n_signal=150),
    "higgs-challenge": partial(backgrounds.higgs_challenge, n_signal=200),
}


def experiment(name, seed):
    """The p-values of a localised excess, of the agreement, and of a trusted simulation."""
    samples, options = CASES[name](np.random.default_rng([seed, 6]))
    result = search_only(samples, options, seed, n_toys=199)
    trusted = p_value(samples, options | {"mismodelling": None}, seed, n_toys=99)
    return result.p_value, result.agreement.p_value, trusted


if __name__ == "__main__":
    options = arguments(__doc__, 50, CASES)
    print_row("table", "experiments", "level", "localised", "agreement", "trusted")
    for name in options.names:
        p_values = np.array(over_seeds(partial(experiment, name), options.seeds))
        for level in (0.05, 0.01):
            print_row(name, len(p_values), level, *np.sum(p_values <= level, axis=0))
