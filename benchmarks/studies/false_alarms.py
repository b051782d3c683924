"""How often background alone gives a small p-value."""

from functools import cache, partial

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row
from benchmarks.studies.public_data import four_leptons, olympics_resplit


def olympics(rng, n_noise):
    split = olympics_resplit(rng, 0, size=10_000, n_noise=n_noise)
    return (split.simulation, split.data), {}


def four_leptons_without_higgs(rng, variables):
    """Pseudo-data of the observed size, drawn by weight and taken out of the simulation."""
    simulation, observed = cache(four_leptons)()
    chances = simulation["weight"] / simulation["weight"].sum()
    rows = rng.choice(simulation.index, len(observed), replace=False, p=chances)
    return (simulation.drop(rows), simulation.loc[rows]), {
        "variables": variables,
        "weights": "weight",
    }


BACKGROUNDS = {
    "olympics": partial(olympics, n_noise=0),
    "olympics-noise": partial(olympics, n_noise=10),
    "four-leptons": partial(four_leptons_without_higgs, variables=["invMass"]),
    "three-masses": partial(four_leptons_without_higgs, variables=None),
}


def experiment(name, seed):
    samples, settings = BACKGROUNDS[name](np.random.default_rng([seed, 1]))
    return fastpem.search(*samples, **settings, rng=seed).p_value


if __name__ == "__main__":
    options = arguments(__doc__, 100, BACKGROUNDS)
    print_row("background", "experiments", "p <= 0.5", "p <= 0.05", "p <= 0.01")
    for name in options.names:
        p_values = np.array(over_seeds(partial(experiment, name), options.seeds))
        print_row(name, len(p_values), *(np.sum(p_values <= level) for level in (0.5, 0.05, 0.01)))
