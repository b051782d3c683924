"""Subsamples of events that are in memory."""

import numpy as np

from fastpem.arrays import Integers
from fastpem.kernels.layout import ABSENT, Events
from fastpem.kernels.magnitudes import largest_squares

SLACK = 1.5  # Thinning by a smaller factor would not be worth its noise.

_REMOTE = 50.0  # In standardised units.
_GOLDEN_RATIO = 0.6180339887498949


def draw_rows(events: Events, size: int, rng: np.random.Generator | None) -> Integers:
    """Draw one row from each of `size` stretches of the events that have equal total |weight|.

    Without `rng`, the places within the stretches step by the golden ratio, which is fair to
    periodic rows too.
    """
    stretches = np.arange(size)
    offsets = (stretches + 1) * _GOLDEN_RATIO % 1 if rng is None else rng.random(size)
    places = (stretches + offsets) / size
    if not len(events.weights):
        rows = (places * len(events.values)).astype(np.intp)
    else:
        cumulative = np.abs(events.weights)
        np.cumsum(cumulative, out=cumulative)
        rows = np.searchsorted(cumulative, places * cumulative[-1], side="right")
    return np.minimum(rows, len(events.values) - 1)


def remote_rows(events: Events) -> Integers:
    """The rows of each variable's extreme events, if they are far from all the others."""
    rows = set()
    for j in (~(largest_squares(events) <= _REMOTE**2)).nonzero()[0]:
        distances = events.values[:, events.columns[j]] - events.centre[j]
        extremes = (distances.argmin(), distances.argmax())
        rows |= {row for row in extremes if abs(distances[row]) > _REMOTE * events.scale[j]}
    return np.array(sorted(rows), dtype=np.intp)


def subsample(
    events: Events, size: int, rng: np.random.Generator, including: Integers | None = None
) -> Events:
    """About `size` events that stand for all, or `events` itself if it has not many more."""
    if len(events.values) <= SLACK * size:
        return events
    drawn = draw_rows(events, size, rng)
    drawn = drawn if including is None else np.append(drawn, including)
    rows, repeats = np.unique(drawn, return_counts=True)
    weights = ABSENT
    if len(events.weights):
        weights = np.sign(events.weights[rows]) * repeats
        weights *= weights.sum() / (weights**2).sum()
    log_background = events.log_background[rows] if len(events.log_background) else ABSENT
    return Events.plain(events.standardised(rows), weights, log_background)
