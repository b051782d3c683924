"""Batches of single Gaussian excesses, each in a few variables of one labelling of the pool."""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers, rows_of
from fastpem.kernels.layout import Parameters


class Bumps(NamedTuple):
    """Bumps in d variables each. In its other variables a bump follows the background."""

    labelling: Integers  # (bumps,): the one whose data each is fitted to
    variables: Integers  # (bumps, d)
    fractions: Floats  # (bumps,)
    means: Floats  # (bumps, d)
    covariances: Floats  # (bumps, d, d)

    @classmethod
    def uncorrelated(
        cls,
        labelling: Integers,
        variables: Integers,
        fractions: Floats,
        means: Floats,
        widths: Floats,
    ) -> Bumps:
        covariances = widths[:, :, None] ** 2 * np.eye(widths.shape[1])
        return cls(labelling, variables, fractions, means, covariances)

    @property
    def n_bumps(self) -> int:
        return len(self.labelling)

    @property
    def n_variables(self) -> int:
        return self.variables.shape[1]

    @property
    def is_uncorrelated(self) -> bool:
        """In several variables, and fitted without correlations."""
        return self.n_variables > 1 and np.count_nonzero(self.covariances) == self.means.size

    @property
    def widths(self) -> Floats:
        return np.sqrt(self.covariances.diagonal(axis1=1, axis2=2))

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.fractions[:, None], self.means[:, None], self.covariances[:, None])

    def take(self, rows: np.ndarray | slice | list[int]) -> Bumps:
        return Bumps(*rows_of(self, rows))

    @staticmethod
    def join(batches: list[Bumps]) -> Bumps:
        return Bumps(*map(np.concatenate, zip(*batches, strict=True)))

    def extended(self, variables: Integers, means: Floats, widths: Floats) -> Bumps:
        """With more variables, (bumps, any), that are not yet correlated with the others."""
        d = self.n_variables
        wider = Bumps.uncorrelated(
            self.labelling,
            np.hstack([self.variables, variables]),
            self.fractions,
            np.hstack([self.means, means]),
            np.hstack([self.widths, widths]),
        )
        wider.covariances[:, :d, :d] = self.covariances
        return wider

    def reduced(self, places: Integers) -> Bumps:
        """With only the variables at these places, (bumps, any), of each bump's list."""
        each = np.arange(self.n_bumps)[:, None]
        return self._replace(
            variables=self.variables[each, places],
            means=self.means[each, places],
            covariances=self.covariances[each[:, None], places[:, :, None], places[:, None]],
        )


class FittedBumps(NamedTuple):
    """Fitted bumps, with tables (bumps, p) on the variables that each one lacks."""

    bumps: Bumps
    deviances: Floats  # Twice a log-likelihood ratio; NaN if the fit broke down.
    gains: Floats  # The deviance that each variable is expected to add.
    means: Floats  # Of the bump's events, in each variable.
    widths: Floats

    def take(self, rows: np.ndarray | list[int]) -> FittedBumps:
        return FittedBumps(self.bumps.take(rows), *rows_of(self[1:], rows))

    def with_variables(self, variables: Integers) -> Bumps:
        each = np.arange(self.bumps.n_bumps)[:, None]
        return self.bumps.extended(
            variables, self.means[each, variables], self.widths[each, variables]
        )


def best_of_each(labelling: Integers, merits: Floats, n_best: int) -> Integers:
    """The rows of the highest finite merits in each labelling: by labelling, and best first."""
    order = np.lexsort((-merits, labelling))
    ranks = np.arange(len(order)) - np.searchsorted(labelling[order], labelling[order])
    return order[(ranks < n_best) & np.isfinite(merits[order])]
