"""A pool whose odds were fitted to the labels, and toys that repeat that fit."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fastpem.arrays import Floats
from fastpem.permutation.pool import Labellings, Pool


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
            draws = rng.random(len(self.odds))
            slopes = (draws < self.chances).astype(np.float32) @ self.terms - self._expected
            slopes += self.prior_root @ rng.standard_normal(len(slopes))
            changes = np.exp((self.terms @ slopes.astype(np.float32)).clip(-50, 50))
            labels = draws * (self.odds + changes) < self.odds
            if labels.any():
                return Labellings(labels[None], self.rate_pull(rng))

    @cached_property
    def _expected(self) -> Floats:
        return np.einsum("n,nq->q", self.chances, self.terms)
