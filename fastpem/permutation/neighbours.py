"""An order in which neighbouring events follow one another, and thinning along it."""

import numpy as np
from scipy.special import ndtri

from fastpem.arrays import Floats, Integers


def ranks_of(values: Floats) -> Floats:
    """Each value's place in its variable, between 0 and 1."""
    ranks = np.empty(values.shape)
    for index, column in enumerate(values.T):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:, index] = ((counts.cumsum() - counts / 2) / len(column))[places]
    return ranks


def neighbourly_order(ranks: Floats, rng: np.random.Generator) -> Integers:
    """The order of a k-d tree's leaves. Equal events come in random order."""
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    return KDTree(ndtri(ranks) + 1e-9 * rng.random(ranks.shape), leafsize=2).indices


def systematic_counts(copies: Floats, rng: np.random.Generator) -> Floats:
    """Whole numbers that are `copies` on average, and whose sum over any run is within 1 of it."""
    return np.diff(np.floor(copies.cumsum() + rng.random()), prepend=0)
