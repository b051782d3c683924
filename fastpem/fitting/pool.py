"""Simulated and observed events together, such that without a signal the labels are random.

Weighted events are thinned to one weight per stratum. That weight is then a known function of the
variables, for observed events too, and so are the odds that an event is data.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.events.samples import Sample, effective_weights
from fastpem.fitting.evening import evened
from fastpem.fitting.rate import Rate
from fastpem.fitting.strata import (
    Stratum,
    clipping_ceiling,
    repeating_ceiling,
    rising_ceiling,
    stratify,
)
from fastpem.kernels.layout import ABSENT

# More simulated events than this would cost time and add little power.
_SIMULATED_PER_OBSERVED = 8
_ALWAYS_SIMULATED = 65_536
_FEWEST_SIMULATED = 10


@dataclass(frozen=True, eq=False)
class Splits:
    """Ways to label the pool, of which one is the observed and the others are toys."""

    labels: Flags  # (splits, events): True for data
    pulls: Floats  # (splits,): by how many standard deviations the data outnumber the expectation

    @staticmethod
    def join(batches: "list[Splits]") -> "Splits":
        return Splits(np.vstack([b.labels for b in batches]), np.hstack([b.pulls for b in batches]))

    @cached_property
    def n_data(self) -> Integers:
        return np.array([np.count_nonzero(row) for row in self.labels])


class _Layer(NamedTuple):
    """A stratum, and what its pooled events weigh in observed events."""

    stratum: Stratum
    simulated_weight: float
    data_weight: float


@dataclass(frozen=True, eq=False)
class Pool:
    events: Sample  # Unweighted.
    is_data: Flags
    strata: Integers  # Of each event.
    layers: list[_Layer]
    n_observed: int
    n_negative: float  # What the negative events that joined the data weigh.
    rate: Rate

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
        return int(np.count_nonzero(self.is_data))

    @property
    def observed(self) -> Splits:
        return Splits(self.is_data[None], np.array([self.rate.pull(self.n_observed)]))

    def toy(self, rng: np.random.Generator) -> Splits:
        """As many events as there are data, drawn as nature would without a signal.

        The labels say nothing about the total, so its pull is drawn apart from them.
        """
        labels = np.zeros(len(self.is_data), dtype=bool)
        for members, count in zip(self._members, self._data_counts(rng), strict=True):
            labels[members[rng.choice(len(members), count, replace=False, shuffle=False)]] = True
        return Splits(labels[None], rng.standard_normal(1) * (self.rate.n_counted > 0))

    def rate_prior(self, pulls: Floats) -> tuple[Floats, float]:
        """Each split's ln(expected / observed) of the events labelled data, and its precision."""
        if not self.rate.n_counted:
            return np.zeros(len(pulls)), 0.0
        share = self.n_observed / (self.n_observed + self.n_negative)
        step = share * math.sqrt(1 / self.n_observed + 1 / self.rate.n_counted)
        return (-step * pulls).clip(-20, 20), self.rate.n_counted / share**2

    def with_data(self, labels: Flags, added: Floats, rng: np.random.Generator) -> "Pool":
        """The pool in which the `labels` are the observed ones, and `added` events are data too."""
        parts = [(self.events.values, labels, self.strata)]
        for index, layer in enumerate(self.layers):
            rows = _thinned(layer.stratum.rows_of(added), 1 / layer.data_weight, rng)
            parts.append((added[rows], np.ones(len(rows), dtype=bool), np.full(len(rows), index)))
        values, is_data, strata = map(np.concatenate, zip(*parts, strict=True))
        return replace(
            self,
            events=replace(self.events, values=values),
            is_data=is_data,
            strata=strata,
            n_observed=self.n_observed + len(added),
        )

    @cached_property
    def _members(self) -> list[Integers]:
        return [np.flatnonzero(self.strata == index) for index in range(len(self.layers))]

    @cached_property
    def _sizes(self) -> Integers:
        return np.bincount(self.strata, minlength=len(self.layers))

    @cached_property
    def _stratum_odds(self) -> Floats:
        """Scaled such that the expected number of data events is the observed one."""
        odds = np.array([layer.simulated_weight / layer.data_weight for layer in self.layers])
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
        if len(self.layers) == 1:
            return np.array([self.n_data])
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


def pool_events(simulation: Sample, data: Floats, rate: Rate, rng: np.random.Generator) -> Pool:
    """Negative weights cannot be thinned, so their events change sides: the data and those
    together follow the positive weights."""
    weights = simulation.all_weights * (len(data) / simulation.effective_size)  # Observed events.
    lightest = len(data) / max(_SIMULATED_PER_OBSERVED * len(data), _ALWAYS_SIMULATED)
    all_strata = stratify(simulation.values, weights, lightest)
    weights = evened(simulation.values, weights, all_strata, lightest, rng)

    parts, layers = [], []
    for index, stratum in enumerate(all_strata):
        inside = weights[stratum.simulated]
        positive, negative = stratum.simulated[inside > 0], stratum.simulated[inside < 0]
        ceiling = rising_ceiling if stratum.rising else repeating_ceiling
        simulated_weight = max(ceiling(weights[positive]), lightest)
        # Never repeat an event among the data: its copies would look like a narrow signal.
        data_weight = max(clipping_ceiling(-weights[negative], weights[positive].sum()), 1.0)
        layers.append(_Layer(stratum, simulated_weight, data_weight))
        for source, rows, copies, is_data in (
            (simulation.values, positive, weights[positive] / simulated_weight, False),
            (simulation.values, negative, np.minimum(-weights[negative] / data_weight, 1), True),
            (data, stratum.rows_of(data), 1 / data_weight, True),
        ):
            kept = _thinned(rows, copies, rng)
            parts.append((source[kept], np.full(len(kept), is_data), np.full(len(kept), index)))

    order = rng.permutation(sum(len(part[0]) for part in parts))
    values, labels, strata = (np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True))
    _match_precision(values, simulation.values, data)
    n_simulated = np.count_nonzero(~labels)
    if n_simulated < _FEWEST_SIMULATED or not labels.any():
        raise ValueError(
            f"The simulation is too thin for a search: it is worth {n_simulated} events of equal "
            f"weight, and at least {_FEWEST_SIMULATED} are needed. Simulate more events, or look "
            "for outliers among the weights."
        )
    events = replace(simulation, values=values, weights=ABSENT)
    return Pool(events, labels, strata, layers, len(data), -weights.clip(max=0).sum(), rate)


def _thinned(rows: Integers, copies: Floats | float, rng: np.random.Generator) -> Integers:
    """Each row as often as `copies` says, on average."""
    return rows.repeat((copies + rng.random(len(rows))).astype(np.intp))


def _match_precision(pooled: Floats, *samples: Floats) -> None:
    """Round to float32 the variables that one sample holds in float32.

    Else a tied value such as 0.1 would be two values, one of which is all data.
    """
    with np.errstate(over="ignore"):
        for index, column in enumerate(pooled.T):
            if any(
                (sample[:, index].astype(np.float32) == sample[:, index]).all()
                for sample in samples
            ):
                rounded = column.astype(np.float32)
                column[:] = np.where(np.isfinite(rounded), rounded, column)
