"""Data, simulation and the fitted signal along one variable, with pulls."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, xlogy

from fastpem.arrays import Floats
from fastpem.background.fit import Background
from fastpem.events.columns import Variable
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.result import SearchResult
from fastpem.printing import counted
from fastpem.report.figures import canvas
from fastpem.report.figures.binning import Binning
from fastpem.report.figures.canvas import AS_TEXT, GIVEN, LEGEND, SIGNAL, SIMULATION
from fastpem.report.figures.focus import Focus
from fastpem.report.figures.samples import Samples, Weighted
from fastpem.report.pages import shown_name
from fastpem.signal.record import SignalFit
from fastpem.systematics.declared.processes import SimulationLike

_MOST_BINS = 60
_ONE_SIGMA = 0.158655  # The probability beyond it.


def distribution(
    result: SearchResult | SignalFit,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    variable: Variable | None = None,
    *,
    weights: WeightsLike = None,
    bins: ArrayLike | None = None,
    focus: bool = True,
    ax: Axes | None = None,
) -> tuple[Axes, Axes]:
    """Draw a variable, by default the most telling. Returns the axes of counts and of pulls.

    With `focus`, only events that look like the signal in its *other* variables are shown, since a
    projection of all would hide a small signal. `bins` are a count or edges. `weights` are needed
    only if the search had them as an array.
    """
    samples = Samples.read(result, simulation, data, weights)
    variable = canvas.ranked_variables(samples.signal)[0] if variable is None else variable
    return draw_distribution(samples, variable, bins, focus, ax)


def draw_distribution(
    samples: Samples, variable: Variable, bins: ArrayLike | None, focus: bool, ax: Axes | None
) -> tuple[Axes, Axes]:
    signal, column = samples.signal, canvas.column_of(samples.signal, variable)
    cut = Focus(signal, [variable], focus)
    observed = samples.data[cut.rows(samples.data), column]
    binning = Binning.of(signal, variable, samples.data[:, column], observed, _MOST_BINS, bins)
    edges, observed = binning.edges, binning.placed(observed)

    def sums_and_squares(events: Weighted) -> list[Floats]:
        rows = cut.rows(events.values)
        values, weights = binning.placed(events.values[rows, column]), events.weights[rows]
        return [np.histogram(values, edges, weights=w)[0] for w in (weights, weights**2)]

    counts = np.histogram(observed, edges)[0].astype(float)
    expected, variances = sums_and_squares(samples.background)
    total = expected + sums_and_squares(samples.bump(variable))[0]

    ax, pull_ax = with_lower_axes(canvas.axes_or_new(ax), 0.25)
    _draw_simulation(ax, edges, expected, np.sqrt(variances), samples.background_label)
    if samples.is_adjusted:
        dashed: dict[str, Any] = {
            "color": GIVEN,
            "baseline": None,
            "lw": canvas.scaled(1),
            "ls": "--",
        }
        ax.stairs(sums_and_squares(samples.given)[0], edges, label="Simulation as given", **dashed)
    if signal.components:
        line: dict[str, Any] = {"color": SIGNAL, "baseline": None, "lw": canvas.scaled(1.6)}
        ax.stairs(total, edges, label=samples.signal_label, **line)
        pull_ax.stairs(_pulls(total, expected, variances), edges, **line)
    highest = draw_data(ax, edges, counts)
    _draw_pulls(pull_ax, edges, _pulls(counts, expected, variances))

    places = binning.placed(np.array([c.location[variable] for c in signal.components]))
    _set_count_range(ax, max(highest, total.max()), total[np.searchsorted(edges[1:-1], places)])
    n_outside = len(observed) - int(counts.sum())
    outside = f"{counted(n_outside, 'event')} off the axis" * bool(n_outside)
    canvas.add_note(ax, "; ".join(filter(None, [cut.note, outside])))
    ax.legend(loc="best", **LEGEND)
    ax.set(xlim=edges[[0, -1]], ylabel="Events per bin")
    binning.label_sentinel(pull_ax.xaxis)
    pull_ax.set_xlabel(shown_name(variable), **AS_TEXT)
    return ax, pull_ax


def _draw_simulation(ax: Axes, edges: Floats, expected: Floats, noise: Floats, label: str) -> None:
    ax.stairs(expected, edges, fill=True, color=SIMULATION, alpha=0.45, label=label)
    hatched: dict[str, Any] = {"hatch": "//////", "color": SIMULATION, "lw": 0}
    ax.stairs(expected + noise, edges, baseline=expected - noise, **hatched)


def draw_data(ax: Axes, edges: Floats, counts: Floats) -> float:
    """With Garwood's intervals. Returns the highest end."""
    middles, counts = ((edges[1:] + edges[:-1]) / 2)[counts > 0], counts[counts > 0]
    low, high = gammaincinv(counts, _ONE_SIGMA), gammaincinv(counts + 1, 1 - _ONE_SIGMA)
    dots: dict[str, Any] = {"color": canvas.ink(), "ms": canvas.scaled(3), "lw": canvas.scaled(1)}
    ax.errorbar(middles, counts, (counts - low, high - counts), fmt="o", label="Data", **dots)
    return float(high.max(initial=1.0))


def _draw_pulls(ax: Axes, edges: Floats, pulls: Floats) -> None:
    ax.stairs(pulls, edges, fill=True, color="grey", alpha=0.7, zorder=0)
    ax.axhline(0, color=canvas.ink(), lw=0.6)
    reach = max(3.0, 1.15 * np.abs(pulls).max())
    ax.set(ylim=(-reach, reach), ylabel="Pull")


def with_lower_axes(ax: Axes, share: float) -> tuple[Axes, Axes]:
    """Give the lowest `share` of the axes' place to a second panel."""
    place = ax.get_subplotspec()
    if place is None:
        lower, upper = ax.get_position().splity(share)
        ax.set_position(upper)
        pull_ax = ax.figure.add_axes(lower.bounds, sharex=ax)
    else:
        grid = place.subgridspec(2, 1, height_ratios=(1 - share, share), hspace=0.02)
        ax.set_subplotspec(grid[0])
        pull_ax = ax.figure.add_subplot(grid[1], sharex=ax)
    ax.tick_params(labelbottom=False)
    return ax, pull_ax


def _pulls(counts: Floats, expected: Floats, variances: Floats) -> Floats:
    """The signed root of the Poisson deviance, allowing for the noise of the simulation."""
    weight = np.where(expected > 0, variances / np.maximum(expected, 1e-12), 0.0)
    weight[weight == 0] = max(variances.sum() / max(expected.sum(), 1e-12), 1e-9)
    counts, expected = counts.clip(min=0), expected.clip(min=0)
    fitted = np.maximum((weight * counts + expected) / (weight + 1), 1e-300)
    deviances = xlogy(counts, counts / fitted) + xlogy(expected, expected / fitted) / weight
    return np.sign(counts - expected) * np.sqrt(2 * deviances.clip(min=0))


def _set_count_range(ax: Axes, top: float, at_peaks: Floats) -> None:
    """Logarithmic if the signal would lie flat on the axis. The top is left to the legend."""
    if top > 30 * at_peaks.min(initial=top) and top > 100:
        ax.set(yscale="log", ylim=(0.3, top**1.3))
    else:
        ax.set_ylim(0, 1.35 * top)
