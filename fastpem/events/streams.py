"""Events that are too many for memory: the chunks that hold them, and a sample of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.chunks import Chunk, Chunks, Weighting
from fastpem.events.columns import Variable
from fastpem.events.samples import Origin, Sample, WeightsLike, effective_weights, require_events
from fastpem.events.sampling import Budget, Totals, fair_share
from fastpem.events.tables import Table
from fastpem.kernels.layout import ABSENT

_VALUES_IN_MEMORY = 2**24  # Events that are on disk are loaded if they take less than 128 MB.
_SAMPLED_VALUES = 2**21
_FEWEST_SAMPLED = 2**14


class Stream(NamedTuple):
    """All events, in chunks that only ever return sums."""

    chunks: Chunks
    unit: float  # The factor that makes the weights sum to the effective size.


def read_or_stream(
    table: Table,
    variables: Sequence[Variable],
    weights: WeightsLike,
    rng: np.random.Generator,
    executor: Any,
) -> tuple[Sample, Stream | None]:
    """All events and None or, if they are too many or on a cluster, a sample and their stream."""
    named = tuple(variables), table.is_by_position(variables)
    chunks = Chunks(table, variables, [Weighting(weights)] * (weights is not None), executor)
    n_events = chunks.n_events
    require_events(n_events, table.role)
    is_large = table.is_lazy and n_events * len(variables) > _VALUES_IN_MEMORY
    if not is_large and not chunks.is_remote:
        scaled = ABSENT
        if weights is not None:
            scaled = effective_weights(np.hstack(list(chunks.map(weights_of, weights_only=True))))
        origin = Origin(n_events, float(scaled.sum() if len(scaled) else n_events))
        return Sample(table.matrix(variables), scaled, *named, origin), None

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
    return Sample(values, drawn, *named, Origin(n_events, size)), Stream(chunks, unit)


def weights_of(chunk: Chunk) -> Floats:
    return chunk.weights.ravel()


def _extremes_of(chunk: Chunk) -> Floats:
    weights = weights_of(chunk)
    return _extremes(chunk.values if weights.all() else chunk.values[weights != 0])


def _extremes(values: Floats) -> Floats:
    """The events in which some variable is smallest or largest."""
    if not len(values):
        return values
    return values[np.unique([(column.argmin(), column.argmax()) for column in values.T])]
