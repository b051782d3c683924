"""The local significance: that of a signal whose shape and place are given."""

import math

import numpy as np

from fastpem.arrays import Floats
from fastpem.bumps.local_fit import deviance_of_shape
from fastpem.permutation.pool import Pool
from fastpem.signal.draws import log_ratio_in
from fastpem.signal.record import SignalFit

_NEGLIGIBLE = 1e-3  # The signal's density over the background's.
_SCAN_REACH = 5.0  # In widths.


def local_significance(pool: Pool, signal: SignalFit) -> float:
    if not signal.components:
        return 0.0
    return _significance_of_shape(pool, signal.scorer(None)(pool.events.values), signal.proportion)


def _significance_of_shape(pool: Pool, log_ratios: Floats, proportion: float) -> float:
    """From ln(p_S/p_B) of the pooled events. The fit starts at this `proportion` of signal."""
    rows = np.flatnonzero(log_ratios > math.log(_NEGLIGIBLE))
    amplitude = min(max(proportion, 1 / pool.n_data), 0.99)
    return math.sqrt(deviance_of_shape(pool, rows, log_ratios[rows], amplitude / (1 - amplitude)))


def local_significances(
    pool: Pool, signal: SignalFit, column: int, places: Floats, width: float
) -> Floats:
    """The reported signal's local Z, as a Gaussian of this `width` at places in one variable."""
    values, background, own = pool.events.values, signal.background, np.array([column])
    transform, x = background.transform.on_columns(own), values[:, own]
    base = log_ratio_in(signal, np.flatnonzero(signal.columns != column), values)
    base -= background.mixture.marginal(own).log_density(transform.forward(x))
    base -= transform.log_jacobian(x) + np.log(width * np.sqrt(2 * np.pi))

    def at(place: float) -> float:
        pulls = (x[:, 0] - place) / width
        log_ratios = np.where(np.abs(pulls) < _SCAN_REACH, base - pulls**2 / 2, -np.inf)
        return _significance_of_shape(pool, log_ratios, signal.proportion / 2)

    return np.array([*map(at, places)])
