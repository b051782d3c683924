"""Counts along a variable, over a lower panel that compares them with the background."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import gammaincinv

from fastpem.arrays import Flags, Floats
from fastpem.bumps.scope import Range
from fastpem.interpretation.histograms import BinSums
from fastpem.report.figures import canvas
from fastpem.report.figures.binning import Binning
from fastpem.report.figures.canvas import AS_TEXT

_ONE_SIGMA = 0.158655  # The probability beyond it.


@dataclass(frozen=True)
class Panels:
    upper: Axes
    lower: Axes
    binning: Binning
    divisors: Floats  # Unequal bins are divided by their widths.
    is_masked: Flags  # Such a bin has no point.

    @classmethod
    def on(
        cls,
        ax: Axes | None,
        share: float,
        binning: Binning,
        label: str,
        unit: str | None,
        masks: tuple[Range, ...],
    ) -> Panels:
        """The lower panel takes this `share` of the axes' place."""
        upper, lower = canvas.with_second_panel(canvas.axes_or_new(ax), share)
        widths = np.diff(binning.edges)
        is_even = np.allclose(widths, widths[0], rtol=1e-6, atol=0)
        per = f"{widths[0]:.4g} {unit or ''}".strip() if is_even else unit or "unit"
        upper.set_ylabel(f"Events / {per}", **AS_TEXT)
        upper.set_xlim(*binning.edges[[0, -1]])
        lower.set_xlabel(label, **AS_TEXT)
        binning.label_sentinel(lower.xaxis)
        is_masked = np.zeros(len(widths), dtype=bool)
        for number, mask in enumerate(masks):
            is_masked |= (mask[0] <= binning.edges[:-1]) & (binning.edges[1:] <= mask[1])
            ends = np.clip(mask, *binning.edges[[0, -1]])
            upper.axvspan(*ends, color="grey", alpha=0.15, lw=0, label=None if number else "Masked")
        return cls(upper, lower, binning, np.ones(len(widths)) if is_even else widths, is_masked)

    @property
    def edges(self) -> Floats:
        return self.binning.edges

    def sums(self, places: Floats, weights: Floats) -> BinSums:
        return BinSums(
            *(own[1:-1] for own in BinSums.of(self.binning.placed(places), weights, self.edges))
        )

    def line(self, counts: Floats, label: str, colour: str, width: float, style: str = "-") -> None:
        looks: dict[str, Any] = {"color": colour, "lw": canvas.scaled(width), "ls": style}
        self.upper.stairs(counts / self.divisors, self.edges, baseline=None, label=label, **looks)

    def data(self, counts: Floats) -> Any:
        return self.points(self.upper, counts, self.divisors, label="Data")

    def points(self, ax: Axes, counts: Floats, divisors: Floats, **looks: Any) -> Any:
        """With Garwood's intervals, which an empty bin has too."""
        divisors = np.where(self.is_masked, np.nan, divisors)
        low = np.where(counts > 0, gammaincinv(counts.clip(min=1), _ONE_SIGMA), 0)
        errors = np.array([counts - low, highest(counts) - counts]) / divisors
        looks |= {"fmt": "o", "color": canvas.ink(), "ms": canvas.scaled(3), "lw": canvas.scaled(1)}
        return ax.errorbar(
            (self.edges[1:] + self.edges[:-1]) / 2, counts / divisors, errors, **looks
        )

    def set_range(self, tops: Floats, is_log: bool) -> None:
        self.upper.set_yscale("log" if is_log else "linear")
        low = 0.3 / self.divisors.max() if is_log else 0
        canvas.leave_room(self.upper, low, float((tops / self.divisors).max()))


def highest(counts: Floats) -> Floats:
    """The upper ends of the data's error bars."""
    return gammaincinv(counts + 1, 1 - _ONE_SIGMA)
