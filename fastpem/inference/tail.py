"""The significance beyond the last toy, from an exponential fit to the largest toys."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from fastpem.arrays import Floats

FEWEST_TOYS = 200

_FEWEST_FITTED = 40
_WORST_FIT = 1.96  # Anderson and Darling's A^2 for an exponential of fitted scale, at 1%.
_BEND = 0.1  # The share by which the slope may change unseen beyond the fitted toys.


class Extrapolation(NamedTuple):
    significance: float
    error: float


WITHHELD = Extrapolation(math.nan, math.nan)


def extrapolate(toys: Floats, statistic: float) -> Extrapolation:
    """Withheld if toys are few or failed, or if they fit poorly or the statistic is not large.

    The largest of many likelihood ratios has a tail like t^a exp(-t/b) with a > 0. That bends
    down, so an exponential errs on the side of caution.
    """
    if len(toys) < FEWEST_TOYS or np.isnan(toys).any():
        return WITHHELD
    ordered = np.sort(toys)
    n_fitted = min(len(toys) // 5, int(5 * math.sqrt(len(toys))))
    while n_fitted >= _FEWEST_FITTED and -math.inf < ordered[-n_fitted - 1] < statistic:
        threshold = ordered[-n_fitted - 1]
        excesses = ordered[-n_fitted:] - threshold
        if _is_exponential(excesses):
            fall = (statistic - threshold) / excesses.mean()
            log_p = math.log((n_fitted + 1) / (len(toys) + 1)) - fall
            spread = math.sqrt((1 + fall**2) / n_fitted + (_BEND * fall) ** 2)
            low, middle, high = -ndtri_exp(log_p + spread * np.array([1, 0, -1]))
            return Extrapolation(float(middle), float(high - low) / 2)
        # With many toys the bend shows, and the fit moves outwards. With few, that would be luck.
        n_fitted = n_fitted // 2 * (n_fitted >= 400)
    return WITHHELD


def _is_exponential(excesses: Floats) -> bool:
    """`excesses` are in ascending order."""
    if not excesses[-1]:
        return False
    n, scaled = len(excesses), np.maximum(excesses / excesses.mean(), 1e-6)
    terms = np.arange(1, 2 * n, 2) * (np.log(-np.expm1(-scaled)) - scaled[::-1])
    return bool(-n - terms.mean() < _WORST_FIT)
