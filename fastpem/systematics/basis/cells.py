"""Cells along each variable, and functions of events that are tables over those cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.layout import ABSENT
from fastpem.kernels.lookup import count_up_to
from fastpem.kernels.relabelling import flagged_rows
from fastpem.permutation.pool import Pool
from fastpem.systematics.basis.binned import N_CELLS, Binned, binned, histograms

REACH = 4.0  # The cells are even in the normal score, out to this one.

_LEVELS = ndtr(np.linspace(-REACH, REACH, N_CELLS + 1)[1:-1])
_MOST_SORTED = 2**17


@dataclass(frozen=True, eq=False)
class CellGrid:
    """A pool in cells. It does not depend on the labels."""

    edges: Floats  # (p, cells + 1)
    cells: Integers  # (p, events)
    chances: Floats  # (events,): of being data
    masses: Floats  # (p, cells): the share of the data that each cell should hold
    scores: Floats  # (p, cells): the normal score of each cell's median

    @classmethod
    def of(cls, pool: Pool) -> CellGrid:
        values, chances = pool.events.values, pool.chances
        some = pool.fair_rows(_MOST_SORTED)
        edges = np.array([_edges(x, chances[some]) for x in values[some].T])
        cells = cells_of(edges, values)
        masses = histograms(cells, chances) / chances.sum()
        scores = ndtri((masses.cumsum(axis=1) - masses / 2).clip(ndtr(-REACH), ndtr(REACH)))
        return cls(edges, cells, chances, masses, scores)

    @cached_property
    def pairs(self) -> Integers:
        return np.column_stack(np.triu_indices(len(self.cells), 1))

    @cached_property
    def means(self) -> Binned:
        """Of the number of data, when the labels are random."""
        return self.binned(self.chances)

    @cached_property
    def variances(self) -> Binned:
        return self.binned(self.chances * (1 - self.chances))

    def binned(self, weights: Floats) -> Binned:
        """Of all pooled events."""
        return binned(self.cells, weights, self.scores, self.pairs)

    def binned_data(self, labels: Flags) -> Binned:
        """Of one labelling's data."""
        return binned(
            self.cells.take(flagged_rows(labels), axis=1), ABSENT, self.scores, self.pairs
        )


def _edges(values: Floats, weights: Floats) -> Floats:
    """Each lies halfway between two values, so that a tied value is well inside one cell."""
    order = values.argsort()
    values, cumulative = values[order], weights[order].cumsum()
    below = values[np.searchsorted(cumulative, _LEVELS * cumulative[-1])]
    values = np.append(values, np.nextafter(values[-1], np.inf))
    above = values[np.searchsorted(values, below, side="right")]
    inner = np.where(above == values[-1], above, below / 2 + above / 2)
    return np.concatenate([values[:1], inner, values[-1:]])


def cells_of(edges: Floats, values: Floats) -> Integers:
    """The cell of each event along each variable: (p, events). The outer cells have no end."""
    cells = np.empty(values.shape[::-1], dtype=np.uint8)
    for row, own, column in zip(cells, edges, values.T, strict=True):
        row[:] = count_up_to(own[1:-1], column)
    return cells


class Surface(NamedTuple):
    """A sum of terms, each a table along one variable or the product of tables along two."""

    variables: Integers  # (terms, 2): the same twice, for a term in one variable
    tables: Floats  # (terms, 2, cells)

    @classmethod
    def along(cls, variable: int, table: Floats) -> Surface:
        return cls.product(variable, table, variable, np.ones(N_CELLS))

    @classmethod
    def product(cls, first: int, left: Floats, second: int, right: Floats) -> Surface:
        return cls(np.array([[first, second]]), np.array([[left, right]]))

    @classmethod
    def sum(cls, surfaces: Sequence[Surface], factors: Floats) -> Surface:
        terms: dict[tuple[int, int, bytes], Floats] = {}  # Those with one right table are merged.
        for surface, factor in zip(surfaces, factors, strict=True):
            for (first, second), (left, right) in zip(*surface, strict=True):
                key = first, second, right.tobytes()
                terms[key] = terms.get(key, 0.0) + factor * left
        variables = np.array([key[:2] for key in terms], dtype=np.intp).reshape(-1, 2)
        tables = [(left, np.frombuffer(key[2])) for key, left in terms.items()]
        return cls(variables, np.array(tables).reshape(-1, 2, N_CELLS))

    def bounds(self, grid: CellGrid) -> tuple[float, float]:
        """The range in the pool. A fit has not checked more, such as at two rare flags at once."""
        values = self.at(grid.cells)
        return float(values.min()), float(values.max())

    def at(self, cells: Integers) -> Floats:
        total = np.zeros(cells.shape[1])
        for (first, second), (left, right) in zip(*self, strict=True):
            term = left.take(cells[first])
            total += term if first == second else term * right.take(cells[second])
        return total
