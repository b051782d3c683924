"""Moves simulated events part of the way to where a variation has them."""

from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.events.matching.grids import Tally
from fastpem.events.samples import Sample
from fastpem.model.transform import NormalScores, Transform
from fastpem.permutation.neighbours import ranks_of

_PAIRED = 0.5  # The least correlation, row by row, of the same events before and after a change.
_COMPARED_ROWS = 2048
_LEAST_TIE = 2e-4  # The share of the events that makes a value a flag or a sentinel.
_CLEAR = 4.0  # Standard errors.
_RIDGE = 1e-6


class _Route(NamedTuple):
    ends: Floats  # (n, p)
    jumps: Integers  # The flat places where no value lies between, as for a flag or a sentinel.


class Transport:
    """Routes of the `nominal` events to each of the `targets`, by key."""

    def __init__(
        self, nominal: Sample, targets: dict[Any, Sample], rng: np.random.Generator
    ) -> None:
        self._values, self._routes, self._grids = nominal.values, {}, {}
        self.unpaired = {key for key, target in targets.items() if not _are_paired(nominal, target)}
        if not targets:
            return
        self._draws = rng.random((2, len(nominal.values)))  # For jumps, and for rounding.
        for column, values in enumerate(nominal.values.T):
            if Tally.of(values).mostly_recurs:
                others = (target.values[:, column] for target in targets.values())
                self._grids[column] = np.unique(np.concatenate([values, *others]))
        self._tied = np.column_stack([*map(_is_tied, nominal.values.T)])
        start = _Scored.of(nominal, rng) if self.unpaired else None
        for key, target in targets.items():
            ends = target.values
            if start is not None and key in self.unpaired:
                ends = _counterparts(start, _Scored.of(target, rng))
            self._routes[key] = self._route(ends)

    def shifts(self, key: Any, amounts: Floats | float) -> Floats:
        """How far each event moves, for one amount or for one each."""
        (ends, jumps), amounts = self._routes[key], np.reshape(amounts, (-1, 1))
        shifts = ends - self._values
        leaps = shifts.flat[jumps] * (self._draws[0] < amounts[:, 0])[jumps // shifts.shape[1]]
        shifts *= amounts
        shifts.flat[jumps] = leaps
        return shifts

    def rounded(self, values: Floats) -> Floats:
        """Data on a grid would stand out as spikes over a simulation that had left it."""
        if values is not self._values and self._grids:
            values = values.copy()
            for column, grid in self._grids.items():
                values[:, column] = onto_grid(values[:, column], grid, self._draws[1])
        return values

    def _route(self, ends: Floats) -> _Route:
        jumps = self._tied.copy()
        for column, (start, end) in enumerate(zip(self._values.T, ends.T, strict=True)):
            jumps[:, column] |= _is_tied(end)
            if (grid := self._grids.get(column)) is not None and len(grid) > 1:
                above = np.searchsorted(grid, start / 2 + end / 2)
                gaps = np.diff(grid)[above.clip(1, len(grid) - 1) - 1]
                jumps[:, column] &= 2 * gaps > np.abs(end - start)
        return _Route(ends, np.flatnonzero(jumps))


def onto_grid(values: Floats, grid: Floats, draws: Floats) -> Floats:
    """Each value becomes one of its two neighbours on the grid, such that it keeps its mean."""
    places = np.interp(values, grid, np.arange(len(grid))) + draws
    return grid[places.astype(np.intp).clip(max=len(grid) - 1)]


class _Scored(NamedTuple):
    sample: Sample
    maps: tuple[NormalScores, ...]
    scores: Floats

    @classmethod
    def of(cls, sample: Sample, rng: np.random.Generator) -> _Scored:
        maps = tuple(NormalScores.learn(values, sample.weights) for values in sample.values.T)
        return cls(sample, maps, Transform(maps).forward(sample.values, rng))

    @property
    def correlations(self) -> Floats:
        moments = (self.scores.T * self.sample.shares) @ self.scores
        deviations = np.sqrt(moments.diagonal().clip(min=_RIDGE))
        return moments / np.outer(deviations, deviations)


def _is_tied(values: Floats) -> Flags:
    tally = Tally.of(values)
    return np.isin(values, tally.values[tally.counts > max(1, _LEAST_TIE * len(values))])


def _are_paired(old: Sample, new: Sample) -> bool:
    """Whether the variation is the nominal events, row by row, after some change."""
    if len(old.values) != len(new.values) or not np.allclose(old.all_weights, new.all_weights):
        return False
    step = 1 + len(old.values) // _COMPARED_ROWS
    before, after = old.values[::step], new.values[::step]
    first, second = ranks_of(before) - 0.5, ranks_of(after) - 0.5
    sizes = np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0))
    is_kept = (before == after).mean(axis=0) > 0.9
    return bool((is_kept | ((first * second).sum(axis=0) > _PAIRED * sizes)).all())


def _counterparts(start: _Scored, end: _Scored) -> Floats:
    """The variation's values at the same quantiles, after the least change of correlations."""
    old, new, scores = start.correlations, end.correlations, start.scores
    noise = np.sqrt(1 / start.sample.effective_size + 1 / end.sample.effective_size)
    differences = np.subtract(*np.arctanh(np.clip([old, new], _RIDGE - 1, 1 - _RIDGE)))
    if np.abs(differences).max() > _CLEAR * noise:  # Else it would only blur sharp boundaries.
        root, inverse_root = _power(old, 0.5), _power(old, -0.5)
        scores = scores @ inverse_root @ _power(root @ new @ root, 0.5) @ inverse_root
    return Transform(end.maps).inverse(scores)


def _power(matrix: Floats, exponent: float) -> Floats:
    variances, axes = np.linalg.eigh(matrix)
    return axes * variances.clip(min=_RIDGE**2) ** exponent @ axes.T
