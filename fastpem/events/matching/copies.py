"""Tells copies of one event from different events that happen to be equal.

Equal events are chance if the other sample hits the same values, or if the next values on the grid
of rounding are hit as often. Copies are repeats that neither of these controls explains.
"""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.events.matching.grids import MANY_VALUES, Grid, Tally, are_one_number, grid_of

_FEWEST_REPEATS = 4  # Fewer may be chance even in float32, and could not fake a signal.
_ROUND = Grid(base=10, digits=4)  # In a column of more digits, such a value was set and not drawn.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Control(NamedTuple):
    """Events that stand in for a sample's own, at each of its distinct rows."""

    counts: Floats | Integers
    worth: Floats  # In events of the sample.

    def explains(self, repeats: Integers) -> bool:
        """Whether chance may have given the repeats of the rows that have no control event.

        By chance, k + 1 equal events are as common as k and one of the control, over k + 1.
        """
        alone = repeats[self.counts == 0]
        expected = (self.worth / (repeats + 2))[self.counts == 1].sum()
        is_few = len(alone) < MANY_VALUES or alone.sum() < _FEWEST_REPEATS
        return bool(is_few or np.count_nonzero(alone) < 1 + 3 * expected + 6 * np.sqrt(expected))


def originals(values: Floats, other: Floats, other_shares: Floats) -> Integers | None:
    """For each row, the first row of the same event; None if there are no copies."""
    keys = _keys(values)
    distinct, counts = Tally.of(keys)
    if len(values) - len(counts) < _FEWEST_REPEATS:
        return None
    is_multiple = len(counts) >= 2 * MANY_VALUES and (factor := np.gcd.reduce(counts)) > 1
    shared = _Control(*_sums_at(distinct, _keys(other), np.abs(other_shares) * len(values)))
    if not is_multiple and shared.explains(counts - 1):
        return None
    order, firsts = keys.argsort(kind="stable"), counts.cumsum() - counts
    n_events = counts // factor if is_multiple else _n_events(values, order[firsts], counts, shared)
    if n_events.sum() == len(values):
        return None
    starts = firsts.repeat(counts)
    found = np.empty(len(values), dtype=np.intp)
    found[order] = order[starts + (np.arange(len(values)) - starts) % n_events.repeat(counts)]
    return found


def _n_events(values: Floats, firsts: Integers, counts: Integers, shared: _Control) -> Integers:
    """How many different events lie at each distinct row, whose first is given."""
    rows = values[firsts]
    is_round = are_one_number(_ROUND.rounded(rows), rows).all(axis=1)
    is_set = is_round & (is_round.mean() < 0.1)
    repeats = np.where(is_set, 0, counts - 1)
    if shared.explains(repeats) or (nearby := _nearby(rows, counts, values)).explains(repeats):
        return counts
    is_alone = (nearby.counts == 0) & (4 * shared.worth * (shared.counts > 1) < counts) & ~is_set
    # Elsewhere the copies cannot be told, and are taken to be as common.
    usual = counts[is_alone].clip(max=np.quantile(counts[is_alone], 0.99)).mean()
    rounded = np.diff(np.floor((counts / usual).cumsum() + 0.5), prepend=0).astype(np.intp)
    return np.where(is_alone, 1, rounded.clip(1, counts))


def _nearby(rows: Floats, counts: Integers, values: Floats) -> _Control:
    """The events one step away on either side, in the variable that has the most values."""
    tallies = [Tally.of(column) for column in values.T]
    finest = int(np.argmax([len(tally.values) for tally in tallies]))
    hits = np.zeros(len(rows))
    if grid := grid_of(tallies[finest]):
        column, moved = rows[:, finest], rows.copy()
        keys = []
        for n_steps in (0, -1, 1):
            moved[:, finest] = grid.rounded(grid.rounded(column + n_steps * grid.steps_at(column)))
            keys.append(_keys(moved))
        for beside in keys[1:]:
            hits += _sums_at(beside, keys[0], counts)[1]
    return _Control(hits, hits / 2)


def _sums_at(wanted: np.ndarray, keys: np.ndarray, terms: np.ndarray) -> tuple[Integers, Floats]:
    """For each wanted key, the number of `keys` that are the same, and the sum of their terms."""
    order = keys.argsort()
    sums = np.append(0, terms[order].cumsum())
    first, end = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
    return end - first, sums[end] - sums[first]


def _keys(rows: Floats) -> np.ndarray:
    """A 64-bit hash of each row."""
    keys = np.zeros(len(rows), dtype=np.uint64)
    for column in rows.T:
        keys ^= (column + 0.0).view(np.uint64)  # The sum makes one of the two zeros.
        for _ in range(2):
            keys ^= keys >> np.uint64(32)
            keys *= _MIXER
    return keys
