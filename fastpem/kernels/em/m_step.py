"""The plain M-step: each component's weighted moments, from sufficient statistics."""

from fastpem.arrays import Floats
from fastpem.kernels.compiler.jit import helper
from fastpem.kernels.compiler.tuning import optimise_for_size

_EMPTY = 1e-12  # A component with a smaller proportion keeps its place, and may fill again.


@helper
def _scatter_about_means(
    second: Floats, first: Floats, means: Floats, count: float, covariance: Floats
) -> None:
    """The sum of r d x' less (the sum of r d) times the new means, of the given components."""
    optimise_for_size()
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


@helper
def m_step(
    counts: Floats,
    first: Floats,
    second: Floats,
    proportions: Floats,
    means: Floats,
    covariances: Floats,
) -> None:
    """Move one fit's parameters on by the maximum-likelihood step, from a pass made at them."""
    optimise_for_size()
    n_components, p = means.shape
    is_tied = len(covariances) < n_components
    smallest = 0.0
    for count in counts:
        smallest += count
    smallest = _EMPTY * abs(smallest)
    total = 0.0
    for k in range(n_components):
        proportions[k] = max(counts[k], smallest)
        total += proportions[k]
        if counts[k] > smallest:
            for j in range(p):
                means[k, j] += first[k, j] / counts[k]
    for matrix in range(len(covariances)):
        count = total if is_tied else counts[matrix]
        if count > smallest:
            own = slice(matrix, n_components if is_tied else matrix + 1)
            _scatter_about_means(second[matrix], first[own], means[own], count, covariances[matrix])
    if counts[n_components]:  # A frozen background.
        total += max(float(counts[n_components]), smallest)
    for k in range(n_components):
        proportions[k] /= total
