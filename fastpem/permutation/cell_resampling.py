"""Cell resampling: near neighbours share their weights, where thinning alone would cost power.

Along an order in which neighbours follow one another, heavy weights spread and negative ones
cancel. The events are then thinned in step with that order, which adds next to no noise, to the one
weight at which they are as noisy as the weighted events were.
"""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.background.independence import wave_products
from fastpem.model.transform import without_negatives
from fastpem.permutation.ceilings import repeating_ceiling
from fastpem.permutation.neighbours import neighbourly_order, ranks_of, systematic_counts

_NEIGHBOURS = 8
_FEWEST_EVENTS = 256  # Of a stratum. Fewer would not tell how noisy their weights are.
_SAFETY = 1.1  # That noise is estimated, and varies within a stratum.
_LARGEST_CHANGE = 0.8  # Standard deviations of data less simulation.


def resampled(
    values: Floats, weights: Floats, strata: list[Integers], rng: np.random.Generator
) -> Floats:
    """New `weights`, in observed events; or the old, if the change would show in the data.

    It shows where the weights depend on many variables, in which no neighbour is near.
    """
    gaining = [(rows, unit) for rows in strata if (unit := _unit_if_better(weights[rows]))]
    if not gaining:
        return weights
    ranks = ranks_of(values)
    averaged, thinned = weights.copy(), weights.copy()
    for rows, unit in gaining:
        rows = rows[neighbourly_order(ranks[rows], rng)]
        groups = np.arange(len(rows)) // _NEIGHBOURS
        means = np.bincount(groups, weights[rows]) / np.bincount(groups)
        averaged[rows] = without_negatives(means[groups])
        thinned[rows] = unit * systematic_counts(averaged[rows] / unit, rng)
    sizes = np.abs(weights) * weights.sum() / np.abs(weights).sum()
    changes, noise = wave_products(ranks, averaged - weights, sizes)
    noise *= 1 + (weights**2).sum() / weights.sum()
    return thinned if (changes**2 <= _LARGEST_CHANGE**2 * noise).all() else weights


def _unit_if_better(weights: Floats) -> float | None:
    """The weight of resampled events, if data less simulation then varies less than without."""
    net, positive = weights.sum(), weights[weights > 0]
    if len(weights) < _FEWEST_EVENTS or net <= 0:
        return None
    dilution = positive.sum() / net
    # A difference of counts comes near zero more often than one count of the same variance.
    unit = (weights**2).sum() / net * (_SAFETY + 1 - 1 / dilution)
    return unit if _SAFETY * (1 + unit) < dilution * (1 + repeating_ceiling(positive)) else None
