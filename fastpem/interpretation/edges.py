"""Bins of a round width that resolve a signal, and follow rounded values."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastpem.arrays import Floats

_GLANCE = 100_000
_OUTERMOST = 2e-4  # The share of events that an axis may leave out at each end.
_MOST_DISTINCT = 60
_LEAST_SHOWN = 0.2  # Of the events' range.
_ROUND_WIDTHS = np.array([1, 1.5, 2, 2.5, 3, 4, 5, 8, 10])
_MOST_GIVEN = 100_000


def checked_edges(values: Floats, bins: ArrayLike) -> Floats:
    try:
        is_few = isinstance(bins, str) or np.ndim(bins) > 0 or np.all(np.less(bins, _MOST_GIVEN))
        edges = np.histogram_bin_edges(values, bins).astype(float) if is_few else np.empty(0)
    except TypeError, ValueError:
        edges = np.empty(0)
    if len(edges) < 2 or not (np.diff(edges) > 0).all() or not np.isfinite(edges).all():
        raise ValueError(
            f"`bins` must be a count below {_MOST_GIVEN:,} or finite, rising edges, not {bins!r}."
        )
    return edges


def distinct_values(values: Floats) -> tuple[Floats, np.ndarray]:
    """Of a glance at many values, with both of their ends, and how often each occurs there."""
    if (stride := len(values) // _GLANCE) > 1:
        values = np.append(values[::stride], [values.min(), values.max()])
    return np.unique(values, return_counts=True)


def edges_for(
    values: Floats, peaks: list[tuple[float, float]], most: int, closes_in: bool = False
) -> Floats:
    """Up to about `most` bins, no wider than the `peaks`, which are (place, width).

    If that takes more, the range stays whole unless it `closes_in` on the peaks.
    """
    distinct, counts = distinct_values(values)
    step = np.diff(distinct).min(initial=np.ptp(distinct) or 1.0)
    if np.ptp(distinct) < _MOST_DISTINCT * step:
        return distinct[0] + step * (np.arange(round(np.ptp(distinct) / step) + 2) - 0.5)

    levels = np.array([_OUTERMOST, 0.25, 0.75, 1 - _OUTERMOST]) * counts.sum()
    low, first, third, high = distinct[np.searchsorted(counts.cumsum(), levels)]
    reach = 8 * (third - first) or np.inf  # A long tail would squeeze the rest into one bin.
    low, high = max(low, first - reach), min(high, third + reach)
    width = (high - low) / min(max(np.sqrt(len(values)), 12), 0.6 * most)
    for place, spread in peaks:
        low = max(min(low, place - 4 * spread), distinct[0])
        high = min(max(high, place + 4 * spread), distinct[-1])
        width = min(width, 1.2 * spread)
    if closes_in and peaks and high - low > most * width:
        first, last = (
            end(p + side * 4 * s for p, s in peaks) for end, side in ((min, -1), (max, 1))
        )
        length = min(max(most * width, _LEAST_SHOWN * (high - low), last - first), high - low)
        low = np.clip((first + last - length) / 2, low, high - length)
        high = low + length
    width = max(width, (high - low) / most, step)
    if width < 20 * step:  # Else bins would hold unequal numbers of possible values.
        low, high = low - step / 2, high + step / 2
        width = step * round(width / step)
        return low + width * np.arange(np.ceil((high - low) / width - 1e-6) + 1)
    widths = _ROUND_WIDTHS * 10.0 ** math.floor(math.log10(width))
    width = widths[np.abs(np.log(widths / width)).argmin()]
    return width * np.arange(math.floor(low / width), math.ceil(high / width) + 1)
