"""Takes out of two samples what differs only by how they were stored: copies and precision."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.events.columns import Variable
from fastpem.events.matching.copies import originals
from fastpem.events.matching.grids import Tally
from fastpem.events.matching.precision import (
    NEAREST,
    Precision,
    Way,
    coarser_rounding,
    respelled,
    smeared,
)
from fastpem.events.samples import Sample, effective_weights

_UNEVEN = "the uneven steps of one sample"


@dataclass(frozen=True)
class Adjustments:
    """Where the input had to be interpreted. The reference page describes each field."""

    simulated_copies: int = 0
    observed_copies: int = 0
    precision: dict[Variable, str] = field(default_factory=dict)
    wild_weights: dict[int, float] = field(default_factory=dict)
    identifiers: tuple[Variable, ...] = ()


class Reconciled(NamedTuple):
    simulation: Sample
    data: Floats
    adjustments: Adjustments
    originals: Integers | None  # For each event of the given simulation, the first of its copies.
    ways: dict[int, Way]  # How each variable was rounded here.
    data_rows: Integers | None = None  # The user's row of each observed event, unless all are kept.

    def data_precision(self) -> Callable[[Sample], Sample]:
        """A function that rounds other simulated events, such as a signal, as the data were."""
        precisions = [Precision(x, self.ways.get(j, NEAREST)) for j, x in enumerate(self.data.T)]

        def rounded(sample: Sample) -> Sample:
            values = sample.values
            for j, (own, precision) in enumerate(zip(values.T, precisions, strict=True)):
                if (column := precision.rounded(own)) is not own:
                    values = _with_column(values, j, column)
            return replace(sample, values=values)

        return rounded

    def reweighted(self, sample: Sample) -> Sample:
        """The same changes to the given simulation under other weights."""
        return replace(_merged(sample, self.originals), values=self.simulation.values)

    def with_wild(self, places: list[int]) -> Adjustments:
        """The adjustments, and the user's rows and shares of these simulated events."""
        rows = self.simulation.rows_at(np.array(places, dtype=int)).tolist()
        wild = dict(zip(rows[::-1], self.simulation.shares[places[::-1]].tolist(), strict=True))
        return replace(self.adjustments, wild_weights=wild)


def reconcile(simulation: Sample, data: Floats) -> Reconciled:
    """What needs no change is returned as the very same object. Nothing here is random."""
    given, n_observed = simulation, len(data)
    precision: dict[Variable, str] = {}
    roundings, ways, n_tied = {}, {}, 0
    for j, name in enumerate(simulation.variables):
        columns = [simulation.values[:, j], data[:, j]]
        tallies = [Tally.of(column) for column in columns]
        if sum(len(tally.values) for tally in tallies) == sum(map(len, columns)):
            continue
        n_tied += 1
        if rounding := coarser_rounding(tallies):
            roundings[j], precision[name] = rounding, str(rounding.grid)
        elif (spelled := respelled(columns[1], *tallies[::-1])) is not None:
            data, precision[name] = _with_column(data, j, spelled), "the digits of the simulation"
        elif (smooth := smeared(columns[1], *tallies[::-1])) is not None:
            data, precision[name] = _with_column(data, j, smooth), _UNEVEN
        elif (smooth := smeared(columns[0], *tallies)) is not None:
            given = replace(given, values=_with_column(given.values, j, smooth))
            precision[name] = _UNEVEN

    # Copies go before rounding, which would make other events equal too.
    simulation, firsts, data_rows = given, None, None
    if n_tied == data.shape[1]:
        firsts = originals(given.values, data, len(given.values) * _equal_shares(data))
        simulation = _merged(given, firsts)
        observed = originals(data, simulation.values, len(data) * simulation.shares)
        if observed is not None:
            data = data[data_rows := np.unique(observed)]

    for j, rounding in roundings.items():
        columns = [simulation.values[:, j], data[:, j]]
        ways[j] = rounding.best_way(columns, [simulation.shares, _equal_shares(data)])
        rounded = rounding.applied(columns, ways[j])
        data = _with_column(data, j, rounded[1])
        if not np.array_equal(rounded[0], columns[0]):
            simulation = replace(simulation, values=_with_column(simulation.values, j, rounded[0]))

    n_copies = len(given.values) - len(simulation.values), n_observed - len(data)
    adjustments = Adjustments(*n_copies, precision, {}, given.origin.identifiers)
    return Reconciled(simulation, data, adjustments, firsts, ways, data_rows)


def _merged(sample: Sample, firsts: Integers | None) -> Sample:
    """Copies as one event of their summed weight."""
    if firsts is None:
        return sample
    kept, events = np.unique(firsts, return_inverse=True)
    weights = effective_weights(np.bincount(events, sample.all_weights).astype(float))
    merged = replace(sample, values=sample.values[kept], weights=weights, rows=sample.rows_at(kept))
    # The sample may be only some of the simulation, so the copies add to the noise of the whole.
    noise = 1 / sample.origin.effective_size + 1 / merged.effective_size - 1 / sample.effective_size
    size = 1 / noise if noise > 0 else merged.effective_size
    return replace(merged, origin=sample.origin._replace(effective_size=size))


def _equal_shares(values: Floats) -> Floats:
    return np.full(len(values), 1 / len(values))


def _with_column(values: Floats, index: int, column: Floats) -> Floats:
    """The user's array is never written to."""
    values = values.copy()
    values[:, index] = column
    return values
