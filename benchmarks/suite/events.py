"""Overlapping Gaussian clusters, for timing."""

import numpy as np

import fastpem


def random_mixture(p, n_components, rng, form="full", separation=1.0):
    """Means scatter by `separation` in each variable, and variances are about 1."""
    roots = rng.normal(size=(1 if form == "tied" else n_components, p, 2 * p + 2))
    covariances = roots @ roots.swapaxes(1, 2) / (2 * p + 2)
    if form == "diag":
        covariances = covariances * np.eye(p)
    return fastpem.Mixture(
        rng.dirichlet(np.full(n_components, 10.0)),
        separation * rng.normal(size=(n_components, p)),
        np.broadcast_to(covariances, (n_components, p, p)),
    )


def events_and_start(n_events, p, n_components, form="full", separation=1.0, seed=0):
    """Events from one random mixture, and another as a start that is far from converged."""
    rng = np.random.default_rng(seed)
    events = random_mixture(p, n_components, rng, form, separation).sample(n_events, rng=rng)
    other = random_mixture(p, n_components, rng, form)
    means = events[rng.integers(n_events, size=n_components)] + 0.1 * other.means
    return events, fastpem.Mixture(other.proportions, means, other.covariances)
