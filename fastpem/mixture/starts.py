"""Starting points for a mixture, from the events alone."""

import math

import numpy as np

from fastpem.arrays import Floats
from fastpem.em.constraints import Floor
from fastpem.em.likelihood import OneSample
from fastpem.em.loop import Stopping, run_em
from fastpem.kernels.layout import Events, Parameters
from fastpem.model.forms import Form

_CELL_VARIANCE = 1e-3
_CELL_FIT = Stopping(max_iter=4, tol=0)


def unit_gaussian(p: int, form: Form) -> Parameters:
    one = np.ones((1, 1))
    return Parameters(one, np.zeros((1, 1, p)), form.from_variances(np.ones((1, 1, p)), one))


def single_gaussian(events: Events, form: Form, floor: Floor) -> Parameters:
    """The second step restores the digits that the first loses if the mean is far from 0."""
    start = unit_gaussian(len(events.columns), form)
    return run_em(OneSample(events), floor, start, Stopping(max_iter=2, tol=0)).parameters


def k_means_starts(
    points: Floats, count: int, n_starts: int, form: Form, rng: np.random.Generator
) -> Parameters:
    """Starts from a soft k-means, which is EM with one diagonal covariance that begins narrow."""
    seeds, p = k_means_seeds(points, count, n_starts, rng), points.shape[1]
    if n_starts > 2:  # Two starts are a check of each other, and so must be of one kind.
        seeds[-1] = _principal_seeds(points, count)
    even, narrow = np.full((n_starts, count), 1 / count), np.full(p, _CELL_VARIANCE)
    cells = Parameters(even, seeds, np.full((n_starts, 1, 1, p), _CELL_VARIANCE))
    cells = run_em(OneSample(Events.plain(points)), Floor(narrow), cells, _CELL_FIT).parameters
    proportions, within = (cells.proportions + 0.1 * even) / 1.1, cells.variances
    covariances = form.from_variances(within.repeat(count, axis=1), proportions)
    return Parameters(proportions, cells.means, covariances)


def k_means_seeds(points: Floats, n_seeds: int, n_starts: int, rng: np.random.Generator) -> Floats:
    """Greedy k-means++: each seed is the best of a few, drawn far from the earlier ones."""
    n_points, each = len(points), np.arange(n_starts)
    draws = rng.random((n_seeds, n_starts, 2 + int(math.log(n_seeds))))
    squares, doubled = np.einsum("np,np->n", points, points), -2 * points.T
    seeds = np.empty((n_starts, n_seeds), dtype=np.intp)
    trials, distances = (draws[0, :, :1] * n_points).astype(np.intp), np.full((n_starts, 1), np.inf)
    for index in range(n_seeds):
        if index:
            cumulative = np.maximum(distances, 0).cumsum(axis=1)
            places = zip(cumulative, draws[index] * cumulative[:, -1:], strict=True)
            trials = np.array([row.searchsorted(place) for row, place in places])
        nearest = points[trials] @ doubled
        nearest += squares
        nearest += squares[trials, None]
        np.minimum(nearest, distances[:, None], out=nearest)
        choices = nearest.sum(axis=2).argmin(axis=1)
        seeds[:, index], distances = trials[each, choices], nearest[each, choices]
    return points[seeds]


def concentric_starts(
    points: Floats, count: int, n_starts: int, form: Form, rng: np.random.Generator
) -> Parameters:
    """Starts for groups that differ in shape, which k-means cannot see.

    Each component has the moments of a few draws from one Gaussian that covers the `points`.
    """
    centre, p = points.mean(axis=0), points.shape[1]
    size = 8 if form.diagonal else 2 * p + 2
    _, lengths, axes = np.linalg.svd((points - centre) / math.sqrt(len(points)), False)
    draws = rng.standard_normal((n_starts, count, size, len(axes))) * lengths @ axes
    if form.diagonal:
        covariances = (points.var(axis=0) + (draws**2).mean(axis=2, keepdims=True)) / 2
    else:
        covariances = draws.swapaxes(2, 3) @ draws / size
    proportions = np.full((n_starts, count), 1 / count)
    return Parameters(proportions, centre + draws.mean(axis=2) / 2, covariances)


def principal_axis(offsets: Floats) -> tuple[Floats, Floats]:
    """The widest direction of some events, by power iteration, and their places along it."""
    along = offsets[:, 0] + offsets.sum(axis=1)
    for _ in range(min(20, 2 * offsets.shape[1])):
        direction = np.einsum("n,np->p", along, offsets)
        direction /= math.hypot(*direction) or 1.0
        along = np.einsum("p,np->n", direction, offsets)
    return direction, along


def _principal_seeds(points: Floats, n_seeds: int) -> Floats:
    """Seeds along the widest direction. Among many variables, single events are mostly noise."""
    centre = points.mean(axis=0)
    direction, along = principal_axis(points - centre)
    return centre + np.outer(np.linspace(along.min(), along.max(), n_seeds + 2)[1:-1], direction)
