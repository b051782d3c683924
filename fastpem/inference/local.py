"""The local significance: that of a signal whose shape and place are given."""

import math

import numpy as np

from fastpem.arrays import Floats
from fastpem.bumps.local_fit import deviance_of_shape
from fastpem.permutation.pool import Pool
from fastpem.signal.record import SignalFit

_NEGLIGIBLE = 1e-3  # The signal's density over the background's.


def local_significance(pool: Pool, signal: SignalFit) -> float:
    if not signal.components:
        return 0.0
    return significance_of_shape(pool, signal.scorer(None)(pool.events.values), signal.proportion)


def significance_of_shape(pool: Pool, log_ratios: Floats, proportion: float) -> float:
    """From ln(p_S/p_B) of the pooled events. The fit starts at this `proportion` of signal."""
    rows = np.flatnonzero(log_ratios > math.log(_NEGLIGIBLE))
    amplitude = min(max(proportion, 1 / pool.n_data), 0.99)
    return math.sqrt(deviance_of_shape(pool, rows, log_ratios[rows], amplitude / (1 - amplitude)))
