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
from fastpem.report.figures.canvas import GIVEN, SIMULATION
from fastpem.report.figures.distributions import Looks
from fastpem.report.figures.panels import Panels, highest
from fastpem.report.figures.samples import FigureSamples
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import VariationsLike

_MOST_BINS = 40
_WIDEST_RATIO = 1.0  # The ratios' axis reaches no further from 1.


def correction(
    result: SearchResult,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    variable: Variable | None = None,
    *,
    weights: WeightsLike = None,
    variations: VariationsLike = None,
    bins: ArrayLike | None = None,
    label: str | None = None,
    unit: str | None = None,
    log: bool = False,
    ax: Axes | None = None,
) -> tuple[Axes, Axes]:
    """Draw the data beside the simulation as given and as fitted, and their ratios to both.

    By default the variable is that of the largest broad difference. Returns the axes of counts and
    of ratios. The options are as in `distribution`.
    """
    require_result(result)
    if variable is None:
        variable = [*flawed_variables(result), *result.background.variables][0]
    looks = Looks(bins, label=label, unit=unit, log=log)
    return draw_correction(
        FigureSamples.read(result, simulation, data, weights, variations), variable, looks, ax
    )


def flawed_variables(result: SearchResult) -> list[Variable]:
    """Those of the broad differences, the largest first. Pairs come after single variables."""
    broad = [d.variables for d in result.agreement.differences if d.kind == "broad"]
    return [name for variables in sorted(broad, key=len) for name in variables]


def draw_correction(
    samples: FigureSamples, variable: Variable, looks: Looks, ax: Axes | None
) -> tuple[Axes, Axes]:
    observed = samples.data.along(variable).places
    binning = Binning.of(None, variable, observed, observed, _MOST_BINS, looks.bins)
    title = canvas.axis_label(variable, looks.label, looks.unit)
    panels = Panels.on(
        ax, 0.35, binning, title, looks.unit, samples.scope.outside.get(variable, ())
    )
    edges, counts = binning.edges, panels.sums(observed, np.ones(len(observed))).weights
    given = "Sidebands" if samples.scope.resonance else "Simulation"
    reach, tops = 0.05, highest(counts)
    for scaled, colour, label, place in (
        (samples.given, GIVEN, f"{given} as given", 0.4),
        (samples.background, SIMULATION, samples.background_label, 0.6),
    ):
        events = scaled.along(variable)
        expected, variances = panels.sums(events.places, events.weights)
        panels.line(expected, label, colour, 1.4)
        filled, tops = expected > 0, np.maximum(tops, expected)
        ratios = counts[filled] / expected[filled]
        errors = (
            np.sqrt(counts[filled].clip(min=1) + ratios**2 * variances[filled]) / expected[filled]
        )
        dots: dict[str, Any] = {"color": colour, "ms": canvas.scaled(2.5), "lw": canvas.scaled(0.8)}
        places = (edges[:-1] + place * np.diff(edges))[filled]
        panels.lower.errorbar(places, ratios, errors, fmt="o", **dots)
        reach = max(
            reach, np.median(errors) * 3, (np.abs(ratios - 1) - errors).max(initial=0) * 1.4
        )
    canvas.add_legend(panels.upper, samples.notes, [panels.data(counts)])
    panels.set_range(tops, bool(looks.log))
    reach = min(reach, _WIDEST_RATIO)
    panels.lower.axhline(1, color=canvas.ink(), lw=0.6)
    panels.lower.set_ylim(1 - reach, 1 + reach)
    panels.lower.set_ylabel("Data / sim.", loc="center", fontsize="small")
    return panels.upper, panels.lower
