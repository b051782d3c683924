"""The events that look like the signal in the variables that a figure does not show."""

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.events.columns import Variable
from fastpem.report.pages import shown_name
from fastpem.signal.record import SignalFit

_SIGNAL_DRAWS = 50_000
_EFFICIENCY = 0.8


def drawn_signal(signal: SignalFit) -> Floats:
    """Events from the fitted signal, of which only the selected variables mean anything."""
    values = np.zeros((_SIGNAL_DRAWS * bool(signal.mixture), len(signal.background.variables)))
    if signal.mixture:
        transform = signal.background.transform.on_columns(signal.columns)
        values[:, signal.columns] = transform.inverse(signal.mixture.sample(len(values), rng=0))
    return values


def log_ratio_in(signal: SignalFit, places: Integers, values: Floats) -> Floats:
    """ln(p_S/p_B) in some of the selected variables."""
    if not signal.mixture or not signal.reference:
        return np.zeros(len(values))
    columns = signal.columns[places]
    scores = signal.background.transform.on_columns(columns).forward(values[:, columns])
    own, other = signal.mixture.marginal(places), signal.reference.marginal(places)
    return own.log_density(scores) - other.log_density(scores)


class Focus:
    """A cut that keeps 80% of the signal, since a projection of all events hides a small one."""

    def __init__(self, signal: SignalFit, shown: list[Variable], is_wanted: bool) -> None:
        self._signal = signal
        self._places = np.flatnonzero(
            [is_wanted and v not in shown for v in signal.selected_variables]
        )
        if len(self._places):
            ratios = log_ratio_in(signal, self._places, drawn_signal(signal))
            self._least = np.quantile(ratios, 1 - _EFFICIENCY)

    @property
    def note(self) -> str:
        names = [shown_name(self._signal.selected_variables[place]) for place in self._places]
        if len(names) > 2:
            return f"Signal-like in {len(names)} other variables"
        return f"Signal-like in {' and '.join(names)}" if names else ""

    def rows(self, values: Floats) -> Flags | slice:
        if not len(self._places):
            return slice(None)
        return log_ratio_in(self._signal, self._places, values) >= self._least
