"""Do the data follow the simulation as given, within what was declared?

Each toy has two statistics: that of all differences, and that of the strongest bump. A labelling is
as extreme as the better of its two ranks, as in the min-p test of Westfall and Young.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from fastpem.inference.toys import Toys, reaches, significance
from fastpem.systematics.record import Difference

NOTEWORTHY = 0.05
_BUMP_HANDICAP = 3  # A rank in the search for a bump counts as this many times as large.


@dataclass(frozen=True)
class Agreement:
    """Whether the data follow the simulation as given. The reference page describes each field."""

    p_value: float
    is_bound: bool
    differences: tuple[Difference, ...]

    @property
    def significance(self) -> float:
        return significance(self.p_value)


class Count(NamedTuple):
    """The data's statistic, and the toys'."""

    statistic: float
    toys: Toys

    @property
    def p_value(self) -> float:
        return self.toys.p_value(self.statistic)

    @property
    def is_bound(self) -> bool:
        return not reaches(self.toys.statistics, self.statistic).any()

    @property
    def ranks(self) -> np.ndarray:
        """From the largest statistic down, and the data's first. A failed toy ranks first."""
        values = np.append(self.statistic, self.toys.statistics)
        return rankdata(-np.where(np.isnan(values), np.inf, values), method="max")


class Departure(NamedTuple):
    """What a result keeps of the test of all differences."""

    statistic: float
    toys: Toys
    corrected: tuple[Difference, ...]  # Those that the correction takes out.
    strongest: tuple[Difference, ...]  # Empty if a correction explains the statistic.

    def beside(self, bump: Count, excesses: tuple[Difference, ...]) -> Agreement:
        own, differences = Count(self.statistic, self.toys), self.corrected
        if bump.p_value <= NOTEWORTHY:
            differences = excesses + differences
        if not (len(own.toys.numbers) and len(bump.toys.numbers)):
            return Agreement(math.nan, False, differences)
        p_value = _joint_p_value(own, bump)
        if p_value <= NOTEWORTHY:
            strongest = self.strongest
            if bump.p_value <= NOTEWORTHY:
                # Once a signal has made the test reject, the lesser places may be chance.
                strongest = tuple(d for d in strongest[:1] if d.kind == "deficit")
            listed = {(d.kind, d.variables) for d in differences}
            differences += tuple(d for d in strongest if (d.kind, d.variables) not in listed)
        leader = own if own.p_value <= _BUMP_HANDICAP * bump.p_value else bump
        return Agreement(p_value, leader.is_bound, differences)


def _joint_p_value(own: Count, bump: Count) -> float:
    if np.array_equal(own.toys.numbers, bump.toys.numbers):
        ranks = np.minimum(own.ranks, _BUMP_HANDICAP * bump.ranks)
        return float(np.mean(ranks <= ranks[0]))
    # One of the two stopped early. The toys that it would have ranked high are counted as if the
    # other had ranked none of them high, which can only raise the p-value.
    longer = max(own.toys, bump.toys, key=lambda toys: len(toys.numbers))
    n_labellings = len(longer.numbers) + (not longer.stopped_early)
    rank = math.floor(min(own.p_value, _BUMP_HANDICAP * bump.p_value) * n_labellings + 1e-9)
    return min((rank + rank // _BUMP_HANDICAP) / n_labellings, 1.0)
