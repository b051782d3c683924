"""What all figures share: their size, their colours, and names that stay text."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from fastpem.events.columns import Variable, require_name
from fastpem.inference.result import SearchResult
from fastpem.report.wording import shown_name
from fastpem.signal.record import SignalFit

SIMULATION, GIVEN, SIGNAL = "#5790fc", "#f89c20", "#e42536"  # Told apart with any colour vision.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}

# Petroff's colours, without the red of the signal.
PROCESSES = (SIMULATION, GIVEN, "#964a8b", "#9c9ca1", "#7a21dd", "#92dadd", "#b9ac70", "#a96b59")

_LABEL_ROOM, _MOST_ROOM = 0.24, 0.6  # Shares of the axes' height.
_PANEL = np.array([0.52, 0.46])  # Inches for each point of the font, which styles set very large.


def new_figure(n_rows: float = 1, n_columns: float = 1) -> Figure:
    size = _PANEL * (n_columns, n_rows) * plt.rcParams["font.size"]
    return plt.figure(figsize=size, layout="constrained")


def axes_or_new(ax: Axes | None) -> Axes:
    return new_figure().add_subplot() if ax is None else ax


def with_second_panel(ax: Axes, share: float, is_beside: bool = False) -> tuple[Axes, Axes]:
    """Give a `share` of the axes' place to a panel below them, or on their right."""
    place, whole = ax.get_subplotspec(), ax.get_position()
    shared: dict[str, Any] = {"sharey" if is_beside else "sharex": ax}
    if place is None:
        kept, given = whole.splitx(1 - share) if is_beside else whole.splity(share)[::-1]
        ax.set_position(kept)
        second = ax.figure.add_axes(given.bounds, **shared)
    else:
        ratios = (1 - share, share)
        grid = (
            place.subgridspec(1, 2, width_ratios=ratios, wspace=0.04)
            if is_beside
            else place.subgridspec(2, 1, height_ratios=ratios, hspace=0.02)
        )
        ax.set_subplotspec(grid[0])
        second = ax.figure.add_subplot(grid[1], **shared)
    ax.tick_params(labelbottom=is_beside)
    second.tick_params(labelleft=not is_beside)
    return ax, second


def ink() -> Any:
    """The colour of data, which is not black in a dark style."""
    return plt.rcParams["text.color"]


def scaled(points: float) -> float:
    """The size of a line or a marker, which grows with the style's font."""
    return points * (plt.rcParams["font.size"] / 10) ** 0.8


def add_legend(ax: Axes, notes: Sequence[str] = (), first: Sequence[Any] = ()) -> Legend:
    """At the upper right, which leaves the left and the top for an experiment's label.

    The `first` artists are listed even if their labels begin with an underscore.
    """
    handles = [*first, *(own for own in ax.get_legend_handles_labels()[0] if own not in first)]
    legend = ax.legend(
        handles,
        [str(handle.get_label()) for handle in handles],
        loc="upper right",
        title="\n".join(notes),
        title_fontsize="small",
        alignment="left",
        labelspacing=0.25,
        handlelength=1.4,
        **LEGEND,
    )
    for text in (legend.get_title(), *legend.get_texts()):
        text.set(**AS_TEXT)
    return legend


def leave_room(ax: Axes, low: float, high: float) -> None:
    """Draw from `low` to `high` below the legend, and below where a label would stand."""
    legend, scale = ax.get_legend(), ax.yaxis.get_transform()
    share = legend.get_window_extent().height / ax.get_window_extent().height if legend else 0
    bottom, top = scale.transform(np.array([low, high]))
    top = bottom + (top - bottom) / (1 - np.clip(share + 0.03, _LABEL_ROOM, _MOST_ROOM))
    ax.set_ylim(low, scale.inverted().transform(np.array([top]))[0])


def axis_label(variable: Variable, label: str | None, unit: str | None) -> str:
    return f"{shown_name(variable) if label is None else label}{f' [{unit}]' * bool(unit)}"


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
