"""The backgrounds between a simulation and its variations.

Two paths lead to a variation. *Mixing* takes a share of the events from it, as when a process has
another rate. *Sliding* moves the nominal events part of the way to its quantiles, or raises its
weight ratios to a power, as when a calibration is off.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.samples import Sample, effective_weights
from fastpem.events.variations import Variation
from fastpem.fitting.neighbours import neighbourly_order, ranks_of, systematic_counts
from fastpem.model.transform import NormalScores


class Morph(NamedTuple):
    """How far along each path a background is, from 0 to 1, for each variation."""

    mixed: Floats
    slid: Floats

    @property
    def shares(self) -> Floats:
        """Of the events, by variation. The rest are nominal ones."""
        return self.mixed / max(1.0, self.mixed.sum())

    @property
    def strengths(self) -> Floats:
        return self.shares + (1 - self.shares.sum()) * self.slid


class Morpher:
    def __init__(self, nominal: Sample, variations: Sequence[Variation]) -> None:
        self.nominal, self.variations = nominal, variations

    def slid(self, amounts: Floats) -> tuple[Floats, Floats]:
        """The nominal events after sliding, and their weights, which sum to 1."""
        values, nominal = self.nominal.values, self.nominal.shares
        factors, terms = np.ones(len(values)), np.zeros(len(values))
        for index in np.flatnonzero(amounts).tolist():
            amount, variation = amounts[index], self.variations[index]
            if variation.reweights:
                varied = variation.sample.shares
                alike = varied * nominal > 0  # Else the ratio has no powers.
                factors[alike] *= (varied[alike] / nominal[alike]) ** amount
                terms += ~alike * amount * (varied - nominal)
            else:
                values = values + amount * self._shifts(index)
        weights = nominal * factors + terms
        return values, weights / weights.sum()

    def _parts(self, morph: Morph) -> list[tuple[Floats, Floats]]:
        """The events and weights that each source contributes. All weights together sum to 1."""
        values, weights = self.slid(morph.slid)
        weights *= 1 - morph.shares.sum()
        parts = []
        for share, variation in zip(morph.shares, self.variations, strict=True):
            if variation.reweights:
                weights += share * variation.sample.shares
            elif share:
                parts.append((variation.sample.values, share * variation.sample.shares))
        return [(values, weights), *parts] if weights.sum() > 1e-9 else parts

    def sample(self, morph: Morph, rng: np.random.Generator) -> Sample:
        """Events of the morphed background, no more than the noise of its sources allows.

        A variation is often the nominal events, shifted. Taking all of both would count each twice.
        """
        if not morph.strengths.any():
            return self.nominal
        parts = self._parts(morph)
        size = self._justified_size(morph)
        chances = np.concatenate(
            [np.full(len(w), min(1.0, size * (w @ w) / w.sum())) for _, w in parts]
        )
        values, weights = map(np.concatenate, zip(*parts, strict=True))
        if chances.min() < 1:
            order = neighbourly_order(ranks_of(values), rng)
            kept = order[systematic_counts(chances[order], rng) > 0]
            values, weights = values[kept], weights[kept] / chances[kept]
        return replace(self.nominal, values=values, weights=effective_weights(weights))

    def _justified_size(self, morph: Morph) -> float:
        """An effective size that holds however the samples' fluctuations are correlated."""
        others = np.array([not variation.reweights for variation in self.variations])
        strengths = morph.strengths * others
        if not strengths.any():
            return np.inf
        sizes = [variation.sample.effective_size for variation in self.variations]
        variance = max(1 - strengths.sum(), 0) / self.nominal.effective_size
        return max(1.0, strengths.sum()) / (variance + (strengths / sizes).sum())

    def _shifts(self, index: int) -> Floats:
        """From each nominal value to the variation's of the same quantile. Tied values stay."""
        shifts = np.empty(self.nominal.values.shape)
        for column, (start, end) in enumerate(zip(self._maps[-1], self._maps[index], strict=True)):
            values = self.nominal.values[:, column]
            moved = end.inverse(start.forward(values))
            shifts[:, column] = np.where(start.is_tied(values), 0.0, moved - values)
        return shifts

    @cached_property
    def _maps(self) -> list[list[NormalScores]]:
        """For each variation that has events of its own, and last for the nominal events."""
        samples = [None if v.reweights else v.sample for v in self.variations] + [self.nominal]
        return [
            [NormalScores.learn(x, sample.weights) for x in sample.values.T] if sample else []
            for sample in samples
        ]
