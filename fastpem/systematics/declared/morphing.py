"""The simulation at given values of the nuisance parameters of its variations.

At ±1 it is a variation's own sample. On the way, ratios of weights are raised to a power, and
events move along straight lines. Ratios multiply and moves add, so variations act together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.samples import Sample
from fastpem.systematics.declared.transport import Transport
from fastpem.systematics.declared.variations import Side, Variation


class Morph(NamedTuple):
    """The nominal events, changed. The weights sum to the total over the nominal one."""

    values: Floats  # Rounded variables may have left their grid.
    weights: Floats


class Morpher:
    def __init__(
        self, nominal: Sample, variations: Sequence[Variation], rng: np.random.Generator
    ) -> None:
        self.nominal, self.variations, self._shares = nominal, variations, nominal.shares
        targets = {
            (index, sign): side.sample
            for index, variation in enumerate(variations)
            for sign, side in zip((1, -1), variation.sides, strict=False)
            if not side.reweights
        }
        self.transport = Transport(nominal, targets, rng)

    def at(self, pulls: Floats) -> Morph:
        morph = Morph(self.nominal.values, self._shares)
        for index in np.flatnonzero(pulls).tolist():
            morph = self.changed(morph, index, 0.0, pulls[index])
        return morph

    def changed(self, morph: Morph, index: int, old: float, new: float | Floats) -> Morph:
        """The morph with one parameter changed. Each event may have its own `new` value."""
        values, weights = morph
        for sign, side in zip((1, -1), self.variations[index].sides, strict=False):
            start, end = max(sign * old, 0.0), np.maximum(sign * new, 0.0)
            if not (start or np.any(end)):
                continue
            if side.reweights:
                weights = self._reweighted(weights, side, start, end)
            else:
                values = values + self.transport.shifts((index, sign), end)
                if start:
                    values -= self.transport.shifts((index, sign), start)
                weights = weights * side.rate_ratio ** (end - start)
        return Morph(values, weights)

    def _reweighted(self, weights: Floats, side: Side, start: float, end: Floats | float) -> Floats:
        nominal, varied = self._shares, side.sample.shares * side.rate_ratio
        alike = varied * nominal > 0  # Else the ratio has no powers, and the change is linear.
        logs = np.log(np.divide(varied, nominal, out=np.ones(len(nominal)), where=alike))
        within = np.minimum(end, 1) - min(start, 1)
        # Past the variation, an outlier among the ratios must not grow without bound.
        weights = weights * np.exp(within * logs + (end - start - within) * logs.clip(-1, 1))
        return weights + ~alike * within * (varied - nominal)
