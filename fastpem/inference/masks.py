"""Samples without the events that `outside` masks."""

from dataclasses import replace

import numpy as np

from fastpem.bumps.scope import Scope
from fastpem.events.matching.reconcile import Reconciled
from fastpem.events.samples import Sample, effective_weights, require_events
from fastpem.systematics.declared.variations import Side, Variation


def cut(sample: Sample, scope: Scope, role: str = "the simulation") -> tuple[Sample, float]:
    """The events outside the mask, and their share of the weight."""
    if not scope.outside:
        return sample, 1.0
    rows = np.flatnonzero(scope.keeps(sample.values, sample.variables))
    require_events(len(rows), f"{role} outside the mask")
    weights = effective_weights(sample.all_weights[rows])
    kept = replace(sample, values=sample.values[rows], weights=weights, rows=sample.rows_at(rows))
    size = sample.origin.effective_size * kept.effective_size / sample.effective_size
    return replace(kept, origin=sample.origin._replace(effective_size=size)), float(
        sample.shares[rows].sum()
    )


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

    data = samples.data[scope.keeps(samples.data, simulation.variables)]
    varied = {name: replace(v, sides=(*map(of_side, v.sides),)) for name, v in variations.items()}
    return samples._replace(simulation=simulation, data=data), varied, share
