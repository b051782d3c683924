"""Batches of single Gaussian excesses, each in a few variables of one split of the pool."""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers, rows_of
from fastpem.kernels.layout import Parameters


class Bumps(NamedTuple):
    """Bumps in d variables each. In its other variables a bump follows the background."""

    splits: Integers  # (bumps,)
    variables: Integers  # (bumps, d)
    fractions: Floats  # (bumps,)
    means: Floats  # (bumps, d)
    covariances: Floats  # (bumps, d, d)

    @classmethod
    def uncorrelated(
        cls, splits: Integers, variables: Integers, fractions: Floats, means: Floats, widths: Floats
    ) -> "Bumps":
        covariances = widths[:, :, None] ** 2 * np.eye(widths.shape[1])
        return cls(splits, variables, fractions, means, covariances)

    @property
    def n_bumps(self) -> int:
        return len(self.splits)

    @property
    def widths(self) -> Floats:
        return np.sqrt(self.covariances.diagonal(axis1=1, axis2=2))

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.fractions[:, None], self.means[:, None], self.covariances[:, None])

    def take(self, rows: np.ndarray | slice | list[int]) -> "Bumps":
        return Bumps(*rows_of(self, rows))

    @staticmethod
    def join(batches: "list[Bumps]") -> "Bumps":
        return Bumps(*map(np.concatenate, zip(*batches, strict=True)))

    def extended(self, variables: Integers, means: Floats, widths: Floats) -> "Bumps":
        """With more variables, (bumps, any), that are not yet correlated with the others."""
        d = self.variables.shape[1]
        wider = Bumps.uncorrelated(
            self.splits,
            np.hstack([self.variables, variables]),
            self.fractions,
            np.hstack([self.means, means]),
            np.hstack([self.widths, widths]),
        )
        wider.covariances[:, :d, :d] = self.covariances
        return wider

    def reduced(self, places: Integers) -> "Bumps":
        """With only the variables at these places, (bumps, any), of each bump's list."""
        each = np.arange(self.n_bumps)[:, None]
        return self._replace(
            variables=self.variables[each, places],
            means=self.means[each, places],
            covariances=self.covariances[each[:, None], places[:, :, None], places[:, None]],
        )


def best_of_each(splits: Integers, merits: Floats, n_best: int) -> Integers:
    """The rows of the highest finite merits within each split, by split and then best first."""
    order = np.lexsort((-merits, splits))
    ranks = np.arange(len(order)) - np.searchsorted(splits[order], splits[order])
    return order[(ranks < n_best) & np.isfinite(merits[order])]
