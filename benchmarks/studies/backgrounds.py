"""Experiments without a signal. Each function returns the samples and options of a search."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.studies import public_data

DECADES = np.log(1000)


def gaussian_mixture(rng):
    def draw(size):
        first = rng.random((size, 1)) < 0.7
        events = rng.normal(size=(size, 2))
        return np.where(first, events @ [[1, 0.6], [0, 0.8]], [3, -1] + events * [0.5, 1.5])

    return (draw(1000), draw(1000)), {}


def heavy_tails(rng, ratio):
    """Power laws above a hard cut, and an angle that is bounded on both sides."""

    def draw(size):
        mass = 1 + rng.pareto(1.5, size)
        return np.column_stack([mass, rng.random(size) ** (1 / np.sqrt(mass))])

    return (draw(ratio * 500), draw(500)), {}


def awkward_variables(rng):
    """A count, a rounded value that is -999 where the count is 0, and a periodic angle."""

    def draw(size):
        jets = rng.poisson(1.0, size)
        momentum = np.where(jets, rng.gamma(2, 30, size).round(), -999)
        return np.column_stack([jets, momentum, rng.vonmises(np.pi, 1.0, size)])

    return (draw(500), draw(500)), {}


def olympics(rng, size, n_noise=0):
    split = public_data.olympics_resplit(rng, 0, size=size, n_noise=n_noise)
    return (split.simulation, split.data), {}


def z_bosons(rng):
    events = public_data.z_bosons().sample(1000, random_state=rng)
    return (events[:500], events[500:]), {}


def four_leptons(rng, variables):
    """Pseudo-data of the observed size, drawn by weight and taken out of the simulation."""
    simulation, observed = public_data.four_leptons()
    chances = simulation["weight"] / simulation["weight"].sum()
    rows = rng.choice(simulation.index, len(observed), replace=False, p=chances)
    options = {"variables": variables, "weights": "weight"}
    return (simulation.drop(rows), simulation.loc[rows]), options


def dark_matter(rng, n_signal=0):
    """Half the rows are the simulation. Pseudo-data come from the other half's positive weights,
    scaled to each process's net total."""
    background, signal = public_data.dark_matter()
    is_simulated = rng.random(len(background)) < 0.5
    source = background[~is_simulated]
    weights = source["totalWeight"]
    positive = weights.clip(lower=0)
    net, gross = (w.groupby(level=0).transform("sum") for w in (weights, positive))
    parts = [
        table.iloc[rng.choice(len(table), size, replace=False, p=chances / chances.sum())]
        for table, size, chances in (
            (source, 248, (positive * net / gross).clip(lower=0)),
            (signal, n_signal, signal["totalWeight"].clip(lower=0)),
        )
    ]
    return (background[is_simulated], pd.concat(parts)), {"weights": "totalWeight"}


def higgs_challenge(rng, n_signal=0):
    background, signal = (t.sample(frac=1, random_state=rng) for t in public_data.higgs_challenge())
    return (background[1000:], pd.concat([background[n_signal:1000], signal[:n_signal]])), {}


def falling(rng, size):
    """Two correlated variables with hard edges, the first cut where it has fallen 1000-fold."""
    first = -np.log1p(-0.999 * rng.random(size))
    return np.column_stack([first, first + rng.exponential(size=size)])


def steep_weights(rng, size=3000):
    """The simulation oversamples a tail, and weights over three decades undo that."""
    first = DECADES * rng.random(size)
    simulation = np.column_stack([first, first + rng.exponential(size=size)])
    return (simulation, falling(rng, 1000)), {"weights": np.exp(-first)}


def scattered_weights(rng, size=3000):
    """Weights with a long tail, which no variable predicts."""
    return (falling(rng, size), falling(rng, 1000)), {"weights": rng.lognormal(size=size)}


def negative_weights(rng, size=3000):
    """A fifth of the simulation is negative, and cancels a surplus of another shape."""
    fifth = size // 5
    simulation = np.vstack([falling(rng, 3 * fifth), 1 + falling(rng, 2 * fifth) / 2])
    return (simulation, falling(rng, 1000)), {"weights": np.repeat([1, -1], [4 * fifth, fifth])}


def flipped_weights(rng, size=3000):
    """A fifth of the weights are negative, wherever the events lie."""
    weights = np.where(rng.random(size) < 0.2, -1, 1)
    return (falling(rng, size), falling(rng, 1000)), {"weights": weights}


def rising_weights(rng):
    """The simulation is too narrow, so its weights grow without bound where its events run out."""
    simulation = rng.normal(size=4000)
    weights = np.exp(simulation**2 / 2 * (1 - 1 / 1.5**2))
    return (simulation, rng.normal(0, 1.5, 2000)), {"weights": weights}


def with_rate(background, rng, uncertainty=0.0):
    """The same with a known total: the data's size fluctuates about the expectation."""
    (simulation, data), options = background(rng)
    expected = 0.7 * len(data)
    size = rng.poisson(expected * (1 + uncertainty * rng.standard_normal()))
    options["expected_background"] = (expected, uncertainty * expected)
    return (simulation, data[:size]), options


BACKGROUNDS = {
    "gaussian-mixture": gaussian_mixture,
    "heavy-tails-1": partial(heavy_tails, ratio=1),
    "heavy-tails-20": partial(heavy_tails, ratio=20),
    "awkward-variables": awkward_variables,
    "olympics": partial(olympics, size=1000),
    "olympics-noise": partial(olympics, size=10_000, n_noise=10),
    "z-bosons": z_bosons,
    "four-leptons": partial(four_leptons, variables=["invMass"]),
    "dark-matter": dark_matter,
    "higgs-challenge": higgs_challenge,
    "steep-weights": steep_weights,
    "scattered-weights": scattered_weights,
    "negative-weights": negative_weights,
    "negative-weights-large": partial(negative_weights, size=15_000),
    "rising-weights": rising_weights,
}
BACKGROUNDS |= {
    f"{name}+rate": partial(with_rate, background, uncertainty=0.1 * (name == "heavy-tails-20"))
    for name, background in BACKGROUNDS.items()
}
