"""The backgrounds between a simulation and its variations.

Two paths lead to a variation. *Mixing* takes a share of the events from it, as when a process has
another rate. *Sliding* moves the nominal events part of the way to its own, or raises its
weight ratios to a power, as when a calibration is off.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.samples import Sample, effective_weights
from fastpem.permutation.neighbours import neighbourly_order, ranks_of, systematic_counts
from fastpem.systematics.transport import Transport
from fastpem.systematics.variations import Variation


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
    def __init__(
        self, nominal: Sample, variations: Sequence[Variation], rng: np.random.Generator
    ) -> None:
        self.nominal, self.variations = nominal, variations
        targets = {index: v.sample for index, v in enumerate(variations) if not v.reweights}
        self._transport = Transport(nominal, targets, rng)

    def slid(self, amounts: Floats) -> tuple[Floats, Floats]:
        """The nominal events after sliding, and their weights, which sum to 1."""
        values, nominal = self._transport.moved(amounts), self.nominal.shares
        factors, terms = np.ones(len(values)), np.zeros(len(values))
        for amount, variation in zip(amounts, self.variations, strict=True):
            if amount and variation.reweights:
                varied = variation.sample.shares
                alike = varied * nominal > 0  # Else the ratio has no powers.
                factors[alike] *= (varied[alike] / nominal[alike]) ** amount
                terms += ~alike * amount * (varied - nominal)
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
        sizes = np.array([variation.sample.effective_size for variation in self.variations])
        noise = max(1 - strengths.sum(), 0) / np.sqrt(self.nominal.effective_size)
        return float(max(1.0, strengths.sum()) / (noise + (strengths / np.sqrt(sizes)).sum())) ** 2
