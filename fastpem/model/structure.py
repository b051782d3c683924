"""Which of a mixture's parameters are free, and how a penalised fit shows that."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.em.matrices import floored
from fastpem.kernels.layout import Parameters
from fastpem.model.forms import Form, marginal

_AT_FLOOR = 1.01  # Rounding blurs an eigenvalue that is ten orders below the largest.


@dataclass(frozen=True, eq=False)
class Structure:
    """Constraints on a mixture in standardised units.

    A variable that is not kept is removed: N(0, 1) in every component, and independent of the
    others. The flags refer to the kept variables.
    """

    form: Form
    n_variables: int
    kept: Integers
    shared_means: Flags  # (kept,): all components have one mean.
    unit_variances: Flags  # (matrices, kept): a diagonal variance is 1.
    n_pooled: Integers  # (matrices,): so many of the smallest eigenvalues are equal.

    @classmethod
    def free(cls, form: Form, n_components: int, n_variables: int) -> Self:
        n_matrices = 1 if form.shared else n_components
        return cls(
            form,
            n_variables,
            np.arange(n_variables),
            np.zeros(n_variables, dtype=bool),
            np.zeros((n_matrices, n_variables), dtype=bool),
            np.zeros(n_matrices, dtype=np.intp),
        )

    @property
    def is_constrained(self) -> bool:
        return any(map(np.count_nonzero, (self.shared_means, self.unit_variances, self.n_pooled)))

    @property
    def keeps_all(self) -> bool:
        return len(self.kept) == self.n_variables

    @property
    def key(self) -> tuple[bytes, ...]:
        arrays = (self.kept, self.shared_means, self.unit_variances, self.n_pooled)
        return tuple(array.tobytes() for array in arrays)

    def without(self, removed: Flags) -> Self:
        return replace(
            self,
            kept=self.kept[~removed],
            shared_means=self.shared_means[~removed],
            unit_variances=self.unit_variances[:, ~removed],
            n_pooled=np.minimum(self.n_pooled, np.count_nonzero(~removed)),
        )

    def embed(self, fits: Parameters) -> Parameters:
        """Fits of the kept variables as fits of all variables."""
        if self.keeps_all:
            return fits
        means = np.zeros((*fits.proportions.shape, self.n_variables))
        means[..., self.kept] = fits.means
        covariances = np.ones((*fits.covariances.shape[:2], 1, self.n_variables))
        if self.form.diagonal:
            covariances[..., self.kept] = fits.covariances
        else:
            covariances = covariances * np.eye(self.n_variables)
            covariances[:, :, self.kept[:, None], self.kept] = fits.covariances
        return Parameters(fits.proportions, means, covariances)

    def as_shrunk(self, fit: Parameters) -> Self:
        """With the means and variances that a lone fit of the kept variables has merged."""
        return replace(
            self,
            shared_means=(fit.means[0] == fit.means[0, 0]).all(axis=0),
            unit_variances=self.form.diagonal & (fit.variances[0] == 1),
        )

    @property
    def inert(self) -> Flags:
        """The kept variables that h1 and h2 have made the same in every component."""
        return self.shared_means & self.unit_variances.all(axis=0)

    def removed_by_penalty(self, shrunk: Parameters, size: float) -> Flags:
        """The kept variables that a penalised fit does without."""
        return (
            self.inert if self.form.diagonal else self.dispensable(shrunk, size, self.shared_means)
        )

    def dispensable(self, fit: Parameters, size: float, among: Flags) -> Flags:
        """Those of some kept variables that are not worth their parameters in a lone fit, by BIC.

        No penalty sets a correlation to 0, so this is how full and tied models lose a variable.
        """
        counts, price = self._matrix_counts(fit, size), math.log(size)
        spare_means = (fit.means.shape[1] - 1) * ~self.shared_means
        # The loss is that of N(0, 1) against the regression on the other variables.
        misfits = size * fit.proportions[0] @ (fit.variances[0] + fit.means[0] ** 2 - 1)
        if self.form.diagonal:
            spare = spare_means + np.maximum((~self.unit_variances).sum(axis=0) - 1, 0)
            return among & (misfits - counts @ np.log(fit.variances[0]) <= (spare + 1e-3) * price)
        removed = np.zeros(len(self.kept), dtype=bool)
        while among[left := np.flatnonzero(~removed)].any():
            precisions = np.linalg.inv(marginal(fit, left).covariances[0])
            losses = misfits[left] + counts @ np.log(precisions.diagonal(axis1=1, axis2=2))
            spare = spare_means[left] + len(counts) * len(left) - 1
            gains = np.where(among[left], (spare + 1e-3) * price - losses, -np.inf)
            if gains.max() < 0:
                break
            removed[left[gains.argmax()]] = True
        return removed

    def with_pooling(self, fit: Parameters, size: float, floor: float) -> Self:
        """With those trailing eigenvalues of each covariance pooled that BIC finds equal."""
        eigenvalues = np.maximum(np.linalg.eigvalsh(fit.covariances[0]), floor)
        n_pooled = np.arange(1, len(self.kept) + 1)
        means = eigenvalues.cumsum(axis=1) / n_pooled
        losses = n_pooled * np.log(means) - np.log(eigenvalues).cumsum(axis=1)
        savings = n_pooled * (n_pooled + 1) / 2 - (means > _AT_FLOOR * floor)
        gains = savings * np.log(size) - self._matrix_counts(fit, size)[:, None] * losses
        worthwhile = np.where(savings > 0, gains, 0).max(axis=1) > 0
        return replace(self, n_pooled=worthwhile * n_pooled[gains.argmax(axis=1)])

    def ranks(self, fit: Parameters, floors: Floats) -> Integers:
        """For each covariance, its eigenvalues that are neither null nor pooled."""
        return len(self.kept) - np.maximum(self.n_pooled, self._n_null(fit, floors))

    def n_parameters(self, fit: Parameters, floors: Floats) -> int:
        """The number of free parameters. A removed variable has two, from its standardisation."""
        n_components, p = fit.means.shape[1], len(self.kept)
        count = self.form.n_parameters(n_components, p) + 2 * (self.n_variables - p)
        if not self.is_constrained:
            return count
        count -= (n_components - 1) * self.shared_means.sum()
        count -= self.unit_variances.sum() - self.unit_variances.any(axis=0).sum()
        count -= (self.n_pooled * (self.n_pooled + 1) // 2).sum()
        if self.n_pooled.any():  # A pooled value is one parameter, unless it is null.
            count += np.count_nonzero(self.n_pooled > self._n_null(fit, floors))
        return int(count)

    def log_alternatives(self) -> float:
        """The log of the number of structures of this size, as in the extended BIC."""
        choices = (
            (self.n_variables, len(self.kept)),
            (self.shared_means.size, np.count_nonzero(self.shared_means)),
            (self.unit_variances.size, np.count_nonzero(self.unit_variances)),
        )
        return sum(math.log(math.comb(*choice)) for choice in choices)

    def _n_null(self, fit: Parameters, floors: Floats) -> Integers:
        if self.form.diagonal or not len(self.kept):
            return (fit.covariances[0, :, :1] <= _AT_FLOOR * floors).sum(axis=(1, 2))
        if (floored(fit.covariances, _AT_FLOOR * floors[None]) == fit.covariances).all():
            return np.zeros(fit.covariances.shape[1], dtype=np.intp)  # Far cheaper to find out.
        relative = fit.covariances[0] / np.sqrt(floors[:, None] * floors)
        return (np.linalg.eigvalsh(relative) <= _AT_FLOOR).sum(axis=1)

    def _matrix_counts(self, fit: Parameters, size: float) -> Floats:
        return np.array([size]) if self.form.shared else size * fit.proportions[0]
