"""Upper limits by CLs: from the asymptotic formulae, or from sums over few events."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from fastpem.arrays import Floats
from fastpem.interpretation.limits import few_events
from fastpem.interpretation.limits.counts import CountModel, Counts, Fits

_BAND_SIGMAS = np.arange(-2, 3)
_N_YIELDS, _MOST_ZOOMS = 25, 30
_ASYMPTOTIC_EVENTS = 20


class Limits(NamedTuple):
    observed: float
    band: Floats
    is_asymptotic: bool
    significance: float  # Of the signal, against none.


def limits(model: CountModel, measured: Counts, confidence: float) -> Limits:
    depth = (ndtri(confidence) + 2.5) ** 2 / 2 + 2
    fits = _around_the_best(model, measured, depth)
    asimov = Counts(*(own[0] for own in fits.expected))
    typical = _around_the_best(model, asimov, depth)
    is_asymptotic = _n_telling(typical) >= _ASYMPTOTIC_EVENTS

    def observed(own: Fits) -> Floats:
        if not is_asymptotic:
            return few_events.observed_cls(own, measured)
        return _asymptotic_cls(_roots(own), _roots(model.fit(asimov, own.yields)))

    def expected(own: Fits) -> Floats:
        if not is_asymptotic:
            return few_events.expected_cls(own, asimov, ndtr(_BAND_SIGMAS))
        return ndtr(_BAND_SIGMAS - _roots(own)) / ndtr(_BAND_SIGMAS)

    def crossings(cls_of: Callable[[Fits], Floats], own: Fits, counts: Counts) -> Floats:
        for factor in (2, 4, 8):
            if np.isfinite(found := _crossings(own.yields, cls_of(own), 1 - confidence)).all():
                break
            own = _around_the_best(model, counts, factor * depth)
        return found

    return Limits(
        float(crossings(observed, fits, measured)[0]),
        np.maximum.accumulate(crossings(expected, typical, asimov)),
        is_asymptotic,
        math.sqrt(2 * (fits.costs[0] - fits.costs.min())),
    )


def _n_telling(fits: Fits) -> float:
    """The mean of a Poisson count that is as skewed as the statistic, at a yield of two sigma."""
    (counts, pulls), at = fits.expected, 1 + np.abs(fits.costs[1:] - 2).argmin()
    jumps = np.log(counts[at] / counts[0])
    variance = (counts[0] * jumps**2).sum() + ((pulls[at] - pulls[0]) ** 2).sum()
    return float(variance**3 / ((counts[0] * np.abs(jumps) ** 3).sum() ** 2 + 1e-300))


def _roots(fits: Fits) -> Floats:
    """The root of the one-sided profile likelihood ratio q, at each yield but 0: (yields, 1)."""
    is_above = np.arange(len(fits.costs)) > fits.costs.argmin()
    return np.sqrt(2 * (fits.costs - fits.costs.min()) * is_above)[1:, None]


def _asymptotic_cls(root: Floats, asimov: Floats) -> Floats:
    """The formulae of Cowan, Cranmer, Gross and Vitells, for a yield that cannot be negative."""
    z = np.where(root <= asimov, root, (root**2 + asimov**2) / (2 * asimov.clip(min=1e-3)))
    return np.exp(log_ndtr(-z) - log_ndtr(asimov - z))


def _crossings(yields: Floats, cls: Floats, level: float) -> Floats:
    """The greatest yields at which the columns of CLs fall to a level, if they do."""
    logs = np.log(np.pad(cls, ((1, 0), (0, 0)), constant_values=1).clip(min=1e-12) / level)
    found = np.full(logs.shape[1], np.inf)
    for index, column in enumerate(logs.T):
        if (last := np.flatnonzero(column >= 0)[-1]) + 1 < len(column):
            found[index] = np.interp(0, -column[last : last + 2], yields[last : last + 2])
    return found


def _around_the_best(model: CountModel, measured: Counts, depth: float) -> Fits:
    """Fits at 0, and on a grid of the yields whose cost is within `depth` of the least."""
    low, high = 0.0, model.rough_reach(measured, depth)
    for _ in range(_MOST_ZOOMS):
        yields = np.linspace(low, high, _N_YIELDS)
        fits = model.fit(measured, np.union1d(0, yields))
        costs = fits.costs[-_N_YIELDS:]
        first, last = np.flatnonzero(costs < costs.min() + depth)[[0, -1]]
        if last == _N_YIELDS - 1:
            high += 3 * (high - low)
        elif last - first > 0.6 * _N_YIELDS:
            break
        else:
            low, high = yields[max(first - 1, 0)], yields[last + 1]
    return fits
