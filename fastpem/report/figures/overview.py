"""One figure of a whole search."""

from matplotlib.figure import Figure

from fastpem.background.fit import Background
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.result import SearchResult, require_result
from fastpem.printing import page_of
from fastpem.report.figures import canvas
from fastpem.report.figures.diagnostics import toys
from fastpem.report.figures.distributions import Looks, draw_distribution
from fastpem.report.figures.flaws import draw_correction, flawed_variables
from fastpem.report.figures.planes import draw_pair
from fastpem.report.figures.samples import FigureSamples
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import VariationsLike

_MOST_DISTRIBUTIONS = 4
_LEADING_ROWS = ("extrapolation", "signal", "excess", "largest bump", "agreement")


def summary(
    result: SearchResult,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    *,
    weights: WeightsLike = None,
    variations: VariationsLike = None,
) -> Figure:
    """The verdict, the telling variables alone and as a pair, the largest flaw and the toys."""
    require_result(result)
    samples, signal = (
        FigureSamples.read(result, simulation, data, weights, variations),
        result.signal,
    )
    n_selected = len(signal.selected_variables)
    names = canvas.ranked_variables(signal)[: min(max(n_selected, 1), _MOST_DISTRIBUTIONS)]
    flawed = flawed_variables(result)[:1]
    n_panels = len(names) + len(flawed) + (n_selected > 1) + bool(len(result.toys))
    n_rows = 1 + (n_panels > 3)
    n_columns = -(-n_panels // n_rows)
    figure = canvas.new_figure(n_rows + 0.1, max(n_columns, 1.6))
    grid = figure.add_gridspec(n_rows, n_columns)
    panels = (figure.add_subplot(grid[index]) for index in range(n_panels))
    for name in names:
        draw_distribution(samples, name, Looks(), next(panels))
    if n_selected > 1:
        draw_pair(signal, samples.data.sample.values, (names[0], names[1]), True, next(panels))
    for name in flawed:
        draw_correction(samples, name, Looks(), next(panels))
    if len(result.toys):
        toys(result, ax=next(panels))
    title, rows = page_of(result)
    lead = [f"{k}: {text}" for k, text in rows if k in _LEADING_ROWS]
    figure.suptitle("\n".join([title, *lead]), fontsize="medium", **canvas.AS_TEXT)
    return figure
