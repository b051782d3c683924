"""What all figures share: their size, their colours, and names that stay text."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastpem.events.columns import Variable, require_name
from fastpem.inference.result import SearchResult
from fastpem.signal.record import SignalFit

SIMULATION, GIVEN, SIGNAL = "#5790fc", "#f89c20", "#e42536"  # Told apart with any colour vision.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}

_PANEL = np.array([0.48, 0.4])  # Inches for each point of the font, which styles set very large.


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
