"""Do the data follow the simulation as given, within what was declared?

Each toy has two statistics: that of all differences, and that of the strongest bump. A labelling is
as extreme as the better of its two ranks, as in the min-p test of Westfall and Young.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastpem.counting.count import Count, significance_error
from fastpem.counting.toys import significance
from fastpem.systematics.record import Difference

NOTEWORTHY = 0.05  # A p-value.
EVIDENCE = 3.0  # A significance.
_BUMP_HANDICAP = 3  # A rank in the search for a bump counts as this many times as large.
UNION_FACTOR = 1 + 1 / _BUMP_HANDICAP  # The joint p-value is at most this times the better one.


@dataclass(frozen=True)
class Agreement:
    """Whether the data follow the simulation as given. The reference page describes each field."""

    p_value: float
    is_bound: bool
    differences: tuple[Difference, ...]
    significance_error: float = field(compare=False)

    @property
    def significance(self) -> float:
        return significance(self.p_value)


class Departure(NamedTuple):
    """What a result keeps of the test of all differences."""

    counted: Count
    corrected: tuple[Difference, ...]  # Those that the correction takes out.
    strongest: tuple[Difference, ...]  # Empty if a correction explains the statistic.

    def beside(self, bump: Count, excesses: tuple[Difference, ...]) -> Agreement:
        own, differences, found = self.counted, self.corrected, bump.estimate
        if found.p_value <= NOTEWORTHY:
            differences = excesses + differences
        handicapped = found._replace(p_value=_BUMP_HANDICAP * found.p_value)
        if math.isnan(own.estimate.p_value + found.p_value):
            return Agreement(math.nan, False, differences, math.nan)
        leader = min(own.estimate, handicapped, key=lambda estimate: estimate.p_value)
        p_value = _joint_p_value(own, bump, leader.p_value)
        if p_value <= NOTEWORTHY:
            strongest = self.strongest
            if found.p_value <= NOTEWORTHY:
                # Once a signal has made the test reject, the lesser places may be chance.
                strongest = tuple(d for d in strongest[:1] if d.kind == "deficit")
            listed = {(d.kind, d.variables) for d in differences}
            differences += tuple(d for d in strongest if (d.kind, d.variables) not in listed)
        error = significance_error(leader._replace(p_value=p_value))
        return Agreement(p_value, leader.is_bound, differences, error)


def _joint_p_value(own: Count, bump: Count, better: float) -> float:
    """`better` is the lesser of the two p-values, with the bump's handicap."""
    if own.is_split or bump.is_split:
        return min(UNION_FACTOR * better, 1.0)
    if np.array_equal(own.toys.numbers, bump.toys.numbers):
        ranks = np.minimum(own.ranks, _BUMP_HANDICAP * bump.ranks)
        return float(np.mean(ranks <= ranks[0]))
    # One of the two stopped early. The toys that it would have ranked high are counted as if the
    # other had ranked none of them high, which can only raise the p-value.
    longer = max(own.toys, bump.toys, key=lambda toys: len(toys.numbers))
    n_labellings = len(longer.numbers) + (not longer.stopped_early)
    rank = math.floor(better * n_labellings + 1e-9)
    return min((rank + rank // _BUMP_HANDICAP) / n_labellings, 1.0)
