"""A start from the poster's penalised fit in all variables.

A signal can be plain in many variables together, and yet lie in no box that stands out. So EM also
starts in all variables at once, and h1 and h2 leave those that the signal needs.
"""

import math

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.bumps.batches import best_of_each
from fastpem.bumps.pooled_clusters import SHARE, PooledClusters
from fastpem.em.constraints import Floor
from fastpem.em.likelihood import Windows
from fastpem.em.loop import Stopping, run_em
from fastpem.em.shrinkage import constraint_over
from fastpem.kernels.layout import Events, Parameters
from fastpem.model.forms import DIAGONAL
from fastpem.model.penalty import Penalty
from fastpem.permutation.pool import Labellings

_STRENGTH = 1.5  # In standard errors of a signal's means and variances.
_SHIFT = 2.5  # How far a start lies toward the data's mean, in scores.
_NARROWING = 0.4  # Of the variances, for the start at the centre.
_NARROWEST = 0.05
_FIT = Stopping(max_iter=8, tol=0.5)


def penalised_fits(
    clusters: PooledClusters, scores: Floats, chances: Floats, labellings: Labellings
) -> tuple[Parameters, Integers]:
    """For each labelling the better of two fits, and the labellings that have one.

    One starts toward the data's mean, and the other is narrow and at the centre.
    """
    rows = [np.flatnonzero(labels) for labels in labellings.labels]
    data, centre = [scores.take(own, axis=0) for own in rows], np.average(scores, 0, chances)
    shifts = np.array([own.mean(axis=0) for own in data]) - centre
    shifts *= _SHIFT / (np.linalg.norm(shifts, axis=1, keepdims=True) + 1e-300)
    means = centre + np.vstack([shifts, 0 * shifts])
    variances = np.repeat([1, _NARROWING], shifts.size).reshape(means.shape)
    start = Parameters(np.full((len(means), 1), SHARE), means[:, None], variances[:, None, None])

    labelling, bounds = np.tile(np.arange(len(rows)), 2), np.cumsum([0, *map(len, rows)])
    ranges = bounds[labelling[:, None] + (0, 1)]
    log_model = clusters.log_model.take(np.concatenate(rows))
    strength = _STRENGTH * math.sqrt(SHARE * chances.sum())
    floor, penalty = (
        Floor(np.full(len(centre), _NARROWEST**2)),
        Penalty(strength, strength / 2**0.5),
    )
    solutions = run_em(
        Windows(
            Events.plain(np.vstack(data), log_background=log_model), ranges, np.zeros(len(ranges))
        ),
        constraint_over(clusters.model, floor, penalty, DIAGONAL, 1),
        start,
        _FIT,
    )
    best = best_of_each(labelling, solutions.objective, 1)
    return solutions.parameters.take(best), labelling[best]
