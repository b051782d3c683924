"""The policy for starts: how the best optima for one number of components are found.

docs/validation.md gives what it costs to take each step away.
"""

import math

import numpy as np

from fastpem.arrays import Floats
from fastpem.blas import serial_blas
from fastpem.em.constraints import Floor
from fastpem.em.loop import Solutions, Stopping, run_em
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.problem import Problem
from fastpem.mixture.split_and_merge import inserted, merged, split
from fastpem.mixture.starts import concentric_starts, k_means_starts, single_gaussian, unit_gaussian
from fastpem.mixture.subsamples import Subsamples

_TRIAL_PASSES, _SHORT_PASSES = 6, 20
_SAME_OPTIMUM, _SAME_FIT = 0.5, 0.05  # These are differences in log-likelihood.
# The halves of one Gaussian have a purity of about 0.7, and two Gaussians 3σ apart have 0.9.
_DISTINCT, _APART, _BLURRED = 0.87, 0.97, 0.05


def best_start(
    subsamples: Subsamples, count: int, smaller: Parameters | None, rng: np.random.Generator
) -> Parameters:
    """The start for a fit without a penalty. One component reaches its optimum from anywhere."""
    if count == 1:
        return unit_gaussian(len(subsamples.problem.floors), subsamples.problem.form)
    return find_starts(subsamples, count, smaller, rng).take([0])


@serial_blas()
def find_starts(
    subsamples: Subsamples, count: int, smaller: Parameters | None, rng: np.random.Generator
) -> Parameters:
    """Starts with `count` components, the best first. A `smaller` fit gives some of them.

    If that fit has just one component fewer, less effort is spent, because what one count misses
    the next may find.
    """
    small, events = subsamples.small(count)
    if count == 1:
        return single_gaussian(events, small.form, Floor(small.floors))
    points = subsamples.points(count)
    previous = smaller if smaller is not None and smaller.means.shape[1] == count - 1 else None

    # 1. Separated clusters show within a few passes from k-means, and need no further search.
    trials = []
    for n_starts in (2 if count <= 4 else 4, 4):  # k-means fails more often with many clusters.
        starts = k_means_starts(points, count, n_starts, small.form, rng)
        trials.append(_ranked(small, starts, _TRIAL_PASSES))
        fits = small.best_first(Solutions.join(trials)) if trials[1:] else trials[0]
        if _are_separated(fits, small, points):
            return fits.parameters.take([0])
        if previous is not None or _gaps(fits).sum() < _SAME_OPTIMUM:
            break

    # 2. More starts join them for a short run on the small subsample.
    n_starts = subsamples.n_starts(count, 24 if previous is None else 8)
    more = [fits.parameters, k_means_starts(points, count, n_starts // 2, small.form, rng)]
    second_kind = k_means_starts if small.form.shared else concentric_starts
    more.append(
        Floor(small.floors).raised(second_kind(points, count, n_starts // 2, small.form, rng))
    )
    if previous is not None:
        more.append(split(points, previous, 2, small.form))
    fits = _ranked(small, Parameters.join(more), _SHORT_PASSES // (1 if previous is None else 2))
    gaps = _gaps(fits)

    # 3. The best few distinct fits converge on more events, beside the smaller fit with insertions.
    medium = subsamples.large(count, 1 / 4 if previous is None else 1 / 8).problem
    distinct = 1 + np.flatnonzero(gaps >= _SAME_FIT)
    others = [fits.parameters.take(distinct[: 2 if previous is None or medium is small else 1])]
    if smaller is not None:
        others.append(inserted(subsamples.large(count, 1 / 4), smaller, count, rng))
    fits = _improved(medium, _ranked(medium, fits.parameters.take([0])), Parameters.join(others))

    # 4. Components are moved, unless the events are too few to hide a small one from all starts.
    are_few = medium.size < 20 * count * small.form.fewest_events(points.shape[1])
    if previous is not None or (are_few and gaps[0] < _SAME_OPTIMUM):
        return fits.parameters
    return _relocated(subsamples, fits.parameters.take([0]), rng)


def _relocated(subsamples: Subsamples, fit: Parameters, rng: np.random.Generator) -> Parameters:
    """Look for a better optimum with the same number of components.

    k-means misses small components, and spends two on one cluster. So the most alike pair merges
    and the spare component is inserted or split off elsewhere, for as long as that gains. After a
    failure, the next pair merges and the next component is split.
    """
    count, n_failures = fit.means.shape[1], 0
    sample, points = subsamples.large(count), subsamples.points(count)
    problem = sample.problem
    fits = _ranked(problem, fit)
    for _ in range(count):
        before, fewer = fits.objective[0], merged(fits.parameters, problem.form, n_failures)
        halved = split(points, fewer, n_failures + 1, problem.form).take([-1])
        moved = [inserted(sample, fewer, count, rng), halved]
        fits = _improved(problem, fits, Parameters.join(moved))
        n_failures += not fits.objective[0] > before + math.log(problem.size)
        if n_failures > math.log(count, 4):  # More components have more pairs that are worth a try.
            break
    return fits.parameters.take([0])


def _ranked(
    problem: Problem, starts: Parameters, max_iter: int | None = None, target: float = math.nan
) -> Solutions:
    """Unpenalised fits from the starts, the best first. Spikes on tied values earn nothing."""
    stopping = Stopping(max_iter or problem.rough.max_iter, problem.rough.tol, target)
    fits = run_em(problem.likelihood, Floor(problem.floors), starts, stopping, problem.on_pass)
    earned = fits.objective - problem.unearned(fits.parameters)
    return problem.best_first(fits._replace(objective=earned))


def _improved(problem: Problem, fits: Solutions, starts: Parameters) -> Solutions:
    """Add fits from more starts, each stopped once it is plainly worse or better than the best."""
    if not starts.n_fits:
        return fits
    target = math.nan if problem.collapsed(fits.parameters)[0] else fits.objective[0]
    fits = problem.best_first(Solutions.join([fits, _ranked(problem, starts, target=target)]))
    if not fits.headroom[0]:
        return fits
    best = _ranked(problem, fits.parameters.take([0]))
    return problem.best_first(Solutions.join([best, fits.take(slice(1, None))]))


def _are_separated(fits: Solutions, problem: Problem, points: Floats) -> bool:
    """Whether the best fit has distinct, well-filled groups, and no other optimum has such."""
    p, events = points.shape[1], Events.plain(points)
    fewest = 3 * max(problem.form.fewest_events(p), p)
    if fits.parameters.proportions[0].min() * problem.size < fewest:
        return False

    def purity(fit: int) -> float:
        """The least of the components' mean responsibilities for their own events."""
        shares = passes.responsibilities(events, fits.parameters.take(slice(fit, fit + 1)))
        squares, counts = np.einsum("nk,nk->k", shares, shares), np.einsum("nk->k", shares)
        return float((squares / (counts + 1e-100)).min())

    n_alike = 1 + int(np.count_nonzero(_gaps(fits).cumsum() < _SAME_OPTIMUM))
    best, others = purity(0), range(n_alike, len(fits.objective))
    return best > (_DISTINCT if n_alike > 1 else _APART) and all(
        purity(other) < best - _BLURRED for other in others
    )


def _gaps(fits: Solutions) -> Floats:
    """The steps from each fit's objective to the next. Fits that broke down count as equal."""
    objectives = np.maximum(fits.objective, -1e300)
    return np.abs(objectives[1:] - objectives[:-1])
