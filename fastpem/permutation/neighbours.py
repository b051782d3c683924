"""An order in which neighbouring events follow one another, and thinning along it."""

import numpy as np
import scipy
from scipy.special import ndtri

from fastpem.arrays import Floats, Integers
from fastpem.kernels.lookup import count_up_to

_FEWEST_ORDERED, _KEY_BITS = 2**15, 16


def ranks_of(values: Floats) -> Floats:
    """Each value's place in its variable, between 0 and 1."""
    ranks = np.empty(values.shape)
    for index, column in enumerate(values.T):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:, index] = ((counts.cumsum() - counts / 2) / len(column))[places]
    return ranks


def neighbourly_order(ranks: Floats, rng: np.random.Generator) -> Integers:
    """The order of a k-d tree's leaves. Equal events come in random order."""
    return scipy.spatial.KDTree(ndtri(ranks) + 1e-9 * rng.random(ranks.shape), leafsize=2).indices


def pooling_order(values: Floats, rng: np.random.Generator) -> Integers:
    """A random order that says nothing of the labels, but in which a large pool follows a Z-order
    curve through its quantiles. A box then has its events in a few stretches of memory."""
    order, p = rng.permutation(len(values)), values.shape[1]
    if len(values) < _FEWEST_ORDERED:
        return order
    keys, some = np.zeros(len(values), dtype=np.uint16), values[order[:_FEWEST_ORDERED]]
    for j in range(min(p, _KEY_BITS)):
        places = np.arange(_KEY_BITS - 1 - j, -1, -p)[:10]  # Of this variable's bits in a key.
        cells = np.arange(2 ** len(places))
        bits = (cells[:, None] >> np.arange(len(places))[::-1] & 1) @ 2**places
        edges = np.sort(some[:, j])[cells[1:] * len(some) // len(cells)]
        keys |= bits.astype(np.uint16).take(count_up_to(edges, values[:, j]))
    return order[keys[order].argsort(kind="stable")]


def systematic_counts(copies: Floats, rng: np.random.Generator) -> Floats:
    """Whole numbers that are `copies` on average, and whose sum over any run is within 1 of it."""
    return np.diff(np.floor(copies.cumsum() + rng.random()), prepend=0)
