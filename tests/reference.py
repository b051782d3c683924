"""A slow, obvious EM to test against. It never imports fastpem."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def log_terms(events, proportions, means, covariances):
    return np.column_stack(
        [
            np.log(proportion) + np.atleast_1d(multivariate_normal(mean, covariance).logpdf(events))
            for proportion, mean, covariance in zip(proportions, means, covariances, strict=True)
        ]
    )


def log_density(events, proportions, means, covariances):
    return logsumexp(log_terms(events, proportions, means, covariances), axis=1)


def em_step(events, proportions, means, covariances, form, weights=None, log_background=None):
    """New parameters, and the log-likelihood of the old ones."""
    weights = np.ones(len(events)) if weights is None else weights
    terms = log_terms(events, proportions, means, covariances)
    density = logsumexp(terms, axis=1)
    if log_background is not None:
        density = np.logaddexp(density, np.log(1 - sum(proportions)) + log_background)
    shares = weights[:, None] * np.exp(terms - density[:, None])
    counts = shares.sum(axis=0)
    means = shares.T @ events / counts[:, None]
    covariances = np.array(
        [
            (share[:, None] * (events - mean)).T @ (events - mean) / share.sum()
            for share, mean in zip(shares.T, means, strict=True)
        ]
    )
    return counts / weights.sum(), means, in_form(covariances, counts, form), weights @ density


def in_form(covariances, counts, form):
    if form == "diag":
        return covariances * np.eye(covariances.shape[1])
    if form == "tied":
        return np.array([np.average(covariances, axis=0, weights=counts)] * len(counts))
    return covariances


def random_mixture(rng, n_components, p, form="full", separation=1.0):
    proportions = rng.dirichlet(np.full(n_components, 8.0))
    roots = rng.normal(size=(n_components, p, 2 * p + 2))
    covariances = roots @ roots.swapaxes(1, 2) / (2 * p + 2)
    means = separation * rng.normal(size=(n_components, p))
    return proportions, means, in_form(covariances, proportions, form)


def draw(rng, n_events, proportions, means, covariances):
    labels = rng.choice(len(proportions), n_events, p=proportions)
    noise = rng.normal(size=(n_events, means.shape[1]))
    return means[labels] + np.einsum("nij,nj->ni", np.linalg.cholesky(covariances)[labels], noise)
