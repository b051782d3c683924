"""Brings two samples of a variable to one precision.

Else the values to which one was rounded would be spikes that the other lacks.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastpem.arrays import Floats, Integers
from fastpem.events.matching.grids import (
    MANY_VALUES,
    MOST_SENTINELS,
    Grid,
    Rounder,
    Tally,
    are_one_number,
)
from fastpem.kernels.lookup import count_up_to

_CLOSE = 0.01  # Of a value, and of the gaps to the next values. Eight bits come this close.
_CLEAR = 5.0  # Standard deviations.
_BETTER = 2.0  # In squared pulls. A wrong way of rounding can add this much to a chance difference.
_GOLDEN = 0.6180339887498949


class Way(NamedTuple):
    """A way to round, and what it takes off a value in steps, given a uniform random number."""

    rounding: Rounder
    loss: Callable[[Floats, Floats], Floats]


NEAREST = Way(np.rint, lambda uniform, values: uniform - 0.5)
_WAYS = [
    NEAREST,
    Way(np.trunc, np.copysign),
    Way(np.floor, lambda uniform, values: uniform),
    Way(np.ceil, lambda uniform, values: -uniform),
]


class Rounding(NamedTuple):
    """How two samples of a variable come to lie on one grid."""

    grid: Grid
    former: list[Grid | None]  # By sample: another grid on which it lies now.
    sentinels: Floats  # Values off the grid that both samples have.

    def best_way(self, columns: list[Floats], shares: list[Floats]) -> Way:
        """Values may have been cut off and not rounded, which shows as a shift of half a step."""
        misfits = [_largest_misfit(self.applied(columns, way), shares) for way in _WAYS]
        misfits[0] -= _BETTER
        return _WAYS[int(np.argmin(misfits))]

    def applied(self, columns: list[Floats], way: Way) -> list[Floats]:
        moved = np.concatenate([*map(self._moved, columns, self.former, [way] * 2, strict=True)])
        # A value keeps the spelling of its first event, unless that one has moved.
        _, firsts, places = np.unique(moved, return_index=True, return_inverse=True)
        old, new = np.concatenate(columns)[firsts], moved[firsts]
        is_same = self.grid.holds(old) & (self.grid.rounded(old) == new)
        return np.split(np.where(is_same, old, new)[places], [len(columns[0])])

    def _moved(self, values: Floats, old: Grid | None, way: Way) -> Floats:
        """Values on an `old` grid first spread over their step, or the new would fill unevenly."""
        new = self.grid
        if old is None:
            moved = np.where(new.holds(values), values, new.rounded(values, way.rounding))
        else:
            spread = values + way.loss(_uniform(values), values) * old.steps_at(values)
            moved = new.rounded(spread, way.rounding)
        return np.where(np.isin(values, self.sentinels), values, new.rounded(moved))


class Precision:
    """That of some observed values, prepared for rounding many simulated samples to it."""

    def __init__(self, observed: Floats, way: Way = NEAREST) -> None:
        self._tally, self._way = Tally.of(observed), way
        self._has_ties = len(self._tally.values) < len(observed)

    def rounded(self, column: Floats) -> Floats:
        """Simulated values on the grid of the observed ones, if those have one that they lack."""
        if not self._has_ties:
            return column
        onto = _onto(0, [self._tally, Tally.of(column)])
        return onto.applied([self._tally.values, column], self._way)[1] if onto else column


def smeared(column: Floats, own: Tally, other: Tally) -> Floats | None:
    """The values spread over their steps, if they alone lie on a grid of slowly changing steps.

    The logarithm of a rounded variable has such a grid. None if there is none.
    """
    if np.count_nonzero(own.counts > 1) < MANY_VALUES or own.grid:
        return None
    gaps = np.diff(own.values)
    steps = sliding_window_view(
        np.pad(gaps, MANY_VALUES, constant_values=np.inf), 2 * MANY_VALUES
    ).min(axis=1)
    is_even = np.mean(gaps < 1.05 * steps[1:]) > 0.1  # By chance, one in thirty is.
    if not is_even or len(np.intersect1d(own.values, other.values)) > MOST_SENTINELS:
        return None
    steps[np.isin(own.values, other.values[other.counts > 1])] = 0  # These are sentinels.
    return column + (_uniform(column) - 0.5) * steps[count_up_to(own.values, column) - 1]


def _uniform(values: Floats) -> Floats:
    """A number between 0 and 1 for each value. Those of equal values are evenly spread."""
    uniform = np.empty(len(values))
    uniform[values.argsort(kind="stable")] = (np.arange(len(values)) * _GOLDEN + 0.5) % 1
    return uniform


def respelled(column: Floats, own: Tally, other: Tally) -> Floats | None:
    """The `column`, with the other sample's spelling of each tied value that the two share.

    Two spellings, such as 0.1 in float32 and in float64, lie far closer than any other values, and
    each sample has only its own. None if there are no such values.
    """
    mine, theirs = np.hstack([_twins(own, other), _twins(other, own)[::-1]])
    # The log of the chance that two different values would each fall into one sample alone.
    share = len(column) / (len(column) + other.counts.sum())
    log_chance = own.counts[mine] * np.log(share) + other.counts[theirs] * np.log1p(-share)
    old, new = own.values[mine], other.values[theirs]
    slack = np.maximum(
        _CLOSE * np.abs(new), 1e-14 * np.abs(own.values).max()
    )  # Zero has twins too.
    is_close = np.abs(old - new) < slack
    is_clear = is_close & (2 * log_chance < -(_CLEAR**2))
    is_same = are_one_number(old, new) | is_clear
    if not is_clear.any() and own.counts[mine[is_same]].sum() < len(column) / MANY_VALUES:
        return None
    spellings = own.values.copy()
    spellings[mine[is_same]] = new[is_same]
    return spellings[count_up_to(own.values, column) - 1]


def _twins(first: Tally, second: Tally) -> Integers:
    """(2, pairs): the places of each recurring value of the `first`, and of a value of the `second`
    that is not the same, but far closer than any other of either."""
    places = np.flatnonzero(first.counts > 1)
    values = first.values[places]
    own, other = (np.pad(t.values, 2, constant_values=(-np.inf, np.inf)) for t in (first, second))
    above = np.searchsorted(other, values)
    nearest = above - (values - other[above - 1] < other[above] - values)
    neighbours = [own[places + 1], own[places + 3], other[nearest - 1], other[nearest + 1]]
    distances = np.abs(other[nearest] - values)
    is_twin = (distances > 0) & (distances < _CLOSE * np.abs(neighbours - values).min(axis=0))
    return np.array([places, nearest - 2])[:, is_twin]


def coarser_rounding(tallies: list[Tally]) -> Rounding | None:
    """The rounding that only one of two samples has had, if any."""
    values = tallies[0].telling
    return max(
        filter(None, (_onto(side, tallies) for side in (0, 1))),
        key=lambda rounding: np.log(rounding.grid.steps_at(values)).mean(),
        default=None,
    )


def _onto(side: int, tallies: list[Tally]) -> Rounding | None:
    """The rounding to one side's grid, if the other side is not on that."""
    own, other, grid = tallies[side], tallies[1 - side], tallies[side].grid
    if not grid or not _is_foreign(own, other):
        return None
    sentinels = np.intersect1d(own.sentinels, other.values[other.counts > 1])
    former = [None, other.grid][:: 1 - 2 * side]
    return Rounding(grid, former, sentinels)


def _is_foreign(own: Tally, other: Tally) -> bool:
    """Whether clearly more of one sample lies on its grid than of the other.

    A signal may differ from the few values of a flag or a count, and must not be rounded to them.
    """
    strays = own.strays_among(other.glance)
    counts = np.array([own.n_strays, len(strays)])
    sizes = np.array([len(own.glance), len(other.glance)])
    pooled, difference = counts.sum() / sizes.sum(), np.diff(counts / sizes)[0]
    if difference <= _CLEAR * np.sqrt(pooled * (1 - pooled) * (1 / sizes).sum()):
        return False
    is_mostly_off = difference >= 0.5 and len(np.unique(strays)) >= MANY_VALUES
    return bool(len(own.telling) >= MANY_VALUES or is_mostly_off)


def _largest_misfit(columns: list[Floats], shares: list[Floats]) -> float:
    """The largest squared pull between two samples over runs of 1, 2, 4 ... distinct values.

    Those of the two end values are added. At a cut, half a step doubles or halves their count,
    which would be lost among the chance pulls of all the runs.
    """
    _, cells = np.unique(np.concatenate(columns), return_inverse=True)
    signed = np.append(shares[0], -shares[1])
    sums, variances = (np.append(0, np.bincount(cells, w).cumsum()) for w in (signed, signed**2))
    one_event = max(np.square(own).sum() for own in shares)

    def squared_pulls(n: int) -> Floats:
        noise = variances[n:] - variances[:-n] + one_event**2
        return np.asarray((sums[n:] - sums[:-n]) ** 2 / noise)

    lengths = [2**k for k in range((len(sums) - 1).bit_length())]
    return float(max(squared_pulls(n).max() for n in lengths) + squared_pulls(1)[[0, -1]].sum())
