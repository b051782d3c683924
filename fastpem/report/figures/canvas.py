"""What all figures share: their size, their colours, and names that stay text."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastpem.arrays import Floats
from fastpem.events.columns import Variable, require_name
from fastpem.fitting.signal_fit import SignalFit
from fastpem.inference.result import SearchResult

SIMULATION, SIGNAL = "#5790fc", "#e42536"  # Told apart with any colour vision.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}

_PANEL = np.array([0.48, 0.4])  # Inches for each point of the font, which styles set very large.
_OUTERMOST = 2e-4  # The share of events that an axis may leave out at each end.
_MOST_DISTINCT = 60


def new_figure(n_rows: float = 1, n_columns: float = 1) -> Figure:
    size = _PANEL * (n_columns, n_rows) * plt.rcParams["font.size"]
    return plt.figure(figsize=size, layout="constrained")


def axes_or_new(ax: Axes | None) -> Axes:
    return new_figure().add_subplot() if ax is None else ax


def ink() -> Any:
    """The colour of data, which is not black in a dark style."""
    return plt.rcParams["text.color"]


def scaled(points: float) -> float:
    """The size of a line or a marker, which grows with the style's font."""
    return points * (plt.rcParams["font.size"] / 10) ** 0.8


def add_note(ax: Axes, text: str) -> None:
    if text:
        ax.set_title(text, loc="right", fontsize="x-small", **AS_TEXT)


def signal_of(result: SearchResult | SignalFit) -> SignalFit:
    signal = result.signal if isinstance(result, SearchResult) else result
    if not isinstance(signal, SignalFit):
        raise ValueError(
            "Expected the result of search, fit_signal or fit_joint first, but got a "
            f"{type(result).__name__}."
        )
    return signal


def ranked_variables(signal: SignalFit) -> list[Variable]:
    """The selected variables, the most telling first, and then the others."""
    return sorted(signal.variable_ranking, key=lambda name: name not in signal.selected_variables)


def column_of(signal: SignalFit, variable: Variable) -> int:
    require_name(variable, signal.background.variables, "the search")
    return signal.background.variables.index(variable)


def bin_edges(signal: SignalFit, variable: Variable, values: Floats, most: int) -> Floats:
    """Bins about as wide as the signal, that leave out sentinels and follow rounded values."""
    distinct, counts = np.unique(values[:: max(1, len(values) // 100_000)], return_counts=True)
    for end in (0, -1):
        if len(distinct) > 3 and counts[end] > 1:
            rest = np.delete(distinct, end)
            if np.abs(rest - distinct[end]).min() > np.subtract(*np.quantile(rest, [0.9, 0.1])):
                distinct, counts = rest, np.delete(counts, end)
    step = np.diff(distinct).min(initial=np.ptp(distinct) or 1.0)
    if np.ptp(distinct) < _MOST_DISTINCT * step:
        return distinct[0] + step * (np.arange(round(np.ptp(distinct) / step) + 2) - 0.5)

    shares = counts.cumsum() / counts.sum()
    low, first, third, high = distinct[
        np.searchsorted(shares, [_OUTERMOST, 0.25, 0.75, 1 - _OUTERMOST])
    ]
    reach = 8 * (third - first) or np.inf  # A long tail would squeeze the rest into one bin.
    low, high = max(low, first - reach), min(high, third + reach)
    width = (high - low) / min(max(np.sqrt(len(values)), 12), 0.6 * most)
    for component in signal.components * (variable in signal.selected_variables):
        place, spread = component.location[variable], component.width[variable]
        low = max(min(low, place - 4 * spread), distinct[0])
        high = min(max(high, place + 4 * spread), distinct[-1])
        width = min(width, 2 * spread)
    width = max(width, (high - low) / most, step)
    low, high = low - step / 2, high + step / 2
    if width < 20 * step:  # Else bins would hold unequal numbers of possible values.
        width = step * round(width / step)
        return low + width * np.arange(np.ceil((high - low) / width - 1e-6) + 1)
    return np.linspace(low, high, round((high - low) / width) + 1)
