"""The significance beyond the last toy, from an exponential fit to the largest toys."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, log_ndtr, ndtri_exp

from fastpem.arrays import Floats

FEWEST_TOYS = 200

_FEWEST_REFITTED = 200
_WORST_FIT = 1.96  # Anderson and Darling's A^2 for an exponential of fitted scale, at 1%.
_BEND = 0.1  # The share by which the slope may change unseen beyond the fitted toys.
_VALIDATED_SIGMAS, _VALIDATED_TOYS = 4.0, 1000  # See benchmarks/studies/extrapolation.py.


class Extrapolation(NamedTuple):
    """A significance and its error, or else a lower bound on it. What is not given is NaN."""

    significance: float = math.nan
    error: float = math.nan
    bound: float = math.nan


class Tail(NamedTuple):
    """Beyond `threshold`, which `n_fitted` of the toys pass, p falls by e for each `scale`.

    The largest of many likelihood ratios has a tail like t^a exp(-t/b) with a > 0. That bends
    down, so an exponential errs on the side of caution.
    """

    threshold: float
    scale: float
    n_fitted: int
    n_toys: int
    largest_toy: float

    @property
    def end(self) -> float:
        """The statistic up to which the fit is trusted."""
        log_p, _ = self.log_p(self.threshold)
        return self.threshold + self.scale * (log_p - _least_log_p(self.n_toys))

    def log_p(self, statistic: float) -> tuple[float, float]:
        """And its uncertainty."""
        fall = (statistic - self.threshold) / self.scale
        spread = math.sqrt((1 + fall**2) / self.n_fitted + (_BEND * fall) ** 2)
        return math.log((self.n_fitted + 1) / (self.n_toys + 1)) - fall, spread

    def significance(self, statistic: float) -> tuple[float, float]:
        """And its error, however far out the statistic is."""
        log_p, spread = self.log_p(statistic)
        low, middle, high = -ndtri_exp(log_p + spread * np.array([1, 0, -1]))
        return float(middle), float(high - low) / 2


def greatest_significance(n_toys: int) -> float:
    """That which may be extrapolated from so many toys."""
    return float(-ndtri_exp(_least_log_p(n_toys)))


def log_labellings(n_simulated: float, n_observed: float) -> float:
    """ln C(n_simulated + n_observed, n_observed). No p-value is below one in so many."""
    return -math.log1p(n_simulated + n_observed) - float(betaln(n_simulated + 1, n_observed + 1))


def fit_tail(toys: Floats, log_labellings: float = math.inf) -> Tail | None:
    """None if the toys are few, if one failed, or if the largest fit poorly.

    Also if the labellings run out before the fit would end: then there is no smooth tail.
    """
    if len(toys) < FEWEST_TOYS or np.isnan(toys).any():
        return None
    if _least_log_p(len(toys)) < -log_labellings:
        return None
    ordered = np.sort(toys)
    n_fitted = min(len(toys) // 5, int(5 * math.sqrt(len(toys))))
    while math.isfinite(threshold := ordered[-n_fitted - 1]):
        excesses = ordered[-n_fitted:] - threshold
        if _is_exponential(excesses):
            scale, largest = float(excesses.mean()), float(ordered[-1])
            return Tail(float(threshold), scale, n_fitted, len(toys), largest)
        # With many toys the bend shows, and the fit moves outwards. With few, that would be luck.
        n_fitted //= 2
        if n_fitted < _FEWEST_REFITTED:
            break
    return None


def extrapolate(tail: Tail | None, statistic: float) -> Extrapolation:
    if tail is None or not statistic > tail.threshold:
        return Extrapolation()
    if statistic <= tail.end:
        return Extrapolation(*tail.significance(statistic))
    if statistic <= tail.largest_toy:  # A toy so far out speaks against the fit.
        return Extrapolation()
    return Extrapolation(bound=greatest_significance(tail.n_toys))


def _least_log_p(n_toys: int) -> float:
    """A fit may go as many times below 1 / n_toys as it was validated to."""
    return float(log_ndtr(-_VALIDATED_SIGMAS)) + math.log(_VALIDATED_TOYS / n_toys)


def _is_exponential(excesses: Floats) -> bool:
    """`excesses` are in ascending order."""
    if not excesses[-1]:
        return False
    n, scaled = len(excesses), np.maximum(excesses / excesses.mean(), 1e-6)
    terms = np.arange(1, 2 * n, 2) * (np.log(-np.expm1(-scaled)) - scaled[::-1])
    return bool(-n - terms.mean() < _WORST_FIT)
