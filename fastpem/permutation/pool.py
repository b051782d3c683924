"""The pool: simulated and observed events, such that without a signal their labels are random.

Weighted events are thinned to one weight in each stratum. That weight is then a known function of
the variables, for observed events too, and so are the odds that an event is data.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.em.expected_count import Rate
from fastpem.events.samples import Sample, effective_weights
from fastpem.events.sampling import EVEN_SHARE
from fastpem.kernels.layout import ABSENT
from fastpem.kernels.relabelling import chosen
from fastpem.permutation.ceilings import (
    LIGHTEST,
    clipping_ceiling,
    covering_ceiling,
    repeating_ceiling,
)
from fastpem.permutation.cell_resampling import resampled
from fastpem.permutation.neighbours import pooling_order
from fastpem.permutation.strata import Strata, beyond_a_gap, stratify

# More simulated events than this would cost time and add little power.
_SIMULATED_PER_OBSERVED = 8
_ALWAYS_SIMULATED = 65_536
_FEWEST_SIMULATED = 10


@dataclass(frozen=True, eq=False)
class Labellings:
    """Ways to label the pool, of which one is the observed and the others are toys."""

    labels: Flags  # (labellings, events): True for data
    pulls: Floats  # (labellings,): the data's number less its expectation, in standard deviations
    n_missing: int = 0  # The data that dips lack. They count toward the total, as they do in toys.

    @staticmethod
    def join(batches: list[Labellings]) -> Labellings:
        return Labellings(
            np.vstack([b.labels for b in batches]), np.hstack([b.pulls for b in batches])
        )

    @cached_property
    def n_data(self) -> Integers:
        return np.array([np.count_nonzero(row) for row in self.labels]) + self.n_missing


@dataclass(frozen=True, eq=False)
class Pool:
    events: Sample  # Unweighted.
    is_data: Flags
    strata: Integers  # Of each event.
    partition: Strata
    # By stratum, what a pooled event stands for, in observed events.
    simulated_weights: Floats
    data_weights: Floats
    n_observed: int
    n_negative: float  # What the negative events that joined the data weigh.
    rate: Rate
    # (events, any): terms of the log-odds that were fitted to the labels. The first is constant.
    terms: np.ndarray = field(default_factory=lambda: np.empty((0, 0), dtype=np.float32))
    n_missing: int = 0  # See `Labellings`.

    @cached_property
    def sample(self) -> Sample:
        """The events, weighted by their chance of being data."""
        return replace(self.events, weights=effective_weights(self.chances))

    @cached_property
    def odds(self) -> Floats:
        return self._stratum_odds[self.strata]

    @cached_property
    def chances(self) -> Floats:
        return self.odds / (1 + self.odds)

    @cached_property
    def n_data(self) -> int:
        return int(np.count_nonzero(self.is_data)) + self.n_missing

    @cached_property
    def information(self) -> float:
        """What the labels tell of the log of the background's total: its Fisher information."""
        return float((self.chances * (1 - self.chances)).sum())

    @property
    def observed(self) -> Labellings:
        pull = self.rate.pull(self.n_observed + self.n_missing)
        return Labellings(self.is_data[None], np.array([pull]), self.n_missing)

    def fair_rows(self, most: int) -> slice:
        """Evenly spaced ones, since neighbours may follow one another."""
        return slice(None, None, math.ceil(len(self.is_data) / most))

    def toy(self, rng: np.random.Generator) -> Labellings:
        """As many events as there are data, drawn as nature would without a signal."""
        if len(self.partition) == 1:
            return Labellings(
                chosen(self.n_data, len(self.is_data), rng)[None], self.rate_pull(rng)
            )
        labels = np.zeros(len(self.is_data), dtype=bool)
        for members, count in zip(self._members, self._data_counts(rng), strict=True):
            if count:
                labels[members] = chosen(count, len(members), rng)
        return Labellings(labels[None], self.rate_pull(rng))

    def moved(self, toy: Labellings, share: float, rng: np.random.Generator) -> Labellings:
        """A toy that differs from this one in about a `share` of its data.

        The move is reversible under the distribution of toys. Here, pairs of a data event and
        another one swap labels by Metropolis's rule.
        """
        labels = toy.labels[0].copy()
        sides = np.flatnonzero(labels), np.flatnonzero(~labels)
        n_pairs = rng.binomial(min(map(len, sides)), share)
        old, new = (rng.choice(side, n_pairs, replace=False) for side in sides)
        swaps = rng.random(n_pairs) * self.odds[old] < self.odds[new]
        labels[old[swaps]], labels[new[swaps]] = False, True
        return Labellings(labels[None], drifted(toy.pulls, self.rate_pull(rng), share))

    def rate_pull(self, rng: np.random.Generator) -> Floats:
        """The labels say nothing about the total, so a toy's pull is drawn apart from them."""
        return rng.standard_normal(1) * (self.rate.n_counted > 0)

    def rate_prior(self, pulls: Floats) -> tuple[Floats, float]:
        """Each labelling's ln(expected / observed) of its data, and the precision of that."""
        if not self.rate.n_counted:
            return np.zeros(len(pulls)), 0.0
        share = self.n_observed / (self.n_observed + self.n_negative)
        step = share * math.sqrt(1 / self.n_observed + 1 / self.rate.n_counted)
        return (-step * pulls).clip(-20, 20), self.rate.n_counted / share**2

    def background_scales(self, labellings: Labellings) -> Floats:
        """Each labelling's likeliest total of background, over its number of data."""
        shortfalls, precision = self.rate_prior(labellings.pulls)
        return np.exp(shortfalls * precision / (precision + self.information))

    def with_data(self, labels: Flags, added: Floats, rng: np.random.Generator) -> Pool:
        """The pool in which the `labels` are the observed ones, and `added` events are data too."""
        pooled = self.events.values, self.strata, self.simulated_weights
        strata = _strata_of_data(added, self.partition, *pooled)
        rows = _thinned(1 / self.data_weights[strata], rng)
        return replace(
            self,
            events=replace(self.events, values=np.vstack([self.events.values, added[rows]])),
            is_data=np.append(labels, np.ones(len(rows), dtype=bool)),
            strata=np.append(self.strata, strata[rows]),
            n_observed=self.n_observed + len(added),
        )

    @cached_property
    def _members(self) -> list[Integers]:
        return _rows_by_stratum(self.strata, len(self.partition))

    @cached_property
    def _sizes(self) -> Integers:
        return np.bincount(self.strata, minlength=len(self.partition))

    @cached_property
    def _stratum_odds(self) -> Floats:
        """Scaled such that the expected number of data events is the observed one."""
        odds = self.simulated_weights / self.data_weights
        low, high = -50.0, 50.0
        for _ in range(64):
            middle = (low + high) / 2
            scaled = odds * math.exp(middle)
            too_few = self._sizes @ (scaled / (1 + scaled)) < self.n_data
            low, high = (middle, high) if too_few else (low, middle)
        return scaled

    def _data_counts(self, rng: np.random.Generator) -> Integers:
        """Binomial counts in the strata, given their sum.

        The stratum that varies most takes the rest, and accepts it by its relative probability.
        """
        chances = self._stratum_odds / (1 + self._stratum_odds)
        last, acceptance = self._last_stratum
        while True:
            counts = rng.binomial(self._sizes, chances)
            counts[last] += self.n_data - counts.sum()
            if 0 <= counts[last] < len(acceptance) and rng.random() < acceptance[counts[last]]:
                return counts

    @cached_property
    def _last_stratum(self) -> tuple[int, Floats]:
        odds = self._stratum_odds
        last = int((self._sizes * odds / (1 + odds) ** 2).argmax())
        counts = np.arange(self._sizes[last])
        steps = np.log(odds[last] * (self._sizes[last] - counts) / (counts + 1))
        log_probabilities = np.append(0.0, steps.cumsum())
        return last, np.exp(log_probabilities - log_probabilities.max())


def drifted(old: Floats, new: Floats, share: float) -> Floats:
    """Normal draws, of whose variance a `share` is new."""
    return math.sqrt(1 - share) * old + math.sqrt(share) * new


def pool_events(simulation: Sample, data: Floats, rate: Rate, rng: np.random.Generator) -> Pool:
    """Negative weights cannot be thinned, so their events change sides: the data and those
    together follow the positive weights."""
    weights = simulation.all_weights * (len(data) / simulation.effective_size)  # Observed events.
    partition = stratify(simulation.values, weights)
    simulated = partition.of(simulation.values)
    members = _rows_by_stratum(simulated, len(partition))
    n_tame = len(partition) - len(partition.balls)
    weights = resampled(simulation.values, weights, members[:n_tame], rng)

    ceilings = [_ceilings(weights[rows], repeating_ceiling) for rows in members[:n_tame]]
    for rows, wild in zip(members[n_tame:], partition.wild_rows, strict=True):
        # The ball of a heavier event may have taken this one's own.
        ceilings.append(_ceilings(weights[np.union1d(rows, wild)], covering_ceiling))
    simulated_weights, data_weights = np.transpose(ceilings)
    # Surplus events are dropped, but light strata keep some: they show where little is expected.
    n_kept = max(_SIMULATED_PER_OBSERVED * len(data), _ALWAYS_SIMULATED)
    most_thinning = max(len(weights) / (EVEN_SHARE * n_kept), 1)
    thinned = np.minimum(len(data) / n_kept, most_thinning * simulated_weights)
    simulated_weights = np.maximum(simulated_weights, thinned).clip(min=LIGHTEST)

    observed = _strata_of_data(data, partition, simulation.values, simulated, simulated_weights)
    as_data = np.minimum(-weights / data_weights[simulated], 1)
    from_simulation = _thinned(np.maximum(weights / simulated_weights[simulated], as_data), rng)
    from_data = _thinned(1 / data_weights[observed], rng)
    values = np.vstack([simulation.values.take(from_simulation, axis=0), data[from_data]])
    order = pooling_order(values, rng)
    values = values.take(order, axis=0)
    labels = np.append(weights[from_simulation] < 0, np.ones(len(from_data), dtype=bool))[order]
    strata = np.append(simulated[from_simulation], observed[from_data]).astype(np.uint16)[order]
    n_simulated = np.count_nonzero(~labels)
    if n_simulated < _FEWEST_SIMULATED or not labels.any():
        raise ValueError(
            f"The simulation is too thin for a search: it amounts to {n_simulated} events of equal "
            f"weight, and at least {_FEWEST_SIMULATED} are needed. Simulate more events, or look "
            "for outliers among the weights."
        )
    events = replace(simulation, values=values, weights=ABSENT)
    totals = len(data), -weights.clip(max=0).sum(), rate
    return Pool(events, labels, strata, partition, simulated_weights, data_weights, *totals)


def _strata_of_data(
    data: Floats, partition: Strata, known: Floats, known_strata: Integers, weights: Floats
) -> Integers:
    """Heavy weights at the simulation's edge say nothing of events past a gap, where it has ended.

    Those get the weight of the commonest stratum, as they would if all events weighed the same.
    """
    strata, commonest = partition.of(data), np.bincount(known_strata).argmax()
    if (is_heavier := weights[strata] > weights[commonest]).any():
        strata[is_heavier & beyond_a_gap(known, data)] = commonest
    return strata


def _ceilings(weights: Floats, of_positive: Callable[[Floats], float]) -> tuple[float, float]:
    """What a simulated and an observed event of a stratum stand for in the pool.

    No event is ever repeated among the data: its copies would look like a narrow signal.
    """
    positive, negative = weights[weights > 0], -weights[weights < 0]
    return of_positive(positive), max(clipping_ceiling(negative, positive.sum()), 1.0)


def _rows_by_stratum(strata: Integers, n_strata: int) -> list[Integers]:
    ends = np.bincount(strata, minlength=n_strata).cumsum()
    return np.split(strata.astype(np.uint16).argsort(kind="stable"), ends[:-1])


def _thinned(copies: Floats, rng: np.random.Generator) -> Integers:
    """Each row as often as `copies` says, on average."""
    return np.arange(len(copies)).repeat((copies + rng.random(len(copies))).astype(np.intp))
