"""The events that look like the signal in the variables that a figure does not show."""

import math

import numpy as np

from fastpem.arrays import Flags, Floats
from fastpem.events.columns import Variable
from fastpem.report.figures.canvas import ranked_variables
from fastpem.report.wording import shown_name
from fastpem.signal.draws import drawn_signal
from fastpem.signal.record import SignalFit

_EFFICIENCY = 0.8
_MOST_CUTS = 4


class Focus:
    """Cuts that keep 80% of the signal, since a projection of all events hides a small one.

    They are ranges with round ends, so that a reader can repeat them.
    """

    def __init__(self, signal: SignalFit, shown: list[Variable], is_wanted: bool) -> None:
        self._names = signal.background.variables
        others = (v for v in ranked_variables(signal) if v in signal.selected_variables)
        names = [name for name in others if is_wanted and name not in shown][:_MOST_CUTS]
        self.ranges: dict[Variable, tuple[float, float]] = {}
        if names:
            drawn, tail = drawn_signal(signal)[0], (1 - _EFFICIENCY ** (1 / len(names))) / 2
            for name in names:
                ends = np.quantile(drawn[:, self._names.index(name)], [tail, 1 - tail])
                self.ranges[name] = _rounded_outward(*ends.tolist())

    @property
    def notes(self) -> list[str]:
        return [
            f"{low:.15g} ≤ {shown_name(name)} ≤ {high:.15g}"
            for name, (low, high) in self.ranges.items()
        ]

    def rows(self, values: Floats) -> Flags:
        passes = np.ones(len(values), dtype=bool)
        for name, (low, high) in self.ranges.items():
            column = values[:, self._names.index(name)]
            passes &= (low <= column) & (column <= high)
        return passes


def _rounded_outward(low: float, high: float) -> tuple[float, float]:
    power = math.floor(math.log10((high - low) or abs(high) / 1000 or 1.0)) - 1
    first, last = math.floor(low / 10.0**power), math.ceil(high / 10.0**power)
    return float(f"{first}e{power}"), float(f"{last}e{power}")
