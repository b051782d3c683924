"""Per-component matrix work: factors for the passes, and the floor of the M-step."""

import math
from typing import NamedTuple

import numpy as np
from numba import get_thread_id, prange

from fastpem.arrays import Floats
from fastpem.kernels.compiler.jit import Kernel, allocating, helper, parallel
from fastpem.kernels.compiler.threads import signed, threads_for
from fastpem.kernels.compiler.tuning import optimise_for_size
from fastpem.kernels.layout import Parameters

# No direction is narrower than this fraction of a component's own variances, so that a covariance
# always has a Cholesky factor in double precision.
_SMALLEST_RELATIVE_VARIANCE = 1e-12


class Factors(NamedTuple):
    """A batch as the passes read it: a term is exp(log_height - |whitener x + shift|^2).

    Variables are padded with zeros to an even number, since the passes take them in pairs.
    """

    whiteners: Floats  # Shaped like the covariances.
    shifts: Floats  # (fits, K, p)
    log_heights: Floats  # (fits, K + 1): the frozen background's is last; NaN without a factor


@helper
def matrix_work(covariances: Floats) -> float:
    """Roughly the operations that factorise a batch. No result depends on this number."""
    return covariances.size * (10 + covariances.shape[2] / 4)


@helper
def subtract_multiple(row: Floats, factor: float, other: Floats) -> None:
    for j in range(len(row)):
        row[j] -= factor * other[j]


@helper
def cholesky(matrix: Floats) -> bool:
    """Overwrite a symmetric matrix with U, such that it was U'U. False if there is no such U.

    Only the upper triangle is read and written, by whole rows, which the compiler vectorises.
    """
    for i in range(len(matrix)):
        row = matrix[i, i:]
        for earlier in range(i):
            subtract_multiple(row, matrix[earlier, i], matrix[earlier, i:])
        if not row[0] > 0.0:
            return False
        root = math.sqrt(row[0])
        for j in range(len(row)):
            row[j] /= root
    return True


@helper
def invert_factor(factor: Floats, inverse: Floats) -> None:
    """Write the inverse of U', which is lower triangular, into an array of zeros."""
    for i in range(len(factor)):
        inverse[i, i] = 1.0
        for earlier in range(i):
            subtract_multiple(inverse[i, : earlier + 1], factor[earlier, i], inverse[earlier])
        for j in range(i + 1):
            inverse[i, j] /= factor[i, i]


@helper
def _whitener(covariance: Floats, scratch: Floats, whitener: Floats) -> float:
    """Write the inverse factor of twice the covariance. Returns the log-density at the mean."""
    optimise_for_size()
    n_rows, p = covariance.shape
    if n_rows < p:
        for j in range(p):
            whitener[0, j] = 1.0 / math.sqrt(2.0 * covariance[0, j])
    else:
        for i in range(p):
            for j in range(i, p):
                scratch[i, j] = 2.0 * covariance[j, i]
        if not cholesky(scratch):
            return math.nan
        invert_factor(scratch, whitener)
    log_peak = -0.5 * p * math.log(math.pi)
    for j in range(p):
        log_peak += math.log(whitener[min(j, n_rows - 1), j])
    return log_peak


@helper
def _factorise_one(parameters: Parameters, task: int, scratch: Floats, factors: Factors) -> None:
    """Fill in the factors of the components that have one covariance matrix of one fit."""
    optimise_for_size()
    proportions, means, covariances = parameters
    _, n_components, p = means.shape
    _, n_matrices, n_rows, _ = covariances.shape
    fit, matrix = task // n_matrices, task % n_matrices
    whitener = factors.whiteners[fit, matrix]
    log_peak = _whitener(covariances[fit, matrix], scratch[:n_rows], whitener)
    for k in range(matrix, n_components, n_matrices):
        factors.log_heights[fit, k] = math.log(proportions[fit, k]) + log_peak
        for i in range(p):
            shift = 0.0
            for j in range(i if n_rows < p else 0, i + 1):
                shift -= whitener[min(i, n_rows - 1), j] * means[fit, k, j]
            factors.shifts[fit, k, i] = shift
    if not matrix:
        rest = 1.0
        for proportion in proportions[fit]:
            rest -= proportion
        factors.log_heights[fit, n_components] = math.log(max(rest, 1e-16))


@parallel
def factorise(n_threads: int, parameters: Parameters) -> Factors:
    """A `prange` can read the result only as `Factors(*result)`, where Numba sees its class."""
    n_fits, n_components, p = parameters.means.shape
    _, n_matrices, n_rows, _ = parameters.covariances.shape
    padded, n_tasks = p + p % 2, n_fits * n_matrices
    factors = Factors(
        np.zeros((n_fits, n_matrices, padded if n_rows == p else 1, padded)),
        np.zeros((n_fits, n_components, padded)),
        np.zeros((n_fits, n_components + 1)),
    )
    n_threads = threads_for(n_threads, n_tasks, matrix_work(parameters.covariances))
    scratch = np.empty((n_threads, n_rows + 16, p))  # The gap keeps cores off each other's lines.
    if n_threads > 1:
        for task in prange(n_tasks):
            _factorise_one(parameters, signed(task), scratch[get_thread_id()], factors)
    else:
        for task in range(n_tasks):
            _factorise_one(parameters, task, scratch[0], factors)
    return factors


@allocating
def _raise_to_floor(covariance: Floats, floor: Floats, unit: Floats, excess: Floats) -> None:
    """Replace a covariance by the likeliest one that is no narrower than diag(floor)."""
    optimise_for_size()
    p = len(floor)
    if len(covariance) == 1:
        for j in range(p):
            covariance[0, j] = max(covariance[0, j], floor[j])
        return
    for i in range(p):
        unit[i] = math.sqrt(max(floor[i], _SMALLEST_RELATIVE_VARIANCE * abs(covariance[i, i])))
    for attempt in range(2):
        for i in range(p):
            for j in range(i if attempt == 0 else 0, p):
                excess[i, j] = covariance[i, j] / (unit[i] * unit[j]) - (i == j)
                if not math.isfinite(excess[i, j]):
                    return  # The next pass finds no factor, and the fit is reported as failed.
        if attempt == 0 and cholesky(excess):
            return
    values, vectors = np.linalg.eigh(excess)
    for axis in range(p):
        if values[axis] < 0.0:
            for i in range(p):
                for j in range(p):
                    along = (vectors[i, axis] * unit[i]) * (vectors[j, axis] * unit[j])
                    covariance[i, j] -= values[axis] * along


@Kernel
def raise_to_floors(floors: Floats, covariances: Floats) -> None:
    unit, excess = np.empty(floors.shape[1]), np.empty(covariances.shape[2:])
    for fit in range(len(covariances)):
        for matrix in range(covariances.shape[1]):
            _raise_to_floor(covariances[fit, matrix], floors[fit % len(floors)], unit, excess)


def floored(covariances: Floats, floors: Floats) -> Floats:
    """The covariances of a batch, raised to the smallest variances `floors` (fits or 1, p)."""
    result = np.array(covariances, order="C")
    raise_to_floors(floors, out=(result,))
    return result
