"""Overlapping Gaussian clusters, for timing."""

import numpy as np

import fastpem


def random_mixture(p, n_components, rng):
    roots = rng.normal(size=(n_components, p, 2 * p))
    covariances = roots @ roots.swapaxes(1, 2) / (2 * p)
    means = rng.normal(size=(n_components, p))
    return fastpem.Mixture(np.full(n_components, 1 / n_components), means, covariances)


def events_and_start(n_events, p, n_components, seed=0):
    """Events from one random mixture, and another as a start that is far from converged."""
    rng = np.random.default_rng(seed)
    events = random_mixture(p, n_components, rng).sample(n_events, rng=rng)
    return events, random_mixture(p, n_components, rng)
