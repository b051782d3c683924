"""The local significance of the reported signal, as it is moved along one variable."""

import numpy as np

from fastpem.arrays import Floats
from fastpem.inference.local import significance_of_shape
from fastpem.permutation.pool import Pool
from fastpem.signal.draws import log_ratio_in
from fastpem.signal.record import SignalFit

_REACH = 5.0  # In widths.


def local_significances(
    pool: Pool, signal: SignalFit, column: int, places: Floats, width: float
) -> Floats:
    """It is a Gaussian of this `width` at each place, and stays as it is in its other variables."""
    values, background, own = pool.events.values, signal.background, np.array([column])
    transform, x = background.transform.on_columns(own), values[:, own]
    base = log_ratio_in(signal, np.flatnonzero(signal.columns != column), values)
    base -= background.mixture.marginal(own).log_density(transform.forward(x))
    base -= transform.log_jacobian(x) + np.log(width * np.sqrt(2 * np.pi))

    def at(place: float) -> float:
        pulls = (x[:, 0] - place) / width
        log_ratios = np.where(np.abs(pulls) < _REACH, base - pulls**2 / 2, -np.inf)
        return significance_of_shape(pool, log_ratios, signal.proportion / 2)

    return np.array([*map(at, places)])
