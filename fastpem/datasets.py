"""Seeded generators of events whose truth is known."""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers, RandomSource
from fastpem.model.mixture import Mixture


class Clusters(NamedTuple):
    events: Floats
    labels: Integers


class Experiment(NamedTuple):
    simulation: np.ndarray
    data: np.ndarray
    is_signal: np.ndarray  # For each event of the data.


def _require_within(name: str, value: float, most: float = np.inf) -> None:
    if not 0 <= value <= most:
        raise ValueError(f"`{name}` must be from 0 to {most}, not {value!r}.")


def poster_subspaces(
    n_events: int = 80, *, noise: float = 0.0, rng: RandomSource = None
) -> Clusters:
    """The poster's experiment: two equal groups with one mean, of ranks 4 and 6 in 8 variables.

    `noise` is the standard deviation of independent noise added to every variable.
    """
    generator = np.random.default_rng(rng)
    sign = np.array([[1.0, 1.0], [1.0, -1.0]])
    axes = np.kron(sign, np.kron(sign, sign)) / np.sqrt(8)
    factors = np.array(
        [
            axes * np.sqrt([4, 3, 2, 1, 0, 0, 0, 0]),
            axes[:, [0, 1, 4, 5, 6, 7, 2, 3]] * np.sqrt([4, 3, 2, 1, 0.6, 0.3, 0, 0]),
        ]
    )
    labels = generator.permutation(n_events) % 2
    events = np.einsum("nij,nj->ni", factors[labels], generator.standard_normal((n_events, 8)))
    return Clusters(events + noise * generator.standard_normal(events.shape), labels)


def sparse_clusters(*, variance: float = 1.0, rng: RandomSource = None) -> Clusters:
    """80 + 20 events in 300 variables.

    In the small group, the first 21 variables have the mean 1.5 and the given variance.
    """
    _require_within("variance", variance)
    generator = np.random.default_rng(rng)
    labels = (generator.permutation(100) < 20).astype(np.intp)
    events = generator.standard_normal((100, 300))
    events[labels == 1, :21] = 1.5 + np.sqrt(variance) * events[labels == 1, :21]
    return Clusters(events, labels)


def poster_anomaly(
    n_simulated: int = 20_000,
    n_observed: int = 5_000,
    fraction: float = 0.05,
    *,
    rng: RandomSource = None,
) -> Experiment:
    """Like the poster's first example: five Gaussians in two variables, and one more as signal.

    The poster only draws its example, so the parameters here are our own.
    """
    _require_within("fraction", fraction, 1)
    generator = np.random.default_rng(rng)
    background = Mixture(
        [0.3, 0.25, 0.2, 0.15, 0.1],
        [[0, 0], [4, 1], [-3, 3], [1, -4], [-4, -3]],
        [
            [[1.5, 0.5], [0.5, 1.0]],
            [[1.0, -0.4], [-0.4, 1.5]],
            [[0.8, 0.0], [0.0, 1.2]],
            [[2.0, 0.3], [0.3, 0.7]],
            [[0.9, 0.4], [0.4, 0.9]],
        ],
    )
    signal = Mixture([1.0], [[1.5, 4.0]], [[[0.5, 0.1], [0.1, 0.4]]])
    is_signal = generator.random(n_observed) < fraction
    data = background.sample(n_observed, rng=generator)
    data[is_signal] = signal.sample(int(is_signal.sum()), rng=generator)
    return Experiment(background.sample(n_simulated, rng=generator), data, is_signal)


_DIJET_COLUMNS = np.dtype([(name, float) for name in ("mass", "jet_mass", "tau21", "delta_eta")])


def dijets(
    n_simulated: int = 1_000_000,
    n_observed: int = 30_000,
    n_signal: int = 150,
    *,
    rng: RandomSource = None,
) -> Experiment:
    """A caricature of a dijet search, as structured arrays.

    The background has a power-law mass spectrum above a trigger threshold, skewed and bounded
    variables, and correlations. The signal is a resonance at 2500 GeV that decays to a
    two-pronged jet of 170 GeV, and it follows the background in `delta_eta`.
    """
    _require_within("n_signal", n_signal, n_observed)
    generator = np.random.default_rng(rng)

    def background(size: int) -> np.ndarray:
        events = np.empty(size, dtype=_DIJET_COLUMNS)
        events["mass"] = 1500 * (1 + generator.pareto(4.0, size))
        hardness = generator.gamma(2.5, 1.0, size)
        events["jet_mass"] = 20 + 0.018 * events["mass"] * hardness
        events["tau21"] = generator.beta(2.5 + 4 / (1 + hardness), 2.5)
        events["delta_eta"] = 1.3 * generator.random(size) ** 0.8
        return events

    data = background(n_observed)
    is_signal = generator.permutation(n_observed) < n_signal
    data["mass"][is_signal] = generator.normal(2500, 100, n_signal)
    data["jet_mass"][is_signal] = generator.normal(170, 12, n_signal)
    data["tau21"][is_signal] = generator.beta(6.0, 12.0, n_signal)
    return Experiment(background(n_simulated), data, is_signal)
