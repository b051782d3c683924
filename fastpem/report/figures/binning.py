"""The bins of a figure, which keep a sentinel apart."""

from typing import NamedTuple

import numpy as np
from matplotlib.axis import Axis
from numpy.typing import ArrayLike

from fastpem.arrays import Floats
from fastpem.events.columns import Variable
from fastpem.interpretation.edges import checked_edges, distinct_values, edges_for
from fastpem.signal.record import SignalFit

_FEWEST_TO_BIN = 20


class Binning(NamedTuple):
    edges: Floats
    sentinel: float = np.nan  # If one is drawn...
    slot: float = np.nan  # ...and where.

    @classmethod
    def of(
        cls,
        signal: SignalFit | None,
        variable: Variable,
        values: Floats,
        shown: Floats,
        most: int,
        bins: ArrayLike | None = None,
        closes_in: bool = False,
    ) -> Binning:
        """`shown` are those of a variable's observed `values` that will be drawn."""
        if bins is not None:
            return cls(checked_edges(shown, bins))
        sentinel = _sentinel(values)
        guide = shown[shown != sentinel]
        guide = guide if len(guide) > _FEWEST_TO_BIN else values[values != sentinel]
        components = signal.components if signal and variable in signal.selected_variables else ()
        peaks = [(c.location[variable], c.width[variable]) for c in components]
        others = [peak for peak in peaks if peak[0] != sentinel]
        edges = edges_for(guide, others, most, closes_in)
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


def _sentinel(values: Floats) -> float:
    """A recurring value far from all others, or NaN."""
    distinct, counts = distinct_values(values)
    for end in (0, -1):
        rest = np.delete(distinct, end)
        if len(rest) > 1 and counts[end] > 1:
            spread = max(np.ptp(np.quantile(rest, [0.1, 0.9])), 2 * np.diff(rest).min())
            if np.abs(rest - distinct[end]).min() > spread:
                return float(distinct[end])
    return np.nan
