"""False alarms with a flawed simulation, and how often `agreement` rejects it."""

from functools import partial

import numpy as np

from benchmarks.studies import flawed_samples
from benchmarks.studies.common import arguments, over_seeds, print_row, search_only
from benchmarks.studies.flawed_samples import flawed_dimuons, flawed_olympics


def olympics(strength, share, rng):
    return flawed_olympics(rng, strength, share=share)[0][:2]


def dimuons(size, columns, rng):
    return [events[:, columns] for events in flawed_dimuons(rng, 40_000 * size, 23_000 * size)]


CASES = {
    **{f"olympics-third-{a}": partial(olympics, a, 1 / 3) for a in (0, 1, 2)},
    **{f"olympics-{a}": partial(olympics, a, 1) for a in (1, 2)},
    **{
        f"dimuons-{name}-{size}": partial(dimuons, size, columns)
        for name, columns in (("five", [0, 1, 2, 3, 4]), ("mass", [5, 2, 3]))
        for size in (1, 10)
    },
    "z-early-late": lambda rng: flawed_samples.early_and_late(),
}


def experiment(name, seed):
    """99 toys resolve 0.01."""
    result = search_only(CASES[name](np.random.default_rng([seed, 7])), {}, seed, n_toys=99)
    return result.p_value, result.agreement.p_value


if __name__ == "__main__":
    options = arguments(__doc__, 200, CASES)
    print_row("case", "experiments", "p <= 0.5", "p <= 0.05", "p <= 0.01", "agreement rejected")
    for name in options.names:
        p_values, agreements = np.transpose(over_seeds(partial(experiment, name), options.seeds))
        alarms = (np.sum(p_values <= level) for level in (0.5, 0.05, 0.01))
        print_row(name, len(p_values), *alarms, np.sum(agreements <= 0.05))
