"""How well a bump tells the data from the simulated events around it.

An event with the odds o of being data without a signal has the odds o e^t (1 + e^b g) with one,
where g is the bump's density over the background's. The amplitude b and the overall rate t are
fitted to the labels. An error of the background model changes g, but cannot imitate an excess.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.elementary import NEAR_UNDERFLOW, exp, log
from fastpem.kernels.jit import allocating, helper, inlined
from fastpem.kernels.lanes import LANES, Vector, fill, fma, load, store, total
from fastpem.kernels.layout import aligned_rows, copy_row
from fastpem.kernels.threads import Queue, ThreadedKernel, spread
from fastpem.kernels.windows import Gathered

_RATIO, _ODDS, _LABEL, _EVENT = range(4)  # The rows of a window's scratch array.
_LARGEST_LOG_RATIO = 50.0
_MOST_STEPS = 8
_NEGLIGIBLE_SHARE = 0.01  # Of the window's typical signal probability.


class Contrast(NamedTuple):
    deviances: Floats  # (windows,): see `evidence`
    # (windows, 10, p) sums over events, with s the signal probability and e the label's residual:
    # s e x^(0..2), s^2 var(e) x^(0..4), and for the data s x^(1..2) over the sum of s.
    moments: Floats


@helper
def evidence(over_events: float, over_model: float, chance: float) -> float:
    """Combine an excess's deviances against the simulated events and against their model.

    The first loses the factor 1 - chance to the noise of the simulation, where `chance` is the
    data's share of the pool. The smooth model may win back that much, and no more.
    """
    return max(over_events, min(over_model, over_events / max(1.0 - chance, 0.1)))


@inlined
def _odds(window: Floats, at: int, amplitude: float, rate: float) -> tuple[Vector, Vector]:
    """The excess over the background, and the odds of being data."""
    excess = load(window, (_RATIO, at)) * amplitude
    return excess, load(window, (_ODDS, at)) * fma(excess, rate, rate)


@helper
def _derivatives(
    window: Floats, size: int, amplitude: float, rate: float
) -> tuple[float, float, float, float, float]:
    """The gradient in (b, t), and the Fisher information in bb, bt and tt."""
    slope_b = slope_t = bb = bt = tt = fill(0.0)
    for at in range(0, size, LANES):
        excess, odds = _odds(window, at, amplitude, rate)
        both = 1.0 / ((1.0 + excess) * (1.0 + odds))  # One division serves for two.
        share, miss = excess * (1.0 + odds) * both, (1.0 + excess) * both
        residual, variance = load(window, (_LABEL, at)) - odds * miss, odds * miss * miss
        slope_b, slope_t = fma(residual, share, slope_b), slope_t + residual
        bb, bt, tt = fma(variance * share, share, bb), fma(variance, share, bt), tt + variance
    return total(slope_b), total(slope_t), total(bb), total(bt), total(tt)


@helper
def _gain(window: Floats, size: int, amplitude: float, rate: float) -> float:
    """The log-likelihood of the window's labels, less that at b = -inf and t = 0."""
    gain = fill(0.0)
    for at in range(0, size, LANES):
        excess, odds = _odds(window, at, amplitude, rate)
        boost = fma(load(window, (_LABEL, at)), fma(excess, rate, rate - 1.0), 1.0)
        gain += log(boost * (1.0 + load(window, (_ODDS, at))) / (1.0 + odds))
    return total(gain)


@helper
def _mean_chance(window: Floats, size: int) -> float:
    """The chance of being data without a signal, averaged over the bump."""
    weights, chances = fill(1e-300), fill(0.0)
    for at in range(0, size, LANES):
        odds = load(window, (_ODDS, at))
        chance = odds / (1.0 + odds)
        weight = load(window, (_RATIO, at)) * chance
        weights, chances = weights + weight, fma(weight, chance, chances)
    return total(chances) / total(weights)


@helper
def _fit_amplitude(
    window: Floats, size: int, amplitude: float, residual: float, information: float
) -> tuple[float, float, float]:
    """Fisher scoring. Returns the deviance, e^b and e^t.

    `residual` and `information` are the gradient and curvature in t of all events and of any prior,
    at no signal. Outside the window the likelihood is taken as quadratic in t.
    """
    _, inner_residual, _, _, inner_information = _derivatives(window, size, 0.0, 1.0)
    outer_residual = residual - inner_residual
    outer_information = max(information - inner_information, 1e-6 * information)
    t = residual / information
    without = outer_residual * t - outer_information * t * t / 2
    if t:
        without += _gain(window, size, 0.0, math.exp(t))
    for _ in range(_MOST_STEPS):
        slope_b, slope_t, bb, bt, tt = _derivatives(window, size, amplitude, math.exp(t))
        slope_t += outer_residual - outer_information * t
        tt += outer_information
        step_b = (slope_b - slope_t * bt / tt) / max(bb - bt * bt / tt, 1e-12)
        step_b = math.log(min(max(1.0 + step_b, 0.2), 4.0))  # The model is nearly linear in e^b.
        step_t = min(max((slope_t - bt * step_b) / tt, -1.0), 1.0)
        amplitude, t = amplitude * math.exp(step_b), t + step_t
        if abs(slope_b * step_b) + abs(slope_t * step_t) < 0.05:
            break
    gain = _gain(window, size, amplitude, math.exp(t))
    gain += outer_residual * t - outer_information * t * t / 2
    return max(2 * (gain - without), 0.0), amplitude, math.exp(t)


@inlined
def _add_powers(sums: Floats, first: int, end: int, j: int, term: Vector, x: Vector) -> None:
    """Add term, term x, term x^2 and so on to some rows."""
    for row in range(first, end):
        store(sums, (row, j), load(sums, (row, j)) + term)
        term *= x


@helper
def _add_moments(
    window: Floats, rows: Integers, scores: Floats, amplitude: float, rate: float, sums: Floats
) -> None:
    largest = 0.0
    for place in range(len(rows)):
        largest = max(largest, window[_RATIO, place] * window[_LABEL, place])
    negligible = _NEGLIGIBLE_SHARE * min(amplitude * largest, 1.0)
    n_signal = 1e-300
    for place in range(len(rows)):
        excess = amplitude * window[_RATIO, place]
        if excess <= negligible:
            continue
        odds, label = window[_ODDS, place] * rate * (1.0 + excess), window[_LABEL, place]
        share, chance = excess / (1.0 + excess), odds / (1.0 + odds)
        residual, variance = share * (label - chance), share**2 * chance / (1.0 + odds)
        n_signal += share * label
        event = window[_EVENT, : scores.shape[1]]
        copy_row(scores[rows[place]], event)
        for j in range(0, len(event), LANES):
            x = load(window, (_EVENT, j))
            _add_powers(sums, 0, 3, j, fill(residual), x)
            _add_powers(sums, 3, 8, j, fill(variance), x)
            _add_powers(sums, 8, 10, j, share * label * x, x)
    for j in range(scores.shape[1]):
        sums[8, j] /= n_signal
        sums[9, j] /= n_signal


@allocating
def _contrast_share(
    queue: Queue,
    bounds: Integers,
    rows: Integers,
    log_bump: Floats,
    log_background: Floats,
    odds: Floats,
    scores: Floats,
    amplitudes: Floats,
    over_model: Floats,
    residuals: Floats,
    information: float,
    deviances: Floats,
    moments: Floats,
) -> None:
    longest = scores.shape[1]
    for index in range(len(bounds)):
        longest = max(longest, bounds[index, 2] - bounds[index, 0])
    window = aligned_rows(4, longest // LANES * LANES + LANES)
    for index in queue:
        first, n_events = bounds[index, 0], bounds[index, 2] - bounds[index, 0]
        size = (n_events + LANES - 1) // LANES * LANES
        for place in range(n_events):
            log_ratio = log_bump[first + place] - log_background[first + place]
            window[_RATIO, place] = min(log_ratio, _LARGEST_LOG_RATIO)
            window[_ODDS, place] = odds[rows[first + place]]
            window[_LABEL, place] = first + place < bounds[index, 1]
        for place in range(n_events, size):
            window[_RATIO, place] = window[_ODDS, place] = window[_LABEL, place] = 0.0
        for at in range(0, size, LANES):
            store(window, (_RATIO, at), exp(load(window, (_RATIO, at)), NEAR_UNDERFLOW))
        over_events, amplitude, rate = _fit_amplitude(
            window, size, amplitudes[index], residuals[index], information
        )
        deviances[index] = evidence(over_events, over_model[index], _mean_chance(window, size))
        if moments.shape[2]:
            inside = rows[first : first + n_events]
            _add_moments(window, inside, scores, amplitude, rate, moments[index])


@ThreadedKernel
def _contrast(n_threads: int, n_tasks: int, cycles: int, *arguments: Any) -> None:
    spread(_contrast_share, n_threads, n_tasks, cycles, arguments)


def contrast(
    windows: Gathered,
    log_bump: Floats,
    log_background: Floats,
    odds: Floats,
    scores: Floats,
    amplitudes: Floats,
    over_model: Floats,
    residuals: Floats,
    information: float,
) -> Contrast:
    """Fit each window's labels, starting from the `amplitudes` e^b.

    The log-densities are by place, and `odds` and `scores` by pooled event. Moments are left out
    if the windows already span all variables.
    """
    n_windows, p = len(windows.bounds), scores.shape[1]
    n_summed = p if windows.values.shape[1] < p else 0
    result = Contrast(np.empty(n_windows), np.zeros((n_windows, 10, n_summed + -n_summed % LANES)))
    per_place = (windows.bounds, windows.rows, log_bump, log_background)
    inputs = (*per_place, odds, scores, amplitudes, over_model, residuals, float(information))
    _contrast(n_windows, 40 * len(windows.rows), *inputs, out=result)
    return result._replace(moments=result.moments[..., :n_summed])
