"""Per-component matrix work: factors for the passes, and the floor of the M-step."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import prange

from fastpem.arrays import Floats
from fastpem.kernels.jit import allocating, helper, run, serial, threaded
from fastpem.kernels.layout import Parameters

# No direction is narrower than this share of a component's own variances, so that a covariance
# always has a Cholesky factor in double precision.
_SMALLEST_RELATIVE_VARIANCE = 1e-12


class Factors(NamedTuple):
    """A component's term in the mixture is exp(log_height - |whitener x + shift|^2).

    Variables are padded with zeros to an even number, since the passes take rows in pairs.
    """

    whiteners: Floats  # (fits, K or 1, padded or 1, padded)
    shifts: Floats  # (fits, K, padded)
    log_heights: Floats  # (fits, K + 1); the last is the frozen background's log-proportion


def matrix_cycles(covariances: Floats) -> float:
    """Roughly what it costs to factorise a batch."""
    return covariances.size * (10 + covariances.shape[2] / 2)


@helper
def cholesky(matrix: Floats) -> bool:
    """Overwrite the lower triangle with its factor. False if it is not positive definite."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for earlier in range(j):
                rest -= matrix[i, earlier] * matrix[j, earlier]
            if j < i:
                matrix[i, j] = rest / matrix[j, j]
            elif rest > 0.0:
                matrix[i, i] = math.sqrt(rest)
            else:
                return False
    return True


@helper
def invert_factor(factor: Floats, inverse: Floats) -> None:
    """Write the lower triangle of the inverse of a lower triangular matrix."""
    for i in range(len(factor)):
        for j in range(i + 1):
            inverse[i, j] = i == j
        for earlier in range(i):
            for j in range(earlier + 1):
                inverse[i, j] -= factor[i, earlier] * inverse[earlier, j]
        for j in range(i + 1):
            inverse[i, j] /= factor[i, i]


@helper
def _whitener(covariance: Floats, scratch: Floats, whitener: Floats) -> float:
    """Write the inverse factor of twice the covariance. Returns the log-density at the mean."""
    p = covariance.shape[1]
    log_peak = -0.5 * p * math.log(math.pi)
    if len(covariance) < p:
        for j in range(p):
            whitener[0, j] = 1.0 / math.sqrt(2.0 * covariance[0, j])
            log_peak += math.log(whitener[0, j])
        return log_peak
    for i in range(p):
        for j in range(i + 1):
            scratch[i, j] = 2.0 * covariance[i, j]
    if not cholesky(scratch):
        return math.nan
    invert_factor(scratch, whitener)
    for i in range(p):
        log_peak += math.log(whitener[i, i])
    return log_peak


@serial
def _factorise_share(
    worker: int,
    n_workers: int,
    proportions: Floats,
    means: Floats,
    covariances: Floats,
    whiteners: Floats,
    shifts: Floats,
    log_heights: Floats,
) -> None:
    n_fits, n_components, p = means.shape
    n_matrices, n_rows = covariances.shape[1:3]
    scratch = np.zeros((n_rows, p))
    for fit in range(worker, n_fits, n_workers):
        rest, log_peak = 1.0, 0.0
        for k in range(n_components):
            whitener = whiteners[fit, min(k, n_matrices - 1)]
            if k < n_matrices:
                log_peak = _whitener(covariances[fit, k], scratch, whitener)
            for i in range(p):
                for j in range(i if n_rows < p else 0, i + 1):
                    shifts[fit, k, i] -= whitener[min(i, n_rows - 1), j] * means[fit, k, j]
            log_heights[fit, k] = math.log(proportions[fit, k]) + log_peak
            rest -= proportions[fit, k]
        log_heights[fit, n_components] = math.log(max(rest, 1e-16))


@threaded
def _factorise(n_workers: int, arguments: Any) -> None:
    for worker in prange(n_workers):
        _factorise_share(np.int64(worker), n_workers, *arguments)


def factorise(parameters: Parameters) -> Factors:
    """Prepare mixtures for a pass. A covariance without a factor gets a log-height of NaN."""
    n_fits, n_components, p = parameters.means.shape
    n_matrices, n_rows = parameters.covariances.shape[1:3]
    padded = p + p % 2
    factors = Factors(
        np.zeros((n_fits, n_matrices, padded if n_rows == p else 1, padded)),
        np.zeros((n_fits, n_components, padded)),
        np.empty((n_fits, n_components + 1)),
    )
    run(
        _factorise_share,
        _factorise,
        n_fits,
        matrix_cycles(parameters.covariances),
        parameters,
        factors,
    )
    return factors


@allocating
def _raise_to_floor(covariance: Floats, floor: Floats) -> None:
    """Replace a covariance by the likeliest one that is no narrower than diag(floor)."""
    p = len(floor)
    if len(covariance) < p:
        for j in range(p):
            covariance[0, j] = max(covariance[0, j], floor[j])
        return
    unit = np.empty(p)
    excess = np.empty((p, p))
    for i in range(p):
        unit[i] = math.sqrt(max(floor[i], _SMALLEST_RELATIVE_VARIANCE * abs(covariance[i, i])))
    for attempt in range(2):
        for i in range(p):
            for j in range(p):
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


@serial
def _floor_share(worker: int, n_workers: int, floors: Floats, covariances: Floats) -> None:
    for fit in range(worker, len(covariances), n_workers):
        for covariance in covariances[fit]:
            _raise_to_floor(covariance, floors[fit])


@threaded
def _floor(n_workers: int, arguments: Any) -> None:
    for worker in prange(n_workers):
        _floor_share(np.int64(worker), n_workers, *arguments)


def floored(covariances: Floats, floors: Floats) -> Floats:
    """The covariances of a batch, raised to each fit's smallest variances `floors` (fits, p)."""
    result = np.array(covariances, order="C")
    run(_floor_share, _floor, len(result), matrix_cycles(result), (floors,), (result,))
    return result
