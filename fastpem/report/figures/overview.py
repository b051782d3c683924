"""One figure of a whole search."""

from matplotlib.figure import Figure

from fastpem.background.fit import Background
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.result import SearchResult, require_result
from fastpem.printing import page_of
from fastpem.report.figures import canvas
from fastpem.report.figures.diagnostics import toys
from fastpem.report.figures.distributions import Samples, draw_distribution
from fastpem.report.figures.planes import draw_pair

_MOST_DISTRIBUTIONS = 4


def summary(
    result: SearchResult,
    simulation: EventsLike | Background,
    data: EventsLike,
    *,
    weights: WeightsLike = None,
) -> Figure:
    """The verdict, the most telling variables alone and as a pair, and the toys."""
    require_result(result)
    samples, signal = Samples.read(result, simulation, data, weights), result.signal
    n_selected = len(signal.selected_variables)
    names = canvas.ranked_variables(signal)[: min(max(n_selected, 1), _MOST_DISTRIBUTIONS)]
    n_panels = len(names) + (n_selected > 1) + bool(len(result.toys))
    n_rows = 1 + (n_panels > 3)
    n_columns = -(-n_panels // n_rows)
    figure = canvas.new_figure(n_rows + 0.1, max(n_columns, 1.6))
    grid = figure.add_gridspec(n_rows, n_columns)
    panels = (figure.add_subplot(grid[index]) for index in range(n_panels))
    for name in names:
        draw_distribution(samples, name, None, True, next(panels))
    if n_selected > 1:
        draw_pair(signal, samples.data, (names[0], names[1]), True, next(panels))
    if len(result.toys):
        toys(result, ax=next(panels))
    title, rows = page_of(result)
    lead = [f"{k}: {text}" for k, text in rows if k in ("extrapolation", "signal", "largest bump")]
    figure.suptitle("\n".join([title, *lead]), fontsize="medium", **canvas.AS_TEXT)
    return figure
