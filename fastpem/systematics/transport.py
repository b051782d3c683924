"""Moves simulated events part of the way to where a variation has them."""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats
from fastpem.events.samples import Sample
from fastpem.model.transform import NormalScores, Transform

_PAIRED = 0.5  # The least correlation, row by row, of the same events before and after a change.
_CLEAR = 4.0  # Standard errors.
_RIDGE = 1e-6


class _Route(NamedTuple):
    shifts: Floats  # (n, p)
    jumps: Flags  # (n, p): no value lies between, as for a flag or a sentinel.


class Transport:
    """Routes of the `nominal` events to each of the `targets`, by key."""

    def __init__(
        self, nominal: Sample, targets: dict[int, Sample], rng: np.random.Generator
    ) -> None:
        self._values, self._routes, self._grids = nominal.values, {}, {}
        if not targets:
            return
        self._draws = rng.random((2, len(nominal.values)))  # For jumps, and for rounding.
        for column, values in enumerate(nominal.values.T):
            if _is_gridded(values):
                others = (target.values[:, column] for target in targets.values())
                self._grids[column] = np.unique(np.concatenate([values, *others]))
        start = _Scored.of(nominal, rng)
        for key, target in targets.items():
            self._routes[key] = self._route(start, _Scored.of(target, rng))

    def moved(self, amounts: Floats) -> Floats:
        values = self._values
        for key, (shifts, jumps) in self._routes.items():
            if amount := amounts[key]:
                values = values + shifts * np.where(jumps, self._draws[0, :, None] < amount, amount)
        if values is not self._values:
            # Data on a grid would stand out as spikes over a simulation that had left it.
            for column, grid in self._grids.items():
                places = np.interp(values[:, column], grid, np.arange(len(grid))) + self._draws[1]
                values[:, column] = grid[places.astype(np.intp).clip(max=len(grid) - 1)]
        return values

    def _route(self, start: "_Scored", end: "_Scored") -> _Route:
        ends = end.sample.values if _are_paired(start, end) else _counterparts(start, end)
        shifts, jumps = ends - self._values, np.empty(ends.shape, dtype=bool)
        for column, (old, new) in enumerate(zip(start.maps, end.maps, strict=True)):
            jumps[:, column] = old.is_tied(self._values[:, column]) | new.is_tied(ends[:, column])
            if (grid := self._grids.get(column)) is not None and len(grid) > 1:
                above = np.searchsorted(grid, (self._values + shifts / 2)[:, column])
                gaps = np.diff(grid)[above.clip(1, len(grid) - 1) - 1]
                jumps[:, column] &= 2 * gaps > np.abs(shifts[:, column])
        return _Route(shifts, jumps)


class _Scored(NamedTuple):
    sample: Sample
    maps: tuple[NormalScores, ...]
    scores: Floats

    @classmethod
    def of(cls, sample: Sample, rng: np.random.Generator) -> "_Scored":
        maps = tuple(NormalScores.learn(values, sample.weights) for values in sample.values.T)
        return cls(sample, maps, Transform(maps).forward(sample.values, rng))

    @property
    def correlations(self) -> Floats:
        moments = (self.scores.T * self.sample.shares) @ self.scores
        deviations = np.sqrt(moments.diagonal().clip(min=_RIDGE))
        return moments / np.outer(deviations, deviations)


def _is_gridded(values: Floats) -> bool:
    """Whether most values recur, even without the commonest, which may be a sentinel."""
    _, counts = np.unique(values, return_counts=True)
    return bool(2 * (len(counts) - 1) <= len(values) - counts.max())


def _are_paired(start: _Scored, end: _Scored) -> bool:
    """Whether the variation is the nominal events, row by row, after some change."""
    old, new = start.sample, end.sample
    if len(old.values) != len(new.values) or not np.allclose(old.all_weights, new.all_weights):
        return False
    is_kept = (old.values == new.values).mean(axis=0) > 0.9  # Spread ties hide that in the scores.
    correlations = (start.scores * end.scores).mean(axis=0)
    return bool((is_kept | (correlations > _PAIRED)).all())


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
