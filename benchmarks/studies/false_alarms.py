"""How often background alone gives a small p-value."""

from functools import partial

import numpy as np

from benchmarks.studies.backgrounds import BACKGROUNDS
from benchmarks.studies.common import arguments, over_seeds, p_value, print_row


def experiment(name, seed):
    return p_value(*BACKGROUNDS[name](np.random.default_rng([seed, 1])), seed)


if __name__ == "__main__":
    options = arguments(__doc__, 1000, BACKGROUNDS)
    print_row("background", "experiments", "p <= 0.5", "p <= 0.05", "p <= 0.01")
    for name in options.names:
        p_values = np.array(over_seeds(partial(experiment, name), options.seeds))
        print_row(name, len(p_values), *(np.sum(p_values <= level) for level in (0.5, 0.05, 0.01)))
