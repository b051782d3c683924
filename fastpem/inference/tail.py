"""The significance beyond the last toy, from an exponential fit to the largest toys."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from fastpem.arrays import Floats

FEWEST_TOYS = 200

_FEWEST_REFITTED = 200
_WORST_FIT = 1.96  # Anderson and Darling's A^2 for an exponential of fitted scale, at 1%.
_BEND = 0.1  # The share by which the slope may change unseen beyond the fitted toys.


class Extrapolation(NamedTuple):
    significance: float
    error: float


WITHHELD = Extrapolation(math.nan, math.nan)


class Tail(NamedTuple):
    """Beyond `threshold`, which `n_fitted` of the toys pass, p falls by e for each `scale`.

    The largest of many likelihood ratios has a tail like t^a exp(-t/b) with a > 0. That bends
    down, so an exponential errs on the side of caution.
    """

    threshold: float
    scale: float
    n_fitted: int
    n_toys: int

    def log_p(self, statistic: float) -> tuple[float, float]:
        """And its uncertainty."""
        fall = (statistic - self.threshold) / self.scale
        spread = math.sqrt((1 + fall**2) / self.n_fitted + (_BEND * fall) ** 2)
        return math.log((self.n_fitted + 1) / (self.n_toys + 1)) - fall, spread


def fit_tail(toys: Floats) -> Tail | None:
    """None if the toys are few, if one failed, or if the largest fit poorly."""
    if len(toys) < FEWEST_TOYS or np.isnan(toys).any():
        return None
    ordered = np.sort(toys)
    n_fitted = min(len(toys) // 5, int(5 * math.sqrt(len(toys))))
    while math.isfinite(threshold := ordered[-n_fitted - 1]):
        excesses = ordered[-n_fitted:] - threshold
        if _is_exponential(excesses):
            return Tail(float(threshold), float(excesses.mean()), n_fitted, len(toys))
        # With many toys the bend shows, and the fit moves outwards. With few, that would be luck.
        n_fitted //= 2
        if n_fitted < _FEWEST_REFITTED:
            break
    return None


def extrapolate(toys: Floats, statistic: float) -> Extrapolation:
    tail = fit_tail(toys)
    if tail is None or not statistic > tail.threshold:
        return WITHHELD
    log_p, spread = tail.log_p(statistic)
    low, middle, high = -ndtri_exp(log_p + spread * np.array([1, 0, -1]))
    return Extrapolation(float(middle), float(high - low) / 2)


def _is_exponential(excesses: Floats) -> bool:
    """`excesses` are in ascending order."""
    if not excesses[-1]:
        return False
    n, scaled = len(excesses), np.maximum(excesses / excesses.mean(), 1e-6)
    terms = np.arange(1, 2 * n, 2) * (np.log(-np.expm1(-scaled)) - scaled[::-1])
    return bool(-n - terms.mean() < _WORST_FIT)
