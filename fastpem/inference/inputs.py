"""What a search and its follow-ups are given, read and checked."""

import math
from collections.abc import Sequence
from dataclasses import replace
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
from fastpem.events.tables import EventsLike, Table, open_table
from fastpem.inference.result import SearchResult
from fastpem.model.penalty import PenaltyChoice
from fastpem.model.transform import NormalScores, TransformName
from fastpem.systematics.declared.processes import (
    SimulationLike,
    Source,
    as_process,
    has_processes,
    open_sources,
    read_sources,
    sides_for,
)
from fastpem.systematics.declared.variations import (
    UpDown,
    Variation,
    VariationsLike,
    checked_variations,
    following,
    reweightings,
    sides_of,
    vary_sample,
)

# Twice what the pool and the background's fit take, since weights cost some more.
_SIMULATED_PER_OBSERVED = 16
_ALWAYS_SIMULATED = 2**19
_SAME_SUM = 1e-4  # Weights may have been stored to fewer digits since the search.


def modelling_of(
    simulation: object, covariance: str, transform: TransformName | None, penalty: PenaltyChoice
) -> Settings:
    """How the background is modelled: as the options say, or as a given Background was."""
    settings = Settings.checked(covariance, "auto" if transform is None else transform, penalty)
    if not isinstance(simulation, Background):
        return settings
    is_in_scores = all(isinstance(m, NormalScores) for m in simulation.transform.maps)
    if transform not in (None, simulation.settings.transform, "normal_scores" * is_in_scores):
        raise _already_fitted(simulation)
    return simulation.settings


def read_inputs(
    simulation: SimulationLike | Background,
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
        background, sources = None, open_sources(simulation, weights)
        chosen, left_out = _shared_variables(sources, [observed], variables, declared)
        names = None if sources[0].table.is_by_position(chosen) else chosen
        values = observed.matrix(observed.matching(names, len(chosen)))
        require_events(len(values), observed.role)
        sample, varied = read_sources(
            sources, [chosen] * len(sources), declared, budget_for(values)
        )
        sample = sample.without(left_out)
    samples = reconcile(sample, values)
    return samples, background if samples.simulation is sample else None, following(varied, samples)


def read_simulation_alone(
    simulation: SimulationLike | Background,
    variables: Sequence[Variable] | None,
    weights: WeightsLike,
    declared: dict[str, Any],
    rng: np.random.Generator,
) -> Sample:
    """The nominal simulation, where there are no data to choose the variables with."""
    if isinstance(simulation, Background):
        if variables is not None or weights is not None:
            raise _already_fitted(simulation)
        return simulation.require_events()
    sources = open_sources(simulation, weights)
    chosen, _ = _shared_variables(sources, [], variables, declared)
    return read_sources(sources, [chosen] * len(sources), {}, Budget.by_memory(len(chosen), rng))[0]


def _shared_variables(
    sources: list[Source],
    data: list[Table],
    variables: Sequence[Variable] | None,
    declared: dict[str, Any],
) -> tuple[tuple[Variable, ...], tuple[Variable, ...]]:
    """The variables of all processes, and the identifiers that are left out."""
    sides, chosen = sides_of(declared), []
    for name, table, weights, *_ in sources:
        own = sides if name is None else sides_for(name, sides, sources)
        others = [weighting.given for weighting in reweightings(own, table).values()]
        chosen.append(background_variables([table, *data], variables, weights, *others))
    shared = tuple(name for name in chosen[0][0] if all(name in own for own, _ in chosen))
    if not shared:
        raise ValueError("The processes and the data have no numeric column in common.")
    return shared, chosen[0][1]


def read_simulation_again(
    background: Background,
    simulation: SimulationLike | Background | None,
    weights: WeightsLike,
    variations: dict[str, Any],
    rng: np.random.Generator,
) -> tuple[Sample, dict[str, Variation]]:
    """The simulation of a search's `background`, with the same column of weights by default."""
    if simulation is None:
        raise ValueError("This search had a simulation. Pass it here too, and not None.")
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
    if weights is None and earlier.origin.weight_sum is not None and not has_processes(simulation):
        raise ValueError(
            "The search had processes or an array of weights. Give the same processes here, or "
            "that array as `weights=`."
        )
    sources = open_sources(simulation, weights)
    columns = [s.table.matching(earlier.names, len(earlier.variables)) for s in sources]
    return read_sources(sources, columns, variations, budget)


def require_same_simulation(background: Background, sample: Sample) -> None:
    """Other events or weights, such as a signal in the wrong place, would give a wrong answer."""
    earlier, origin = background.simulation.origin, sample.origin
    if origin.n_events != earlier.n_events:
        raise ValueError(
            f"The search had {earlier.n_events:,} simulated events, but `simulation` has "
            f"{origin.n_events:,}. Pass the same simulation, or search with this one first."
        )
    before, now = (own.weight_sum or own.n_events for own in (earlier, origin))
    if not math.isclose(before, now, rel_tol=_SAME_SUM):
        raise ValueError(
            f"The simulation's weights summed to {before:g} in the search, but to {now:g} here. "
            "Pass the same weights and scales, or search with these first."
        )


def require_same_data(result: SearchResult, n_given: int, n_kept: int) -> None:
    """A result of format 1 counts all events, and a later one leaves out copies and masks."""
    if result.n_observed not in (n_given, n_kept):
        raise ValueError(
            f"The search had {result.n_observed:,} observed events, but `data` has {n_kept:,}. "
            "Pass the same data, or search these first."
        )


def declared_columns(result: SearchResult) -> dict[str, Any]:
    columns = result.settings.variation_columns.items()
    return {name: UpDown(*own) if len(own) > 1 else own[0] for name, own in columns}


def variations_again(result: SearchResult, given: VariationsLike) -> dict[str, Any]:
    """All variations of a search: those that were columns, and the others as they are `given`."""
    declared = declared_columns(result) | checked_variations(given)
    if missing := [name for name in result.varied_outcomes if name not in declared]:
        raise ValueError(
            f"The search had the variations {missing}, and its background depends on them. Give "
            "them here too, as `variations=`."
        )
    return declared


def read_signal(
    background: Background, signal: EventsLike, weights: WeightsLike, role: str = "the signal"
) -> Sample:
    """By default the signal is weighted by the simulation's column, if it has that too."""
    process, earlier = as_process(signal), background.simulation
    if process.uncertainty:
        raise ValueError(f"The size of {role} is what is measured. Leave its `uncertainty` out.")
    table = open_table(process.events, role)
    weights = weights if process.weights is None else process.weights
    if weights is None and earlier.origin.weight_column in table.names:
        weights = earlier.origin.weight_column
    sample = read_like(table, earlier, [Weighting(weights, "`signal_weights`")])[0]
    total = process.scale * (sample.origin.weight_sum or sample.origin.n_events)
    return replace(sample, origin=sample.origin._replace(weight_sum=float(total)))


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
