"""The data's statistic among those of the toys."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, ndtri, pdtrc

from fastpem.counting.splitting import Splitting, TailEstimate
from fastpem.counting.toys import ENOUGH_EXCEEDANCES, Toys, p_value, reaches

_CONTRADICTION = 1e-3


class Count(NamedTuple):
    statistic: float
    toys: Toys
    splitting: Splitting

    @classmethod
    def untested(cls, statistic: float) -> Count:
        return cls(statistic, Toys.none(), Splitting({}))

    @classmethod
    def join(cls, counts: list[Count]) -> Count:
        """With the first one's statistic."""
        statistics, toys, splittings = zip(*counts, strict=True)
        return cls(statistics[0], Toys.join(toys), Splitting.join([*splittings]))

    @property
    def n_reached(self) -> int:
        return int(reaches(self.toys.statistics, self.statistic).sum())

    @property
    def is_split(self) -> bool:
        """Whether the p-value comes from splitting: few toys reach the data, and they agree.

        More of them than splitting allows would show that its chains have missed a kind of bump.
        """
        if not self.splitting.runs or self.n_reached >= ENOUGH_EXCEEDANCES:
            return False
        (p, is_bound, _), n_toys = self.splitting.estimate(self.statistic), len(self.toys.numbers)
        if is_bound and p > (self.n_reached + 1) / (n_toys + 1):  # The toys go further.
            return False
        return not self.n_reached or bool(pdtrc(self.n_reached - 1, n_toys * p) > _CONTRADICTION)

    @property
    def estimate(self) -> TailEstimate:
        if self.is_split:
            return self.splitting.estimate(self.statistic)
        p = p_value(self.toys.statistics, self.statistic, self.toys.stopped_early)
        if not self.n_reached:
            return TailEstimate(p, len(self.toys.numbers) > 0, math.nan)
        return TailEstimate(p, False, math.sqrt((1 - p) / self.n_reached))

    @property
    def ranks(self) -> np.ndarray:
        """From the largest statistic down, and the data's first. A failed toy ranks first."""
        values = np.append(self.statistic, self.toys.statistics)
        values[np.isnan(values)] = np.inf
        return len(values) - np.searchsorted(np.sort(values), values)


def significance_error(estimate: TailEstimate) -> float:
    """The error of ln p, times Mills's ratio. Z ends at 0, and so does this slope."""
    z = max(-ndtri(estimate.p_value), 0.0)
    return float(estimate.relative_error * math.sqrt(math.pi / 2) * erfcx(z / math.sqrt(2)))
