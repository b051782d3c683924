"""The smooth part of the resonant variable's spectrum, fitted beside any narrow peaks.

The log of the background is a spline, whose terms join one at a time if the counts pay for them.
Peaks compete in that choice, so that a resonance does not buy the terms that would swallow it.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats
from fastpem.bumps.confinement import SIDEBAND
from fastpem.bumps.scope import Resonance, Scope
from fastpem.sidebands.count_fit import LEAST_MEAN, CountFit

_N_BINS = 1024
_OPEN_END = 4.0  # So many of the greatest widths are added where the spectrum dies out.
_MOST_TRIALS = 30
_RESHAPINGS = 4
_MOST_KNOTS = 64
_POWER_PRICE, _KNOT_PRICE, _PEAK_PRICE = 2.0, 7.0, 14.0  # In deviance.
_NOTICEABLE = 0.03
_PEAK_WIDTHS = 0.6 ** np.arange(7)  # Over the greatest.


class Spectrum(NamedTuple):
    edges: Floats
    counts: Floats  # Expected of the background. A masked bin has none.
    is_peak: Flags  # The bins to which a fitted peak adds noticeably.


def smooth_spectrum(values: Floats, scope: Scope, resonance: Resonance) -> Spectrum:
    edges = _edges(values, scope, resonance)
    middles = (edges[1:] + edges[:-1]) / 2
    is_open = ~scope.is_masked(resonance.variable, middles)
    counts = np.histogram(values, edges)[0][is_open].astype(float)
    sizes, middles = np.diff(edges)[is_open], middles[is_open]
    widest = resonance.widest(middles)
    terms, prices = _smooth_terms(np.linspace(-1, 1, len(is_open))[is_open], sizes / widest)
    pulls = _pulls_from_peaks(
        middles, sizes, widest, np.append(resonance.ends, scope.outside.get(resonance.variable, ()))
    )
    peaks = np.exp(-(pulls**2) / 2) * sizes / sizes.mean()
    line, none = CountFit.of(counts, sizes, terms[:2]), peaks[:0]
    with_peaks = partial(_grown, terms=terms, prices=prices, peaks=peaks, pulls=pulls)
    # A peak that is chosen first may stand for the crest of a turn-on, so try both orders.
    smooth = with_peaks(line, peaks=none, pulls=none)
    best = min(with_peaks(line), with_peaks(smooth), key=lambda fit: fit.deviance + fit.price)
    expected, totals = means = np.zeros((2, len(is_open)))
    means[:, is_open] = best.means
    return Spectrum(edges, expected, totals > (1 + _NOTICEABLE) * expected + 2 * LEAST_MEAN)


def _grown(fit: CountFit, terms: Floats, prices: Floats, peaks: Floats, pulls: Floats) -> CountFit:
    """Add the term or the peak of the best score test, for as long as one pays its price."""
    prices, is_peak = (
        np.append(prices, [_PEAK_PRICE] * len(peaks)),
        np.arange(len(prices) + len(peaks)) >= len(prices),
    )
    for _ in range(_MOST_TRIALS):
        scores = np.append(np.abs(fit.scores(terms * fit.means[0])), fit.scores(peaks).clip(min=0))
        if not (scores**2 > prices).any():
            break
        best = int(np.argmax(scores**2 - prices))
        if is_peak[best]:
            u = pulls[best - len(terms)]
            trial = _with_gaussian(fit, u)
        else:
            trial = fit.with_term(terms[best])
        if fit.deviance - trial.deviance > prices[best]:
            fit = replace(trial, price=fit.price + prices[best])
        elif is_peak[best]:  # A lone event in a sparse tail has a large score under many peaks.
            prices[is_peak] += np.where(np.abs(pulls[:, np.abs(u).argmin()]) < 2, np.inf, 0)
        else:
            prices[best] = np.inf
    return fit


def _with_gaussian(fit: CountFit, u: Floats) -> CountFit:
    """A peak's products with u and u^2 say how to move and widen it, until they vanish."""
    sizes = np.exp(fit.offsets - fit.offsets.max())
    for _ in range(_RESHAPINGS):
        trial = fit.with_peak(sizes * np.exp(-(u**2) / 2) * u ** np.arange(3)[:, None])
        height, slope, curvature = trial.coefficients[-3:]
        if not height > 0:
            break
        u = (u - np.clip(slope / height, -0.5, 0.5)) / np.exp(
            np.clip(curvature / height, -0.15, 0.15)
        )
    return trial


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


def _pulls_from_peaks(middles: Floats, sizes: Floats, widest: Floats, cuts: Floats) -> Floats:
    """For each peak that has sidebands, the bins' distances from it in its width: (peaks, bins)."""
    room, found = np.abs(middles[:, None] - cuts).min(axis=1), []
    for widths in _PEAK_WIDTHS[:, None] * widest:
        is_chosen = np.diff((sizes / widths).cumsum() // 1, prepend=0) > 0
        is_chosen &= (widths > sizes) & (room > SIDEBAND * widths)
        found.append((middles - middles[is_chosen, None]) / widths[is_chosen, None])
    return np.vstack(found).clip(-20, 20)
