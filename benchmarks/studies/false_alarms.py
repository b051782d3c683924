"""How often background alone gives a small p-value."""

from functools import partial

import numpy as np

from benchmarks.studies.backgrounds import BACKGROUNDS
from benchmarks.studies.common import arguments, over_seeds, print_row, search_only


def experiment(name, seed):
    result = search_only(*BACKGROUNDS[name](np.random.default_rng([seed, 1])), seed, n_toys=199)
    return result.p_value, result.agreement.p_value


if __name__ == "__main__":
    options = arguments(__doc__, 1000, BACKGROUNDS)
    levels = "p <= 0.05", "p <= 0.01"
    print_row(
        "background", "experiments", "p <= 0.5", *levels, *(f"agreement: {x}" for x in levels)
    )
    for name in options.names:
        p_values, agreements = np.transpose(over_seeds(partial(experiment, name), options.seeds))
        alarms = (np.sum(own <= level) for own in (p_values, agreements) for level in (0.05, 0.01))
        print_row(name, len(p_values), np.sum(p_values <= 0.5), *alarms)
