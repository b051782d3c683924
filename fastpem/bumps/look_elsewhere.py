"""Where along each variable a signal is to be expected, before the data are seen."""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.model.transform import Transform

_GRID = np.linspace(-8, 8, 65)  # In scores.
_POPULATED = 3.0
_LIMITS = (0.5, 4.0)  # Of the prior's density, over that at the median.


class LocationPrior:
    """Even in the user's units, as far as `_LIMITS` allow.

    A prior that is even in scores would stake the most where the background is densest, of which
    a new particle knows nothing. The limits keep a long tail or a sentinel from taking it all.
    """

    def __init__(self, transform: Transform) -> None:
        values = transform.inverse(_GRID[:, None].repeat(len(transform.maps), axis=1))
        steps = np.diff(values.T)
        populated = np.abs(_GRID[1:] + _GRID[:-1]) / 2 < _POPULATED
        typical = np.median(steps[:, populated], axis=1, keepdims=True)
        densities = np.divide(steps, typical, np.ones(steps.shape), where=typical > 0).clip(
            *_LIMITS
        )
        densities /= densities[:, populated].mean(axis=1, keepdims=True)
        self._cumulative = np.pad(densities.cumsum(axis=1), ((0, 0), (1, 0)))

    def log_density(self, variables: Integers, means: Floats, widths: Floats) -> Floats:
        """Over that of an even prior, averaged across each of some bumps: all are (bumps, d)."""
        step = _GRID[1] - _GRID[0]
        middle = np.nan_to_num((means - _GRID[0]) / step).clip(1, len(_GRID) - 2)
        reach = np.fmax(widths / step, 0.5)
        ends = np.array([middle - reach, middle + reach]).clip(0, len(_GRID) - 1.001)
        # With the variables' tables end to end, one interpolation serves all.
        table = self._cumulative.ravel()
        low, high = np.interp(ends + variables * len(_GRID), np.arange(len(table)), table)
        return np.log((high - low) / (ends[1] - ends[0])).sum(axis=1)
