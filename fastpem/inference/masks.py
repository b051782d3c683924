"""Samples without the events that `outside` masks."""

from dataclasses import replace

import numpy as np

from fastpem.bumps.scope import Scope, cut
from fastpem.events.matching.reconcile import Reconciled
from fastpem.systematics.declared.variations import Side, Variation


def masked(
    samples: Reconciled, variations: dict[str, Variation], scope: Scope
) -> tuple[Reconciled, dict[str, Variation], float]:
    """Both samples and the variations, and the share of the simulation that is left."""
    if not scope.outside:
        return samples, variations, 1.0
    simulation, share = cut(samples.simulation, scope)

    def of_side(side: Side) -> Side:
        sample, own = cut(side.sample, scope, "a variation")
        sample = replace(sample, values=simulation.values) if side.reweights else sample
        return replace(side, sample=sample, rate_ratio=side.rate_ratio * own / share)

    kept = np.flatnonzero(scope.keeps(samples.data, simulation.variables))
    rows = kept if samples.data_rows is None else samples.data_rows[kept]
    varied = {name: replace(v, sides=(*map(of_side, v.sides),)) for name, v in variations.items()}
    return (
        samples._replace(simulation=simulation, data=samples.data[kept], data_rows=rows),
        varied,
        share,
    )
