"""A pool whose odds were fitted to the labels, and toys that repeat that fit."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.relabelling import N_SEEDS, FittedOdds, refitted_labels
from fastpem.permutation.pool import Labellings, Pool, drifted


@dataclass(frozen=True, eq=False)
class _RefittedToy(Labellings):
    """With the random numbers behind its labels."""

    seeds: Integers = field(kw_only=True)
    prior_draws: Floats = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class CorrectedPool(Pool):
    """Its `terms` are whitened: their coefficients have uncorrelated errors of 1."""

    fitted_odds: Floats = field(kw_only=True)
    # Turns independent N(0, 1) draws into the pull of the priors on those coefficients.
    prior_root: Floats = field(kw_only=True)

    @cached_property
    def odds(self) -> Floats:
        return self.fitted_odds

    def toy(self, rng: np.random.Generator) -> Labellings:
        """Labels to which the terms, fitted anew, would give the same odds as to the data.

        Labels are drawn with the fitted odds, and one step of Newton's method refits the terms.
        The same random numbers then give labels with that change taken out. So a toy has lost the
        fluctuations that the fit took from the data, and all toys can share one scan.
        """
        while True:
            seeds, draws = rng.integers(2**63, size=N_SEEDS), rng.normal(size=len(self.prior_root))
            if (toy := self._toy_of(seeds, draws, self.rate_pull(rng))).labels.any():
                return toy

    def moved(self, toy: Labellings, share: float, rng: np.random.Generator) -> Labellings:
        """A `share` of the events get new random numbers."""
        assert isinstance(toy, _RefittedToy)
        seeds = np.where(rng.random(N_SEEDS) < share, rng.integers(2**63, size=N_SEEDS), toy.seeds)
        draws = drifted(toy.prior_draws, rng.normal(size=len(self.prior_root)), share)
        trial = self._toy_of(seeds, draws, drifted(toy.pulls, self.rate_pull(rng), share))
        return trial if trial.labels.any() else toy

    def _toy_of(self, seeds: Integers, prior_draws: Floats, pulls: Floats) -> _RefittedToy:
        labels = refitted_labels(
            seeds, self._fitted, self.prior_root @ prior_draws - self._expected
        )
        return _RefittedToy(labels[None], pulls, seeds=seeds, prior_draws=prior_draws)

    @cached_property
    def _fitted(self) -> FittedOdds:
        lengths = np.sqrt(np.einsum("nq,nq->n", self.terms, self.terms), dtype=float)
        return FittedOdds(self.odds, self.terms, lengths)

    @cached_property
    def _expected(self) -> Floats:
        return np.einsum("n,nq->q", self.chances, self.terms)
