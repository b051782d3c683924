"""The toys, the choice of a model, and the power of a search."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastpem.background.fit import Background
from fastpem.inference.agreement import EVIDENCE
from fastpem.inference.result import SearchResult, require_result
from fastpem.interpretation.injection import InjectionScan
from fastpem.mixture.fit import MixtureFit
from fastpem.printing import counted
from fastpem.report.figures import canvas
from fastpem.report.figures.canvas import LEGEND, SIGNAL, SIMULATION
from fastpem.signal.record import SignalFit

_MOST_STEPS = 2000
_MOST_PATHS = 6


def toys(result: SearchResult, *, ax: Axes | None = None) -> Axes:
    """Draw the share of toys that reach each value of the statistic, and the observed value."""
    require_result(result)
    if not len(result.toys):
        raise ValueError("This search has no toys to draw. Give it `n_toys` above 0.")
    ax, n_toys = canvas.axes_or_new(ax), len(result.toys)
    falling = np.sort(result.toys)[::-1]  # Failed toys come first: they reach everything.
    ranks = np.unique(np.geomspace(1, n_toys, _MOST_STEPS).round().astype(int))
    ranks = ranks[np.isfinite(falling[ranks - 1])]
    ax.step(
        falling[ranks - 1], ranks / n_toys, where="post", color=SIMULATION, label=f"{n_toys:,} toys"
    )
    lowest, tail = 0.3 / n_toys, result.tail
    if result.count.is_split:
        passed = np.concatenate([*result.splitting.runs.values()], axis=None)
        passed = passed[np.isfinite(passed) & (passed <= result.statistic)]
        statistics = np.quantile(passed, np.linspace(0.1, 1, 100)) if len(passed) else passed
        p, is_bound, error = np.reshape([*map(result.splitting.estimate, statistics)], (-1, 3)).T
        p = np.where(is_bound, np.nan, p)
        ax.plot(statistics, p, color="grey", lw=1, label="Splitting")
        ax.fill_between(
            statistics, p / np.exp(error), p * np.exp(error), color="grey", alpha=0.2, lw=0
        )
        lowest = min(lowest, 0.3 * result.p_value)
    elif tail and result.statistic > tail.threshold:
        statistics = np.linspace(tail.threshold, min(result.statistic, tail.end), 200)
        log_p, spread = np.transpose([tail.log_p(statistic) for statistic in statistics])
        low, middle, high = np.exp(log_p + np.outer([-1, 0, 1], spread))
        ax.plot(statistics, middle, "--", color="grey", lw=1, label="Fitted tail (extrapolation)")
        ax.fill_between(statistics, low, high, color="grey", alpha=0.2, lw=0)
        lowest = min(lowest, low[-1])
    if np.isfinite(result.statistic):
        ax.axvline(result.statistic, color=SIGNAL, label="Observed")
    ax.set(yscale="log", ylim=(lowest, 2), xlabel="Statistic", ylabel="Share of toys that reach it")
    ax.legend(loc="best", **LEGEND)
    return ax


def path(
    fit: MixtureFit | Background | SignalFit | SearchResult, *, ax: Axes | None = None
) -> Axes:
    """Draw the BIC of each model that was considered, with its surcharge, above the chosen one's.

    Along a penalty path there is a line for each number of components, and numbers on the
    chosen line count the variables kept. Without a path, the axis is the number of components.
    """
    fit = fit.fit if isinstance(fit, Background) else fit
    candidates = (fit if isinstance(fit, MixtureFit) else canvas.signal_of(fit)).candidates
    usable = [c for c in candidates if not c.collapsed] or candidates
    if not usable:
        raise ValueError("This fit had no model to choose: the data show no excess at all.")
    ax, chosen = canvas.axes_or_new(ax), min(usable, key=lambda candidate: candidate.order)
    counts = np.array([c.n_components for c in usable])
    heights = np.array([c.order[1] - chosen.order[1] for c in usable])
    places = np.array([c.penalty.means for c in usable])
    if len(set(places)) > 1:
        for count in sorted([*dict.fromkeys(counts[heights.argsort()])][:_MOST_PATHS]):
            rows = np.flatnonzero(counts == count)
            ax.plot(places[rows], heights[rows], "o-", ms=4, label=counted(int(count), "component"))
            for row in rows[counts[rows] == chosen.n_components]:
                offset: dict[str, Any] = {
                    "xytext": (0, 5),
                    "textcoords": "offset points",
                    "fontsize": "x-small",
                }
                ax.annotate(
                    str(usable[row].n_selected), (places[row], heights[row]), ha="center", **offset
                )
        ax.set_xlabel("Strength of h1 (numbers: variables kept)")
    else:
        places = counts
        ax.plot(places, heights, "o-", color=SIMULATION, ms=4)
        ax.set(xlabel="Components", xlim=(counts.min() - 0.5, counts.max() + 0.5))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.plot(places[usable.index(chosen)], 0, "*", color=SIGNAL, ms=13, label="Chosen")
    ax.set_yscale("symlog", linthresh=10)
    ax.set(ylabel="BIC above the best", ylim=(-1, 2.5 * max(heights.max(), 4)))
    ax.legend(loc="best", **LEGEND)
    return ax


def injection(scan: InjectionScan, *, ax: Axes | None = None) -> Axes:
    """Draw the significance against the injected yield, with the power above each point."""
    if not isinstance(scan, InjectionScan):
        raise ValueError(f"`scan` must come from injection_scan, but is a {type(scan).__name__}.")
    ax, order = canvas.axes_or_new(ax), scan.yields.argsort()
    yields, is_bound = scan.yields[order], scan.is_bound[order]
    beyond = scan.is_extrapolated[order] & ~is_bound
    significances = scan.significances[order].clip(max=scan.ceiling)
    low, median, high = np.quantile(significances, [0.16, 0.5, 0.84], axis=1)
    ax.fill_between(
        yields, low, high, color=SIMULATION, alpha=0.3, lw=0, label="68% of experiments"
    )
    ax.plot(yields, median, "o-", color=SIMULATION, label="Median")
    if beyond.any():
        hollow: dict[str, Any] = {
            "color": SIMULATION,
            "mfc": ax.get_facecolor(),
            "label": "Median (extrapolation)",
        }
        ax.plot(yields[beyond], median[beyond], "o", **hollow)
    if is_bound.any():
        bounds = (yields[is_bound], median[is_bound])
        ax.plot(*bounds, "^", color=SIMULATION, ms=11, label="Median (lower bound)")
    if high.max() >= scan.ceiling:
        ax.axhline(scan.ceiling, color="grey", ls=":", lw=1, label="The most that the toys show")
    ax.axhline(
        EVIDENCE,
        color=SIGNAL,
        ls="--",
        lw=1,
        label=f"{EVIDENCE:g} sigma, reached in the share shown",
    )
    for place, power in zip(zip(yields, high, strict=True), scan.power[order], strict=True):
        ax.annotate(
            f"{power:.0%}", place, (0, 4), textcoords="offset points", ha="center", fontsize="small"
        )
    ax.set(xlabel="Injected signal events", ylabel="Significance")
    ax.set_ylim(0, 1.25 * max(high.max(), EVIDENCE))
    ax.legend(loc="upper left", **LEGEND)
    return ax
