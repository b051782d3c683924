"""The grid of values to which a variable was rounded: decimals, significant digits or bits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers

type Rounder = Callable[[Floats], Floats]

MANY_VALUES = 16  # So many values do not lie on a grid by chance or by their meaning.

_TESTED_VALUES = 128
_GLANCE = 2**14  # Events that are enough to tell how many lie on a grid.
_FINEST_STEP = 1e-90
_ODDS_OF_EVEN_STEPS = 8.0  # In the log. A few round values such as 10 are no rounding to one digit.
MOST_SENTINELS = 3  # Among many values, so many may be special, and need not lie on a grid.


@dataclass(frozen=True, eq=False)
class Tally:
    """The distinct values of a column, in order, and how often each occurs."""

    values: Floats
    counts: Integers
    glance: Floats  # Evenly spaced events of the column.

    @classmethod
    def of(cls, column: Floats) -> Tally:
        ordered, glance = np.sort(column), column[:: 1 + len(column) // _GLANCE]
        is_new = ordered[1:] != ordered[:-1]
        if is_new.all():  # The commonest case is spared the counting.
            return cls(ordered, np.broadcast_to(1, len(ordered)), glance)
        starts = np.flatnonzero(np.append(True, is_new))
        return cls(ordered[starts], np.diff(starts, append=len(ordered)), glance)

    @property
    def mostly_recurs(self) -> bool:
        """Whether most values recur, even without the commonest, which may be a sentinel."""
        return bool(2 * (len(self.counts) - 1) <= self.counts.sum() - self.counts.max())

    @cached_property
    def grid(self) -> Grid | None:
        return _coarsest_grid(self.telling)

    @cached_property
    def telling(self) -> Floats:
        """The values that show a grid: those that recur often if they are many, and else all."""
        recurring = (self.values[self.counts >= least] for least in (4, 2))
        return next((some for some in recurring if len(some) >= MANY_VALUES), self.values)

    @cached_property
    def sentinels(self) -> Floats:
        """The telling values that lie off the grid."""
        return self.telling[self._is_off_grid(self.telling)]

    @cached_property
    def n_strays(self) -> int:
        return len(self.strays_among(self.glance))

    def strays_among(self, values: Floats) -> Floats:
        """Those that are neither on this tally's grid nor its sentinels."""
        return values[self._is_off_grid(values) & ~np.isin(values, self.sentinels)]

    def _is_off_grid(self, values: Floats) -> Flags:
        return ~self.grid.holds(values) if self.grid else np.zeros(len(values), dtype=bool)


class Grid(NamedTuple):
    """Even steps from an origin or, with a `base`, a number of significant digits in that base."""

    step: float = 0.0
    origin: float = 0.0
    base: int = 0
    digits: int = 0

    def __str__(self) -> str:
        if not self.base:
            return f"steps of {self.step:.6g}"
        return f"{self.digits} significant {'bits' if self.base == 2 else 'digits'}"

    def steps_at(self, values: Floats) -> Floats:
        if not self.base:
            return np.full(values.shape, self.step)
        logarithm = np.log2 if self.base == 2 else np.log10
        exponents = np.floor(logarithm(np.abs(values).clip(1e-200, 1e300))).astype(np.intp)
        # The exponents are few, and a table is far quicker than a power for each value.
        least, most = exponents.min(initial=0), exponents.max(initial=0)
        steps = float(self.base) ** (np.arange(least, most + 1) + 1 - self.digits)
        return steps[exponents - least]

    def rounded(self, values: Floats, rounding: Rounder = np.rint) -> Floats:
        return self._rounded(values, self.steps_at(values), rounding)

    def holds(self, values: Floats) -> Flags:
        """A value may have passed through float32 since it was rounded."""
        steps = self.steps_at(values)
        slack = 2.0**-23 * (np.abs(values) + abs(self.origin) + steps)
        misses = np.abs(self._rounded(values, steps, np.rint) - values)
        return misses <= np.minimum(slack, steps / 20)

    def _rounded(self, values: Floats, steps: Floats, rounding: Rounder) -> Floats:
        return self.origin + rounding((values - self.origin) / steps) * steps


def _coarsest_grid(values: Floats) -> Grid | None:
    """The coarsest grid on which some distinct values lie, if there is one."""
    if len(values) < 2 or np.diff(values).min() < _FINEST_STEP:
        return None
    tested = values[:: -(-len(values) // _TESTED_VALUES)]
    most_off = min(len(values) // 8, MOST_SENTINELS)

    def fits(grid: Grid) -> bool:
        return all(np.count_nonzero(~grid.holds(some)) <= most_off for some in (tested, values))

    firsts = [next(filter(fits, family), None) for family in _families(values)]
    nonzero = tested[tested != 0]
    return max(
        filter(None, firsts),
        key=lambda grid: (
            round(np.log(grid.steps_at(nonzero)).sum(), 2) - _ODDS_OF_EVEN_STEPS * bool(grid.base)
        ),
        default=None,
    )


def _families(values: Floats) -> Iterator[list[Grid]]:
    """Each from coarse to fine."""
    middle = values[len(values) // 4 : len(values) - len(values) // 4]  # Without sentinels.
    gaps = np.diff(middle)
    coarsest = int(np.log10(gaps.min()) + 100.01) - 100
    yield [Grid(10.0**exponent) for exponent in range(coarsest, coarsest - 4, -1)]
    yield [Grid(gaps.sum() / np.rint(gaps / gaps.min()).sum(), middle[0])]
    ratio = (np.abs(middle[1:]) / gaps).max()
    for base, most in ((10, 9), (2, 24)):
        fewest = max(int(np.log(max(ratio, 1)) / np.log(base)), 1)
        yield [Grid(base=base, digits=digits) for digits in range(fewest, most + 1)]


def are_one_number(first: Floats, second: Floats) -> Flags:
    """Whether two values differ only by float32, or by the last bits of float64."""
    with np.errstate(over="ignore"):
        by_float32 = (first.astype(np.float32) == second) | (second.astype(np.float32) == first)
    return by_float32 | (np.abs(first - second) <= 1e-14 * np.abs(first))
