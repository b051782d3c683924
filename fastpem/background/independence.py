"""Which variables are already N(0, 1) and independent: the state that h1 and h2 shrink to."""

import numpy as np
from scipy.special import ndtr, ndtri

from fastpem.arrays import Flags, Floats
from fastpem.kernels.layout import Events

_ORDERS = np.arange(1, 5)
_CHUNK = 4096
_FALSE_ALARM = 0.01  # The chance of keeping any variable needlessly.


def structured_variables(events: Events) -> Flags:
    """The variables that are not N(0, 1), or that depend on another one.

    If u is a variable's normal CDF, the waves cos(k pi u) of such variables have no mean and no
    correlation. Testing that needs no fit, and sees dependence that is not linear.
    """
    uniform = ndtr(events.standardised(slice(None)))
    weights = events.weights if len(events.weights) else np.ones(len(uniform))
    sums, variances = wave_products(uniform, weights, weights**2)
    p = len(events.columns)
    owners = np.append(-1, np.arange(p).repeat(len(_ORDERS)))
    tested = owners[:, None] != owners
    threshold = ndtri(_FALSE_ALARM / np.count_nonzero(tested))
    significant = tested & (sums**2 > threshold**2 * variances)
    return np.isin(np.arange(p), owners[significant.any(axis=1)])


def wave_products(uniform: Floats, weights: Floats, square_weights: Floats) -> Floats:
    """Weighted sums of the products of any two among 1 and the waves, and of their squares."""
    size = 1 + uniform.shape[1] * len(_ORDERS)
    sums = np.zeros((2, size, size))
    for start in range(0, len(uniform), _CHUNK):
        rows = slice(start, start + _CHUNK)
        first = np.cos(np.pi * uniform[rows].T)
        waves = np.ones((size, first.shape[1]))
        earlier, wave = np.ones(first.shape), first
        for order in _ORDERS:  # Chebyshev's recurrence spares the other cosines.
            waves[order :: len(_ORDERS)] = wave
            earlier, wave = wave, 2 * first * wave - earlier
        sums[0] += (waves * weights[rows]) @ waves.T
        waves *= waves
        sums[1] += (waves * square_weights[rows]) @ waves.T
    return sums
