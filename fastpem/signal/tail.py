"""A Gaussian with an exponential tail, as after radiation or below a kinematic edge.

An event lies at x = centre + u * reach + noise, with Gaussian noise and u from Exp(1). A fixed
mixture of Gaussians stands for Exp(1), so the signal is a mixture too, with few free parameters.
EM would take thousands of passes at a sharp edge, so a quasi-Newton method fits those.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from fastpem.arrays import Floats
from fastpem.em.likelihood import Likelihood
from fastpem.kernels.layout import Events, Parameters

_ENDS = np.array([0, 0.15, 0.35, 0.6, 0.95, 1.4, 2, 2.8, 4, 6])  # A Gaussian for each stretch of u.
_SHARES = -np.diff(np.exp(-_ENDS)) / -np.expm1(-_ENDS[-1])
_PLACES = np.diff((1 + _ENDS) * np.exp(-_ENDS)) / np.diff(np.exp(-_ENDS))
_VARIANCES = (0.5 * np.diff(_ENDS)) ** 2  # Neighbours overlap enough to leave no ripple.
_LEAST_NOISE = 1 / 6  # Over the width of the plain Gaussian.
_STEP = 1e-5
_MOST_UNBINNED = 2**15
_FINEST_CELL, _EVEN_REACH = 1 / 12, 2.0  # In the Gaussian's widths. Further out, cells grow.


def binned_around(gaussian: Parameters, events: Events) -> Events:
    """Many events as the weighted means of cells, which are much finer than any tail."""
    if len(events.values) <= _MOST_UNBINNED:
        return events
    values, root = events.standardised(slice(None)), np.linalg.cholesky(gaussian.covariances[0, 0])
    pulls = (values - gaussian.means[0, 0]) @ np.linalg.inv(root).T
    cells = np.floor(np.arcsinh(pulls / _EVEN_REACH) * _EVEN_REACH / _FINEST_CELL).astype(np.intp)
    cells -= cells.min(axis=0)
    flat = np.ravel_multi_index(cells.T, cells.max(axis=0) + 1)
    counts = np.bincount(flat).astype(float)
    *means, log_background = (
        np.bincount(flat, own)[counts > 0] / counts[counts > 0]
        for own in (*values.T, events.log_background)
    )
    return Events.plain(np.column_stack(means), counts[counts > 0], log_background)


@dataclass(frozen=True, eq=False)
class TailFit:
    """`numbers` are ln(share), the centre, the reach, and the lower triangle of the noise's root.

    All are relative to a plain `gaussian`, so that each is of order 1.
    """

    likelihood: Likelihood
    gaussian: Parameters
    numbers: Floats
    log_likelihood: float = -np.inf

    @classmethod
    def of(cls, likelihood: Likelihood, gaussian: Parameters) -> TailFit:
        """The best of the fits that start with the tail to either side in each variable."""
        d = gaussian.means.shape[2]
        noise = 0.6 * np.eye(d)[np.tril_indices(d)]
        starts = [
            np.hstack([0.2, -0.6 * way, 1.3 * way, noise]) for way in [*np.eye(d), *-np.eye(d)]
        ]
        fits = [cls(likelihood, gaussian, numbers).refitted() for numbers in starts]
        return max(fits, key=lambda fit: fit.log_likelihood)

    @property
    def parameters(self) -> Parameters:
        return self._mixtures(self.numbers[None])

    def refitted(self, share: float | None = None) -> TailFit:
        """With a free share, or with this one."""
        given, size = self.gaussian.proportions.sum(), len(self.numbers)
        limits = np.tile([-10.0, 10.0], (size, 1))
        limits[0] = np.log(np.array([1e-6, 0.99] if share is None else [share] * 2) / given)

        def cost_and_slopes(numbers: Floats) -> tuple[float, Floats]:
            trials = self._mixtures(numbers + _STEP * np.eye(size + 1, size, -1))
            costs = -self.likelihood.value(trials, np.zeros(size + 1, dtype=np.intp))
            return costs[0] - self._offset, (costs[1:] - costs[0]) / _STEP

        start = self.numbers.clip(*limits.T)
        found = scipy.optimize.minimize(
            cost_and_slopes, start, jac=True, bounds=limits, options={"ftol": 1e-4, "maxiter": 100}
        )
        return replace(self, numbers=found.x, log_likelihood=-found.fun - self._offset)

    def falls(self, shares: Floats) -> Floats:
        """By how much the log-likelihood falls at each of these shares."""
        return self.log_likelihood - np.array([self.refitted(s).log_likelihood for s in shares])

    @cached_property
    def _offset(self) -> float:
        """Costs count from the plain Gaussian's, since the optimiser's tolerance is relative."""
        return -float(self.likelihood.value(self.gaussian, np.zeros(1, dtype=np.intp))[0])

    def _mixtures(self, numbers: Floats) -> Parameters:
        share, mean, covariance = (array[0, 0] for array in self.gaussian)
        d, root = len(mean), np.linalg.cholesky(covariance)
        centres, reaches = (numbers[:, 1 + k * d : 1 + (k + 1) * d] @ root.T for k in range(2))
        roots = np.zeros((len(numbers), d, d))
        roots[:, *np.tril_indices(d)] = numbers[:, 1 + 2 * d :]
        noises = root @ roots @ (root @ roots).mT + _LEAST_NOISE**2 * covariance
        return Parameters(
            share * np.exp(numbers[:, :1]) * _SHARES,
            mean + centres[:, None] + _PLACES[:, None] * reaches[:, None],
            noises[:, None] + np.einsum("k,fi,fj->fkij", _VARIANCES, reaches, reaches),
        )
