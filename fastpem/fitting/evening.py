"""Evens out weights among near neighbours, where thinning them one by one would cost power.

Negative weights cancel and heavy ones spread, within groups of a few events. What remains is
thinned in step with the groups, which adds next to no noise, to the one weight at which it is as
noisy as the weighted events were.
"""

import numpy as np

from fastpem.arrays import Flags, Floats
from fastpem.fitting.independence import wave_products
from fastpem.fitting.neighbours import neighbourly_order, ranks_of, systematic_counts
from fastpem.fitting.strata import Stratum, repeating_ceiling

_GROUP = 8
_NEIGHBOURHOOD = 256  # Events: the fewest that tell how much of the weight cancels.
_EFFECTIVE_NEIGHBOURS = 64
_MOST_DILUTION = 12.0  # The sum of |w| over that of w.
_LEAST_GAIN = 1.05  # In the variance of data less simulation.
_SAFETY = 1.2  # The noise of the weights is estimated, and varies within a stratum.
_LARGEST_CHANGE = 0.8  # Standard deviations of data less simulation.


def evened(
    values: Floats,
    weights: Floats,
    strata: list[Stratum],
    lightest: float,
    rng: np.random.Generator,
) -> Floats:
    """New `weights`, in observed events; or the old, if the change would show in the data.

    It shows where the weights depend on many variables, in which no neighbour is near.
    """
    rows = [s.simulated for s in strata if not s.rising and _may_gain(weights[s.simulated])]
    if not rows:
        return weights
    ranks = ranks_of(values)
    averaged, thinned = weights.copy(), weights.copy()
    for members in rows:
        members = members[neighbourly_order(ranks[members], rng)]
        chosen, unit = _choose(weights[members], lightest)
        members = members[chosen]
        if len(members):
            averaged[members] = _averaged(weights[members])
            counts = systematic_counts(averaged[members].clip(min=0) / unit, rng)
            thinned[members] = unit * counts + averaged[members].clip(max=0)
    sizes = np.abs(weights) * weights.sum() / np.abs(weights).sum()
    changes, noise = wave_products(ranks, averaged - weights, sizes)
    noise *= 1 + (weights**2).sum() / weights.sum()
    return thinned if (changes**2 <= _LARGEST_CHANGE**2 * noise).all() else weights


def _may_gain(weights: Floats) -> bool:
    if len(weights) < _NEIGHBOURHOOD or weights.sum() <= 0:
        return False
    positive = weights[weights > 0]
    now = (1 + repeating_ceiling(positive)) * positive.sum() / weights.sum()
    return bool(now > _LEAST_GAIN * (1 + _SAFETY * (weights**2).sum() / np.abs(weights).sum()))


def _choose(weights: Floats, lightest: float) -> tuple[Flags, float]:
    """The events to even out and their new weight, such that the least variance remains.

    The more a neighbourhood cancels, the heavier its events must be to carry its noise.
    """
    effective_size = weights.sum() ** 2 / (weights**2).sum()
    n_hoods = max(
        1, int(min(len(weights) / _NEIGHBOURHOOD, effective_size / _EFFECTIVE_NEIGHBOURS))
    )
    hoods = np.arange(len(weights)) * n_hoods // len(weights)
    net, gross = np.bincount(hoods, weights), np.bincount(hoods, np.abs(weights))
    dilutions = gross / np.maximum(net, 1e-9 * gross)
    order = dilutions.argsort()
    units = (weights**2).sum() / gross.sum() * np.maximum(dilutions[order], _SAFETY)
    ceiling = max(repeating_ceiling(weights[weights > 0]), lightest)
    negative = (gross - net)[order] / (2 * net.sum())
    left_alone = np.append(np.full(n_hoods - 1, ceiling), lightest)
    variances = (1 + np.maximum(units, left_alone)) * (1 + negative.sum() - negative.cumsum())
    variances[dilutions[order] > _MOST_DILUTION] = np.inf
    best = variances.argmin()
    pays = _LEAST_GAIN * variances[best] < (1 + ceiling) * (1 + negative.sum())
    return pays & (dilutions <= dilutions[order[best]])[hoods], float(units[best])


def _averaged(weights: Floats) -> Floats:
    """Each group's sum, shared equally among its events of the same sign."""
    groups = np.arange(len(weights)) // _GROUP
    net = np.bincount(groups, weights)[groups]
    claims = weights * net > 0
    return net * claims / np.maximum(np.bincount(groups, claims), 1)[groups]
