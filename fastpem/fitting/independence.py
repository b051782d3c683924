"""Which variables are already N(0, 1) and independent: the state that h1 and h2 shrink to."""

import numpy as np
from scipy.special import ndtr, ndtri

from fastpem.arrays import Flags
from fastpem.kernels.layout import Events

_ORDERS = np.arange(1, 5)
_CHUNK = 4096
_FALSE_ALARM = 0.01  # The chance of keeping any variable needlessly.


def structured_variables(events: Events) -> Flags:
    """The variables that are not N(0, 1), or that depend on another one.

    If u is a variable's normal CDF, the waves cos(k pi u) of such variables have no mean and no
    correlation. Testing that needs no fit, and sees dependence that is not linear.
    """
    p = len(events.columns)
    size = 1 + p * len(_ORDERS)
    sums, variances = np.zeros((size, size)), np.zeros((size, size))
    for start in range(0, len(events.values), _CHUNK):
        rows = slice(start, start + _CHUNK)
        uniform = ndtr(events.standardised(rows))
        waves = np.ones((len(uniform), size))
        waves[:, 1:] = np.cos(np.pi * uniform[:, :, None] * _ORDERS).reshape(len(uniform), -1)
        weighted = waves * events.weights[rows, None] if len(events.weights) else waves
        sums += weighted.T @ waves
        variances += (weighted**2).T @ waves**2

    owners = np.append(-1, np.arange(p).repeat(len(_ORDERS)))
    tested = owners[:, None] != owners
    threshold = ndtri(_FALSE_ALARM / np.count_nonzero(tested))
    significant = tested & (sums**2 > threshold**2 * variances)
    return np.isin(np.arange(p), owners[significant.any(axis=1)])
