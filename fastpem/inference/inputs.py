"""The samples that follow-ups of a search read, in that search's variables."""

from dataclasses import replace

import numpy as np

from fastpem.events.samples import Sample, WeightsLike, read_like, with_weights
from fastpem.events.tables import EventsLike, Table
from fastpem.fitting.background import Background
from fastpem.inference.result import SearchResult


def read_simulation_again(
    result: SearchResult, simulation: EventsLike | Background, weights: WeightsLike
) -> tuple[Sample, Table | None]:
    """The simulation with the search's weights, unless others are given, and its table."""
    earlier = result.background.simulation
    if isinstance(simulation, Background):
        if simulation.variables != earlier.variables:
            raise ValueError(
                f"The Background has the variables {list(simulation.variables)}, but the search "
                f"had {list(earlier.variables)}."
            )
        return simulation.simulation, None
    table = Table(simulation, "the simulation")
    sample = read_like(table, earlier)
    weights = earlier.weight_column if weights is None else weights
    if weights is not None:
        return with_weights(sample, table, weights), table
    if earlier.weight_sum is None:
        return sample, table
    if not np.array_equal(sample.values, earlier.values) or result.varied_outcomes:
        raise ValueError("The search had an array of weights. Give it here too, as `weights=`.")
    return replace(sample, weights=earlier.weights, weight_sum=earlier.weight_sum), table


def read_signal(result: SearchResult, signal: EventsLike, weights: WeightsLike) -> Sample:
    """By default the signal is weighted by the simulation's column, if it has that too."""
    table, earlier = Table(signal, "the signal"), result.background.simulation
    if weights is None and earlier.weight_column in table.names:
        weights = earlier.weight_column
    sample = read_like(table, earlier)
    return sample if weights is None else with_weights(sample, table, weights, "`signal_weights`")
