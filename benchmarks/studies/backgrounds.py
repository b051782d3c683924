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
    return (simulation.drop(rows), simulation.loc[rows, variables]), options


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
    data = pd.concat(parts).drop(columns="totalWeight")
    return (background[is_simulated], data), {"weights": "totalWeight"}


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


def heavy_process(rng, n_heavy, share):
    """A few simulated events stand for a process that is a good share of the data."""
    simulation = np.append(rng.normal(size=5000), rng.normal(2.5, 0.5, n_heavy))
    weights = np.repeat([(1 - share) / 5000, share / n_heavy], [5000, n_heavy])
    data = np.where(rng.random(1000) < share, rng.normal(2.5, 0.5, 1000), rng.normal(size=1000))
    return (simulation, data), {"weights": weights}


def wild_weight(rng, weight, size):
    """One weight is wrong, so the data do not follow it."""
    simulation, weights = np.append(0.5, rng.exponential(size=size - 1)), np.ones(size)
    weights[0] = weight
    return (simulation, rng.exponential(size=2000)), {"weights": weights}


def light_tail(rng, size=200_000):
    """The simulation is flat far beyond where any event is expected."""
    simulation = rng.uniform(0, 30, size)
    return (simulation, rng.exponential(size=1000)), {"weights": np.exp(-simulation)}


def heavy_tail(rng):
    simulation = rng.exponential(size=10_000)
    return (simulation, rng.exponential(1.25, 1000)), {"weights": np.exp(0.2 * simulation)}


def shared_seeds(rng):
    """Ten jobs had one seed."""
    return (np.tile(rng.normal(size=(1000, 2)), (10, 1)), rng.normal(size=(1000, 2))), {}


def redrawn_simulation(rng):
    return (rng.choice(rng.normal(size=(2000, 2)), 10_000), rng.normal(size=(1000, 2))), {}


def overlapping_streams(rng, n_twice):
    data = rng.normal(size=(900, 2))
    return (rng.normal(size=(10_000, 2)), np.vstack([data, data[:n_twice]])), {}


def stored(draw, one_way, other_way, rng):
    """Each sample is stored in its own way; which has which is drawn."""
    first, second = (one_way, other_way)[:: rng.choice([1, -1])]
    return (first(draw(rng, 10_000)), second(draw(rng, 1000))), {}


def _normal(rng, size):
    return rng.normal(size=size)


def _spectrum(rng, size):
    return 100 + rng.exponential(40, size)


def _leptons(rng, size):
    return np.column_stack([rng.choice([0.00051099895, 0.1056583755], size), _spectrum(rng, size)])


def _thousand(rng, size):
    return rng.integers(1000, size=size)


def _as_text(values):
    return np.char.mod("%.6g", values).astype(float)


def _cut(values, n_bits):
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.trunc(mantissas * 2**n_bits), exponents - n_bits)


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
    "heavy-process-20": partial(heavy_process, n_heavy=20, share=0.2),
    "heavy-process-2": partial(heavy_process, n_heavy=2, share=0.03),
    "wild-weight": partial(wild_weight, weight=2000, size=20_000),
    "wild-negative-weight": partial(wild_weight, weight=-300, size=10_000),
    "light-tail": light_tail,
    "heavy-tail": heavy_tail,
    "shared-seeds": shared_seeds,
    "redrawn-simulation": redrawn_simulation,
    "some-data-twice": partial(overlapping_streams, n_twice=100),
    "all-data-twice": partial(overlapping_streams, n_twice=900),
    "two-decimals": partial(stored, _normal, np.asarray, partial(np.round, decimals=2)),
    "one-decimal": partial(stored, _spectrum, np.asarray, partial(np.round, decimals=1)),
    "float32-and-text": partial(stored, _leptons, np.float32, _as_text),
    "thousandths": partial(stored, _thousand, lambda k: k / 1000, lambda k: k * 0.001),
    "cut-mantissas": partial(stored, _leptons, partial(_cut, n_bits=10), partial(_cut, n_bits=8)),
}
BACKGROUNDS |= {
    f"{name}+rate": partial(with_rate, background, uncertainty=0.1 * (name == "heavy-tails-20"))
    for name, background in BACKGROUNDS.items()
}
