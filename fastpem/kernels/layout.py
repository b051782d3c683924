"""The arrays that kernels share.

Parameters carry a leading axis of fits. With K components and p variables, a fit's covariances
have the shape (K, p, p) if full, (K, 1, p) if diagonal and (1, p, p) if tied, and kernels read
the form from that shape. k-means uses (1, 1, p), which is both.
"""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import allocating, helper
from fastpem.kernels.compiler.lanes import LINE

ABSENT = np.empty(0)  # Stands for unit weights, or for no frozen background.


class Events(NamedTuple):
    """Events as a pass reads them: `(values[:, columns] - centre) / scale`, without a copy."""

    values: Floats  # (n, any)
    columns: Integers  # (p,)
    centre: Floats  # (p,)
    scale: Floats  # (p,)
    weights: Floats = ABSENT  # (n,)
    log_background: Floats = ABSENT  # (n,): the log-density of a frozen component

    @classmethod
    def plain(
        cls, values: Floats, weights: Floats = ABSENT, log_background: Floats = ABSENT
    ) -> Events:
        """All columns, as they are."""
        p = values.shape[1]
        return cls(values, np.arange(p), np.zeros(p), np.ones(p), weights, log_background)

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum()) if len(self.weights) else float(len(self.values))

    def on_columns(self, columns: Integers) -> Events:
        return self._replace(
            columns=self.columns[columns], centre=self.centre[columns], scale=self.scale[columns]
        )

    def standardised(self, rows: Integers | slice) -> Floats:
        """A copy of some rows, as a pass sees them."""
        values = self.values[rows] if isinstance(rows, slice) else self.values.take(rows, axis=0)
        values = values.take(self.columns, axis=1)
        values -= self.centre
        values /= self.scale
        return values


class Parameters(NamedTuple):
    """A batch of mixtures. What the proportions leave of 1 belongs to the frozen background."""

    proportions: Floats  # (fits, K)
    means: Floats  # (fits, K, p)
    covariances: Floats  # (fits, K or 1, p or 1, p)

    @property
    def n_fits(self) -> int:
        return len(self.proportions)

    @property
    def variances(self) -> Floats:
        """The diagonals, of shape (fits, K or 1, p)."""
        if self.covariances.shape[2] == 1:
            return self.covariances[:, :, 0]
        return self.covariances.diagonal(axis1=2, axis2=3)

    def take(self, fits: np.ndarray | slice | list[int]) -> Parameters:
        return Parameters(self.proportions[fits], self.means[fits], self.covariances[fits])

    def from_rows(self, rows: Floats) -> Parameters:
        """Fits of these shapes, from rows of their numbers end to end."""
        n_components, p = self.means.shape[1:]
        end = n_components * (p + 1)
        return Parameters(
            rows[:, :n_components].copy(),
            rows[:, n_components:end].reshape(-1, n_components, p).copy(),
            rows[:, end:].reshape(-1, *self.covariances.shape[1:]).copy(),
        )

    @staticmethod
    def join(batches: list[Parameters]) -> Parameters:
        return Parameters(*map(np.concatenate, zip(*batches, strict=True)))


@allocating
def scratch_rows(n_threads: int, n_rows: int | np.intp, length: int) -> Floats:
    """Uninitialised rows for each thread. Pass `np.intp(n)`: a literal would compile this again.

    Rows start on cache lines. A spare line at the end of each makes them fall in different sets.
    """
    stride = (length + 2 * LINE - 1) // LINE * LINE
    memory = np.empty(n_threads * n_rows * stride + LINE)
    first = -(np.int64(memory.ctypes.data) // 8) % LINE
    return memory[first : first + n_threads * n_rows * stride].reshape(n_threads, n_rows, stride)


@helper
def copy_row(row: Floats, out: Floats) -> None:
    for at in range(len(out)):
        out[at] = row[at]
