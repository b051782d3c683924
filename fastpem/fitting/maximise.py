"""Constraints on the M-step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.layout import Parameters
from fastpem.kernels.matrices import floored

Current: TypeAlias = Callable[[], Parameters]  # Fetches the parameters before the step.


class Constraint(Protocol):
    """What turns plain estimates into admissible parameters, and what that costs."""

    def apply(
        self, estimates: Parameters, current: Current, sizes: Floats, fits: Integers
    ) -> Parameters:
        """Maximise the objective, given estimates from events of total weight `sizes`."""

    def penalty(self, parameters: Parameters, fits: Integers) -> Floats | float: ...


@dataclass(frozen=True)
class Floor:
    """No penalty, but no component narrower than the variances (p,), or (fits, p) for each fit."""

    variances: Floats

    def of(self, fits: Integers) -> Floats:
        if self.variances.ndim == 2:
            return self.variances[fits]
        return self.variances[None].repeat(len(fits), axis=0)

    def apply(
        self, estimates: Parameters, current: Current, sizes: Floats, fits: Integers
    ) -> Parameters:
        return self.raised(estimates, fits)

    def raised(self, parameters: Parameters, fits: Integers | None = None) -> Parameters:
        floors = self.of(np.arange(parameters.n_fits) if fits is None else fits)
        return parameters._replace(covariances=floored(parameters.covariances, floors))

    def penalty(self, parameters: Parameters, fits: Integers) -> float:
        return 0.0
