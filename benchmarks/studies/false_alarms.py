"""How often background alone gives a small p-value."""

from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row
from benchmarks.studies.public_data import four_leptons, olympics_resplit, z_bosons


def olympics(rng, n_noise):
    split = olympics_resplit(rng, 0, size=10_000, n_noise=n_noise)
    return (split.simulation, split.data), {}


def four_leptons_without_higgs(rng, variables):
    """Pseudo-data of the observed size, drawn by weight and taken out of the simulation."""
    simulation, observed = four_leptons()
    chances = simulation["weight"] / simulation["weight"].sum()
    rows = rng.choice(simulation.index, len(observed), replace=False, p=chances)
    return (simulation.drop(rows), simulation.loc[rows]), {
        "variables": variables,
        "weights": "weight",
    }


def z_boson_halves(rng):
    events = z_bosons().sample(2000, random_state=rng)
    return (events[:1000], events[1000:]), {}


def falling(rng, size):
    """Two correlated variables with hard edges and long tails."""
    return rng.exponential(size=(size, 2)).cumsum(axis=1)


def steep_weights(rng):
    """The simulation oversamples a tail, and weights over three decades undo that."""
    first = np.log(1000) * rng.random(3000)
    simulation = np.column_stack([first, first + rng.exponential(size=len(first))])
    data = falling(rng, 1000)
    return (simulation, data[data[:, 0] < np.log(1000)]), {"weights": np.exp(-first)}


def rising_weights(rng):
    """The simulation is too narrow, so its weights grow without bound where its events run out."""
    simulation = rng.normal(size=4000)
    weights = np.exp(simulation**2 / 2 * (1 - 1 / 1.5**2))
    return (simulation, rng.normal(0, 1.5, 2000)), {"weights": weights}


def scattered_weights(rng):
    """Weights with a long tail, which no variable predicts."""
    return (falling(rng, 3000), falling(rng, 1000)), {"weights": rng.lognormal(size=3000)}


def negative_weights(rng):
    """A fifth of the simulation is negative, and cancels a surplus of another shape."""
    simulation = np.vstack([falling(rng, 1800), 1 + falling(rng, 1200) / 2])
    return (simulation, falling(rng, 1000)), {"weights": np.repeat([1, -1], [2400, 600])}


BACKGROUNDS = {
    "olympics": partial(olympics, n_noise=0),
    "olympics-noise": partial(olympics, n_noise=10),
    "four-leptons": partial(four_leptons_without_higgs, variables=["invMass"]),
    "three-masses": partial(four_leptons_without_higgs, variables=None),
    "z-bosons": z_boson_halves,
    "steep-weights": steep_weights,
    "rising-weights": rising_weights,
    "scattered-weights": scattered_weights,
    "negative-weights": negative_weights,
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
