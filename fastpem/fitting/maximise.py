"""The M-step: from sufficient statistics to parameters."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.layout import Parameters
from fastpem.kernels.matrices import floored
from fastpem.kernels.passes import Statistics

_EMPTY = 1e-12  # A component with a smaller share keeps its place, and may fill again.


class Constraint(Protocol):
    """What turns plain estimates into admissible parameters, and what that costs."""

    def apply(
        self, estimates: Parameters, current: Parameters, sizes: Floats, fits: Integers
    ) -> Parameters:
        """Maximise the objective, given estimates from events of total weight `sizes`."""

    def penalty(self, parameters: Parameters, fits: Integers) -> Floats | float: ...


@dataclass(frozen=True)
class Floor:
    """No penalty, but no component narrower than the variances (p,), or (fits, p) for each fit."""

    variances: Floats

    def of(self, fits: Integers) -> Floats:
        if self.variances.ndim == 2:
            return self.variances[fits]
        return self.variances[None].repeat(len(fits), axis=0)

    def apply(
        self, estimates: Parameters, current: Parameters, sizes: Floats, fits: Integers
    ) -> Parameters:
        return self.raised(estimates, fits)

    def raised(self, parameters: Parameters, fits: Integers | None = None) -> Parameters:
        floors = self.of(np.arange(parameters.n_fits) if fits is None else fits)
        return parameters._replace(covariances=floored(parameters.covariances, floors))

    def penalty(self, parameters: Parameters, fits: Integers) -> float:
        return 0.0


def plain_estimates(statistics: Statistics, current: Parameters) -> Parameters:
    """The weighted moments of each component, from a pass that was made at `current`."""
    smallest = _EMPTY * np.abs(statistics.counts.sum(axis=1, keepdims=True))
    all_counts = np.maximum(statistics.counts, smallest)
    counts = all_counts[:, :-1]
    filled = (counts > smallest)[:, :, None]
    means = current.means + filled * statistics.first / counts[:, :, None]

    # The scatter about the new means is the sum of r d x' less (the sum of r d) times those means.
    n_matrices, n_rows, p = current.covariances.shape[1:]
    if n_rows == 1:
        correction = (statistics.first * means)[:, :, None]
    else:
        correction = statistics.first[:, :, :, None] * means[:, :, None]
    if n_matrices < counts.shape[1]:
        scatter = statistics.second - correction.sum(axis=1, keepdims=True)
        covariances = scatter / counts.sum(axis=1)[:, None, None, None]
    else:
        covariances = (statistics.second - correction) / counts[:, :, None, None]
        covariances = np.where(filled[..., None], covariances, current.covariances)
    if n_rows > 1:
        covariances = np.where(np.tri(p, dtype=bool), covariances, covariances.swapaxes(2, 3))

    has_background = statistics.counts[:, -1:] != 0
    total = counts.sum(axis=1, keepdims=True) + has_background * all_counts[:, -1:]
    return Parameters(counts / total, means, covariances)
