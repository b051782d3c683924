"""Bins about as wide as the signal, that follow rounded values and keep a sentinel apart."""

from typing import NamedTuple

import numpy as np
from matplotlib.axis import Axis
from numpy.typing import ArrayLike

from fastpem.arrays import Floats
from fastpem.events.columns import Variable
from fastpem.signal.record import SignalFit

_GLANCE = 100_000
_FEWEST_TO_BIN = 20
_OUTERMOST = 2e-4  # The share of events that an axis may leave out at each end.
_MOST_DISTINCT = 60


class Binning(NamedTuple):
    edges: Floats
    sentinel: float = np.nan  # If one is drawn...
    slot: float = np.nan  # ...and where.

    @classmethod
    def of(
        cls,
        signal: SignalFit,
        variable: Variable,
        values: Floats,
        shown: Floats,
        most: int,
        bins: ArrayLike | None = None,
    ) -> Binning:
        """`shown` are those of a variable's observed `values` that will be drawn."""
        if bins is not None:
            return cls(np.histogram_bin_edges(shown, bins))
        sentinel = _sentinel(values)
        guide = shown[shown != sentinel]
        guide = guide if len(guide) > _FEWEST_TO_BIN else values[values != sentinel]
        components = signal.components * (variable in signal.selected_variables)
        peaks = [(c.location[variable], c.width[variable]) for c in components]
        others = [peak for peak in peaks if peak[0] != sentinel]
        edges = _edges(guide, others, most)
        if len(others) == len(peaks):
            return cls(edges)
        # A signal on the sentinel gets a bin on the left, with an empty one between.
        low, width = edges[0], edges[1] - edges[0]
        return cls(np.append(low - width * np.array([2, 1]), edges), sentinel, low - 1.5 * width)

    def placed(self, values: Floats) -> Floats:
        return np.where(values == self.sentinel, self.slot, values)

    def label_sentinel(self, axis: Axis) -> None:
        if not np.isnan(self.slot):
            clear = self.slot + np.ptp(self.edges) / 10
            ticks = [tick for tick in axis.get_ticklocs() if clear < tick <= self.edges[-1]]
            axis.set_ticks([self.slot, *ticks], [f"{x:g}" for x in (self.sentinel, *ticks)])


def _distinct(values: Floats) -> tuple[Floats, np.ndarray]:
    return np.unique(values[:: max(1, len(values) // _GLANCE)], return_counts=True)


def _sentinel(values: Floats) -> float:
    """A recurring value far from all others, or NaN."""
    distinct, counts = _distinct(values)
    for end in (0, -1):
        rest = np.delete(distinct, end)
        if len(rest) > 1 and counts[end] > 1:
            spread = max(np.ptp(np.quantile(rest, [0.1, 0.9])), 2 * np.diff(rest).min())
            if np.abs(rest - distinct[end]).min() > spread:
                return float(distinct[end])
    return np.nan


def _edges(values: Floats, peaks: list[tuple[float, float]], most: int) -> Floats:
    distinct, counts = _distinct(values)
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
        width = min(width, 2 * spread)
    width = max(width, (high - low) / most, step)
    low, high = low - step / 2, high + step / 2
    if width < 20 * step:  # Else bins would hold unequal numbers of possible values.
        width = step * round(width / step)
        return low + width * np.arange(np.ceil((high - low) / width - 1e-6) + 1)
    return np.linspace(low, high, round((high - low) / width) + 1)
