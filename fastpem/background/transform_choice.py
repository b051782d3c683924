"""Which variables may be better left as they are, and only standardised.

Normal scores remove edges and long tails. But they squeeze the valleys of a background that is a
mixture of Gaussians, after which neither its clusters nor a signal between them are Gaussian.
"""

import numpy as np

from fastpem.arrays import Flags
from fastpem.background.independence import structured_variables
from fastpem.events.samples import Sample
from fastpem.events.scales import mean_and_deviation
from fastpem.kernels.layout import Events
from fastpem.model.transform import NormalScores, Standardization, Transform

_TAIL_SCORES = np.array([1.0, 1.75, 2.5])
# The outer step between the quantiles at those scores, over the inner one. It is 1 for a Gaussian,
# and under 0.3 at a hard edge.
_GAUSSIAN_TAIL = (0.45, 2.2)
_FARTHEST = 6.5  # In standard deviations.
_FEWEST_EVENTS = 100


def standardised(sample: Sample) -> Transform:
    return Transform(tuple(map(Standardization, *mean_and_deviation(sample), strict=True)))


def normal_scores(sample: Sample) -> Transform:
    return Transform(tuple(NormalScores.learn(x, sample.weights) for x in sample.values.T))


def partly_linear(scores: Transform, sample: Sample, few: Events) -> Transform | None:
    """The `scores`, but standardised in variables that depend on others and have Gaussian tails.

    It is None unless there are two of those. `few` is a subsample of the `sample`.
    """
    is_smooth = _has_gaussian_tails(scores)
    if is_smooth.sum() < 2 or sample.effective_size < _FEWEST_EVENTS:
        return None
    is_dependent = structured_variables(few._replace(values=scores.forward(few.values)))
    maps, weights = list(scores.maps), np.abs(sample.all_weights)
    for j in np.flatnonzero(is_smooth & is_dependent):
        values = sample.values[:, j]
        mean = np.average(values, weights=weights)
        deviation = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        if np.abs(values - mean).max() < _FARTHEST * deviation:
            maps[j] = Standardization(float(mean), float(deviation))
    n_linear = sum(isinstance(own, Standardization) for own in maps)
    return Transform(tuple(maps)) if n_linear > 1 else None


def _has_gaussian_tails(scores: Transform) -> Flags:
    """And no ties, on which a Gaussian would collapse."""
    p = len(scores.maps)
    quantiles = (scores.inverse(np.outer(side * _TAIL_SCORES, np.ones(p))) for side in (-1, 1))
    inner, outer = np.abs(np.diff([*quantiles], axis=1)).swapaxes(0, 1)
    is_tied = [isinstance(m, NormalScores) and (m.above > m.below).any() for m in scores.maps]
    low, high = _GAUSSIAN_TAIL
    return ((low * inner < outer) & (outer < high * inner)).all(axis=0) & ~np.array(is_tied)


def n_knots(transform: Transform) -> int:
    return sum(len(m.knots) if isinstance(m, NormalScores) else 2 for m in transform.maps)
