"""Data, the processes and the signal along one variable, with pulls or ratios."""

from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import xlogy

from fastpem.arrays import Floats
from fastpem.background.fit import Background
from fastpem.events.columns import Variable
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.result import SearchResult
from fastpem.interpretation.histograms import BinSums
from fastpem.printing import counted
from fastpem.report.figures import canvas
from fastpem.report.figures.binning import Binning
from fastpem.report.figures.canvas import GIVEN, PROCESSES, SIGNAL
from fastpem.report.figures.focus import Focus
from fastpem.report.figures.panels import Panels, highest
from fastpem.report.figures.samples import FigureSamples, Scaled, Shown
from fastpem.signal.record import SignalFit
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import VariationsLike

_MOST_BINS = 60
_STEEP = 30  # A spectrum that falls by this factor gets a log axis, if it has many events.
_HATCHED: dict[str, Any] = {"hatch": "//////", "color": "grey", "lw": 0}


class Looks(NamedTuple):
    """The options of `distribution`."""

    bins: ArrayLike | None = None
    focus: bool = True
    label: str | None = None
    unit: str | None = None
    lower: Literal["pull", "ratio"] = "pull"
    log: bool | None = None
    overlay: Scaled | None = None


def distribution(
    result: SearchResult | SignalFit,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    variable: Variable | None = None,
    *,
    weights: WeightsLike = None,
    variations: VariationsLike = None,
    signal: EventsLike = None,
    signal_weights: WeightsLike = None,
    bins: ArrayLike | None = None,
    focus: bool = True,
    label: str | None = None,
    unit: str | None = None,
    lower: Literal["pull", "ratio"] = "pull",
    log: bool | None = None,
    ax: Axes | None = None,
) -> tuple[Axes, Axes]:
    """Draw any column, by default the most telling. Returns the upper and the `lower` axes.

    With `focus`, only events near the signal in its *other* variables are shown, since a projection
    of all would hide a small signal. `signal` is simulated events to overlay, at their summed
    weights. `bins` are a count or edges. `label` and `unit` name the axes, and `log` chooses the
    scale of the counts. `weights` are needed only if the search had them as an array, and
    `variations` only for a loaded result that did not have them as columns.
    """
    if lower not in ("pull", "ratio"):
        raise ValueError(f'`lower` must be "pull" or "ratio", not {lower!r}.')
    samples = FigureSamples.read(result, simulation, data, weights, variations)
    variable = canvas.ranked_variables(samples.signal)[0] if variable is None else variable
    overlay = None if signal is None else samples.simulated_signal(signal, signal_weights)
    looks = Looks(bins, focus, label, unit, lower, log, overlay)
    return draw_distribution(samples, variable, looks, ax)


def draw_distribution(
    samples: FigureSamples, variable: Variable, looks: Looks, ax: Axes | None
) -> tuple[Axes, Axes]:
    signal, cut = samples.signal, Focus(samples.signal, [variable], looks.focus)
    data, background = samples.data.along(variable), samples.background.along(variable)
    overlay = looks.overlay and looks.overlay.along(variable)
    observed = data.places[cut.rows(data.values)]
    binning = Binning.of(
        signal, variable, data.places, observed, _MOST_BINS, looks.bins, samples.is_notable
    )
    title = canvas.axis_label(variable, looks.label, looks.unit)
    panels = Panels.on(
        ax, 0.25, binning, title, looks.unit, samples.scope.outside.get(variable, ())
    )

    def sums(events: Shown, among: Any = True) -> BinSums:
        rows = cut.rows(events.values) & among
        return panels.sums(events.places[rows], events.weights[rows])

    counts, expected = panels.sums(observed, np.ones(len(observed))).weights, sums(background)
    layers = {samples.background_label: expected.weights}
    if samples.processes:
        own = samples.background.processes
        layers = {n: sums(background, own == k).weights for k, n in enumerate(samples.processes)}
    handles = [panels.data(counts), *_draw_stack(panels, layers, expected)]
    if samples.is_adjusted and not samples.processes:
        given = sums(samples.given.along(variable)).weights
        panels.line(given, "Simulation as given", GIVEN, 1, "--")
    total = expected.weights + sums(samples.bump(variable, background)).weights
    if signal.components:
        panels.line(total, samples.signal_label, SIGNAL, 1.6)
    tops = np.maximum(highest(counts), total)
    if overlay:
        predicted, label = sums(overlay).weights, "Simulated signal"
        if predicted.sum() < overlay.weights[cut.rows(overlay.values)].sum() / 2:
            label += ", mostly off the axis"
        panels.line(predicted, label, canvas.ink(), 1.2, ":")
        tops = np.maximum(tops, predicted)
    draw_lower = _draw_pulls if looks.lower == "pull" else _draw_ratios
    draw_lower(panels, counts, expected, total if signal.components else None)

    n_outside = len(observed) - int(counts.sum())
    outside = [f"{counted(n_outside, 'event')} off the axis"] * bool(n_outside)
    canvas.add_legend(panels.upper, samples.notes + cut.notes + outside, handles)
    peaks = [c.location[variable] for c in signal.components if variable in c.location]
    panels.set_range(tops, _is_steep(panels, total, peaks) if looks.log is None else looks.log)
    return panels.upper, panels.lower


def _draw_stack(panels: Panels, layers: dict[str, Floats], whole: BinSums) -> list[Any]:
    """The smallest process lies lowest, where a log axis shows it. Returns them from the top."""
    ax, edges, below, patches = panels.upper, panels.edges, np.zeros(len(whole.weights)), []
    ranked = sorted(layers.items(), key=lambda layer: -layer[1].sum())
    if len(ranked) > len(PROCESSES):
        rest = [counts for _, counts in ranked[len(PROCESSES) - 1 :]]
        ranked[len(PROCESSES) - 1 :] = [(f"{len(rest)} others", np.sum(rest, axis=0))]
    for (name, counts), colour in reversed([*zip(ranked, PROCESSES, strict=False)]):
        above = below + counts / panels.divisors
        filled: dict[str, Any] = {"fill": True, "color": colour, "alpha": 0.6, "lw": 0}
        patches.append(ax.stairs(above, edges, baseline=below, label=name, **filled))
        below = above
    noise = np.sqrt(whole.squares) / panels.divisors
    ax.stairs(below + noise, edges, baseline=below - noise, **_HATCHED)
    return patches[::-1]


def _draw_pulls(panels: Panels, counts: Floats, expected: BinSums, total: Floats | None) -> None:
    ax, pulls = panels.lower, _pulls(counts, *expected)
    if total is not None:
        _draw_signal(panels, _pulls(total, *expected))
    ax.stairs(pulls, panels.edges, fill=True, color="grey", alpha=0.7, zorder=0)
    ax.axhline(0, color=canvas.ink(), lw=0.6)
    reach = max(3.0, 1.15 * np.abs(pulls).max())
    ax.set_ylim(-reach, reach)
    ax.set_ylabel("Pull", loc="center")


def _draw_ratios(panels: Panels, counts: Floats, expected: BinSums, total: Floats | None) -> None:
    ax, divisors = panels.lower, np.where(expected.weights > 0, expected.weights, np.nan)
    noise = np.sqrt(expected.squares) / divisors
    ax.stairs(1 + noise, panels.edges, baseline=1 - noise, **_HATCHED)
    if total is not None:
        _draw_signal(panels, total / divisors)
    panels.points(ax, counts, divisors)
    ax.axhline(1, color=canvas.ink(), lw=0.6)
    # A few events over almost no background must not set the scale.
    telling = np.append(counts / divisors, 1)[np.append(counts > 2, True)]
    reach = 1.25 * max(np.nanmax(np.abs(telling - 1)), 0.04)
    ax.set_ylim(max(1 - reach, 0), 1 + reach)
    ax.set_ylabel("Data / bkg.", loc="center", fontsize="small")


def _draw_signal(panels: Panels, heights: Floats) -> None:
    panels.lower.stairs(heights, panels.edges, color=SIGNAL, baseline=None, lw=canvas.scaled(1.6))


def _pulls(counts: Floats, expected: Floats, variances: Floats) -> Floats:
    """The signed root of the Poisson deviance, allowing for the noise of the simulation."""
    weight = np.where(expected > 0, variances / np.maximum(expected, 1e-12), 0.0)
    weight[weight == 0] = max(variances.sum() / max(expected.sum(), 1e-12), 1e-9)
    counts, expected = counts.clip(min=0), expected.clip(min=0)
    fitted = np.maximum((weight * counts + expected) / (weight + 1), 1e-300)
    deviances = xlogy(counts, counts / fitted) + xlogy(expected, expected / fitted) / weight
    return np.sign(counts - expected) * np.sqrt(2 * deviances.clip(min=0))


def _is_steep(panels: Panels, total: Floats, peaks: list[float]) -> bool:
    """Whether the signal, or a quarter of the spectrum, would lie flat on a linear axis."""
    heights = total / panels.divisors
    at_peaks = heights[np.searchsorted(panels.edges[1:-1], panels.binning.placed(np.array(peaks)))]
    low = at_peaks.min(initial=np.quantile(heights, 0.25))
    return bool(heights.max() > _STEEP * low and total.max() > 100)
