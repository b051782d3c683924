"""Simple summaries of events that tell two distributions apart."""

import numpy as np
from scipy.special import ndtr, ndtri, xlogy

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.threads import one_thread
from fastpem.kernels.lookup import count_up_to

_CELLS = 64
_CHUNK = 2**15
_RIDGE = 0.02
_TINY = 1e-9


def _halves() -> Floats:
    """Which cells make up the left and the right half of each run of 64, 32 ... 2 cells."""
    halves = np.zeros((2, _CELLS - 1, _CELLS))
    for node in range(1, _CELLS):
        half = _CELLS >> node.bit_length()
        middle = (2 * node + 1) * half - _CELLS
        halves[0, node - 1, middle - half : middle] = halves[
            1, node - 1, middle : middle + half
        ] = 1
    return halves


_HALVES = _halves()


class Probes:
    """How runs of cells in each variable split in half, and the moments of decorrelated scores.

    The cells are even in the normal scores of the `reference` events, of which the outermost ones
    hold the share `finest`. A sample's *readings* are (2, probes): for a split the shares of its
    halves, and for a moment its value and 0. Readings of a mixture of samples add up.
    """

    def __init__(self, reference: Floats, finest: float) -> None:
        reach = -ndtri(min(finest, 1 / _CELLS))
        levels = ndtr(np.linspace(-reach, reach, _CELLS - 1))
        edges = np.quantile(reference, levels, axis=0, method="lower").T
        self._edges = np.nextafter(edges, np.inf)  # A cell includes its upper edge.
        self._reference = cells = self._cells(reference)
        shares = np.array([np.bincount(row, minlength=_CELLS) for row in cells]) / len(reference)
        self._sides = shares @ _HALVES.swapaxes(1, 2)  # (2, p, splits)
        self._n_splits = self._sides[0].size
        self._scores = ndtri((shares.cumsum(axis=1) - shares / 2).clip(finest / 2, 1 - finest / 2))
        scores = np.take_along_axis(self._scores, cells, axis=1)
        variances, axes = np.linalg.eigh(scores @ scores.T / len(reference))
        self._whitener = axes / np.sqrt(variances + _RIDGE) @ axes.T
        self._pairs = tuple(side[1:] for side in np.triu_indices(len(cells) + 1))

    def read(self, values: Floats, weights: Floats) -> Floats:
        p = len(self._edges)
        counts, products = np.zeros((p, _CELLS)), np.zeros((p + 1, p + 1))
        for start in range(0, len(values), _CHUNK):
            cells, chunk = self._cells(values[start : start + _CHUNK]), weights[start:][:_CHUNK]
            counts += [np.bincount(row, chunk, _CELLS) for row in cells]
            powers = self._decorrelated(cells)
            products += (powers * chunk) @ powers.T
        splits = (counts @ _HALVES.swapaxes(1, 2)).reshape(2, -1)
        return np.hstack([splits, np.outer([1, 0], products[self._pairs])]) / weights.sum()

    def pulls(self, readings: Floats, sizes: Floats, chosen: Integers) -> Floats:
        """In standard deviations, how two samples' `readings` (2, 2, chosen probes) differ.

        A split is judged by the likelihood of its 2 x 2 table. Near a hard edge, where a half may
        be empty, a chi-squared would be lopsided.
        """
        counts = np.maximum(readings * sizes[:, None, None], 0) + _TINY
        expected = counts.sum(axis=0) * counts.sum(axis=1, keepdims=True) / counts.sum(axis=(0, 1))
        deviances = 2 * xlogy(counts, counts / expected).sum(axis=(0, 1))
        splits = np.copysign(np.sqrt(deviances.clip(min=0)), counts[0, 0] - expected[0, 0])
        moments = (readings[0, 0] - readings[1, 0]) / np.sqrt((1 / sizes).sum())
        return np.where(chosen < self._n_splits, splits, moments)

    def covariance(self, chosen: Integers) -> Floats:
        """Of the pulls of some probes, in ascending order."""
        cells, is_split = self._reference, chosen < self._n_splits
        variables, splits = np.divmod(chosen[is_split], _CELLS - 1)
        left, right = self._sides[:, variables, splits, None] + _TINY
        contrasts = _HALVES[0, splits] / left - _HALVES[1, splits] / right
        contrasts = np.take_along_axis(
            contrasts / np.sqrt(1 / left + 1 / right), cells[variables], 1
        )
        first, second = (side[chosen[~is_split] - self._n_splits] for side in self._pairs)
        powers = self._decorrelated(cells)
        spread = np.atleast_2d(np.cov(np.vstack([contrasts, powers[first] * powers[second]])))
        ridge = _RIDGE + len(chosen) / cells.shape[1]  # Few events understate some variances.
        return spread + np.diag(ridge + (1 - spread.diagonal()).clip(min=0))

    def _cells(self, values: Floats) -> Integers:
        with one_thread():  # Between its products, BLAS keeps the other cores spinning.
            return np.array(list(map(count_up_to, self._edges, values.T)))

    def _decorrelated(self, cells: Integers) -> Floats:
        """A row of ones, and then one for each variable."""
        scores = self._whitener @ np.take_along_axis(self._scores, cells, axis=1)
        return np.vstack([np.ones(cells.shape[1]), scores])
