"""What a review asks to see: local p-values, limit bands, and pulls with impacts."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import ndtr

from fastpem.arrays import Floats
from fastpem.background.fit import Background
from fastpem.events.columns import Variable
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.local import local_significances
from fastpem.inference.result import SearchResult, require_result
from fastpem.interpretation.analysis import Analysis
from fastpem.interpretation.limits.limit import LimitScan
from fastpem.report.figures import canvas
from fastpem.report.figures.binning import Binning
from fastpem.report.figures.canvas import AS_TEXT, SIGNAL, SIMULATION
from fastpem.report.wording import shown_name
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import VariationsLike

_BANDS = {2: "#f5bb54", 1: "#607641"}  # Yellow and green that any colour vision tells apart.
_MOST_PLACES, _MOST_LINES, _MOST_NUISANCES = 400, 7, 20


def local_p_values(
    result: SearchResult | LimitScan,
    simulation: SimulationLike | Background | None = None,
    data: EventsLike = None,
    variable: Variable | None = None,
    *,
    weights: WeightsLike = None,
    variations: VariationsLike = None,
    label: str | None = None,
    unit: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the local p-value of the reported signal as it moves along a variable, at its width.

    A `LimitScan` in place of the result needs no samples, and shows those of its own signals.
    """
    if isinstance(result, LimitScan):
        variable, places, heights = "Parameter", result.parameters, result.local_significance
        if np.isnan(heights).all():
            raise ValueError("This scan is blind, so it has no p-values. Scan with the data.")
    else:
        require_result(result)
        variable = canvas.ranked_variables(result.signal)[0] if variable is None else variable
        rng = np.random.default_rng(0)
        analysis = Analysis.read(result, simulation, data, weights, variations, rng)
        places, heights = _moved_signal(result, analysis, variable)
    ax, highest = canvas.axes_or_new(ax), max(min(heights.max(), 36), 2.0)
    marker = "o" * (len(places) < 40)
    ax.plot(
        places, ndtr(-heights.clip(max=36)), color=canvas.ink(), marker=marker, ms=canvas.scaled(3)
    )
    for z in range(1, int(highest) + 1, int(highest // _MOST_LINES) + 1):
        ax.axhline(ndtr(-z), color=SIGNAL, ls=":", lw=canvas.scaled(0.8))
        where: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "center"}
        ax.text(1.01, ndtr(-z), f"{z}σ", color=SIGNAL, fontsize="small", **where)
    ax.set(yscale="log", ylabel="Local p-value")
    ax.margins(x=0)
    canvas.leave_room(ax, lowest := ndtr(-highest - 0.5), 0.5)
    ax.set_yticks([tick for tick in ax.get_yticks() if lowest <= tick <= 1])
    ax.set_yticks([], minor=True)
    ax.set_xlabel(canvas.axis_label(variable, label, unit), **AS_TEXT)
    return ax


def _moved_signal(
    result: SearchResult, analysis: Analysis, variable: Variable
) -> tuple[Floats, Floats]:
    signal, column = result.signal, canvas.column_of(result.signal, variable)
    if variable not in signal.selected_variables or not signal.components[0].width[variable]:
        raise ValueError(
            f"The fitted signal has no peak in {variable!r} that could be moved. Choose among "
            f"{list(signal.selected_variables)}, or draw a limit_scan."
        )
    centre, width = signal.components[0].location[variable], signal.components[0].width[variable]
    observed, pool = analysis.samples.data[:, column], analysis.adjusted(*analysis.samples[:2]).pool
    ends = Binning.of(None, variable, observed, observed, _MOST_PLACES).edges[[0, -1]]
    ends = ends.clip(*result.settings.scope.within.get(variable, (-np.inf, np.inf)))
    low, high = min(ends[0], centre), max(ends[1], centre)
    step = max(width / 3, (high - low) / _MOST_PLACES)
    places = centre + step * np.arange(-((centre - low) // step), (high - centre) // step + 1)
    return places, local_significances(pool, signal, column, places, width)


def limits(
    scan: LimitScan,
    *,
    strength: bool = False,
    label: str | None = None,
    unit: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the observed and the expected limits with their bands: in events, or as a `strength`."""
    if not isinstance(scan, LimitScan):
        raise ValueError(f"`scan` must come from limit_scan, but is a {type(scan).__name__}.")
    ax, places = canvas.axes_or_new(ax), scan.parameters
    observed = scan.strength if strength else scan.n_signal
    band = (scan.strength_band if strength else scan.expected_band).T
    if not np.isfinite(band).any():
        raise ValueError("No signal of this scan could be searched, so it has no limits to draw.")
    observed, band = (np.where(np.isinf(own), np.nan, own) for own in (observed, band))
    line: dict[str, Any] = {"color": canvas.ink(), "lw": canvas.scaled(1.3), "ms": canvas.scaled(3)}
    if not np.isnan(observed).all():
        ax.plot(places, observed, "o-", label="Observed", **line)
    ax.plot(places, band[2], "--", label="Expected", **line)
    for z, colour in sorted(_BANDS.items()):
        looks: dict[str, Any] = {"color": colour, "lw": 0, "zorder": -z, "label": f"±{z}σ"}
        ax.fill_between(places, band[2 - z], band[2 + z], **looks)
    if strength:
        ax.axhline(1, color=SIGNAL, lw=canvas.scaled(1))
    shown = np.append(band, observed)
    low, high = np.nanmin(shown), shown[np.isfinite(shown)].max(initial=1 if strength else 0)
    level, what = next(iter(scan.limits.values())).confidence, "strength" if strength else "events"
    is_log = high > 30 * low
    ax.set(
        yscale="log" if is_log else "linear", ylabel=f"{100 * level:g}% CL limit on signal {what}"
    )
    ax.margins(x=0)
    canvas.add_legend(ax)
    canvas.leave_room(ax, 0.6 * low * is_log, high)
    ax.set_xlabel(canvas.axis_label("Parameter", label, unit), **AS_TEXT)
    return ax


def pulls(result: SearchResult, *, ax: Axes | None = None) -> tuple[Axes, Axes]:
    """Draw up to 20 nuisance parameters by their impact. Returns the axes of pulls and impacts.

    A free process has no pull, so its fitted size over the given one is written in its place.
    """
    require_result(result)
    fitted = [(name, own) for name, own in result.nuisances.items() if own.error > 0]
    if not fitted:
        raise ValueError("This search fitted no variation or process, so there are no pulls.")
    fitted = sorted(fitted, key=lambda pair: -abs(pair[1].impact))[:_MOST_NUISANCES]
    if ax is None:
        ax = canvas.new_figure(0.35 + 0.06 * max(len(fitted), 4), 1.5).add_subplot()
    ax, impact_ax = canvas.with_second_panel(ax, 0.45, is_beside=True)
    for z, colour in _BANDS.items():
        ax.axvspan(-z, z, color=colour, alpha=0.35, lw=0)
    dots: dict[str, Any] = {"color": canvas.ink(), "ms": canvas.scaled(4), "lw": canvas.scaled(1.2)}
    for row, (_, own) in enumerate(fitted):
        if own.is_free:
            text = f"× {1 + own.pull:.2f} ± {own.error:.2f}"
            ax.text(0, row, text, ha="center", va="center", fontsize="small")
        else:
            ax.errorbar(own.pull, row, xerr=own.error, fmt="o", **dots)
    reach = max([2.3, *(abs(own.pull) + own.error for _, own in fitted if not own.is_free)]) + 0.2
    ax.set(xlim=(-reach, reach), ylim=(len(fitted) - 0.5, -0.5), xlabel="Pull [σ]")
    ax.set_yticks(range(len(fitted)), [shown_name(name) for name, _ in fitted], **AS_TEXT)
    impacts: ArrayLike = [own.impact for _, own in fitted]
    impact_ax.barh(range(len(fitted)), impacts, 0.6, color=SIMULATION)
    impact_ax.axvline(0, color=canvas.ink(), lw=0.6)
    reach = 1.2 * np.abs(impacts).max() or 1
    impact_ax.set(xlim=(-reach, reach), xlabel="Impact of +1σ [events]")
    for own_ax in (ax, impact_ax):
        own_ax.tick_params(axis="y", which="both", left=False, right=False)
    return ax, impact_ax
