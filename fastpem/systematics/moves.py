"""Shifts and scales of the simulation's variables, as they are applied to its events."""

import math
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.matching.grids import Tally
from fastpem.systematics.declared.transport import onto_grid

_TAPER = 4.0  # A move changes to that of an end over so many times their difference.
_LONGEST_STRETCH = 0.25  # Of an end, in interquartile ranges.
_SURPRISE = 9.0  # Minus the log of the chance that one sample has so many events beyond the other.


class Move(NamedTuple):
    """x becomes x + shift + scale * x, but the simulation's `ends` go to their `targets`.

    An end is usually a cut that was made afterwards, and so stays where it is.
    """

    variable: int
    shift: float
    scale: float
    ends: tuple[float, ...]  # The lower and the upper one.
    targets: tuple[float, ...]

    def applied(self, x: Floats) -> tuple[Floats, Floats]:
        """The moved values, and factors on the weights that keep the density near the ends."""
        moved, factors = x + self.shift + self.scale * x, np.ones(len(x))
        for end, target, side in zip(self.ends, self.targets, (1, -1), strict=True):
            rest = target - (end + self.shift + self.scale * end)
            nearness = (1 - side * (x - end) / (_TAPER * abs(rest) + 1e-100)).clip(0, 1)
            moved += rest * nearness
            factors -= (nearness > 0) * side * np.sign(rest) / _TAPER
        tally = Tally.of(x)
        distinct, counts = tally.values, tally.counts
        if tally.mostly_recurs:  # Rounded values must stay on their grid.
            rounded = onto_grid(moved, distinct, np.random.default_rng(0).random(len(x)))
            moved = np.where((distinct[0] <= moved) & (moved <= distinct[-1]), rounded, moved)
        is_sentinel = np.isin(x, distinct[counts > 20 + 2 * np.convolve(counts, [1, 0, 1])[1:-1]])
        return np.where(is_sentinel, x, moved), np.where(is_sentinel, 1.0, factors)


def moved(values: Floats, moves: tuple[Move, ...]) -> tuple[Floats, Floats]:
    """Events after all moves, and the factors on their weights."""
    values, factors = values.copy() if moves else values, np.ones(len(values))
    for move in moves:
        values[:, move.variable], own = move.applied(values[:, move.variable])
        factors *= own
    return values, factors


def moves_of(amounts: Floats, values: Floats, weights: Floats, data: Floats) -> tuple[Move, ...]:
    """Moves by `amounts` (p, 2), a shift and a scale, and those that the data's ends call for."""
    moves, shares = [], weights / weights.sum()
    for variable, (x, observed) in enumerate(zip(values.T, data.T, strict=True)):
        ends = float(x.min()), float(x.max())
        targets = _lower_end(x, shares, observed), -_lower_end(-x, shares, -observed)
        if amounts[variable].any() or targets != ends:
            shift, scale = amounts[variable].tolist()
            moves.append(Move(variable, shift, scale, ends, targets))
    return tuple(moves)


def _lower_end(x: Floats, shares: Floats, observed: Floats) -> float:
    """The simulation's, or the data's if they clearly end a little earlier or later.

    A cluster apart from the end, or one that is denser than the events inside, stays an excess.
    """
    end, target, n_observed = float(x.min()), float(observed.min()), len(observed)
    beyond, gap = end - observed[observed < end], abs(end - target)
    inside = n_observed * shares[x < end + gap].sum()
    per_simulated = n_observed * np.einsum("i,i", shares, shares)
    if len(beyond):
        surprise = len(beyond) * math.log1p(1 / per_simulated)
        surprise *= np.median(beyond) < 0.75 * gap and len(beyond) < 2 * inside + 2
    else:
        surprise = inside / per_simulated * math.log1p(per_simulated)
    if surprise < _SURPRISE:
        return end
    return target if gap <= _LONGEST_STRETCH * np.ptp(np.quantile(observed, [0.25, 0.75])) else end
