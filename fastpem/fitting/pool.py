"""Simulated and observed events together, such that without a signal the labels are random.

Weighted events are thinned to one weight per stratum. That weight is then a known function of the
variables, for observed events too, and so are the odds that an event is data.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.events.samples import Sample, effective_weights
from fastpem.fitting.strata import clipping_ceiling, repeating_ceiling, rising_ceiling, stratify

# More simulated events than this would cost time and add little power.
_SIMULATED_PER_OBSERVED = 8
_ALWAYS_SIMULATED = 65_536
_FEWEST_SIMULATED = 10


@dataclass(frozen=True, eq=False)
class Pool:
    sample: Sample  # In random order, weighted by the chance of being data.
    is_data: Flags
    strata: Integers  # Of each event.
    stratum_odds: Floats  # Such that the expected number of data events is the observed one.

    @cached_property
    def odds(self) -> Floats:
        return self.stratum_odds[self.strata]

    @cached_property
    def chances(self) -> Floats:
        return self.odds / (1 + self.odds)

    @cached_property
    def n_data(self) -> int:
        return int(np.count_nonzero(self.is_data))

    def relabelled(self, rng: np.random.Generator) -> Flags:
        """A toy: as many events as there are data, drawn as nature would without a signal."""
        labels = np.zeros(len(self.is_data), dtype=bool)
        for members, count in zip(self._members, self._data_counts(rng), strict=True):
            labels[rng.choice(members, count, replace=False, shuffle=False)] = True
        return labels

    @cached_property
    def _members(self) -> list[Integers]:
        return [np.flatnonzero(self.strata == index) for index in range(len(self.stratum_odds))]

    def _data_counts(self, rng: np.random.Generator) -> Integers:
        """Binomial counts in the strata, given their sum."""
        sizes = [len(members) for members in self._members]
        if len(sizes) == 1:
            return np.array([self.n_data])
        chances = self.stratum_odds / (1 + self.stratum_odds)
        while True:
            counts = rng.binomial(sizes, chances, (128, len(sizes)))
            matches = np.flatnonzero(counts.sum(axis=1) == self.n_data)
            if len(matches):
                return counts[matches[0]]


def pool_events(simulation: Sample, data: Floats, rng: np.random.Generator) -> Pool:
    """Negative weights cannot be thinned, so their events change sides: the data and those
    together follow the positive weights."""
    weights = simulation.weights if len(simulation.weights) else np.ones(len(simulation.values))
    weights = weights * (len(data) / weights.sum())  # In observed events.
    lightest = len(data) / max(_SIMULATED_PER_OBSERVED * len(data), _ALWAYS_SIMULATED)

    parts, odds = [], []
    for index, stratum in enumerate(stratify(simulation.values, np.abs(weights), data, lightest)):
        inside = weights[stratum.simulated]
        positive, negative = stratum.simulated[inside > 0], stratum.simulated[inside < 0]
        ceiling = rising_ceiling if stratum.rising else repeating_ceiling
        simulated_weight = max(ceiling(weights[positive]), lightest)
        # Never repeat an event among the data: its copies would look like a narrow signal.
        data_weight = max(clipping_ceiling(-weights[negative], weights[positive].sum()), 1.0)
        odds.append(simulated_weight / data_weight)
        for source, rows, copies, is_data in (
            (simulation.values, positive, weights[positive] / simulated_weight, False),
            (simulation.values, negative, np.minimum(-weights[negative] / data_weight, 1), True),
            (data, stratum.observed, 1 / data_weight, True),
        ):
            kept = rows.repeat((copies + rng.random(len(rows))).astype(np.intp))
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
    stratum_odds = _balanced(np.array(odds), np.bincount(strata, minlength=len(odds)), labels.sum())
    chances = (stratum_odds / (1 + stratum_odds))[strata]
    sample = replace(simulation, values=values, weights=effective_weights(chances))
    return Pool(sample, labels, strata, stratum_odds)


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


def _balanced(odds: Floats, sizes: Integers, n_data: int) -> Floats:
    """The odds times the one factor at which `n_data` events are expected to be data."""
    low, high = -50.0, 50.0
    for _ in range(64):
        middle = (low + high) / 2
        scaled = odds * np.exp(middle)
        low, high = (middle, high) if sizes @ (scaled / (1 + scaled)) < n_data else (low, middle)
    return scaled
