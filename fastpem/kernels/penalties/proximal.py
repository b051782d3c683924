"""The penalised M-step: means given the covariances (h1), then covariances given the means.

An infinite strength is a constraint, so the same step refits a chosen structure without shrinkage.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import prange

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import allocating, helper, parallel
from fastpem.kernels.compiler.threads import ThreadedKernel, check_finished, signed, threads_for
from fastpem.kernels.em.matrices import matrix_work
from fastpem.kernels.layout import Parameters
from fastpem.kernels.penalties.group_shrinkage import shrink_correlated, shrink_independent


class _Estimates(NamedTuple):
    """What the step of h1 starts from."""

    counts: Floats  # (fits, K)
    means: Floats  # (fits, K, p): the plain estimates
    covariances: Floats  # The current ones, which set the errors of those means.


class Rules(NamedTuple):
    """The penalties and the constraints."""

    mean_strengths: Floats  # (p,): of h1
    variance_strengths: Floats  # (K, p): of h2
    eigenvalue_strength: float  # Of h3.
    floors: Floats  # (fits or 1,): the smallest eigenvalue
    n_pooled: Integers  # For each covariance matrix.
    anchors: Floats  # See `group_shrinkage`.


@helper
def _matrix_count(counts: Floats, matrix: int, n_matrices: int) -> float:
    """The total count of the components that have this covariance matrix."""
    count = 0.0
    for k in range(matrix, len(counts), n_matrices):
        count += counts[k]
    return count


@allocating
def _shrink_means(
    plain: _Estimates, fit: int, rules: Rules, means: Floats, scatters: Floats
) -> None:
    """h1, in place: the best means of one fit, and the scatter about them."""
    counts, targets = plain.counts[fit], plain.means[fit]
    n_matrices, n_rows, p = scatters.shape
    errors = np.empty((len(counts), n_rows, p))
    for k in range(len(counts)):
        for i in range(n_rows):
            for j in range(p):
                errors[k, i, j] = plain.covariances[fit, k % n_matrices, i, j] / counts[k]
    if n_rows == 1:
        shrink_independent(targets, errors[:, 0], rules.mean_strengths, rules.anchors, means)
    else:
        shrink_correlated(targets, errors, rules.mean_strengths, rules.anchors, means)
    for k in range(len(counts)):
        fraction = counts[k] / _matrix_count(counts, k % n_matrices, n_matrices)
        for i in range(n_rows):
            for j in range(p):
                row = j if n_rows == 1 else i
                product = (targets[k, row] - means[k, row]) * (targets[k, j] - means[k, j])
                scatters[k % n_matrices, i, j] += fraction * product


@parallel
def _h1_step(
    n_threads: int, plain: _Estimates, rules: Rules, means: Floats, scatters: Floats
) -> None:
    n_fits, n_finished = len(plain.counts), 0
    if threads_for(n_threads, n_fits, 20 * matrix_work(plain.covariances)) > 1:
        for fit in prange(n_fits):
            _shrink_means(plain, signed(fit), rules, means[fit], scatters[fit])
            n_finished += 1
        check_finished(n_finished, n_fits)
    else:
        for fit in range(n_fits):
            _shrink_means(plain, fit, rules, means[fit], scatters[fit])


@helper
def _shrunk_variance(scatter: float, count: float, strength: float) -> float:
    """h2: the best variance under the penalty strength * |log variance|."""
    pull = count * (scatter - 1.0) / 2
    if abs(pull) <= strength:
        return 1.0
    return scatter * count / (count + math.copysign(2 * strength, pull))


@helper
def _shrink_variances(counts: Floats, rules: Rules, fit: int, scatters: Floats) -> None:
    strengths, floor = rules.variance_strengths, rules.floors[fit % len(rules.floors)]
    for matrix in range(len(scatters)):
        count, row = _matrix_count(counts, matrix, len(scatters)), scatters[matrix, 0]
        for j in range(len(row)):
            row[j] = max(_shrunk_variance(row[j], count, strengths[matrix, j]), floor)


@parallel
def _h2_step(n_threads: int, counts: Floats, rules: Rules, scatters: Floats) -> None:
    if threads_for(n_threads, len(counts), matrix_work(scatters)) > 1:
        for fit in prange(len(counts)):
            _shrink_variances(counts[fit], rules, signed(fit), scatters[fit])
    else:
        for fit in range(len(counts)):
            _shrink_variances(counts[fit], rules, fit, scatters[fit])


@allocating
def _shrink_eigenvalues(counts: Floats, rules: Rules, task: int, scatters: Floats) -> None:
    """h3, in place: the best covariance under the penalty strength * trace, among those whose
    smallest `n_pooled` eigenvalues are equal."""
    fit, matrix = task // scatters.shape[1], task % scatters.shape[1]
    scatter, n_pooled = scatters[fit, matrix], rules.n_pooled[matrix]
    strength, floor = rules.eigenvalue_strength, rules.floors[fit % len(rules.floors)]
    count = _matrix_count(counts[fit], matrix, scatters.shape[1])
    p = len(scatter)
    for entry in scatter.flat:
        if not math.isfinite(entry):
            return  # The next pass finds no factor, and the fit is reported as failed.
    values, vectors = np.linalg.eigh(scatter)
    pooled = 0.0
    for axis in range(n_pooled):
        pooled += values[axis] / n_pooled
    scatter.fill(0.0)
    for axis in range(p):
        plain = max(pooled if axis < n_pooled else values[axis], 0.0)
        value = 2 * plain / (1 + math.sqrt(1 + 8 * strength * plain / count))
        value = max(value, floor, 1e-13 * values[-1])
        for i in range(p):
            for j in range(p):
                scatter[i, j] += value * (vectors[i, axis] * vectors[j, axis])


@parallel
def _h3_step(n_threads: int, counts: Floats, rules: Rules, scatters: Floats) -> None:
    n_tasks, n_finished = len(scatters) * scatters.shape[1], 0
    if threads_for(n_threads, n_tasks, 20 * matrix_work(scatters)) > 1:
        for task in prange(n_tasks):
            _shrink_eigenvalues(counts, rules, signed(task), scatters)
            n_finished += 1
        check_finished(n_finished, n_tasks)
    else:
        for task in range(n_tasks):
            _shrink_eigenvalues(counts, rules, task, scatters)


@ThreadedKernel
def _shrink(
    n_threads: int, plain: _Estimates, rules: Rules, means: Floats, covariances: Floats
) -> None:
    _h1_step(n_threads, plain, rules, means, covariances)
    if covariances.shape[2] == 1 and rules.eigenvalue_strength == 0.0:  # With h3, one row is p = 1.
        _h2_step(n_threads, plain.counts, rules, covariances)
    else:
        _h3_step(n_threads, plain.counts, rules, covariances)


def proximal_step(
    estimates: Parameters, current: Parameters, sizes: Floats, rules: Rules
) -> Parameters:
    """Shrink the plain estimates of a batch, whose fits saw the total weights `sizes`."""
    plain = _Estimates(estimates.proportions * sizes[:, None], estimates.means, current.covariances)
    means, covariances = current.means.copy(), estimates.covariances.copy()
    _shrink(plain, rules, out=(means, covariances))
    return Parameters(estimates.proportions, means, covariances)
