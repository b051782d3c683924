"""Per-component matrix work: factors for the passes, and the floor of the M-step."""

import math

import numpy as np

from fastpem.arrays import Floats
from fastpem.kernels.compiler.jit import cold, cold_allocating, helper
from fastpem.kernels.compiler.threads import Queue, ThreadedKernel, spread

# No direction is narrower than this share of a component's own variances, so that a covariance
# always has a Cholesky factor in double precision.
_SMALLEST_RELATIVE_VARIANCE = 1e-12


@cold
def matrix_cycles(covariances: Floats) -> float:
    """Roughly what it costs to factorise a batch."""
    return covariances.size * (10 + covariances.shape[2] / 4)


@helper
def _subtract_multiple(row: Floats, factor: float, other: Floats) -> None:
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
            _subtract_multiple(row, matrix[earlier, i], matrix[earlier, i:])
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
            _subtract_multiple(inverse[i, : earlier + 1], factor[earlier, i], inverse[earlier])
        for j in range(i + 1):
            inverse[i, j] /= factor[i, i]


@cold
def _whitener(covariance: Floats, scratch: Floats, whitener: Floats) -> float:
    """Write the inverse factor of twice the covariance. Returns the log-density at the mean."""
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


@cold_allocating
def _factorise_share(
    queue: Queue,
    proportions: Floats,
    means: Floats,
    covariances: Floats,
    whiteners: Floats,
    shifts: Floats,
    log_heights: Floats,
) -> None:
    _, n_components, p = means.shape
    _, n_matrices, n_rows, _ = covariances.shape
    scratch = np.empty((n_rows, p))
    for task in queue:
        fit, matrix = task // n_matrices, task % n_matrices
        whitener = whiteners[fit, matrix]
        log_peak = _whitener(covariances[fit, matrix], scratch, whitener)
        for k in range(matrix, n_components, n_matrices):
            log_heights[fit, k] = math.log(proportions[fit, k]) + log_peak
            for i in range(p):
                shift = 0.0
                for j in range(i if n_rows < p else 0, i + 1):
                    shift -= whitener[min(i, n_rows - 1), j] * means[fit, k, j]
                shifts[fit, k, i] = shift
        if not matrix:
            rest = 1.0
            for proportion in proportions[fit]:
                rest -= proportion
            log_heights[fit, n_components] = math.log(max(rest, 1e-16))


@cold_allocating
def factorise(
    n_threads: int, proportions: Floats, means: Floats, covariances: Floats
) -> tuple[Floats, Floats, Floats]:
    """Whiteners, shifts and log-heights: a term is exp(log_height - |whitener x + shift|^2).

    Variables are padded with zeros to an even number, since the passes take them in pairs. Each
    fit's last log-height is the frozen background's log-proportion. A covariance without a factor
    gets one of NaN.
    """
    n_fits, n_components, p = means.shape
    _, n_matrices, n_rows, _ = covariances.shape
    padded = p + p % 2
    factors = (
        np.zeros((n_fits, n_matrices, padded if n_rows == p else 1, padded)),
        np.zeros((n_fits, n_components, padded)),
        np.zeros((n_fits, n_components + 1)),
    )
    arguments = (proportions, means, covariances, *factors)
    spread(_factorise_share, n_threads, n_fits * n_matrices, matrix_cycles(covariances), arguments)
    return factors


@cold_allocating
def _raise_to_floor(covariance: Floats, floor: Floats, unit: Floats, excess: Floats) -> None:
    """Replace a covariance by the likeliest one that is no narrower than diag(floor)."""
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


@cold_allocating
def _floor_share(queue: Queue, floors: Floats, covariances: Floats) -> None:
    _, n_matrices, n_rows, p = covariances.shape
    unit, excess = np.empty(p), np.empty((n_rows, p))
    for task in queue:
        fit, matrix = task // n_matrices, task % n_matrices
        _raise_to_floor(covariances[fit, matrix], floors[min(fit, len(floors) - 1)], unit, excess)


@ThreadedKernel
def raise_to_floors(n_threads: int, floors: Floats, covariances: Floats) -> None:
    n_matrices, cycles = len(covariances) * covariances.shape[1], matrix_cycles(covariances)
    spread(_floor_share, n_threads, n_matrices, cycles, (floors, covariances))


def floored(covariances: Floats, floors: Floats) -> Floats:
    """The covariances of a batch, raised to the smallest variances `floors` (fits or 1, p)."""
    result = np.array(covariances, order="C")
    raise_to_floors(floors, out=(result,))
    return result
