"""Constraints on the M-step."""

from dataclasses import dataclass
from typing import Protocol

from fastpem.arrays import Floats, Integers
from fastpem.kernels.em.matrices import floored
from fastpem.kernels.layout import ABSENT, Parameters


class Constraint(Protocol):
    """What turns plain estimates into admissible parameters, and what that costs."""

    def apply(
        self, estimates: Parameters, current: Parameters, sizes: Floats, fits: Integers
    ) -> Parameters:
        """Maximise the objective, given estimates from events of total weight `sizes`."""

    def penalty(self, parameters: Parameters, fits: Integers) -> Floats:
        """By fit, or empty if there is none."""


@dataclass(frozen=True)
class Floor:
    """No penalty, but no component narrower than the variances (p,), or (fits, p) for each fit."""

    variances: Floats

    def of(self, fits: Integers | slice) -> Floats:
        """A row for each fit, or one for all."""
        return self.variances[fits] if self.variances.ndim == 2 else self.variances[None]

    def apply(
        self, estimates: Parameters, current: Parameters, sizes: Floats, fits: Integers
    ) -> Parameters:
        return self.raised(estimates, fits)

    def raised(self, parameters: Parameters, fits: Integers | slice = slice(None)) -> Parameters:
        return Parameters(*parameters[:2], floored(parameters.covariances, self.of(fits)))

    def penalty(self, parameters: Parameters, fits: Integers) -> Floats:
        return ABSENT
