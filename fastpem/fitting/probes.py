"""Functions of an event whose means tell two distributions apart."""

import numpy as np
from scipy.special import ndtr, ndtri

from fastpem.arrays import Floats, Integers

_CELLS = 64
_CHUNK = 2**15
_RIDGE = 0.02


class Probes:
    """Haar wavelets in each variable, and the first and second powers of decorrelated scores.

    Over the `reference` events each has a variance of about 1. The cells are even in normal scores,
    and the outermost ones hold the share `finest` of those events.
    """

    def __init__(self, reference: Floats, finest: float) -> None:
        reach = -ndtri(min(finest, 1 / _CELLS))
        levels = ndtr(np.linspace(-reach, reach, _CELLS - 1))
        self._edges = np.quantile(reference, levels, axis=0, method="lower").T
        cells = self._cells(reference)
        shares = np.array([np.bincount(row, minlength=_CELLS) for row in cells]) / len(reference)
        self._wavelets = np.array([_haar(row) for row in shares])
        self._scores = ndtri((shares.cumsum(axis=1) - shares / 2).clip(finest / 2, 1 - finest / 2))
        scores = np.take_along_axis(self._scores, cells, axis=1)
        variances, axes = np.linalg.eigh(scores @ scores.T / len(reference))
        self._whitener = axes / np.sqrt(variances + _RIDGE) @ axes.T
        self._pairs = tuple(side[1:] for side in np.triu_indices(len(cells) + 1))

    def means(self, values: Floats, weights: Floats) -> Floats:
        """The weighted mean of each probe."""
        p = len(self._edges)
        counts, products = np.zeros((p, _CELLS)), np.zeros((p + 1, p + 1))
        for start in range(0, len(values), _CHUNK):
            cells, chunk = self._cells(values[start : start + _CHUNK]), weights[start:][:_CHUNK]
            counts += [np.bincount(row, chunk, _CELLS) for row in cells]
            powers = self._decorrelated(cells)
            products += (powers * chunk) @ powers.T
        wavelets = np.einsum("pwc,pc->pw", self._wavelets, counts)
        return np.append(wavelets, products[self._pairs]) / weights.sum()

    def covariance(self, values: Floats, weights: Floats, chosen: Integers) -> Floats:
        """Of some probes, in ascending order. `weights` may be empty."""
        cells, n_wavelets = self._cells(values), self._wavelets[:, :, 0].size
        variables, wavelets = np.divmod(chosen[chosen < n_wavelets], _CELLS - 1)
        first, second = (side[chosen[chosen >= n_wavelets] - n_wavelets] for side in self._pairs)
        powers = self._decorrelated(cells)
        singles = np.take_along_axis(self._wavelets[variables, wavelets], cells[variables], axis=1)
        rows = np.vstack([singles, powers[first] * powers[second]])
        ridge = _RIDGE + len(chosen) / len(values)  # Few events understate some variances.
        spread = np.cov(rows, aweights=weights if len(weights) else None, ddof=0)
        return np.atleast_2d(spread) + ridge * np.eye(len(chosen))

    def _cells(self, values: Floats) -> Integers:
        return np.array([np.searchsorted(e, x) for e, x in zip(self._edges, values.T, strict=True)])

    def _decorrelated(self, cells: Integers) -> Floats:
        """A row of ones, and then one for each variable."""
        scores = self._whitener @ np.take_along_axis(self._scores, cells, axis=1)
        return np.vstack([np.ones(cells.shape[1]), scores])


def _haar(shares: Floats) -> Floats:
    """Orthonormal contrasts between the halves of runs of 2, 4 ... cells: (cells - 1, cells)."""
    wavelets = np.zeros((_CELLS - 1, _CELLS))
    for node, wavelet in enumerate(wavelets, 1):
        half = _CELLS >> node.bit_length()
        middle = (2 * node + 1) * half - _CELLS
        left, right = shares[middle - half : middle].sum(), shares[middle : middle + half].sum()
        if left and right:
            wavelet[middle - half : middle], wavelet[middle : middle + half] = 1 / left, -1 / right
            wavelet /= np.sqrt(1 / left + 1 / right)
    return wavelets
