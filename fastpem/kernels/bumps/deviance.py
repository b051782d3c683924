"""The deviance behind the test statistic: how well a bump tells data from simulated events.

An event with the odds o of being data without a signal has the odds o e^t (1 + e^b g) with one,
where g is the bump's density over the background's. The amplitude b and the overall rate t are
fitted to the labels. An error of the background model changes g, but cannot imitate an excess.

The odds may hold terms that were fitted without the bump, and so have taken a part of it. To second
order, a fit of both together has the deviance of the bump alone over the part that is left.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import get_thread_id, prange

from fastpem.arrays import Floats, Integers
from fastpem.kernels.bumps.windows import WindowEvents
from fastpem.kernels.compiler.elementary import NEAR_UNDERFLOW, exp, log
from fastpem.kernels.compiler.jit import helper, inlined
from fastpem.kernels.compiler.lanes import LANES, Vector, fill, fma, load, load_some, store, total
from fastpem.kernels.compiler.threads import ParallelKernel, signed, threads_for
from fastpem.kernels.layout import scratch_rows

_N_ROWS = 3
_RATIO, _ODDS, _LABEL = range(_N_ROWS)  # The rows of a window's scratch array.
_LARGEST_LOG_RATIO = 50.0
_MOST_STEPS = 8
_OVERLAP_EVENTS = 1024  # So many of a window's events tell how well the terms imitate its bump.
_MOST_OVERLAP = 0.5  # A bump that they imitate better than this is not a localised one.
_NEGLIGIBLE = 0.01  # Of the window's typical signal probability.


class BumpInputs(NamedTuple):
    """What the fit of the labels needs besides the windows."""

    log_bump: Floats  # (places,)
    log_background: Floats  # (places,)
    odds: Floats  # (events,): o
    scores: Floats  # (events, p)
    terms: np.ndarray  # (events, any): whitened terms of the log-odds, the constant first
    amplitudes: Floats  # (windows,): the start of e^b
    over_model: Floats  # (windows,): the bump's deviance against the background model
    residuals: Floats  # (windows,): the gradient in t at no signal
    information: float  # The curvature in t at no signal.


class Deviances(NamedTuple):
    deviances: Floats  # (windows,): see `combined_deviance`
    # (windows, 10, p) sums over events, with s the signal probability and e the label's residual:
    # s e x^(0..2), s^2 var(e) x^(0..4), and for the data s x^(1..2) over the sum of s.
    moments: Floats


@helper
def combined_deviance(over_events: float, over_model: float, chance: float) -> float:
    """Combine an excess's deviances against the simulated events and against their model.

    The first loses the factor 1 - chance to the noise of the simulation, where `chance` is the
    data's fraction of the pool. The smooth model may win back that much, and no more.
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
        signal, miss = excess * (1.0 + odds) * both, (1.0 + excess) * both
        residual, variance = load(window, (_LABEL, at)) - odds * miss, odds * miss * miss
        slope_b, slope_t = fma(residual, signal, slope_b), slope_t + residual
        bb, bt, tt = fma(variance * signal, signal, bb), fma(variance, signal, bt), tt + variance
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


@helper
def _overlap(
    window: Floats, rows: Integers, amplitude: float, terms: np.ndarray, sums: Floats
) -> float:
    """The share of the information on the amplitude that is lost when the terms are fitted too."""
    stride, information = 1 + len(rows) // _OVERLAP_EVENTS, 1e-300
    sums.fill(0.0)
    for place in range(0, len(rows), stride):
        excess, odds = amplitude * window[_RATIO, place], window[_ODDS, place]
        signal, row = excess / (1.0 + excess), terms[np.uintp(rows[place])]
        weight = stride * signal * odds / (1.0 + odds) ** 2
        information += weight * signal
        for term in range(len(sums)):
            sums[term] += weight * row[term]
    lost = 0.0
    for term in range(1, len(sums)):
        lost += sums[term] ** 2
    return min(lost / max(information - sums[0] ** 2, 1e-300), _MOST_OVERLAP)


@helper
def _weigh_events(
    window: Floats, rows: Integers, amplitude: float, rate: float, chosen: Integers
) -> int:
    """List the events that matter to the moments, and overwrite the window with their weights.

    Those are s e, s^2 var(e) and, for the data, s. Returns the number of events.
    """
    largest, n_chosen = 0.0, 0
    for place in range(len(rows)):
        largest = max(largest, window[_RATIO, place] * window[_LABEL, place])
    negligible = _NEGLIGIBLE * min(amplitude * largest, 1.0)
    for place in range(len(rows)):
        matters, to = amplitude * window[_RATIO, place] > negligible, np.uintp(n_chosen)
        for row in range(_N_ROWS):
            window[row, to] = window[row, place]
        chosen[to], n_chosen = rows[place], n_chosen + matters  # No branch to miss.
    for at in range(0, n_chosen, LANES):
        excess, odds = _odds(window, at, amplitude, rate)
        signal, miss, label = (
            excess / (1.0 + excess),
            1.0 / (1.0 + odds),
            load(window, (_LABEL, at)),
        )
        store(window, (0, at), signal * (label - odds * miss))
        store(window, (1, at), signal * signal * odds * miss * miss)
        store(window, (2, at), signal * label)
    return n_chosen


@helper
def _sum_moments(weights: Floats, rows: Integers, scores: Floats, sums: Floats) -> None:
    """Variables are the lanes here."""
    p, n_signal = scores.shape[1], 1e-300
    for place in range(len(rows)):
        n_signal += weights[2, place]
    for j in range(0, p, LANES):
        e0 = e1 = e2 = v0 = v1 = v2 = v3 = v4 = s1 = s2 = fill(0.0)
        for place in range(len(rows)):
            x = load_some(scores, (np.uintp(rows[place]), j), p - j)
            e, v, s, square = weights[0, place], weights[1, place], weights[2, place], x * x
            e0, e1, e2 = e0 + e, fma(e, x, e1), fma(e, square, e2)
            s1, s2, v0, v1 = fma(s, x, s1), fma(s, square, s2), v0 + v, fma(v, x, v1)
            term = v * square
            v2, v3, v4 = v2 + term, fma(term, x, v3), fma(term, square, v4)
        totals = e0, e1, e2, v0, v1, v2, v3, v4, s1 / n_signal, s2 / n_signal
        for row in range(len(totals)):
            store(sums, (row, j), totals[row])


@helper
def _load_window(windows: WindowEvents, index: int, inputs: BumpInputs, window: Floats) -> int:
    """Returns the number of events, rounded up to whole vectors."""
    first, end_of_data, end = windows.bounds[index]
    rows, odds = windows.rows[first:end], inputs.odds
    log_bump, log_model = inputs.log_bump[first:end], inputs.log_background[first:end]
    size = (len(rows) + LANES - 1) // LANES * LANES
    for place in range(len(rows)):
        window[_RATIO, place] = min(log_bump[place] - log_model[place], _LARGEST_LOG_RATIO)
        window[_LABEL, place] = place < end_of_data - first
    for place in range(len(rows)):
        window[_ODDS, place] = odds[np.uintp(rows[place])]
    for place in range(len(rows), size):
        window[_RATIO, place] = window[_ODDS, place] = window[_LABEL, place] = 0.0
    for at in range(0, size, LANES):
        store(window, (_RATIO, at), exp(load(window, (_RATIO, at)), NEAR_UNDERFLOW))
    return size


@helper
def _fit_window(
    windows: WindowEvents, index: int, inputs: BumpInputs, scratch: Floats, out: Deviances
) -> None:
    window, chosen = scratch[:_N_ROWS], scratch[_N_ROWS].view(np.int64)
    size = _load_window(windows, index, inputs, window)
    over_events, amplitude, rate = _fit_amplitude(
        window, size, inputs.amplitudes[index], inputs.residuals[index], inputs.information
    )
    chance = _mean_chance(window, size)
    out.deviances[index] = combined_deviance(over_events, inputs.over_model[index], chance)
    rows = windows.rows[windows.bounds[index, 0] : windows.bounds[index, 2]]
    sums = scratch[_N_ROWS][: inputs.terms.shape[1]]
    if len(sums):
        out.deviances[index] /= 1.0 - _overlap(window, rows, amplitude, inputs.terms, sums)
    if windows.values.shape[1] < inputs.scores.shape[1]:
        n_chosen = _weigh_events(window, rows, amplitude, rate, chosen)
        _sum_moments(window, chosen[:n_chosen], inputs.scores, out.moments[index])


@ParallelKernel
def _fit_windows(n_threads: int, windows: WindowEvents, inputs: BumpInputs, out: Deviances) -> None:
    n_windows, longest = len(windows.bounds), inputs.terms.shape[1]
    for index in range(n_windows):
        longest = max(longest, windows.bounds[index, 2] - windows.bounds[index, 0])
    n_threads = threads_for(n_threads, n_windows, 40.0 * len(windows.rows))
    scratch = scratch_rows(n_threads, np.intp(_N_ROWS + 1), longest)
    if n_threads > 1:
        for index in prange(n_windows):
            _fit_window(windows, signed(index), inputs, scratch[get_thread_id()], out)
    else:
        for index in range(n_windows):
            _fit_window(windows, index, inputs, scratch[0], out)


def fit_deviances(windows: WindowEvents, inputs: BumpInputs) -> Deviances:
    """Fit each window's labels. Moments are left out if the windows span all variables."""
    n_windows, p = len(windows.bounds), inputs.scores.shape[1]
    n_summed = p if windows.values.shape[1] < p else 0
    result = Deviances(np.empty(n_windows), np.zeros((n_windows, 10, n_summed + -n_summed % LANES)))
    _fit_windows(windows, inputs, out=(result,))
    return result._replace(moments=result.moments[..., :n_summed])
