"""Starts made from another fit, by inserting, splitting or merging components."""

import math

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.blas import serial_blas
from fastpem.em.constraints import Floor
from fastpem.em.likelihood import OneSample
from fastpem.em.loop import Stopping, run_em
from fastpem.events.subsamples import draw_rows, subsample
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.starts import principal_axis
from fastpem.mixture.subsamples import Subsample
from fastpem.model.forms import DIAGONAL, Form

_INSERTION_TRIALS = 32
_FIRST_ROUND, _SECOND_ROUND = Stopping(max_iter=3), Stopping(max_iter=8)
_FIRST_ROUND_EVENTS = 4096
_UNLIKELY = 0.01  # This fraction of the events, those of least density, counts as unlikely.
_FARTHEST_SQUARE = 8  # A trial starts at about this squared distance from its parent, at most.
_INSERTION_SHRINKS = np.array([0.4, 0.4, 0.1, 0.01])  # These factors scale the parent's covariance.
_SPLIT = 0.7  # Each half moves by so many of its parent's standard deviations.


@serial_blas()
def inserted(
    sample: Subsample, smaller: Parameters, count: int, rng: np.random.Generator
) -> Parameters:
    """Bring a fit to `count` components, by adding some where it leaves the most unexplained."""
    events, form, floor = sample.events, sample.problem.form, Floor(sample.problem.floors)
    n_new = count - smaller.means.shape[1]
    if form.shared:  # Where the tied covariance is 1, cheap diagonal trials will do.
        root = np.linalg.cholesky(smaller.covariances[0, 0])
        whitener, ones = np.linalg.inv(root).T, np.ones((*smaller.means.shape[:2], 1, len(root)))
        white = Events.plain(events.standardised(slice(None)) @ whitener, events.weights)
        spheres = Parameters(smaller.proportions, smaller.means @ whitener, ones)
        new = _insertions(white, spheres, n_new, DIAGONAL, Floor(np.ones(len(root))), rng)
        means, covariances = new.means @ root.T, smaller.covariances
    else:
        new = _insertions(events, smaller, n_new, form, floor, rng)
        means, covariances = (
            new.means,
            np.hstack([smaller.covariances, new.covariances.swapaxes(0, 1)]),
        )
    shares = np.clip(new.proportions.T, 1e-6, 0.5 / n_new)
    return Parameters(
        np.hstack([smaller.proportions * (1 - shares.sum()), shares]),
        np.hstack([smaller.means, means.swapaxes(0, 1)]),
        covariances,
    )


def _insertions(
    events: Events, fit: Parameters, n_new: int, form: Form, floor: Floor, rng: np.random.Generator
) -> Parameters:
    """The best of many trial components, each fitted alone over the frozen `fit`.

    A trial starts at an event, as a narrower copy of its parent: the component nearest to it.
    """
    n_trials, p = max(_INSERTION_TRIALS, 4 * n_new), fit.means.shape[2]
    log_density, n_unlikely = passes.log_density(events, fit), n_trials // 4
    unlikely = _unlikely_rows(log_density, n_unlikely)
    ordinary = _ordinary_rows(events, fit, n_trials - n_unlikely, rng)
    points = events.standardised(np.append(unlikely, ordinary))
    parents = _parents(points, fit)
    # In many variables an ordinary event is far from all others, and a trial would keep only it.
    pull = 1 - math.sqrt(min(1.0, _FARTHEST_SQUARE / p))
    points[n_unlikely:] += pull * (fit.means[0, parents] - points)[n_unlikely:]
    shrinks = rng.permutation(np.resize(_INSERTION_SHRINKS, n_trials))
    shrinks **= min(1.0, 2 / p)  # Many variables multiply up a small volume.
    covariances = fit.covariances[0, parents, None] * shrinks[:, None, None, None]
    shares = 0.2 * fit.proportions[0, parents] * shrinks

    new = floor.raised(Parameters(shares[:, None], points[:, None], covariances))
    frozen = events._replace(log_background=log_density)
    thinned = subsample(frozen, max(len(log_density) // 4, _FIRST_ROUND_EVENTS), rng)
    rounds = (thinned, _FIRST_ROUND, max(n_trials // 4, 2 * n_new)), (frozen, _SECOND_ROUND, n_new)
    least_share = form.fewest_events(p) / events.total_weight
    for sample, stopping, n_best in rounds:
        trials = run_em(OneSample(sample), floor, new, stopping)
        order = np.lexsort((-trials.objective, trials.parameters.proportions[:, 0] < least_share))
        # Trials of one parent tend to find the same thing, so the best of each parent goes first.
        repeats = np.ones(len(order), dtype=bool)
        repeats[np.unique(parents[order], return_index=True)[1]] = False
        best = order[np.argsort(repeats, kind="stable")][:n_best]
        new, parents = trials.parameters.take(best), parents[best]
    return new


def _parents(points: Floats, fit: Parameters) -> Integers:
    """Each point's likeliest component. So few are not worth compiling `likeliest_component`."""
    return passes.responsibilities(Events.plain(points), fit).argmax(axis=1)


def _unlikely_rows(log_density: Floats, size: int) -> Integers:
    """Rows among outliers and rare clusters, whose ranks in density grow geometrically from 1."""
    last = int(_UNLIKELY * len(log_density))
    rows = log_density.argpartition(last)[: last + 1]
    ranks = np.rint((last + 1) ** np.linspace(0, 1, size)).astype(np.intp) - 1
    return rows[log_density[rows].argsort()[ranks]]


def _ordinary_rows(
    events: Events, fit: Parameters, size: int, rng: np.random.Generator
) -> Integers:
    """A third of these rows are spread evenly over the components, however small those are."""
    drawn = draw_rows(events, 16 * size, rng)
    parents = _parents(events.standardised(drawn), fit)
    waits = rng.exponential(size=len(drawn)) * fit.proportions[0, parents]
    return np.append(drawn[waits.argsort()[: size // 3]], draw_rows(events, size - size // 3, rng))


def split(points: Floats, fit: Parameters, n_starts: int, form: Form) -> Parameters:
    """Starts with one component more than `fit`. In each, a long one is cut across its length.

    The lengths come from some events, `points`, since only a full covariance would know them.
    """
    labels, n_components = _parents(points, fit), fit.means.shape[1]
    axes = np.zeros(fit.means.shape[1:])
    for k in np.flatnonzero(np.bincount(labels) > 1):
        direction, along = principal_axis(points[labels == k] - fit.means[0, k])
        axes[k] = direction * math.sqrt(along @ along / len(along))
    parents = np.argsort(-fit.proportions[0] * (axes**2).sum(axis=1))[:n_starts]
    sources = np.column_stack([np.tile(np.arange(n_components), (len(parents), 1)), parents])
    proportions, means = fit.proportions[0, sources], fit.means[0, sources]
    for half, sign in ((parents, -1), (-1, 1)):
        proportions[np.arange(len(parents)), half] /= 2
        means[np.arange(len(parents)), half] += sign * _SPLIT * axes[parents]
    return Parameters(
        proportions, means, fit.covariances[0, sources[:, :1] if form.shared else sources]
    )


def merged(fit: Parameters, form: Form, rank: int = 0) -> Parameters:
    """Merge the most alike pair of the first fit's components, or the pair of a later `rank`."""
    shares, means = fit.proportions[0], fit.means[0]
    variances = np.broadcast_to(fit.variances[0], means.shape)
    first, second = np.triu_indices(len(shares), 1)
    total = shares[first] + shares[second]
    a, b = (shares[first] / total)[:, None], (shares[second] / total)[:, None]
    gaps = means[first] - means[second]
    joint = a * variances[first] + b * variances[second] + a * b * gaps**2
    loss = np.log(joint) - a * np.log(variances[first]) - b * np.log(variances[second])
    pair = (total * loss.sum(axis=1)).argsort()[rank]

    kept, gone, a, b, gap = first[pair], second[pair], a[pair, 0], b[pair, 0], gaps[pair]
    shares, means, covariances = (array[0].copy() for array in fit)
    shares[kept], means[kept] = total[pair], means[kept] - b * gap
    if not form.shared:
        between = gap**2 if form.diagonal else np.outer(gap, gap)
        covariances[kept] = a * covariances[kept] + b * covariances[gone] + a * b * between
        covariances = np.delete(covariances, gone, axis=0)
    return Parameters(
        np.delete(shares, gone)[None], np.delete(means, gone, axis=0)[None], covariances[None]
    )
