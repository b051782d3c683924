"""The data in pairs of variables, with the signal's contours."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from scipy.special import ndtri

from fastpem.arrays import Floats
from fastpem.events.columns import Variable, listed
from fastpem.events.tables import EventsLike
from fastpem.inference.result import SearchResult
from fastpem.report.figures import canvas
from fastpem.report.figures.binning import Binning
from fastpem.report.figures.canvas import AS_TEXT, SIGNAL
from fastpem.report.figures.focus import Focus
from fastpem.report.wording import shown_name
from fastpem.signal.record import SignalFit

_CONTOURS = {0.68: "solid", 0.95: "dashed"}
_MOST_DOTS = 3000
_MOST_PAIRED = 5


def pair(
    result: SearchResult | SignalFit,
    data: EventsLike,
    x: Variable,
    y: Variable,
    *,
    focus: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the data in two variables, and the contours round 68% and 95% of each component.

    With `focus`, only events that look like the signal in its other variables are shown.
    """
    signal = canvas.signal_of(result)
    return draw_pair(
        signal, signal.background.read_data(data), (x, y), focus, canvas.axes_or_new(ax)
    )


def pairs(
    result: SearchResult | SignalFit,
    data: EventsLike,
    variables: Sequence[Variable] | None = None,
    *,
    focus: bool = True,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """`pair` for each two of the variables: by default of up to five selected ones."""
    signal = canvas.signal_of(result)
    if variables is None:
        variables = canvas.ranked_variables(signal)[: np.clip(len(signal.columns), 2, _MOST_PAIRED)]
    names = listed(variables, "variables")
    places = list(itertools.combinations(range(len(names)), 2))
    if not places:
        raise ValueError(f"Pairs need two variables, but there is only {list(names)}.")
    if axes is None:
        side = len(names) - 1
        figure = canvas.new_figure(*[0.4 + 0.6 * side] * 2)
        axes = [figure.add_subplot(side, side, (j - 1) * side + i + 1) for i, j in places]
    panels = np.ravel(np.array(axes, dtype=object)).tolist()
    if len(panels) != len(places):
        raise ValueError(f"There are {len(places)} pairs, but {len(panels)} `axes`.")
    values = signal.background.read_data(data)
    for ax, (i, j) in zip(panels, places, strict=True):
        draw_pair(signal, values, (names[i], names[j]), focus, ax, has_legend=ax is panels[0])
    return panels


def draw_pair(
    signal: SignalFit,
    data: Floats,
    names: tuple[Variable, Variable],
    focus: bool,
    ax: Axes,
    has_legend: bool = True,
) -> Axes:
    x, y = listed(names, "x and y")
    columns, cut = (
        [canvas.column_of(signal, x), canvas.column_of(signal, y)],
        Focus(signal, [x, y], focus),
    )
    binnings = [
        Binning.of(signal, n, data[:, j], data[:, j], 100)
        for n, j in zip(names, columns, strict=True)
    ]
    edges = [binning.edges for binning in binnings]

    def placed(points: Floats) -> Iterator[Floats]:
        return map(Binning.placed, binnings, points.T, strict=True)

    xs, ys = placed(data[:, columns][cut.rows(data)])
    if len(xs) <= _MOST_DOTS:
        ax.plot(xs, ys, "o", color=canvas.ink(), ms=canvas.scaled(2.5), mew=0, alpha=0.6)
    else:
        counts = np.histogram2d(xs, ys, edges)[0].T
        shades = LogNorm(0.5, 2 * max(counts.max(), 1))
        ax.pcolormesh(
            *edges, np.ma.masked_equal(counts, 0), cmap="Blues", norm=shades, rasterized=True
        )
    for share, style in _CONTOURS.items():
        for number, curve in enumerate(_contours(signal, columns, share, edges)):
            label = None if number else f"{share:.0%} of the bump"
            width = canvas.scaled(1.4)
            ax.plot(*placed(curve), color=SIGNAL, ls=style, lw=width, marker="", label=label)
    if cut.notes or (has_legend and ax.get_legend_handles_labels()[0]):
        canvas.add_legend(ax, cut.notes).set_frame_on(True)
    ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    for binning, axis in zip(binnings, (ax.xaxis, ax.yaxis), strict=True):
        binning.label_sentinel(axis)
    ax.set_xlabel(shown_name(x), **AS_TEXT)
    ax.set_ylabel(shown_name(y), **AS_TEXT)
    return ax


def _contours(
    signal: SignalFit, columns: list[int], share: float, edges: list[Floats]
) -> list[Floats]:
    """Ellipses in scores, mapped to the user's units. With one selected variable, bands."""
    selected = signal.columns.tolist()
    sides = [side for side, column in enumerate(columns) if column in selected]
    if not signal.mixture or not sides:
        return []
    mixture = signal.mixture.marginal(np.array([selected.index(columns[side]) for side in sides]))
    transform = signal.background.transform.on_columns(np.array(columns)[sides])
    if len(sides) == 2:
        angles = np.linspace(0, 2 * np.pi, 200)
        circle = np.sqrt(-2 * np.log(1 - share)) * np.column_stack([np.cos(angles), np.sin(angles)])
    else:
        circle = ndtri((1 + share) / 2) * np.array([[-1.0], [1.0]])
    factors = np.linalg.cholesky(mixture.covariances)
    curves = [
        transform.inverse(m + circle @ f.T) for m, f in zip(mixture.means, factors, strict=True)
    ]
    if len(sides) == 2:
        return curves
    across = edges[1 - sides[0]][[0, -1]]
    lines = (np.column_stack([[place] * 2, across]) for place in np.ravel(curves))
    return [line[:, ::-1] if sides[0] else line for line in lines]
