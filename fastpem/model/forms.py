"""The covariance forms, and all that differs between them outside the kernels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.layout import Parameters

type FormName = Literal["full", "diag", "tied"]


@dataclass(frozen=True)
class Form:
    name: FormName
    diagonal: bool
    shared: bool

    def pack(self, matrices: Floats, proportions: Floats) -> Floats:
        """The nearest covariances of this form to (fits, K, p, p), in the kernels' layout."""
        if self.diagonal:
            return matrices.diagonal(axis1=2, axis2=3)[:, :, None].copy()
        return self.pool(matrices, proportions)

    def pool(self, covariances: Floats, proportions: Floats) -> Floats:
        """Average the components' covariances if this form shares one."""
        if not self.shared:
            return covariances
        shares = proportions / proportions.sum(axis=1, keepdims=True)
        return (covariances * shares[:, :, None, None]).sum(axis=1, keepdims=True)

    def from_variances(self, variances: Floats, proportions: Floats) -> Floats:
        """Uncorrelated covariances from (fits, K, p)."""
        rows = self.pool(variances[:, :, None], proportions)
        return rows if self.diagonal else rows * np.eye(variances.shape[2])

    def n_parameters(self, n_components: int, p: int) -> int:
        per_matrix = p if self.diagonal else p * (p + 1) // 2
        return n_components * (p + 1) - 1 + per_matrix * (1 if self.shared else n_components)

    def fewest_events(self, p: int) -> float:
        """A component with fewer events has collapsed: its likelihood says nothing."""
        return 2.0 if self.shared else 4.0 if self.diagonal else 2.0 * (p + 1)


FULL = Form("full", diagonal=False, shared=False)
DIAGONAL = Form("diag", diagonal=True, shared=False)
TIED = Form("tied", diagonal=False, shared=True)


def form_named(name: str) -> Form:
    for form in (FULL, DIAGONAL, TIED):
        if form.name == name:
            return form
    raise ValueError(f'`covariance` must be "full", "diag" or "tied", not {name!r}.')


def simplest_form(matrices: Floats) -> Form:
    """The cheapest form that holds the covariances (K, p, p) exactly."""
    if np.count_nonzero(matrices) == matrices.shape[0] * matrices.shape[1]:
        return DIAGONAL
    return TIED if (matrices == matrices[0]).all() else FULL


def full_matrices(parameters: Parameters) -> Floats:
    """Covariances of any form as (fits, K, p, p)."""
    _, n_components, p = parameters.means.shape
    matrices = parameters.covariances
    if matrices.shape[2] < p:
        matrices = matrices * np.eye(p)
    return matrices.repeat(n_components // matrices.shape[1], axis=1)


def marginal(parameters: Parameters, columns: Integers) -> Parameters:
    """The mixtures of some of the variables."""
    covariances = parameters.covariances.take(columns, axis=3)
    if covariances.shape[2] > 1:
        covariances = covariances.take(columns, axis=2)
    return Parameters(parameters.proportions, parameters.means.take(columns, axis=2), covariances)
