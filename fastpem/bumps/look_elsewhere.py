"""The look-elsewhere costs: what chance alone gains from each freedom of a bump.

Without them the very many narrow bumps in many variables would drown the simple ones. They share
out the power between kinds of signal, and do not affect the validity of the p-value.
"""

import math

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.bumps.batches import Bumps
from fastpem.model.forms import Form
from fastpem.model.transform import Transform

_PARAMETER_COST = 1.5
_GRID = np.linspace(-8, 8, 65)  # In scores.
_POPULATED = 3.0
_LIMITS = (0.5, 4.0)  # Of the prior's density, over that at the median.


class LocationPrior:
    """Where along each variable a signal is expected: evenly in the user's units, within limits.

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
        """The log of the prior over an even one, averaged across each bump. All are (bumps, d)."""
        step = _GRID[1] - _GRID[0]
        middle = np.nan_to_num((means - _GRID[0]) / step).clip(1, len(_GRID) - 2)
        reach = np.fmax(widths / step, 0.5)
        ends = np.array([middle - reach, middle + reach]).clip(0, len(_GRID) - 1.001)
        # With the variables' tables end to end, one interpolation serves all.
        table = self._cumulative.ravel()
        low, high = np.interp(ends + variables * len(_GRID), np.arange(len(table)), table)
        return np.log((high - low) / (ends[1] - ends[0])).sum(axis=1)


def choice_cost(p: int, d: int) -> float:
    """What chance gains from the choice of d variables among p."""
    return 2 * math.log(math.comb(p, d))


def look_elsewhere_costs(bumps: Bumps, form: Form, p: int, locations: LocationPrior) -> Floats:
    """The costs of each bump's parameters, variables, narrowness and place."""
    n_extra_parameters = form.n_parameters(1, bumps.n_variables) - 2
    narrowness = np.maximum(-np.linalg.slogdet(bumps.covariances)[1], 0)
    place = -2 * locations.log_density(bumps.variables, bumps.means, bumps.widths)
    choice = choice_cost(p, bumps.n_variables)
    return _PARAMETER_COST * n_extra_parameters + choice + narrowness + place
