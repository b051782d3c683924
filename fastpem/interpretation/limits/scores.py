"""Bins of a signal's score, ln(p_S/p_B), in which counting loses little."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.background.fit import Background, fit_scores
from fastpem.events.samples import Sample, effective_weights
from fastpem.interpretation.limits.counts import BinnedSample
from fastpem.kernels.lookup import count_up_to
from fastpem.model.mixture import Mixture
from fastpem.progress import unwatched

FEWEST_SIGNAL_EVENTS = 40

_MOST_FITTED = 512  # For each variable.
_LEVELS = (0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)  # Quantiles of the signal's scores.
_DISTINCT = 9.0  # The chi-square from which two bins differ in their ratio of signal to background.


class Scorable(NamedTuple):
    """Events, with all that their score needs for any signal."""

    transformed: Floats
    log_background: Floats

    @classmethod
    def of(cls, background: Background, values: Floats) -> Scorable:
        transformed = background.transform.forward(values)
        return cls(transformed, background.mixture.log_density(transformed))

    def scores(self, signal: Mixture) -> Floats:
        return signal.log_density(self.transformed) - self.log_background


def learned_shape(
    background: Background, signal: Sample, role: str, rng: np.random.Generator
) -> tuple[Mixture, Sample]:
    """A mixture from at most half of the signal, and the other events, which fill bins fairly."""
    if signal.effective_size < FEWEST_SIGNAL_EVENTS:
        raise ValueError(
            f"Found {signal.effective_size:.0f} effective events in {role}, but a limit needs at "
            f"least {FEWEST_SIGNAL_EVENTS}. Simulate more."
        )
    if len(flat := np.flatnonzero(np.ptp(signal.values, axis=0) == 0)) == len(signal.variables):
        raise ValueError(
            f"All events of {role} have the same {signal.variables[flat[0]]!r}. Smear them by the "
            "detector's resolution."
        )
    n_events, weights = len(signal.values), signal.all_weights
    n_seen = round(
        n_events * min(_MOST_FITTED * len(signal.variables) / signal.effective_size, 0.5)
    )
    seen, unseen = (
        replace(signal, values=signal.values[rows], weights=effective_weights(weights[rows]))
        for rows in np.split(rng.permutation(n_events), [n_seen])
    )
    modelling = replace(background.settings, counts=None, penalty="auto")
    return fit_scores(seen, background.transform, modelling, rng, unwatched)[0].mixture, unseen


def score_edges(signal: tuple[Floats, Floats], background: tuple[Floats, Floats]) -> Floats:
    """The inner edges, from each sample's scores and shares.

    Bins that the simulations cannot tell apart are joined, since only their noise would differ.
    """
    edges = np.quantile(signal[0], _LEVELS, weights=np.abs(signal[1]), method="inverted_cdf")
    sums = np.array([_sums(edges, *own) for own in (signal, background)]).clip(min=0)
    while len(edges):
        shares, variances = (sums[..., 1:] + sums[..., :-1]).swapaxes(0, 1) + 1e-100
        lower, sizes = sums[:, 0, :-1] / shares, shares**2 / variances
        both = (lower * sizes).sum(axis=0) / sizes.sum(axis=0)
        squares = (lower[0] - lower[1]) ** 2 / (both * (1 - both) * (1 / sizes).sum(axis=0) + 1e-12)
        squares *= (shares > 1e-50).all(axis=0)
        if squares[least := squares.argmin()] > _DISTINCT:
            break
        sums[..., least] += sums[..., least + 1]
        edges, sums = np.delete(edges, least), np.delete(sums, least + 1, axis=-1)
    return edges


def bins_of(edges: Floats, scores: Floats) -> Integers:
    return count_up_to(edges, scores)


def template_of(edges: Floats, scores: Floats, sample: Sample) -> BinnedSample:
    shares, variances = _sums(edges, scores, sample.shares)
    # A bin that the sample leaves empty is not known to be so: it holds a count of 0.
    weights = np.full(len(shares), 1 / sample.effective_size)
    return BinnedSample(shares, np.divide(variances, shares, out=weights, where=shares > 0))


def _sums(edges: Floats, scores: Floats, shares: Floats) -> Floats:
    bins = bins_of(edges, scores)
    return np.array([np.bincount(bins, own, len(edges) + 1) for own in (shares, shares**2)])
