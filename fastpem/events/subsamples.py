"""A few events that stand for many."""

import numpy as np

from fastpem.arrays import Integers
from fastpem.kernels.layout import ABSENT, Events
from fastpem.kernels.magnitudes import largest_squares

_REMOTE = 50.0  # Standardised units.


def draw_rows(events: Events, size: int, rng: np.random.Generator) -> Integers:
    """Rows from all over the events, in order, with probabilities that follow |weight|."""
    places = (np.arange(size) + rng.random(size)) / size
    if not len(events.weights):
        rows = (places * len(events.values)).astype(np.intp)
    else:
        cumulative = np.abs(events.weights)
        np.cumsum(cumulative, out=cumulative)
        rows = np.searchsorted(cumulative, places * cumulative[-1], side="right")
    return np.minimum(rows, len(events.values) - 1)


def wild_rows(events: Events) -> Integers:
    """Each variable's extreme events if they are remote. A start must meet them, or never cope."""
    rows = set()
    for j in (~(largest_squares(events) <= _REMOTE**2)).nonzero()[0]:
        distances = events.values[:, events.columns[j]] - events.centre[j]
        extremes = (distances.argmin(), distances.argmax())
        rows |= {row for row in extremes if abs(distances[row]) > _REMOTE * events.scale[j]}
    return np.array(sorted(rows), dtype=np.intp)


def is_worth_thinning(events: Events, size: float) -> bool:
    return len(events.values) > 1.5 * size


def subsample(
    events: Events, size: int, rng: np.random.Generator, including: Integers | None = None
) -> Events:
    """About `size` events that stand for all, or all if there are not many more."""
    if not is_worth_thinning(events, size):
        return events
    drawn = draw_rows(events, size, rng)
    drawn = drawn if including is None else np.append(drawn, including)
    rows, repeats = np.unique(drawn, return_counts=True)
    weights = ABSENT
    if len(events.weights):
        weights = np.sign(events.weights[rows]) * repeats
        weights *= weights.sum() / (weights**2).sum()
    return Events.plain(events.standardised(rows), weights)
