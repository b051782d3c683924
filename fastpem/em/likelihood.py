"""The E-step: where the EM loop meets events."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.em import passes
from fastpem.kernels.em.passes import Statistics
from fastpem.kernels.layout import Events, Parameters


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


@dataclass(frozen=True)
class TwoSamples:
    """The first components describe the simulation, and all of them the data.

    Proportions are shares of both samples together, for which the M-step is the usual one.
    """

    simulation: Events
    data: Events
    n_background: int

    @property
    def data_share(self) -> float:
        return self.data.total_weight / (self.data.total_weight + self.simulation.total_weight)

    def statistics(self, parameters: Parameters, fits: Integers) -> Statistics:
        background, everything = self.split(parameters)
        sums = passes.sufficient_statistics(self.data, everything)
        simulated = passes.sufficient_statistics(self.simulation, background)
        sums.log_likelihood[:] += simulated.log_likelihood
        for total, part in zip(sums[1:], simulated[1:], strict=True):
            total[:, : self.n_background] += part[:, : self.n_background]
        return sums

    def value(self, parameters: Parameters, fits: Integers) -> Floats:
        background, everything = self.split(parameters)
        simulated = passes.log_likelihood(self.simulation, background)
        return simulated + passes.log_likelihood(self.data, everything)

    def on_columns(self, columns: Integers) -> Self:
        return replace(
            self, simulation=self.simulation.on_columns(columns), data=self.data.on_columns(columns)
        )

    def split(self, parameters: Parameters) -> tuple[Parameters, Parameters]:
        """The mixtures of the simulation and of the data."""
        background = Parameters(*(array[:, : self.n_background] for array in parameters))
        shares = background.proportions / background.proportions.sum(axis=1, keepdims=True)
        signal = parameters.proportions[:, self.n_background :] / self.data_share
        rest = np.maximum(1 - signal.sum(axis=1, keepdims=True), 1e-12)
        return (
            background._replace(proportions=shares),
            parameters._replace(proportions=np.hstack([shares * rest, signal])),
        )
