"""The samples that follow-ups of a search read, in that search's variables."""

from typing import Any

import numpy as np

from fastpem.background.fit import Background
from fastpem.events.chunks import Weighting
from fastpem.events.samples import Sample, WeightsLike
from fastpem.events.sampling import Budget, read_like
from fastpem.events.tables import EventsLike, open_table
from fastpem.systematics.variations import Variation, read_varied, vary_sample


def read_simulation_again(
    background: Background,
    simulation: EventsLike | Background,
    weights: WeightsLike,
    variations: dict[str, Any],
    rng: np.random.Generator,
) -> tuple[Sample, dict[str, Variation]]:
    """The simulation of a search's `background`, with the same column of weights by default."""
    earlier = background.simulation
    budget = Budget.by_memory(len(earlier.variables), rng)
    if isinstance(simulation, Background):
        if simulation.variables != earlier.variables:
            raise ValueError(
                f"The Background has the variables {list(simulation.variables)}, but the search "
                f"had {list(earlier.variables)}."
            )
        if weights is not None:
            raise ValueError("A Background already has its weights. Leave `weights` out.")
        sample = simulation.require_events()
        return sample, vary_sample(sample, variations, budget)
    weights = earlier.origin.weight_column if weights is None else weights
    if weights is None and earlier.origin.weight_sum is not None:
        raise ValueError("The search had an array of weights. Give it here too, as `weights=`.")
    table = open_table(simulation, "the simulation")
    columns = table.matching(earlier.names, len(earlier.variables))
    return read_varied(table, columns, weights, variations, budget)


def read_signal(background: Background, signal: EventsLike, weights: WeightsLike) -> Sample:
    """By default the signal is weighted by the simulation's column, if it has that too."""
    table, earlier = open_table(signal, "the signal"), background.simulation
    if weights is None and earlier.origin.weight_column in table.names:
        weights = earlier.origin.weight_column
    return read_like(table, earlier, [Weighting(weights, "`signal_weights`")])[0]
