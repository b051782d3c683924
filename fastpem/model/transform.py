"""Monotone maps of each variable, learned from simulated events."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr, ndtri

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.lookup import count_up_to

type TransformName = Literal["auto", "normal_scores", "standardize"]

_FINEST = 5e-4  # In scores: the spacing of possible knots, and the narrowest tie that is spread.
_COARSEST = 0.25  # In scores: the spacing of the knots that are always there.
_NOISE = 1.0  # A knot is added where the CDF strays by more than this times sqrt(events).
_FLOAT32_ERROR = 2.0**-24
_EVENTS_AT_ONCE = 2**16  # These stay in the cache.


@dataclass(frozen=True)
class Standardization:
    mean: float
    deviation: float

    def forward(self, values: Floats, rng: np.random.Generator | None = None) -> Floats:
        return (values - self.mean) / self.deviation

    def inverse(self, scores: Floats) -> Floats:
        return self.mean + self.deviation * scores

    def log_slope(self, values: Floats) -> float:
        return -math.log(self.deviation)


@dataclass(frozen=True, eq=False)
class NormalScores:
    """A variable's smoothed CDF, followed by the normal quantile function.

    Scores are linear between knots and logarithmic beyond them, so that a remote cluster stays
    distinct but not remote. A tied value is a knot with a step, from `below` to `above`.
    """

    knots: Floats
    below: Floats
    above: Floats
    slopes: Floats  # Before each knot, and after the last.

    @classmethod
    def learn(cls, values: Floats, weights: Floats) -> NormalScores:
        """`weights` sum to the effective sample size, or are empty."""
        distinct, start, end, size = _empirical_cdf(values, weights)
        middle, repeated = ndtri((start + end) / 2), np.flatnonzero(end - start > 1e-12)
        low, high = ndtri(start[repeated]), ndtri(end[repeated])
        below, above, tied = middle.copy(), middle.copy(), np.zeros(len(middle), dtype=bool)
        tied[repeated] = is_wide = high - low >= _FINEST
        below[tied], above[tied] = low[is_wide], high[is_wide]

        required = tied | np.roll(tied, 1) | np.roll(tied, -1) | _crossings(middle, _COARSEST)
        possible = np.flatnonzero(required | _crossings(middle, _FINEST, both_sides=True))
        distinct, below, above = distinct[possible], below[possible], above[possible]
        chosen = _refine(distinct, below, above, required[possible], size)
        knots, below, above = distinct[chosen], below[chosen], above[chosen]

        inner = (below[1:] - above[:-1]) / np.diff(knots)
        if not len(inner):  # A constant has no scale but its own size.
            return cls(knots, below, above, np.full(2, 1e6 / (abs(knots[0]) or 1.0)))
        reach = min(4, len(inner))  # The last gaps are too noisy to set a tail's slope alone.
        first = (below[reach] - below[0]) / (knots[reach] - knots[0])
        last = (above[-1] - above[-1 - reach]) / (knots[-1] - knots[-1 - reach])
        return cls(knots, below, above, np.concatenate([[first], inner, [last]]))

    def forward(self, values: Floats, rng: np.random.Generator | None = None) -> Floats:
        """With `rng`, tied values are spread over their step. Without, they take its median."""
        values = self._snapped(values)
        piece, knot, rise, in_tail = self._locate(values)
        rise[in_tail] = np.copysign(np.log1p(np.abs(rise[in_tail])), rise[in_tail])
        scores = np.where(piece == 0, self.below[0], self.above[knot]) + rise
        tied = self._on_step(values, knot)
        if len(tied):
            start, end = ndtr(self.below)[knot[tied]], ndtr(self.above)[knot[tied]]
            place = 0.5 if rng is None else rng.random(len(tied))
            scores[tied] = ndtri(start + place * (end - start))
        return scores

    def inverse(self, scores: Floats) -> Floats:
        corner = count_up_to(np.column_stack([self.below, self.above]).ravel(), scores)
        piece, knot = corner // 2, np.maximum(corner - 1, 0) // 2
        rise = scores - np.where(corner == 0, self.below[0], self.above[knot])
        in_tail = np.flatnonzero((corner == 0) | (piece == len(self.knots)))
        rise[in_tail] = np.copysign(np.expm1(np.abs(rise[in_tail])), rise[in_tail])
        return self.knots[knot] + np.where(corner % 2, 0.0, rise / self.slopes[piece])

    def log_slope(self, values: Floats) -> Floats:
        """At a tied value, what turns the density of its median score into a probability."""
        values = self._snapped(values)
        piece, knot, rise, in_tail = self._locate(values)
        result = np.log(self.slopes)[piece] - in_tail * np.log1p(np.abs(rise))
        tied = self._on_step(values, knot)
        start, end = ndtr(self.below[knot[tied]]), ndtr(self.above[knot[tied]])
        median = ndtri((start + end) / 2)
        result[tied] = np.log(end - start) + (median**2 + math.log(2 * math.pi)) / 2
        return result

    def _snapped(self, values: Floats) -> Floats:
        """A value that is a tied one but for the rounding of float32 becomes that one."""
        steps = self.knots[self.above > self.below]
        if not len(steps):
            return values
        nearest = steps[np.searchsorted((steps[1:] + steps[:-1]) / 2, values)]
        return np.where(
            np.abs(values - nearest) <= _FLOAT32_ERROR * np.abs(nearest), nearest, values
        )

    def _locate(self, values: Floats) -> tuple[Integers, Integers, Floats, Flags]:
        piece = count_up_to(self.knots, values)
        knot = np.maximum(piece - 1, 0)
        rise = self.slopes[piece] * (values - self.knots[knot])
        return piece, knot, rise, (piece == 0) | (piece == len(self.knots))

    def _on_step(self, values: Floats, knot: Integers) -> Integers:
        rows = np.flatnonzero(values == self.knots[knot])
        return rows[self.above[knot[rows]] > self.below[knot[rows]]]


def _empirical_cdf(values: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, float]:
    """The distinct values, where the CDF's step at each starts and ends, and the sample size.

    One event's worth of probability lies in each gap and tail, so a lone event has no step.
    """
    if not len(weights):
        distinct, counts = np.unique(values, return_counts=True)
        masses = counts.astype(float)
    else:
        distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
        masses = without_negatives(np.bincount(index, weights).astype(float))  # A CDF cannot fall.
        filled = masses > 1e-6
        distinct, counts, masses = distinct[filled], counts[filled], masses[filled]
    size = float(masses.sum())
    end = masses.cumsum() + 0.5
    margin = np.where(counts == 1, masses, np.minimum(masses / counts, 1.0)) / 2
    return distinct, (end - masses + margin) / (size + 1), (end - margin) / (size + 1), size


def without_negatives(weights: Floats) -> Floats:
    """Weights of the same sum, in which the nearest ones in the order pay for the negative ones."""
    if weights.min() >= 0:
        return weights
    cumulative = np.clip(weights.cumsum(), 0, weights.sum())
    highest = np.maximum.accumulate(cumulative)
    lowest = np.minimum.accumulate(cumulative[::-1])[::-1]
    return np.diff((highest + lowest) / 2, prepend=0.0)


def _crossings(scores: Floats, spacing: float, both_sides: bool = False) -> Flags:
    """The two ends, and the values at which the scores enter a new cell of a grid."""
    crosses = np.diff(np.floor(scores / spacing), prepend=-np.inf, append=np.inf) != 0
    marked = crosses[:-1] | (both_sides & crosses[1:])
    marked[-1] = True
    return marked


def _refine(values: Floats, below: Floats, above: Floats, chosen: Flags, size: float) -> Flags:
    """Add knots until a Kolmogorov test sees only noise between each two of them."""
    cumulative, after = size * ndtr(below), size * ndtr(above)
    while True:
        knots = np.flatnonzero(chosen)
        piece = chosen.cumsum() - 1
        left, right = knots[piece], knots[np.minimum(piece + 1, len(knots) - 1)]
        along = (values - values[left]) / np.where(chosen, 1.0, values[right] - values[left])
        smooth = size * ndtr(above[left] + along * (below[right] - above[left]))
        noise = np.sqrt(np.maximum(cumulative[right] - after[left], 4.0))
        strays = np.where(chosen, 0.0, np.abs(cumulative - smooth) / noise)
        worst = (strays == np.maximum.reduceat(strays, knots)[piece]) & (strays > _NOISE)
        if not worst.any():
            return chosen
        chosen = chosen | worst


@dataclass(frozen=True, eq=False)
class Transform:
    """For each variable, an increasing map from its values to its scores."""

    maps: tuple[Standardization | NormalScores, ...]

    def forward(self, values: Floats, rng: np.random.Generator | None = None) -> Floats:
        scores = np.empty(values.shape)
        for start in range(0, len(values), _EVENTS_AT_ONCE):
            some = slice(start, start + _EVENTS_AT_ONCE)
            for column, mapping in enumerate(self.maps):
                scores[some, column] = mapping.forward(values[some, column].copy(), rng)
        return scores

    def inverse(self, scores: Floats) -> Floats:
        return np.column_stack([m.inverse(z) for m, z in zip(self.maps, scores.T, strict=True)])

    def log_jacobian(self, values: Floats) -> Floats:
        total = np.zeros(len(values))
        for mapping, column in zip(self.maps, values.T, strict=True):
            total += mapping.log_slope(np.ascontiguousarray(column))
        return total

    def on_columns(self, columns: Integers) -> Transform:
        return Transform(tuple(self.maps[column] for column in columns))
