"""Tells copies of one event from different events that happen to be equal.

Different events give each value a Poisson count, and copies give it a larger variance. So counts
are compared between neighbouring values on the grid of rounding, which a real signal raises alike.
Whatever the other sample shows too, such as a sentinel, is a feature of the variable.
"""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.events.matching.grids import (
    MANY_VALUES,
    MOST_SENTINELS,
    Grid,
    Tally,
    are_one_number,
)
from fastpem.kernels.lookup import count_up_to

_FEWEST_REPEATS = 4  # Fewer may be chance even in float32, and could not fake a signal.
_CLEAR = 4.5  # Standard errors.
_N_BANDS, _BAND_EVENTS = 256, 128
_ROUND = Grid(base=10, digits=4)  # In a column of more digits, such a value was set and not drawn.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Counts(NamedTuple):
    """(3, rows): the events at each distinct row of a sample, one step below it, and one above."""

    own: Floats
    other: Floats  # What the other sample leads one to expect.
    n_other: Floats  # (rows,): its number of events at the rows themselves.


def originals(values: Floats, other: Floats, expected: Floats) -> Integers | None:
    """For each row, the first row of the same event; None if there are no copies.

    Each event of the `other` sample stands for so many `expected` events of this one.
    """
    keys = _keys(values)
    counts = Tally.of(keys).counts
    if len(values) - len(counts) < _FEWEST_REPEATS or len(counts) < MANY_VALUES:
        return None
    if len(values) > 4 * _N_BANDS * _BAND_EVENTS and _is_clean_in_bands(values, other, expected):
        return None
    order, starts = keys.argsort(), counts.cumsum() - counts
    if (factor := np.gcd.reduce(counts)) > 1:
        n_events = counts // factor
    else:
        rows = values[order[starts]]
        n_events = _n_events(rows, counts, _counts_near(rows, values, other, expected))
    if n_events.sum() == len(values):
        return None
    order, starts = keys.argsort(kind="stable"), starts.repeat(counts)
    found = np.empty(len(values), dtype=np.intp)
    found[order] = order[starts + (np.arange(len(values)) - starts) % n_events.repeat(counts)]
    return found


def _is_clean_in_bands(values: Floats, other: Floats, expected: Floats) -> bool:
    """Whether bands all over a large sample have some ties, by chance. That spares the rest."""
    firsts = np.linspace(0, len(values) - _BAND_EVENTS - 1, _N_BANDS).astype(np.intp)
    edges = np.sort(values[:, 0])[np.add.outer(firsts, [0, _BAND_EVENTS]).ravel()]
    own, others = (count_up_to(edges, events[:, 0]) % 2 == 1 for events in (values, other))
    counts = Tally.of(_keys(values[own])).counts
    is_telling = bool(MANY_VALUES <= np.count_nonzero(counts > 1) < len(counts) / 2)
    return is_telling and originals(values[own], other[others], expected[others]) is None


def _n_events(rows: Floats, counts: Integers, near: _Counts) -> Integers:
    """How many different events lie at each distinct row."""
    is_round = are_one_number(_ROUND.rounded(rows), rows)
    is_overflow = (rows == rows.min(axis=0)) | (rows == rows.max(axis=0))
    is_drawn = ~(is_overflow | (is_round & (is_round.mean(axis=0) < 0.1))).all(axis=1)
    is_drawn &= near.own[0] == counts  # Small values may have more digits than the tied ones.
    shared = np.minimum(counts, near.n_other)
    sentinels = np.argpartition(-shared, MOST_SENTINELS)[:MOST_SENTINELS]
    is_drawn[sentinels[shared[sentinels] > 1]] = False
    if (dispersion := _dispersion(near, is_drawn)) == 1:
        return counts

    # Where chance ties are common too, copies cannot be told and are taken out in proportion.
    is_alone = is_drawn & ~near.own[1:].any(axis=0) & (4 * near.other[0] < counts + 4)
    if is_alone.mean() > 0.5:
        dispersion = counts[is_alone].clip(max=np.quantile(counts[is_alone], 0.99)).mean()
    rounded = np.diff(np.floor((counts / dispersion).cumsum() + 0.5), prepend=0).astype(np.intp)
    return np.where(is_alone, 1, rounded.clip(1, counts))


def _dispersion(near: _Counts, is_used: Flags) -> float:
    """The variance of the counts over that of Poisson, or 1 unless it is clearly larger.

    If two neighbouring counts differ by d, and the other sample's by e, then d (d - e) is on
    average their sum times the dispersion.
    """
    own, other = near.own[:, is_used], near.other[:, is_used]
    is_pair = np.array([own[1] == 0, own[0] > 0])  # Two occupied rows are a pair only once.
    sums, steps, other_steps = own[0] + own[1:], own[0] - own[1:], other[0] - other[1:]
    sums, products = sums[is_pair], (steps * (steps - other_steps))[is_pair]
    excesses = products / sums - 1
    has_no_chance_ties = excesses.min(initial=0) >= 0 and excesses.sum() >= 2 * _FEWEST_REPEATS
    if has_no_chance_ties or excesses.sum() > _CLEAR * np.sqrt(np.square(excesses).sum()):
        return max(float(products.sum() / sums.sum()), 1.0)
    return 1.0


def _counts_near(rows: Floats, values: Floats, other: Floats, expected: Floats) -> _Counts:
    """The steps are along the variable that has the most values."""
    tallies = [Tally.of(column) for column in values.T]
    finest = int(np.argmax([len(tally.values) for tally in tallies]))
    grid = tallies[finest].grid

    def keys_of(events: Floats, n_steps: int = 0) -> np.ndarray:
        if grid is None:  # Without a grid, a row has no neighbours.
            return _keys(events) + np.uint64(n_steps % 3)
        column, moved = events[:, finest], events.copy()
        stepped = grid.rounded(column + n_steps * grid.steps_at(column))
        moved[:, finest] = grid.rounded(stepped)
        return _keys(moved)

    wanted = np.array([keys_of(rows, n_steps) for n_steps in (0, -1, 1)])
    own = _sums_at(wanted, keys_of(values), np.ones(len(values)))
    others = keys_of(other)
    return _Counts(
        own, _sums_at(wanted, others, expected), _sums_at(wanted[0], others, np.ones(len(other)))
    )


def _sums_at(wanted: np.ndarray, keys: np.ndarray, terms: Floats) -> Floats:
    """For each wanted key, the sum of the terms that have it."""
    _, places = np.unique(np.append(wanted, keys), return_inverse=True)
    sums = np.bincount(places[wanted.size :], terms, places.max() + 1)
    return sums[places[: wanted.size]].reshape(wanted.shape).astype(float)


def _keys(rows: Floats) -> np.ndarray:
    """A 64-bit hash of each row."""
    keys = np.zeros(len(rows), dtype=np.uint64)
    for column in rows.T:
        keys ^= (column + 0.0).view(np.uint64)  # The sum makes one of the two zeros.
        for _ in range(2):
            keys ^= keys >> np.uint64(32)
            keys *= _MIXER
    return keys
