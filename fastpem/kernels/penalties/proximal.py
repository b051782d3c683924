"""The penalised M-step: means given the covariances (h1), then covariances given the means.

An infinite strength is a constraint, so the same step refits a chosen structure without shrinkage.
"""

import math
from typing import Any

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import allocating, helper
from fastpem.kernels.compiler.threads import Queue, ThreadedKernel, spread
from fastpem.kernels.layout import Parameters
from fastpem.kernels.penalties.group_shrinkage import shrink_correlated, shrink_independent


@helper
def _shrunk_variance(scatter: float, count: float, strength: float) -> float:
    """h2: the best variance under the penalty strength * |log variance|."""
    pull = count * (scatter - 1.0) / 2
    if abs(pull) <= strength:
        return 1.0
    return scatter * count / (count + math.copysign(2 * strength, pull))


@allocating
def _shrink_eigenvalues(
    scatter: Floats, count: float, strength: float, n_pooled: int, floor: float
) -> None:
    """h3, in place: the best covariance under the penalty strength * trace, among those whose
    smallest `n_pooled` eigenvalues are equal."""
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


@allocating
def _proximal_share(
    queue: Queue,
    counts: Floats,
    targets: Floats,
    current_covariances: Floats,
    floors: Floats,
    mean_strengths: Floats,
    variance_strengths: Floats,
    eigenvalue_strength: float,
    n_pooled: Integers,
    anchors: Floats,
    means: Floats,
    covariances: Floats,
) -> None:
    _, n_components, p = means.shape
    n_matrices, n_rows = covariances.shape[1:3]
    errors = np.empty((n_components, n_rows, p))
    for fit in queue:
        matrix_counts, floor = np.zeros(n_matrices), floors[min(fit, len(floors) - 1)]
        for k in range(n_components):
            matrix = min(k, n_matrices - 1)
            matrix_counts[matrix] += counts[fit, k]
            for i in range(n_rows):
                for j in range(p):
                    errors[k, i, j] = current_covariances[fit, matrix, i, j] / counts[fit, k]
        if n_rows == 1:
            shrink_independent(targets[fit], errors[:, 0], mean_strengths, anchors, means[fit])
        else:
            shrink_correlated(targets[fit], errors, mean_strengths, anchors, means[fit])

        for k in range(n_components):  # The scatter about the shrunk means.
            matrix = min(k, n_matrices - 1)
            share = counts[fit, k] / matrix_counts[matrix]
            for i in range(n_rows):
                for j in range(p):
                    row = j if n_rows == 1 else i
                    covariances[fit, matrix, i, j] += share * (
                        (targets[fit, k, row] - means[fit, k, row])
                        * (targets[fit, k, j] - means[fit, k, j])
                    )
        for matrix in range(n_matrices):
            scatter, count = covariances[fit, matrix], matrix_counts[matrix]
            if n_rows == 1 and eigenvalue_strength == 0.0:  # With h3, one row means p = 1.
                for j in range(p):
                    variance = _shrunk_variance(scatter[0, j], count, variance_strengths[matrix, j])
                    scatter[0, j] = max(variance, floor)
            else:
                _shrink_eigenvalues(scatter, count, eigenvalue_strength, n_pooled[matrix], floor)


@ThreadedKernel
def _proximal(n_threads: int, n_tasks: int, cycles: int, *arguments: Any) -> None:
    spread(_proximal_share, n_threads, n_tasks, cycles, arguments)


def proximal_step(
    estimates: Parameters,
    current: Parameters,
    sizes: Floats,
    floors: Floats,
    mean_strengths: Floats,
    variance_strengths: Floats,
    eigenvalue_strength: float,
    n_pooled: Integers,
    anchors: Floats,
) -> Parameters:
    """Shrink the plain estimates of a batch, whose fits saw the total weights `sizes`.

    `floors` (fits or 1,) are smallest eigenvalues. The strengths of h1 are (p,), those of h2
    (K, p), and `n_pooled` has one entry per covariance matrix.
    """
    means, covariances = current.means.copy(), estimates.covariances.copy()
    inputs = (
        estimates.proportions * sizes[:, None],
        estimates.means,
        current.covariances,
        floors,
        mean_strengths,
        variance_strengths,
        float(eigenvalue_strength),
        n_pooled,
        anchors,
    )
    cycles = covariances.size * (200 + 10 * covariances.shape[2])
    _proximal(estimates.n_fits, cycles, *inputs, out=(means, covariances))
    return Parameters(estimates.proportions, means, covariances)
