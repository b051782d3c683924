"""The record of a search."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr

from fastpem.arrays import Floats, Integers
from fastpem.background.fit import Background
from fastpem.background.goodness_of_fit import GoodnessOfFit
from fastpem.bumps.preparation import SignalModel
from fastpem.bumps.scope import Scope
from fastpem.counting.count import Count, significance_error
from fastpem.counting.splitting import Splitting
from fastpem.counting.tail import Extrapolation, Tail, extrapolate, fit_tail, log_labellings
from fastpem.counting.toys import Toys, significance
from fastpem.events.matching.reconcile import Adjustments
from fastpem.inference.agreement import Agreement, Departure
from fastpem.model.forms import FormName, form_named
from fastpem.model.penalty import PenaltyChoice
from fastpem.printing import Printable
from fastpem.signal.record import SignalFit
from fastpem.systematics.record import Correction, Difference, Nuisance

type Mismodelling = Literal["smooth"] | None


def checked_mismodelling(given: Mismodelling) -> Mismodelling:
    if not (given is None or (isinstance(given, str) and given == "smooth")):
        raise ValueError(f'`mismodelling` must be "smooth" or None, not {given!r}.')
    return given


@dataclass(frozen=True)
class SearchSettings:
    """The options of a search, but for those of its background."""

    covariance: FormName
    penalty: PenaltyChoice
    expected_background: tuple[float, float] | None
    variation_columns: dict[str, tuple[str, ...]]  # Of the variations that were declared by name.
    mismodelling: Mismodelling
    scope: Scope

    @property
    def signal_model(self) -> SignalModel:
        return SignalModel(form_named(self.covariance), self.penalty, self.scope)


class Outcome(NamedTuple):
    """Of the search over one background, which lies `strength` of the way to a variation."""

    strength: float
    n_simulated: float
    statistic: float
    n_signal: float


@dataclass(frozen=True)
class Effect:
    """What a search gives with its variations or without, and how much of one the data ask for."""

    strength: float
    p_value: float
    is_bound: bool
    n_signal: float
    n_simulated: float  # The effective size of that background.


@dataclass(frozen=True, eq=False, repr=False)
class SearchResult(Printable):
    """What a search found. The reference page describes each field."""

    statistic: float
    toys: Floats
    toy_numbers: Integers
    stopped_early: bool
    splitting: Splitting
    seed: int
    n_observed: int
    signal: SignalFit
    settings: SearchSettings
    nominal_outcome: Outcome
    varied_outcomes: dict[str, Outcome]
    nuisances: dict[str, Nuisance]
    correction: Correction
    departure: Departure
    fingerprint: str  # Of all that decides the result, but for the choice of toys.
    local_significance: float

    def __post_init__(self) -> None:
        self.toys.setflags(write=False)
        self.toy_numbers.setflags(write=False)

    @property
    def background(self) -> Background:
        return self.signal.background

    @property
    def adjustments(self) -> Adjustments:
        return self.signal.adjustments

    @property
    def goodness_of_fit(self) -> GoodnessOfFit:
        return self.background.goodness_of_fit

    @property
    def p_value(self) -> float:
        """The global p-value, counted from the toys or by splitting. NaN without either."""
        return self.count.estimate.p_value

    @property
    def significance(self) -> float:
        """The one-sided Z of the p-value, and at least 0."""
        return significance(self.p_value)

    @property
    def significance_error(self) -> float:
        """Its standard deviation from the toys' own randomness. NaN for a bound."""
        return significance_error(self.count.estimate)

    @property
    def is_bound(self) -> bool:
        """The data lie beyond the toys or beyond `max_sigma`, so the p-value is an upper bound."""
        return self.count.estimate.is_bound

    @property
    def local_p_value(self) -> float:
        return float(ndtr(-self.local_significance))

    @property
    def trials_factor(self) -> float:
        """The global p-value over the local one. NaN if the global one is only a bound."""
        return math.nan if self.is_bound else self.p_value / max(self.local_p_value, 1e-300)

    @cached_property
    def agreement(self) -> Agreement:
        """Whether the data follow the simulation as given, within the declared variations."""
        excesses = tuple(
            Difference.of_component(component, self.signal.selected_variables, self.n_observed)
            for component in self.signal.components
        )
        return self.departure.beside(self.count, excesses)

    @property
    def count(self) -> Count:
        toys = Toys(self.toys, self.toy_numbers, self.stopped_early)
        return Count(self.statistic, toys, self.splitting)

    @property
    def extrapolated_significance(self) -> float:
        """Z from a fit to the toys' tail, which is not a count. NaN if it is withheld."""
        return self._extrapolation.significance

    @property
    def extrapolation_error(self) -> float:
        return self._extrapolation.error

    @property
    def extrapolated_bound(self) -> float:
        """The Z that is exceeded, if the data lie beyond where that fit is trusted. Else NaN."""
        return self._extrapolation.bound

    @property
    def n_reached(self) -> int:
        """The number of toys that reached the data."""
        return self.count.n_reached

    @property
    def n_failed_toys(self) -> int:
        return int(np.isnan(self.toys).sum())

    @property
    def variations(self) -> dict[str, Effect]:
        return {name: self._effect(outcome) for name, outcome in self.varied_outcomes.items()}

    @property
    def without_variations(self) -> Effect:
        return self._effect(self.nominal_outcome)

    def with_counts(self, bump: Count, of_differences: Count) -> SearchResult:
        return replace(
            self,
            toys=bump.toys.statistics,
            toy_numbers=bump.toys.numbers,
            stopped_early=bump.toys.stopped_early,
            splitting=bump.splitting,
            departure=self.departure._replace(counted=of_differences),
        )

    @cached_property
    def tail(self) -> Tail | None:
        outcomes = (self.nominal_outcome, *self.varied_outcomes.values())
        n_simulated = min(outcome.n_simulated for outcome in outcomes)
        return fit_tail(self.toys, log_labellings(n_simulated, self.n_observed))

    @property
    def _extrapolation(self) -> Extrapolation:
        return extrapolate(self.tail, self.statistic)

    def _effect(self, outcome: Outcome) -> Effect:
        strength, n_simulated, statistic, n_signal = outcome
        p_value, is_bound, _ = self.count._replace(statistic=statistic).estimate
        return Effect(strength, p_value, is_bound, n_signal, n_simulated)


def merge(results: Iterable[SearchResult]) -> SearchResult:
    """One result with the toys of several `results` of the same search. No toy counts twice.

    Examples
    --------
    >>> import fastpem
    >>> samples = fastpem.datasets.dijets(2_000, 500, 0, rng=0)[:2]
    >>> shards = [fastpem.search(*samples, n_toys=5, first_toy=n, rng=1) for n in (0, 5)]
    >>> len(fastpem.merge(shards).toys)
    10
    """
    shards = [results] if isinstance(results, SearchResult) else list(results)
    return merge_named({f"Result {i}, counting from 0,": shard for i, shard in enumerate(shards)})


def merge_named(shards: dict[str, SearchResult]) -> SearchResult:
    if not shards:
        raise ValueError("`merge` needs at least one result, but got none.")
    first = next(iter(shards.values()))
    for name, shard in shards.items():
        require_result(shard, name)
        if shard.fingerprint != first.fingerprint:
            cause = "the events, the settings, the Background or the version of fastpem differ"
            if shard.seed != first.seed:
                cause = f"its seed is {shard.seed} and not {first.seed}"
            raise ValueError(
                f"{name} is of another search than the first: {cause}. Give every run the same "
                "input and seed, and its own first toy."
            )
    # Unlike CPUs may find other statistics. The least counts, whatever the order of the shards.
    ordered = sorted(shards.values(), key=lambda shard: shard.statistic)
    return ordered[0].with_counts(
        Count.join([shard.count for shard in ordered]),
        Count.join([shard.departure.counted for shard in ordered]),
    )


def require_result(result: object, what: str = "`result`") -> None:
    if not isinstance(result, SearchResult):
        raise ValueError(f"{what} must come from search, but is a {type(result).__name__}.")
