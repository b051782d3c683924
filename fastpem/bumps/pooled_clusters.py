"""Bumps that are shaped without the labels: the pool's clusters, and the gaps between them.

A signal that is a few percent of the pool is a cluster of its own, though it may stand out along no
single variable. A bump that the labels have not shaped pays only for being one of several.
"""

import itertools
import math

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.background.fit import score_problem
from fastpem.bumps.batches import Bumps
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.choose_count import fit_counts
from fastpem.model.forms import DIAGONAL
from fastpem.model.mixture import Mixture
from fastpem.permutation.pool import Labellings, Pool
from fastpem.progress import unwatched

SHARE = 0.05  # Of a signal that these bumps are meant for.

_COUNTS = (1, 2, 3, 4, 6)  # Of the components of the mixtures that give the clusters.
_MOST_PARTED = 5  # The gaps are those between the blind model's largest components.
_MOST_EVENTS = 4096
_LEAST_WORTH = 0.4  # Of a variable that a cluster keeps.


class PooledClusters:
    """`means` and `variances` are in all variables, (clusters, p)."""

    def __init__(
        self, pool: Pool, scores: Floats, model: Mixture, rng: np.random.Generator
    ) -> None:
        few = Events.plain(scores[pool.fair_rows(_MOST_EVENTS)].copy())
        problem = score_problem(few, DIAGONAL, pool.events.variables, unwatched)
        counts = [count for count in _COUNTS if count <= len(few.values)]
        fits = [
            m.parameters for m in fit_counts(problem, few, counts, None, rng, density_only=True)
        ]
        shapes = [*((fit.means[0], fit.variances[0]) for fit in fits), _gaps(model)]
        self.means, self.variances = map(np.vstack, zip(*shapes, strict=True))
        self.model, events = model, Events.plain(scores)
        self.log_model = passes.log_density(
            events, model.marginals(np.arange(scores.shape[1])[None])
        )
        # Each cluster's signal probabilities, scaled such that their sum over the data is a pull.
        weights = np.empty((len(self.means), len(scores)), dtype=np.float32)
        for index, row in enumerate(weights):
            signal = self.start([index])
            row[:] = passes.responsibilities(
                events._replace(log_background=self.log_model), signal
            )[:, 0]
            row -= np.average(row, weights=pool.chances)
            row /= math.sqrt(np.sum(row**2 * pool.chances) + 1)
        self._weights = weights.T.copy()

    @property
    def cost(self) -> float:
        return 2 * math.log(len(self.means))

    def fullest(self, labellings: Labellings) -> Integers:
        """For each labelling, the cluster in which its data stand out most."""
        sums = [self._weights[labels].sum(axis=0) for labels in labellings.labels]
        return np.argmax(sums, axis=1)

    def start(self, clusters: Integers | list[int]) -> Parameters:
        shares = np.full((len(clusters), 1), SHARE)
        return Parameters(shares, self.means[clusters, None], self.variances[clusters, None, None])


def _gaps(model: Mixture) -> tuple[Floats, Floats]:
    largest = np.argsort(-model.proportions)[:_MOST_PARTED]
    pairs = np.array([*itertools.combinations(largest, 2)], dtype=np.intp).reshape(-1, 2)
    variances = model.covariances.diagonal(axis1=1, axis2=2)
    return model.means[pairs].mean(axis=1), variances[pairs].mean(axis=1)


def in_telling_variables(
    fits: Parameters,
    labelling: Integers,
    model: Mixture,
    most: int,
    least_worth: float = _LEAST_WORTH,
) -> list[Bumps]:
    """Uncorrelated Gaussians in all variables, as bumps in batches by their number of variables.

    A variable's worth is about the deviance that it adds for each event of the bump.
    """
    means, variances = fits.means[:, 0], fits.variances[:, 0]
    worth = means**2 + variances - 1 - np.log(variances) + np.ptp(model.means, axis=0) ** 2 / 2
    counts, order = (worth > least_worth).sum(axis=1).clip(max=most), np.argsort(-worth, axis=1)
    fractions = fits.proportions[:, 0].clip(1e-3, 0.9)
    everything = np.indices(means.shape)[1]
    whole = Bumps.uncorrelated(labelling, everything, fractions, means, np.sqrt(variances))
    return [
        whole.take(counts == d).reduced(order[counts == d, :d]) for d in np.unique(counts) if d > 1
    ]
