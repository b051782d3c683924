"""`search`: is there an excess, where, in which variables, and how surprising is it?"""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from fastpem.arrays import Floats, RandomSource
from fastpem.background.fit import Background, Settings, background_variables
from fastpem.em.rate import ExpectedLike, checked_expectation
from fastpem.events.columns import Variable
from fastpem.events.matching.reconcile import reconcile
from fastpem.events.samples import WeightsLike, require_events
from fastpem.events.sampling import Budget, read_values
from fastpem.events.tables import EventsLike, open_table
from fastpem.inference.comparison import THINNING, TOYS, Comparison, stream
from fastpem.inference.fingerprint import fingerprint
from fastpem.inference.result import SearchResult, SearchSettings
from fastpem.inference.running import ToyRun, require_executor
from fastpem.inference.toys import Toys
from fastpem.inference.variations import compare_varied, outcome_of
from fastpem.interrupts import one_interrupt
from fastpem.model.forms import FormName
from fastpem.model.penalty import PenaltyChoice
from fastpem.model.transform import TransformName
from fastpem.systematics.variations import (
    VariationsLike,
    checked_variations,
    following,
    read_varied,
    require_plausible,
    reweightings,
    vary_sample,
)

MOST_TOYS = 10**9

# Twice what the pool and the background's fit take, since weights cost some more.
_SIMULATED_PER_OBSERVED = 16
_ALWAYS_SIMULATED = 2**19


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during the toys. `result` has those that were finished."""

    def __init__(self, result: SearchResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return (
            f"Stopped after {len(self.result.toys):,} toys. They are in this exception's `result`, "
            "which at a prompt is `sys.last_value.result`."
        )


def search(
    simulation: EventsLike | Background,
    data: EventsLike,
    *,
    variables: Sequence[Variable] | None = None,
    weights: WeightsLike = None,
    expected_background: ExpectedLike = None,
    variations: VariationsLike = None,
    covariance: FormName = "full",
    transform: TransformName | None = None,
    penalty: PenaltyChoice = "auto",
    n_toys: int = 1000,
    first_toy: int | None = None,
    executor: Any = None,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> SearchResult:
    """Look for an excess in the data over simulated background events.

    The samples are (events, variables) arrays, or tables matched by column name. `weights` are the
    simulation's. Only shapes are compared, unless `expected_background` gives a count or
    (count, sd). `variations` maps names to other weights or samples, and what they can explain is
    no excess. The `transform` is by default "normal_scores", or that of a given Background.

    Up to `n_toys` toys repeat the search on events without a signal. They stop early once it is
    plain that nothing is there, unless `first_toy` makes the run a shard for `merge`. They run on
    `executor`, if one of `concurrent.futures` or a Dask client is given.
    """
    modelling = Settings.checked(
        covariance, "normal_scores" if transform is None else transform, penalty
    )
    expectation = checked_expectation(expected_background)
    first = whole_number(0 if first_toy is None else first_toy, "first_toy", 0, 10**15)
    numbers = range(first, first + whole_number(n_toys, "n_toys", 0, MOST_TOYS))
    require_executor(executor)
    seed = (
        int(rng) if isinstance(rng, Integral) else int(np.random.default_rng(rng).integers(2**63))
    )
    declared, observed = checked_variations(variations), open_table(data, "the data")

    def budget_for(values: Floats) -> Budget:
        n_events = max(_SIMULATED_PER_OBSERVED * len(values), _ALWAYS_SIMULATED)
        return Budget(n_events, stream(seed, THINNING), executor)

    if isinstance(simulation, Background):
        _check_unused(simulation, variables, weights, transform)
        fitted, sample, modelling = simulation, simulation.require_events(), simulation.settings
        values = read_values(observed, sample)
        varied = vary_sample(sample, declared, budget_for(values))
    else:
        fitted, table = None, open_table(simulation, "the simulation")
        other_weights = [weighting.given for weighting in reweightings(declared, table).values()]
        chosen, left_out = background_variables(
            [table, observed], variables, weights, *other_weights
        )
        names = None if table.is_by_position(chosen) else chosen
        values = observed.matrix(observed.matching(names, len(chosen)))
        require_events(len(values), observed.role)
        sample, varied = read_varied(table, chosen, weights, declared, budget_for(values))
        sample = sample.without(left_out)
    require_plausible(varied, has_rate=expectation is not None)

    samples = reconcile(sample, values)
    fitted = fitted if samples.simulation is sample else None
    sample, values, varied = samples.simulation, samples.data, following(varied, samples)

    columns = {n: c for n, c in declared.items() if isinstance(c, str) and varied[n].reweights}
    settings = SearchSettings(covariance, penalty, expectation, columns)
    nominal = Comparison(sample, values, modelling, settings, seed, progress, fitted)
    nominal_outcome = outcome_of(nominal)
    best, outcomes = compare_varied(nominal, varied)
    # Any allowed background that explains the excess takes the discovery away.
    statistics = [best.statistic, nominal.statistic, *(o.statistic for o in outcomes.values())]
    untested = SearchResult(
        min(statistics),
        *Toys.none(),
        seed,
        len(values),
        replace(
            best.signal, adjustments=samples.with_wild(nominal.finder.pool.partition.wild_rows)
        ),
        settings,
        nominal_outcome,
        outcomes,
        fingerprint(nominal, varied),
    )
    run = ToyRun(best.finder, stream(seed, TOYS))
    stop_at = max(statistics) if first_toy is None else None
    with one_interrupt():
        try:
            return untested.with_toys(run.run(numbers, stop_at, executor, progress))
        except KeyboardInterrupt:
            raise Interrupted(untested.with_toys(run.finished())) from None


def whole_number(given: object, name: str, least: int, most: int) -> int:
    if not isinstance(given, Integral) or not least <= int(given) <= most:
        raise ValueError(
            f"`{name}` must be a whole number of at least {least} and at most {most:,}, "
            f"not {given!r}."
        )
    return int(given)


def _check_unused(
    background: Background, variables: object, weights: object, transform: TransformName | None
) -> None:
    changes_transform = transform not in (None, background.settings.transform)
    if variables is not None or weights is not None or changes_transform:
        raise ValueError(
            "A Background already has its variables, weights and transform, which is "
            f'"{background.settings.transform}". Give them to fit_background, and not to search.'
        )
