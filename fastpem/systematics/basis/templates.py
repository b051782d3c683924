"""Local shapes that the data may have too many or too few events of, at all places and sizes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.lanes import LANES
from fastpem.kernels.templates import Factors, Views, view_histograms
from fastpem.systematics.basis.binned import Binned
from fastpem.systematics.basis.cells import N_CELLS, REACH, CellGrid

_LINE_WIDTHS = (0.04, 0.08, 0.16, 0.32)  # All lengths here are in normal scores.
_PLANE_BINS = (64, 32, 16)  # A blob is as wide as a bin.
_CHEAP_BINS, _MOST_BINS = 2**13, 2**21  # Over all pairs.
_RIDGE_WIDTH, _RIDGE_LENGTH, _RIDGE_BINS = 0.04, 0.3, (128, 32)
_MOST_DIRECTIONS, _MOST_RIDGE_VIEWS, _EVENTS_PER_VIEW = 8, 60, 32
_TAIL_STARTS = np.array([1.0, 1.5, 2.0, 2.4, 2.8, 3.1, 3.4])
_TAIL_SOFTNESS = 0.15
_NEGLIGIBLE = 0.01


class Profile(NamedTuple):
    """Copies of a function of one coordinate. A wiggle is a peak beside a dip."""

    shape: Literal["peak", "wiggle", "tail"]
    centres: Floats
    width: float

    @classmethod
    def spaced(cls, shape: Literal["peak", "wiggle"], width: float, step: float) -> Profile:
        """With the centres `step` widths apart."""
        n_steps = int((REACH - 0.25) / (step * width))
        return cls(shape, step * width * np.arange(-n_steps, n_steps + 1, dtype=np.float64), width)

    def only(self, index: int) -> Profile:
        return self._replace(centres=self.centres[[index]])

    def at(self, coordinates: Floats) -> Floats:
        """(coordinates, copies)"""
        u = (coordinates[:, None] - self.centres) / self.width
        if self.shape == "tail":
            return ndtr(u * np.sign(self.centres))
        return np.exp(-(u**2) / 2) * (u * math.sqrt(math.e) if self.shape == "wiggle" else 1)

    def factors(self, n_bins: int, multiple: int) -> Factors:
        """Empty copies at the end make their number a `multiple`."""
        tables = self.at(REACH * ((2 * np.arange(n_bins) + 1) / n_bins - 1))
        is_used = np.abs(tables) > _NEGLIGIBLE
        bands = np.column_stack([is_used.argmax(axis=0), n_bins - is_used[::-1].argmax(axis=0)])
        padding = (0, -len(self.centres) % multiple)
        return Factors(
            np.pad(tables * is_used, ((0, 0), padding)), np.pad(bands, (padding, (0, 0)), "edge")
        )


_EVEN = Profile("peak", np.zeros(1), math.inf)


class Template(NamedTuple):
    view: int
    row: int
    column: int


@dataclass(frozen=True, eq=False)
class Bank:
    """The products of two profiles, in some views of a grid."""

    grid: CellGrid
    variables: Integers  # (views, 2)
    angles: Floats  # (views,): by which the plane of the two variables is turned
    profiles: tuple[Profile, Profile]
    n_bins: tuple[int, int]

    @property
    def is_line(self) -> bool:
        return self.n_bins[0] == 1

    @cached_property
    def views(self) -> Views:
        axes = _rotations(self.angles) * np.array(self.n_bins)[:, None] / (2 * REACH)
        axes[:, 0] *= not self.is_line
        return Views(self.variables, axes.astype(np.float32), *self.n_bins)

    @cached_property
    def factors(self) -> tuple[Factors, Factors]:
        rows, columns = self.profiles
        return rows.factors(self.n_bins[0], 1), columns.factors(self.n_bins[1], LANES)

    @cached_property
    def variances(self) -> Floats:
        """Of the sum over the data under each template, when the labels are random."""
        return self.sums(self.grid.variances, power=2)

    def views_of(self, events: Binned) -> Views:
        rows = self.variables if self.is_line else events.rows_of(self.variables)
        return self.views._replace(variables=rows)

    def sums(self, events: Binned, power: int = 1) -> Floats:
        """Of weights times a power of each template: (views, rows, columns)."""
        data = events.in_lines if self.is_line else events.in_planes
        histograms = view_histograms(self.views_of(events), data)
        rows, columns = (factors.tables**power for factors in self.factors)
        return rows.T @ (histograms @ columns)

    def variables_of(self, view: int) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self.variables[view].tolist()))

    def tables(self, template: Template) -> list[Floats]:
        """Its factors over the cells of each of its variables, if its view is not turned."""
        sides = zip(self.profiles, template[1:], self.variables[template.view], strict=True)
        tables = [own.only(index).at(self.grid.scores[j])[:, 0] for own, index, j in sides]
        return tables[self.is_line :]

    def shape(self, template: Template) -> Floats:
        """Its value at each pooled event."""
        own = self.variables[template.view]
        first, second = self.grid.scores[own]
        plane = np.meshgrid(first, second, indexing="ij") if own[0] != own[1] else (first, second)
        across, along = _rotations(self.angles)[template.view] @ np.reshape(plane, (2, -1))
        rows, columns = self.profiles
        table = rows.only(template.row).at(across) * columns.only(template.column).at(along)
        return table.reshape(plane[0].shape)[*self.grid.cells[own[: plane[0].ndim]]]


def _rotations(angles: Floats) -> Floats:
    cosines, sines = np.cos(angles), np.sin(angles)
    return np.moveaxis(np.array([[cosines, sines], [-sines, cosines]]), -1, 0)


def _along_variables(grid: CellGrid, profile: Profile) -> Bank:
    p = len(grid.cells)
    return Bank(
        grid, np.arange(p).repeat(2).reshape(p, 2), np.zeros(p), (_EVEN, profile), (1, N_CELLS)
    )


def lines(grid: CellGrid, shape: Literal["peak", "wiggle"]) -> list[Bank]:
    return [_along_variables(grid, Profile.spaced(shape, width, 1)) for width in _LINE_WIDTHS]


def tails(grid: CellGrid) -> list[Bank]:
    starts = np.append(-_TAIL_STARTS[::-1], _TAIL_STARTS)
    return [_along_variables(grid, Profile("tail", starts, _TAIL_SOFTNESS))]


def blobs(grid: CellGrid) -> list[Bank]:
    """In each pair of variables. With many pairs or few events, the narrowest are left out."""
    if not len(pairs := grid.pairs):
        return []
    most = min(max(4 * grid.chances.sum(), _CHEAP_BINS / len(pairs)), _MOST_BINS / len(pairs))
    profiles = {
        n: Profile.spaced("peak", 2 * REACH / n, 1.5)
        for n in _PLANE_BINS
        if n**2 <= most or n == _PLANE_BINS[-1]
    }
    return [
        Bank(grid, pairs, np.zeros(len(pairs)), (own, own), (n, n)) for n, own in profiles.items()
    ]


def ridges(grid: CellGrid) -> list[Bank]:
    """Short stretches of a thin curve, in each direction. Many pairs or few events get fewer."""
    pairs, n_views = grid.pairs, min(int(grid.chances.sum() / _EVENTS_PER_VIEW), _MOST_RIDGE_VIEWS)
    if not 0 < 2 * len(pairs) <= n_views:
        return []
    n = min(n_views // len(pairs) // 2 * 2, _MOST_DIRECTIONS)
    angles = np.tile(np.pi * np.arange(n) / n, len(pairs))
    profiles = Profile.spaced("peak", _RIDGE_WIDTH, 2), Profile.spaced("peak", _RIDGE_LENGTH, 1.6)
    return [Bank(grid, pairs.repeat(n, axis=0), angles, profiles, _RIDGE_BINS)]
