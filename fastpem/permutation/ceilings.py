"""The one weight to which the events of a stratum are thinned. Weights are in observed events."""

import numpy as np

from fastpem.arrays import Floats, Integers

FEW = 12  # So many events are too few to tell where a weight is common, and where it is absent.
LIGHTEST = 1e-9  # Sums of the events' chances could not resolve less.

_SPILL = 0.01  # The variance that events above a ceiling may add, as a share.
_WILD = 5.0  # Times the heaviest weight that is not among the few heaviest.
_STEEPEST_TAIL = 0.6  # A Pareto shape. From 1/2 on, weights have no variance.
_CLIPPED_SIGMAS = 0.25
_FARTHEST = 1e5  # Times as many events as were simulated.


def wild_among(weights: Floats) -> Integers:
    """The few events that stand far above the rest, and would raise the ceiling of all."""
    if len(weights) <= FEW:
        return np.empty(0, dtype=np.intp)
    squares = weights**2
    rest = np.partition(squares, -FEW - 1)[:-FEW]
    return np.flatnonzero(squares > max(_WILD**2 * rest[-1], _SPILL * rest.sum()))


def repeating_ceiling(weights: Floats) -> float:
    """The weight to thin positive events to, if the few heavier ones are repeated.

    An event of weight w > c adds the variance w (w - c) to the c w of thinning. The data may also
    lie where the simulation has run out, so the largest weight is not the one that was drawn but
    the one to be expected.
    """
    if not len(weights) or weights.min() == weights.max():
        return float(weights.max(initial=0.0))
    largest = _expected_largest(weights)
    heaviest = np.append(largest, np.sort(weights)[::-1].clip(max=largest))
    sums, squares = heaviest.cumsum(), (heaviest**2).cumsum()
    return float((squares / (sums + _SPILL * sums[-1])).max())


def covering_ceiling(weights: Floats) -> float:
    """The weight to thin positive events to, if none may be repeated."""
    if len(weights) < 2:
        return float(weights.max(initial=0.0))
    return max(float(weights.max()), _expected_largest(weights))


def _expected_largest(weights: Floats) -> float:
    """From Hill's fit of a Pareto tail to the few heaviest events.

    Where those carry most of the weight, the tail is followed far beyond the last of them.
    """
    heaviest = np.sort(weights)[::-1][: FEW + 1]
    shape = min(np.log(heaviest[:-1] / heaviest[-1]).mean(), _STEEPEST_TAIL)
    share = heaviest.sum() / weights.sum()
    return float(heaviest[-1] * ((len(heaviest) - 1) * _FARTHEST**share) ** shape)


def clipping_ceiling(weights: Floats, n_expected: float) -> float:
    """The weight to thin negative events to, if heavier ones are clipped to it.

    What is clipped stays well below the noise of `n_expected` events of weight 1.
    """
    sums = np.sort(weights)[::-1].cumsum() - _CLIPPED_SIGMAS * np.sqrt(n_expected)
    return float((sums / np.arange(1, len(sums) + 1)).max(initial=0.0))
