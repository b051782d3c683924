"""The smooth part of the resonant variable's spectrum, fitted beside any narrow peaks.

The log of the background is a spline, whose terms join one at a time if the counts pay for them.
Peaks compete in that choice, so that a resonance does not buy the terms that would swallow it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fastpem.arrays import Floats
from fastpem.bumps.confinement import SIDEBAND
from fastpem.bumps.scope import Resonance, Scope

_N_BINS = 1024
_OPEN_END = 4.0  # So many of the greatest widths are added where the spectrum dies out.
_MOST_TERMS = 24
_MOST_KNOTS = 64
_POWER_PRICE, _KNOT_PRICE, _PEAK_PRICE = 2.0, 7.0, 12.0  # In deviance.
_PEAK_WIDTHS = 0.5 ** np.arange(0, 5, 0.5)  # Over the greatest.
_MOST_STEPS = 50


class Spectrum(NamedTuple):
    edges: Floats
    counts: Floats  # Expected of the background. A masked bin has none.


def smooth_spectrum(values: Floats, scope: Scope, resonance: Resonance) -> Spectrum:
    edges = _edges(values, scope, resonance)
    middles = (edges[1:] + edges[:-1]) / 2
    is_open = ~scope.is_masked(resonance.variable, middles)
    counts = np.histogram(values, edges)[0][is_open].astype(float)
    sizes, middles = np.diff(edges)[is_open], middles[is_open]
    widest = resonance.widest(middles)
    terms, prices = _smooth_terms(np.linspace(-1, 1, len(is_open))[is_open], sizes / widest)
    peaks = _peaks(
        middles, sizes, widest, np.append(resonance.ends, scope.outside.get(resonance.variable, ()))
    )

    fit = _Fit(
        counts, np.log(sizes / sizes.sum() * len(values)), terms[:2], np.empty((0, len(counts)))
    )
    coefficients = fit.maximum(np.zeros(2))
    for _ in range(_MOST_TERMS):
        background, _ = fit.parts(coefficients)
        gains = fit.gains(coefficients, np.vstack([terms * background, peaks[:, 0]]))
        merits = np.append(
            gains[: len(terms)] ** 2 - prices, gains[len(terms) :].clip(min=0) ** 2 - _PEAK_PRICE
        )
        if not merits[best := int(merits.argmax())] > 0:
            break
        if best < len(terms):
            coefficients = np.insert(coefficients, len(fit.smooth), 0)
            fit = fit._replace(smooth=np.vstack([fit.smooth, terms[best]]))
        else:
            coefficients = np.append(coefficients, np.zeros(peaks.shape[1]))
            fit = fit._replace(peaks=np.vstack([fit.peaks, peaks[best - len(terms)]]))
        coefficients = fit.maximum(coefficients)
    expected = np.zeros(len(is_open))
    expected[is_open] = fit.parts(coefficients)[0]
    return Spectrum(edges, expected)


def _edges(values: Floats, scope: Scope, resonance: Resonance) -> Floats:
    """Even in the logarithm of a positive variable, in which a power law is a straight line."""
    ends = np.array([values.min(), values.max()])
    margins = _OPEN_END * resonance.widest(ends) * [-1, 1]
    ends = np.where(np.isfinite(resonance.ends), resonance.ends, ends + margins)
    edges = (np.geomspace if ends[0] > 0 else np.linspace)(ends[0], ends[1], _N_BINS + 1)
    for end in np.ravel(scope.outside.get(resonance.variable, ())):  # No bin is partly masked.
        if edges[0] < end < edges[-1]:
            edges[1 + np.abs(edges[1:-1] - end).argmin()] = end
    return edges


def _smooth_terms(t: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """Powers, and parabolas that end at a knot. Knots lie at least a greatest width apart."""
    distances = steps.cumsum()
    knots = t[1:][np.diff(distances // max(1, distances[-1] / _MOST_KNOTS)) > 0]
    terms = np.vstack([t ** np.arange(4)[:, None], (knots[:, None] - t).clip(min=0) ** 2])
    return terms, np.repeat([_POWER_PRICE, _KNOT_PRICE], [4, len(knots)])


def _peaks(middles: Floats, sizes: Floats, widest: Floats, cuts: Floats) -> Floats:
    """Gaussians that have sidebands, and their changes of place and width: (peaks, 3, bins)."""
    room, found = np.abs(middles[:, None] - cuts).min(axis=1), [np.empty((0, 3, len(middles)))]
    for widths in _PEAK_WIDTHS[:, None] * widest:
        is_chosen = np.diff((sizes / widths).cumsum() // 1, prepend=0) > 0
        is_chosen &= (widths > sizes) & (room > SIDEBAND * widths)
        u = ((middles - middles[is_chosen, None]) / widths[is_chosen, None]).clip(-8, 8)
        found.append(
            np.stack([np.ones(u.shape), u, u**2 - 1], axis=1) * np.exp(-(u**2) / 2)[:, None]
        )
    return np.concatenate(found) * sizes / sizes.mean()


class _Fit(NamedTuple):
    """Poisson counts with the means exp(offsets + a sum of smooth terms) + a sum of peaks."""

    counts: Floats
    offsets: Floats
    smooth: Floats  # (terms, bins)
    peaks: Floats

    def parts(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The background's means, and the whole ones."""
        smooth, peaks = np.split(coefficients, [len(self.smooth)])
        background = np.exp((self.offsets + smooth @ self.smooth).clip(-60, 60))
        return background, np.maximum(background + peaks @ self.peaks, background / 2)

    def maximum(self, coefficients: Floats) -> Floats:
        """By Fisher scoring, with steps that are halved until they gain."""
        for _ in range(_MOST_STEPS):
            slopes, residuals, _ = self._whitened(coefficients)
            step, cost = np.linalg.lstsq(slopes.T, residuals)[0], self._cost(coefficients)
            while np.abs(step).max() > 1e-9 and not self._cost(coefficients + step) < cost:
                step /= 2
            coefficients = coefficients + step
            if cost - self._cost(coefficients) < 1e-3:
                break
        return coefficients

    def gains(self, coefficients: Floats, changes: Floats) -> Floats:
        """The signed root of the deviance that each change of the means would gain."""
        slopes, residuals, deviations = self._whitened(coefficients)
        axes, changes = np.linalg.qr(slopes.T)[0], changes / deviations
        new = changes - changes @ axes @ axes.T
        sizes = np.sqrt((new**2).sum(axis=1) + 1e-9 * (changes**2).sum(axis=1) + 1e-300)
        return np.asarray(new @ residuals / sizes)

    def _whitened(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        background, means = self.parts(coefficients)
        deviations = np.sqrt(means + 1e-3)  # One event where none is expected must not rule a fit.
        slopes = np.vstack([self.smooth * background, self.peaks])
        return slopes / deviations, (self.counts - means) / deviations, deviations

    def _cost(self, coefficients: Floats) -> float:
        means = self.parts(coefficients)[1]
        return float(np.sum(means - xlogy(self.counts, means + 1e-3)))
