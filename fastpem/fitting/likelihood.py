"""The E-step: where the EM loop meets events."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels import passes
from fastpem.kernels.layout import Events, Parameters
from fastpem.kernels.passes import Statistics


class Likelihood(Protocol):
    """A source of sums over events. `fits` are the places of `parameters` in the whole batch."""

    def statistics(self, parameters: Parameters, fits: Integers) -> Statistics: ...

    def value(self, parameters: Parameters, fits: Integers) -> Floats: ...


class Restrictable(Likelihood, Protocol):
    def on_columns(self, columns: Integers) -> Self:
        """The likelihood of some of the variables."""


@dataclass(frozen=True)
class OneSample:
    """Every fit reads all events."""

    events: Events

    def statistics(self, parameters: Parameters, fits: Integers) -> Statistics:
        return passes.sufficient_statistics(self.events, parameters)

    def value(self, parameters: Parameters, fits: Integers) -> Floats:
        return passes.log_likelihood(self.events, parameters)

    def on_columns(self, columns: Integers) -> Self:
        return replace(self, events=self.events.on_columns(columns))


@dataclass(frozen=True)
class Windows:
    """Each fit reads its own rows, over a frozen background.

    The events that a fit leaves outside its window count as pure background.
    """

    events: Events
    ranges: Integers  # (fits, 2)
    n_outside: Floats  # (fits,)

    def statistics(self, parameters: Parameters, fits: Integers) -> Statistics:
        inside = passes.sufficient_statistics(self.events, parameters, self.ranges[fits])
        inside.counts[:, -1] += self.n_outside[fits]
        inside.log_likelihood[:] += self._outside(parameters, fits)
        return inside

    def value(self, parameters: Parameters, fits: Integers) -> Floats:
        inside = passes.log_likelihood(self.events, parameters, self.ranges[fits])
        return inside + self._outside(parameters, fits)

    def _outside(self, parameters: Parameters, fits: Integers) -> Floats:
        background_share = np.maximum(1 - parameters.proportions.sum(axis=1), 1e-16)
        return self.n_outside[fits] * np.log(background_share)
