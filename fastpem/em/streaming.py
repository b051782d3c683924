"""All the events of a fit: in memory, or in chunks that only ever return sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.em.likelihood import OneSample, Restrictable
from fastpem.events.chunks import Chunk, Chunks, Weighting
from fastpem.events.columns import Variable
from fastpem.events.samples import Sample, WeightsLike, effective_weights, require_events
from fastpem.events.sampling import Budget, Totals, fair_share
from fastpem.events.spread import average_powers, sum_of_powers
from fastpem.events.tables import Table
from fastpem.kernels.em import passes
from fastpem.kernels.em.passes import Statistics
from fastpem.kernels.layout import ABSENT, Events, Parameters

_VALUES_IN_MEMORY = 2**24  # Events that are on disk are loaded if they are fewer: 128 MB.
_SAMPLED_VALUES = 2**21
_FEWEST_SAMPLED = 2**14


@dataclass(frozen=True, eq=False)
class Population:
    """Events in memory. `sample` stands for them in all but the likelihood and the moments."""

    sample: Sample
    n_events: int
    effective_size: float

    def likelihood(self, scaled: Events) -> Restrictable:
        """Of all events, standardised as the sample's are in `scaled`."""
        return OneSample(scaled)

    def average(self, origin: Floats, power: int) -> Floats:
        return average_powers(self.sample, origin, power)


@dataclass(frozen=True, eq=False)
class _ChunkedPopulation(Population):
    chunks: Chunks
    unit: float  # What makes the weights sum to the effective size.

    def likelihood(self, scaled: Events) -> Restrictable:
        frame = scaled._replace(values=np.empty((0, 0)), weights=ABSENT)
        return _Chunked(self.chunks, frame, self.unit)

    def average(self, origin: Floats, power: int) -> Floats:
        sums = self.chunks.map(_powers_of, origin, power)
        return np.sum(list(sums), axis=0) * self.unit / self.effective_size


def read_population(
    table: Table,
    variables: Sequence[Variable],
    weights: WeightsLike,
    rng: np.random.Generator,
    executor: Any,
) -> Population:
    by_position = table.is_by_position(variables)
    chunks = Chunks(table, variables, [Weighting(weights)] * (weights is not None), executor)
    n_events = chunks.n_events
    require_events(n_events, table.role)
    is_large = table.is_lazy and n_events * len(variables) > _VALUES_IN_MEMORY
    if not is_large and not chunks.is_remote:
        scaled = ABSENT
        if weights is not None:
            scaled = effective_weights(np.hstack(list(chunks.map(_weights_of, weights_only=True))))
        sample = Sample(table.matrix(variables), scaled, tuple(variables), by_position)
        return Population(sample, n_events, sample.effective_size)

    chunks.keep()
    totals = Totals.of(chunks)
    size, unit = float(n_events), 1.0
    if weights is not None:
        size = float(totals.net[0] / totals.norms[0]) ** 2
        unit = size / float(totals.net[0])
    n_sampled = max(_SAMPLED_VALUES // len(variables), _FEWEST_SAMPLED)
    budget = Budget(n_sampled, np.random.SeedSequence(rng.integers(2**63)))
    values, (drawn,), _ = fair_share(chunks, totals, weights is None, budget)
    if len(values) < n_events:  # Starts must meet the outliers, and a rare value is no constant.
        extremes = _extremes(np.vstack(list(chunks.map(_extremes_of))))
        values = np.vstack([values, extremes])
        drawn = np.append(drawn, np.full(len(extremes), np.median(np.abs(drawn))))
    drawn = effective_weights(drawn) if len(drawn) else ABSENT
    sample = Sample(values, drawn, tuple(variables), by_position)
    return _ChunkedPopulation(sample, n_events, size, chunks, unit)


@dataclass(frozen=True)
class _Chunked:
    """The likelihood of chunks. `frame` has no events, but says how to read them."""

    chunks: Chunks
    frame: Events
    unit: float

    def statistics(self, parameters: Parameters, fits: Integers) -> Statistics:
        sums = self.chunks.map(_pass_over, passes.sufficient_statistics, self.frame, parameters)
        totals = next(sums)
        for more in sums:
            totals = Statistics(*map(np.add, totals, more))
        return Statistics(*(self.unit * total for total in totals))

    def value(self, parameters: Parameters, fits: Integers) -> Floats:
        sums = self.chunks.map(_pass_over, passes.log_likelihood, self.frame, parameters)
        return self.unit * np.sum(list(sums), axis=0)

    def on_columns(self, columns: Integers) -> Self:
        return replace(self, frame=self.frame.on_columns(columns))


def _pass_over(chunk: Chunk, kernel: Any, frame: Events, parameters: Parameters) -> Any:
    return kernel(frame._replace(values=chunk.values, weights=_weights_of(chunk)), parameters)


def _weights_of(chunk: Chunk) -> Floats:
    return chunk.weights.ravel()


def _powers_of(chunk: Chunk, origin: Floats, power: int) -> Floats:
    return sum_of_powers(chunk.values, _weights_of(chunk), origin, power)


def _extremes_of(chunk: Chunk) -> Floats:
    weights = _weights_of(chunk)
    return _extremes(chunk.values if weights.all() else chunk.values[weights != 0])


def _extremes(values: Floats) -> Floats:
    """The events in which some variable is smallest or largest."""
    if not len(values):
        return values
    return values[np.unique([(column.argmin(), column.argmax()) for column in values.T])]
