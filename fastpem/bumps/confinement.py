"""Holds the centres and widths of Gaussians in scores to the user's scope."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.bumps.scope import Scope
from fastpem.em.constraints import Constraint
from fastpem.events.columns import Variable
from fastpem.kernels.layout import Parameters
from fastpem.model.transform import Transform

SIDEBAND = 2.5  # A resonance lies at least this many of its widths from a cut or a mask.

_SCORES = np.linspace(-8, 8, 1025)
_WIDEST = 1e6


class _Limits(NamedTuple):
    """For one variable. The widths are tables over `_SCORES`."""

    centres: Floats  # (2,)
    least: Floats
    greatest: Floats

    def widths_at(self, centres: Floats) -> tuple[Floats, Floats]:
        return np.interp(centres, _SCORES, self.least), np.interp(centres, _SCORES, self.greatest)


@dataclass(frozen=True)
class Confinement:
    limits: dict[int, _Limits]  # By column.
    required: tuple[int, ...]  # The columns that every bump has.
    resonant: int | None

    @classmethod
    def of(cls, scope: Scope, transform: Transform, names: tuple[Variable, ...]) -> Confinement:
        limits = {}
        for name in (*scope.required, *scope.min_width):
            mapping = transform.maps[names.index(name)]
            values = mapping.inverse(_SCORES)
            centres, *widths = _in_users_units(scope, name, values)
            least, greatest = (
                (mapping.forward(values + own) - mapping.forward(values - own)) / 2
                for own in widths
            )
            greatest = np.where(
                widths[1] < _WIDEST * np.ptp(values), np.maximum(greatest, 1e-4), _WIDEST
            )
            limits[names.index(name)] = _Limits(
                mapping.forward(centres.clip(*values[[0, -1]])), least, greatest
            )
        resonant = names.index(scope.resonance.variable) if scope.resonance else None
        return cls(limits, tuple(dict.fromkeys(map(names.index, scope.required))), resonant)

    def admits(self, variables: Integers) -> Flags:
        """Whether each bump, with its `variables` (bumps, d), has all the required ones."""
        return np.asarray(np.isin(variables, self.required).sum(axis=1) == len(self.required))

    def suits(self, column: int, lows: Floats, highs: Floats) -> Flags:
        """Whether boxes with these sides could start a bump."""
        if column not in self.limits:
            return np.ones(len(lows), dtype=bool)
        own, sizes = self.limits[column], highs - lows
        least, greatest = own.widths_at(lows + sizes / 2)
        is_inside = (lows + sizes / 4 <= own.centres[1]) & (highs - sizes / 4 >= own.centres[0])
        return is_inside & (sizes >= least) & (sizes <= np.maximum(5 * greatest, 2 * sizes.min()))

    def is_window(self, column: int, lows: Floats, highs: Floats) -> Flags:
        """Whether boxes with these sides are one to two of the greatest widths wide."""
        _, greatest = self.limits[column].widths_at((lows + highs) / 2)
        return self.suits(column, lows, highs) & (np.floor((highs - lows) / greatest) == 1)

    def imposed(self, fits: Parameters, variables: Integers) -> Parameters:
        """The nearest Gaussians that are allowed, with the same correlations.

        `variables` (fits or 1, d) are the columns of each fit.
        """
        if not self.limits:
            return fits
        means, widths = fits.means.copy(), np.sqrt(fits.variances)
        variables, factors = np.broadcast_to(variables, means[:, 0].shape), np.ones(widths.shape)
        for column, own in self.limits.items():
            rows, places = np.nonzero(variables == column)
            means[rows, :, places] = centres = means[rows, :, places].clip(*own.centres)
            present = widths[rows, :, places]
            allowed = present.clip(*own.widths_at(centres[:, : widths.shape[1]]))
            factors[rows, :, places] = allowed / present
        sides = factors[..., None] if fits.covariances.shape[2] > 1 else factors[:, :, None]
        return Parameters(fits.proportions, means, fits.covariances * sides * factors[:, :, None])

    def over(self, inner: Constraint, variables: Integers) -> Constraint:
        return _Confined(inner, self, variables) if self.limits else inner


def _in_users_units(scope: Scope, name: Variable, values: Floats) -> tuple[Floats, Floats, Floats]:
    """The range of the centre, and the least and the greatest width at these `values`."""
    centres = np.array(scope.within.get(name, (-math.inf, math.inf)))
    least = np.full(len(values), scope.min_width.get(name, 0.0))
    greatest = np.full(len(values), 2 * _WIDEST * np.ptp(values))
    if (resonance := scope.resonance) and resonance.variable == name:
        least = least.clip(min=resonance.least_width)
        centres = centres.clip(*(resonance.ends + SIDEBAND * least[0] * np.array([1, -1])))
        cuts = np.append(resonance.ends, scope.outside.get(name, ()))
        room = np.abs(values[:, None] - cuts).min(axis=1) / SIDEBAND
        greatest = np.maximum(np.minimum(resonance.widest(values), room), least)
    return centres, least, greatest


@dataclass(frozen=True)
class _Confined:
    inner: Constraint
    confinement: Confinement
    variables: Integers

    def apply(
        self, estimates: Parameters, current: Parameters, sizes: Floats, fits: Integers
    ) -> Parameters:
        own = self.variables[fits] if len(self.variables) > 1 else self.variables
        return self.confinement.imposed(self.inner.apply(estimates, current, sizes, fits), own)

    def penalty(self, parameters: Parameters, fits: Integers) -> Floats:
        return self.inner.penalty(parameters, fits)
