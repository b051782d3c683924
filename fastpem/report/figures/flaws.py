"""The simulation before and after its correction, and the data's ratio to each."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from fastpem.background.fit import Background
from fastpem.events.columns import Variable
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.result import SearchResult, require_result
from fastpem.report.figures import canvas
from fastpem.report.figures.binning import Binning
from fastpem.report.figures.canvas import AS_TEXT, GIVEN, LEGEND, SIMULATION
from fastpem.report.figures.distributions import draw_data, with_lower_axes
from fastpem.report.figures.samples import Samples
from fastpem.report.pages import shown_name
from fastpem.systematics.declared.processes import SimulationLike

_MOST_BINS = 40
_WIDEST_RATIO = 1.0  # The ratios' axis reaches no further from 1.


def correction(
    result: SearchResult,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    variable: Variable | None = None,
    *,
    weights: WeightsLike = None,
    bins: ArrayLike | None = None,
    ax: Axes | None = None,
) -> tuple[Axes, Axes]:
    """Draw the data beside the simulation as given and as fitted, and their ratios to both.

    By default the variable is that of the largest broad difference. Returns the axes of counts and
    of ratios. `bins` and `weights` are as in `distribution`.
    """
    require_result(result)
    if variable is None:
        variable = [*flawed_variables(result), *result.background.variables][0]
    return draw_correction(Samples.read(result, simulation, data, weights), variable, bins, ax)


def flawed_variables(result: SearchResult) -> list[Variable]:
    """Those of the broad differences, the largest first. Pairs come after single variables."""
    broad = [d.variables for d in result.agreement.differences if d.kind == "broad"]
    return [name for variables in sorted(broad, key=len) for name in variables]


def draw_correction(
    samples: Samples, variable: Variable, bins: ArrayLike | None, ax: Axes | None
) -> tuple[Axes, Axes]:
    column = canvas.column_of(samples.signal, variable)
    observed = samples.data[:, column]
    binning = Binning.of(samples.signal, variable, observed, observed, _MOST_BINS, bins)
    edges = binning.edges
    counts = np.histogram(binning.placed(observed), edges)[0].astype(float)
    ax, ratio_ax = with_lower_axes(canvas.axes_or_new(ax), 0.4)
    reach = 0.05
    for events, colour, label, place in (
        (samples.given, GIVEN, "Simulation as given", 0.4),
        (samples.background, SIMULATION, samples.background_label, 0.6),
    ):
        values = binning.placed(events.values[:, column])
        expected, variances = (
            np.histogram(values, edges, weights=events.weights**k)[0] for k in (1, 2)
        )
        ax.stairs(expected, edges, color=colour, lw=canvas.scaled(1.4), baseline=None, label=label)
        filled = expected > 0
        ratios = counts[filled] / expected[filled]
        errors = (
            np.sqrt(counts[filled].clip(min=1) + ratios**2 * variances[filled]) / expected[filled]
        )
        dots: dict[str, Any] = {"color": colour, "ms": canvas.scaled(2.5), "lw": canvas.scaled(0.8)}
        places = (edges[:-1] + place * np.diff(edges))[filled]
        ratio_ax.errorbar(places, ratios, errors, fmt="o", **dots)
        reach = max(
            reach, np.median(errors) * 3, (np.abs(ratios - 1) - errors).max(initial=0) * 1.4
        )
    ax.set(
        xlim=edges[[0, -1]], ylim=(0, 1.4 * draw_data(ax, edges, counts)), ylabel="Events per bin"
    )
    ax.legend(loc="best", **LEGEND)
    reach = min(reach, _WIDEST_RATIO)
    ratio_ax.axhline(1, color=canvas.ink(), lw=0.6)
    ratio_ax.set(ylim=(1 - reach, 1 + reach), ylabel="Data / simulation")
    binning.label_sentinel(ratio_ax.xaxis)
    ratio_ax.set_xlabel(shown_name(variable), **AS_TEXT)
    return ax, ratio_ax
