"""The plain M-step: each component's weighted moments, from sufficient statistics."""

import numpy as np

from fastpem.arrays import Floats
from fastpem.kernels.jit import helper, run_serially, serial
from fastpem.kernels.layout import Parameters
from fastpem.kernels.passes import Statistics

_EMPTY = 1e-12  # A component with a smaller share keeps its place, and may fill again.


@helper
def _scatter_about_means(
    second: Floats, first: Floats, means: Floats, count: float, covariance: Floats
) -> None:
    """The sum of r d x' less (the sum of r d) times the new means, of the given components."""
    n_rows, p = covariance.shape
    for i in range(p):
        row = min(i, n_rows - 1)
        for j in range(i if n_rows < p else 0, i + 1):
            scatter = second[row, j]
            for k in range(len(means)):
                scatter -= first[k, i] * means[k, j]
            covariance[row, j] = scatter / count
            if n_rows == p:
                covariance[j, i] = covariance[i, j]


@serial
def _estimate(
    counts: Floats,
    first: Floats,
    second: Floats,
    proportions: Floats,
    means: Floats,
    covariances: Floats,
) -> None:
    n_fits, n_components, p = means.shape
    is_tied = covariances.shape[1] < n_components
    for fit in range(n_fits):
        smallest = 0.0
        for count in counts[fit]:
            smallest += count
        smallest = _EMPTY * abs(smallest)
        total = 0.0
        for k in range(n_components):
            proportions[fit, k] = max(counts[fit, k], smallest)
            total += proportions[fit, k]
            if counts[fit, k] > smallest:
                for j in range(p):
                    means[fit, k, j] += first[fit, k, j] / counts[fit, k]
        for matrix in range(covariances.shape[1]):
            count = total if is_tied else counts[fit, matrix]
            if count > smallest:
                own = slice(matrix, n_components if is_tied else matrix + 1)
                _scatter_about_means(
                    second[fit, matrix],
                    first[fit, own],
                    means[fit, own],
                    count,
                    covariances[fit, matrix],
                )
        if counts[fit, n_components]:  # A frozen background.
            total += max(counts[fit, n_components], smallest)
        for k in range(n_components):
            proportions[fit, k] /= total


def plain_estimates(statistics: Statistics, current: Parameters) -> Parameters:
    """The maximum-likelihood step, from a pass that was made at `current`."""
    estimates = Parameters(*(np.array(array, order="C") for array in current))
    run_serially(_estimate, statistics[1:], estimates)
    return estimates
