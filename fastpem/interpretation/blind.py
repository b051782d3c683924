"""A search as it is planned, before anyone has looked at the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, cast

import numpy as np

from fastpem.arrays import Floats
from fastpem.background.fit import Background, learn_background
from fastpem.bumps.scope import RangesLike, Scope, cut
from fastpem.em.expected_count import ExpectedLike, checked_expectation
from fastpem.events.columns import Variable
from fastpem.events.samples import Sample, WeightsLike
from fastpem.events.subsamples import subsample
from fastpem.inference.inputs import modelling_of, read_simulation_alone
from fastpem.inference.result import (
    Mismodelling,
    SearchResult,
    SearchSettings,
    checked_mismodelling,
    require_result,
)
from fastpem.kernels.layout import Events
from fastpem.model.forms import FormName
from fastpem.model.penalty import PenaltyChoice
from fastpem.model.transform import TransformName, without_negatives
from fastpem.permutation.neighbours import neighbourly_order, ranks_of, systematic_counts
from fastpem.progress import progress_bar
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import VariationsLike, checked_variations
from fastpem.systematics.record import Correction

MOST_EXPECTED = 2e7

_MOST_DRAWN_FROM = 2**18


class SearchOptions(TypedDict, total=False):
    """Those options of `search` that say what it would do."""

    expected_background: ExpectedLike
    variables: Sequence[Variable] | None
    mismodelling: Mismodelling
    within: RangesLike
    outside: RangesLike
    min_width: RangesLike
    covariance: FormName
    transform: TransformName | None
    penalty: PenaltyChoice


@dataclass(frozen=True, eq=False)
class Blind:
    """What limits and injection scans need of a result, where there is none yet."""

    background: Background
    settings: SearchSettings
    n_expected: float  # Outside the masks.
    seed: int

    @property
    def n_observed(self) -> int:
        return max(round(self.n_expected), 2)

    @property
    def correction(self) -> Correction:
        return Correction.none(self.background.simulation)

    def typical_data(self, simulation: Sample, rng: np.random.Generator) -> Floats:
        """Simulated events that follow the simulation with far less noise than data would."""
        some = subsample(Events.plain(simulation.values, simulation.weights), _MOST_DRAWN_FROM, rng)
        order = neighbourly_order(ranks_of(some.values), rng)
        weights = without_negatives(some.weights[order]) if len(some.weights) else 0 * order + 1
        counts = systematic_counts(weights * (self.n_observed / weights.sum()), rng)
        return some.values[order.repeat(counts.astype(np.intp))]


def result_or_blind(
    result: SearchResult | None,
    simulation: SimulationLike | Background | None,
    weights: WeightsLike,
    variations: VariationsLike,
    options: SearchOptions,
    rng: np.random.Generator,
    progress: bool | None,
) -> SearchResult | Blind:
    if unknown := sorted(set(options) - SearchOptions.__optional_keys__):
        raise TypeError(f"Got an unexpected keyword argument {unknown[0]!r}.")
    if result is not None:
        require_result(result)
        if options:
            raise ValueError(
                f"`{next(iter(options))}` is an option for working blind, where `result` is None. "
                "A result brings its own."
            )
        return result
    if simulation is None or options.get("expected_background") is None:
        raise ValueError(
            "Without a result, give the simulation, and the number of background events that the "
            "data will have as `expected_background`."
        )
    count, deviation = _checked_expectation(options["expected_background"])
    covariance, penalty = options.get("covariance", "full"), options.get("penalty", "auto")
    modelling = modelling_of(simulation, covariance, options.get("transform"), penalty)
    scope = Scope.checked(options.get("within"), options.get("outside"), options.get("min_width"))
    mismodelling = checked_mismodelling(options.get("mismodelling", "smooth"))
    declared = checked_variations(variations)
    whole = read_simulation_alone(simulation, options.get("variables"), weights, declared, rng)
    scope.require_variables(whole.variables)
    sample, share = cut(whole, scope)
    scope.require_events(sample.values, sample.variables)
    background = simulation
    if not isinstance(background, Background) or sample is not whole:
        with progress_bar(progress, "Fitting the background", "passes") as bar:
            background = learn_background(sample, modelling, rng, bar.update, coarse=True)
    expectation = (share * count, share * deviation) if deviation < math.inf else None
    settings = SearchSettings(covariance, penalty, expectation, {}, mismodelling, scope)
    return Blind(background, settings, share * count, int(rng.integers(2**63)))


def _checked_expectation(given: Any) -> tuple[float, float]:
    """An infinite deviation stands for a search that will compare shapes alone."""
    is_free = np.shape(given) == (2,) and given[1] == math.inf
    expectation = checked_expectation((given[0], 0) if is_free else given)
    count, deviation = cast(tuple[float, float], expectation)  # Only None gives None.
    if count > MOST_EXPECTED:
        raise ValueError(
            f"`expected_background` is {count:g}, but working blind takes at most "
            f"{MOST_EXPECTED:g} events. Select fewer."
        )
    return count, math.inf if is_free else deviation
