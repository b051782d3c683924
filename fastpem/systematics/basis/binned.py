"""Weighted events in cells, in the form from which sums in one or two variables cost least."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.histograms import pair_histograms
from fastpem.kernels.templates import Labelled

N_CELLS = 256

_MOST_PLANES = 128  # Each takes a megabyte.
_EVENTS_AT_ONCE = 2**14


def histograms(cells: Integers, weights: Floats) -> Floats:
    """Along each variable: (p, cells)."""
    lines = np.arange(len(cells)).repeat(2).reshape(-1, 2)
    return pair_histograms(cells, lines, weights, (N_CELLS, 1))[..., 0]


def binned(cells: Integers, weights: Floats, scores: Floats, pairs: Integers) -> Binned:
    """Events with empty `weights` weigh 1. `scores` (p, cells) are those of the cells."""
    if cells.shape[1] <= 1.5 * N_CELLS**2 or not 0 < len(pairs) <= _MOST_PLANES:
        return _OfEvents(
            histograms(cells, weights), scores.astype(np.float32), pairs, cells, weights
        )
    planes = pair_histograms(cells, pairs, weights, (N_CELLS, N_CELLS))
    lines = np.vstack([planes[0].sum(axis=1), planes[: len(cells) - 1].sum(axis=1)])
    return _OfPlanes(lines, scores.astype(np.float32), pairs, planes)


@dataclass(frozen=True, eq=False)
class Binned(ABC):
    lines: Floats  # (p, cells): the histogram along each variable
    scores: np.ndarray
    pairs: Integers

    @property
    def in_lines(self) -> Labelled:
        return Labelled.of(self.scores, self.lines)

    @property
    @abstractmethod
    def in_planes(self) -> Labelled:
        """What views of two variables read."""

    def rows_of(self, pairs: Integers) -> Integers:
        """Where `in_planes` has the scores of some pairs of variables."""
        return pairs

    @abstractmethod
    def products(self, tables: Floats) -> Floats:
        """The sums of each pair's products of `tables` (p, k, cells): (pairs, k, k)."""


@dataclass(frozen=True, eq=False)
class _OfEvents(Binned):
    cells: Integers
    weights: Floats

    @property
    def in_planes(self) -> Labelled:
        scores = np.array([*map(np.take, self.scores, self.cells, strict=True)])
        return Labelled.of(scores, self.weights[None])

    def products(self, tables: Floats) -> Floats:
        (p, k, _), singles = tables.shape, tables.astype(np.float32).swapaxes(1, 2).copy()
        sums = np.zeros((p * k, p * k))
        for start in range(0, self.cells.shape[1] * (p > 1), _EVENTS_AT_ONCE):
            some = slice(start, start + _EVENTS_AT_ONCE)
            rows = np.hstack(
                [t.take(c[some], axis=0) for t, c in zip(singles, self.cells, strict=True)]
            )
            weights = self.weights[some, None].astype(np.float32)
            sums += (rows * weights if len(weights) else rows).T @ rows
        first, second = self.pairs.T
        return sums.reshape(p, k, p, k)[first, :, second]


@dataclass(frozen=True, eq=False)
class _OfPlanes(Binned):
    """Where events outnumber the cells of a plane, each such cell stands for its events."""

    planes: Floats  # (pairs, cells, cells)

    @property
    def in_planes(self) -> Labelled:
        first, second = self.scores[self.pairs.T]
        scores = np.empty((2, *self.planes.shape), dtype=np.float32)
        scores[0], scores[1] = first[:, :, None], second[:, None]
        return Labelled.of(scores.reshape(-1, N_CELLS**2), self.planes.reshape(-1, N_CELLS**2))

    def rows_of(self, pairs: Integers) -> Integers:
        places = np.searchsorted(self.pairs @ (N_CELLS, 1), pairs @ (N_CELLS, 1))
        return np.column_stack([places, places + len(self.pairs)])

    def products(self, tables: Floats) -> Floats:
        first, second = tables[self.pairs.T]
        return first @ self.planes @ second.mT
