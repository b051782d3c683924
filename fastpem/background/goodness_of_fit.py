"""How well a background's mixture describes simulated events that it has not seen."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from fastpem.arrays import Floats
from fastpem.events.columns import Variable
from fastpem.kernels.layout import ABSENT, Events
from fastpem.kernels.lookup import count_up_to
from fastpem.model.mixture import Mixture

_HELD_SHARE = 0.2
_MOST_HELD = 20_000
_FEWEST_HELD = 50
_DRAWN_PER_HELD = 4
_EVENTS_PER_CELL = 25
_MOST_CELLS = 64  # Of a variable alone, or of a pair.
_FEWEST_EXPECTED = 5.0


@dataclass(frozen=True)
class GoodnessOfFit:
    """A chi-squared test in each pair of variables, of which the worst is reported."""

    p_value: float  # Allowing for the number of pairs. NaN if too few events could be held out.
    misfit: float  # The relative error of the density in that pair, rms and beyond noise.
    variables: tuple[Variable, ...]
    n_held_out: int


UNCHECKED = GoodnessOfFit(math.nan, math.nan, (), 0)


def hold_out(
    events: Events, n_components: int, rng: np.random.Generator
) -> tuple[Events, Events | None]:
    """The events to fit, and those held out: None if there are too few to spare."""
    n_events = len(events.values)
    if _HELD_SHARE * events.total_weight < max(_FEWEST_HELD, n_components):
        return events, None
    is_held = rng.permutation(n_events) < min(_HELD_SHARE * n_events, _MOST_HELD)
    seen, held = (
        Events.plain(events.values[rows], events.weights[rows[: len(events.weights)]])
        for rows in (~is_held, is_held)
    )
    spared = 0 < held.total_weight < events.total_weight / 2  # One event may outweigh the rest.
    return (seen, held) if spared else (events, None)


def goodness_of_fit(
    mixture: Mixture,
    seen: Events,
    held: Events,
    variables: tuple[Variable, ...],
    rng: np.random.Generator,
) -> GoodnessOfFit:
    """Compare the `held` events with draws from a mixture that was fitted to the `seen` ones."""
    p, size = len(variables), held.total_weight
    n_cells = min(size / _EVENTS_PER_CELL, _MOST_CELLS)
    n_bins = max(2, int(n_cells if p == 1 else math.sqrt(n_cells)))
    drawn = mixture.sample(_DRAWN_PER_HELD * len(held.values), rng=rng)
    edges = np.quantile(drawn, np.arange(1, n_bins) / n_bins, axis=0).T
    pairs = np.column_stack(np.triu_indices(p, int(p > 1)))

    def tables(values: Floats, weights: Floats) -> Floats:
        """Flattened histograms of the pairs: (pairs, bins * bins)."""
        bins = [count_up_to(*both).astype(np.uint16) for both in zip(edges, values.T, strict=True)]
        cells = (n_bins * bins[i] + bins[j] for i, j in pairs)
        given = weights if len(weights) else None
        return np.array([np.bincount(each, given, n_bins**2) for each in cells])

    observed = tables(held.values, held.weights)
    expected = tables(drawn, ABSENT) * (size / len(drawn))
    typical_weights = np.ones(expected.shape)
    if len(held.weights):  # The offsets pull a cell with few events towards the overall 1.
        squares = tables(held.values, held.weights**2)
        typical_weights = (squares + 2) / (np.maximum(observed, 0) + 2)
    noise = typical_weights + size / seen.total_weight + size / len(drawn)
    counted = expected > _FEWEST_EXPECTED * typical_weights
    terms = counted * (observed - expected) ** 2 / np.maximum(expected, 1e-9)
    chi_squares, n_terms = (terms / noise).sum(axis=1), counted.sum(axis=1)
    p_values = chdtrc(np.maximum(n_terms - 1, 1), chi_squares)
    worst = np.lexsort((-chi_squares, p_values))[0]
    return GoodnessOfFit(
        min(1.0, float(p_values[worst]) * len(pairs)),
        math.sqrt(max((terms - counted * noise)[worst].sum(), 0.0) / size),
        tuple(variables[column] for column in np.unique(pairs[worst])),
        len(held.values),
    )
