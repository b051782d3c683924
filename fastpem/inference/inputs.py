"""What a search and its follow-ups are given, read and checked."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fastpem.arrays import Floats
from fastpem.background.fit import Background, Settings, background_variables
from fastpem.events.chunks import Weighting
from fastpem.events.columns import Variable
from fastpem.events.matching.reconcile import Reconciled, reconcile
from fastpem.events.samples import Sample, WeightsLike, require_events
from fastpem.events.sampling import Budget, read_like, read_values
from fastpem.events.tables import EventsLike, open_table
from fastpem.model.penalty import PenaltyChoice
from fastpem.model.transform import TransformName
from fastpem.systematics.variations import (
    Variation,
    VariationsLike,
    checked_variations,
    following,
    read_varied,
    reweightings,
    vary_sample,
)

# Twice what the pool and the background's fit take, since weights cost some more.
_SIMULATED_PER_OBSERVED = 16
_ALWAYS_SIMULATED = 2**19


def modelling_of(
    simulation: object, covariance: str, transform: TransformName | None, penalty: PenaltyChoice
) -> Settings:
    """How the background is modelled: as the options say, or as a given Background was."""
    settings = Settings.checked(
        covariance, "normal_scores" if transform is None else transform, penalty
    )
    if not isinstance(simulation, Background):
        return settings
    if transform not in (None, simulation.settings.transform):
        raise _already_fitted(simulation)
    return simulation.settings


def read_inputs(
    simulation: EventsLike | Background,
    data: EventsLike,
    variables: Sequence[Variable] | None,
    weights: WeightsLike,
    variations: VariationsLike,
    thinning: np.random.SeedSequence,
    executor: Any,
) -> tuple[Reconciled, Background | None, dict[str, Variation]]:
    """The two samples of a search, a given Background if it fits them, and the variations."""
    declared, observed = checked_variations(variations), open_table(data, "the data")

    def budget_for(values: Floats) -> Budget:
        n_events = max(_SIMULATED_PER_OBSERVED * len(values), _ALWAYS_SIMULATED)
        return Budget(n_events, thinning, executor)

    if isinstance(simulation, Background):
        if variables is not None or weights is not None:
            raise _already_fitted(simulation)
        background, sample = simulation, simulation.require_events()
        values = read_values(observed, sample)
        varied = vary_sample(sample, declared, budget_for(values))
    else:
        background, table = None, open_table(simulation, "the simulation")
        others = [weighting.given for weighting in reweightings(declared, table).values()]
        chosen, left_out = background_variables([table, observed], variables, weights, *others)
        names = None if table.is_by_position(chosen) else chosen
        values = observed.matrix(observed.matching(names, len(chosen)))
        require_events(len(values), observed.role)
        sample, varied = read_varied(table, chosen, weights, declared, budget_for(values))
        sample = sample.without(left_out)
    samples = reconcile(sample, values)
    return samples, background if samples.simulation is sample else None, following(varied, samples)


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


def whole_number(given: object, name: str, least: int, most: int) -> int:
    if not isinstance(given, Integral) or not least <= int(given) <= most:
        raise ValueError(
            f"`{name}` must be a whole number of at least {least} and at most {most:,}, "
            f"not {given!r}."
        )
    return int(given)


def _already_fitted(background: Background) -> ValueError:
    return ValueError(
        "A Background already has its variables, weights and transform, which is "
        f'"{background.settings.transform}". Give them to fit_background, and not to search.'
    )
