"""A shift, a scale and a smearing of one variable, which no smooth factor could imitate.

A sharp peak that has moved needs its events moved. So a shift or a scale that the labels ask for
is applied to the simulation, and the fit is repeated. A smearing stays a term of the odds, since
events cannot be made sharper.
"""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.events.samples import Sample
from fastpem.systematics.basis.cells import N_CELLS, CellGrid, Surface, cells_of
from fastpem.systematics.basis.terms import Group, Kind
from fastpem.systematics.moves import Move, moved
from fastpem.systematics.tangents import batch_histograms, relative_change

SHIFT, SCALE, SMEARING = Kind("shift", 1.0, 10), Kind("scale", 1.0, 7), Kind("smearing", 1.0, 9)

_STEPS = 0.25 * 0.4 ** np.arange(5)  # In interquartile ranges.
_LARGEST_SCALE = 0.1  # Of a step. A larger one would reshape a tail at will.
_CLEAR = 4.5  # Standard errors. Less would let the simulation's own noise into a term.
_FEWEST_VALUES = 64  # A variable with fewer is a count or a category, and stays where it is.
_VIEW_CELLS = 64
_BLUR = 4.0  # In those cells. Broader differences are for the smooth terms.
_OUTLYING, _WORSE = 9.0, 20.0  # Squared pulls: of one cell, and summed over a view.


def calibration_groups(grid: CellGrid, simulation: Sample, variable: int) -> list[Group]:
    """The change that each kind makes in steps of several sizes, from the simulation's CDF."""
    edges, masses, x = grid.edges[variable], grid.masses[variable], simulation.values[:, variable]
    counts = batch_histograms(cells_of(edges[None], x[:, None]), simulation.shares)[0]
    cumulative = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    low, median, high = edges[np.searchsorted(masses.cumsum(), [0.25, 0.5, 0.75]) + 1]
    if low == high:
        return []

    def below(places: Floats) -> Floats:
        return np.stack([np.interp(places, edges, batch) for batch in cumulative], axis=1)

    groups = []
    for kind in (SHIFT, SCALE, SMEARING):
        steps = _STEPS[:, None] * (high - low)
        steps /= max(abs(median), steps.max() / _LARGEST_SCALE) if kind is SCALE else 1
        reach = steps * (np.abs([x.min(), x.max()]) if kind is SCALE else np.ones(2))
        # The ends stay where they are, so as many events cross them as cross the nearest place.
        places = edges.clip(x.min() + reach[:, :1], x.max() - reach[:, 1:])
        lengths = steps * (places if kind is SCALE else 1.0)
        lower, upper = below(places - lengths), below(places + lengths)
        change = (lower + upper) / 2 - below(places) if kind is SMEARING else (lower - upper) / 2
        tables = relative_change(np.diff(change), masses, _CLEAR)
        # The scale of a signed variable is hard to tell from an efficiency that is even in it.
        can_move = kind is SHIFT or (kind is SCALE and x.min() >= 0)
        steps *= can_move and np.count_nonzero(masses) >= _FEWEST_VALUES
        groups += [
            Group(kind, (variable,), [Surface.along(variable, table)], step=step)
            for table, step in zip(tables, steps.ravel().tolist(), strict=True)
            if table.any()
        ]
    return groups


def moving_together(
    variable: int, step: Floats, simulation: Sample, data: Floats, edges: Floats
) -> list[int]:
    """The variables that must take a `step` of shift and scale with this one, or none if it harms.

    The margins that ask for a move do not show an edge or a ridge between two variables, such as
    that of a leading and a second particle. So the move is tried in every pair of variables.
    """
    observed, (shift, scale) = cells_of(edges, data), step.tolist()

    def misfits(variables: list[int]) -> Floats:
        ends = [(x.min(), x.max()) for x in simulation.values.T[variables]]
        moves = (Move(j, shift, scale, own, own) for j, own in zip(variables, ends, strict=True))
        values, factors = moved(simulation.values, tuple(moves))
        cells, weights = cells_of(edges, values), len(data) * simulation.shares * factors
        pairs = ([variable, other] for other in range(len(edges)))
        return np.array([_sharp_misfit(observed[pair], cells[pair], weights) for pair in pairs])

    allowed = 1.1 * misfits([]) + _WORSE
    variables = sorted({variable, *np.flatnonzero(misfits([variable]) > allowed).tolist()})
    return variables if (misfits(variables) <= allowed).all() else []


def _sharp_misfit(observed: Integers, simulated: Integers, weights: Floats) -> float:
    """The squared pulls of outlying cells in one pair, once broad differences are divided out."""

    def counted(cells: Integers, weights: Floats | None) -> Floats:
        first, second = cells.astype(np.intp) // (N_CELLS // _VIEW_CELLS)
        counts = np.bincount(first * _VIEW_CELLS + second, weights, _VIEW_CELLS**2)
        return counts.reshape(_VIEW_CELLS, -1).clip(min=0).astype(float)

    data, expected = counted(observed, None), counted(simulated, weights)
    places = np.arange(_VIEW_CELLS)
    blur = np.exp(-((places[:, None] - places) ** 2) / (2 * _BLUR**2))
    expected *= (blur @ data @ blur + 1) / (blur @ expected @ blur + 1)
    variances = weights @ weights / weights.sum() * data + expected + 1
    return float(((data - expected) ** 2 / variances - _OUTLYING).clip(min=0).sum())
