"""The Poisson likelihood of counts in bins, profiled over everything but the signal's yield."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlog1py

from fastpem.arrays import Floats

FREE = 1000.0  # The width of the constraint on the log of a total that is not known.

_FEWEST_SIMULATED = 1e-4  # In place of a count of 0, which has no logarithm.
_MOST_STEPS, _LONGEST_STEP, _CONVERGED = 100, 2.0, 1e-6
_TINY = 1e-14


class BinnedSample(NamedTuple):
    """A simulated sample's share of each bin, and what one effective event there adds to it."""

    shares: Floats
    weights: Floats

    @property
    def counts(self) -> Floats:
        return (self.shares / self.weights).clip(min=_FEWEST_SIMULATED)


class Counts(NamedTuple):
    """All that is measured. A fit has the same fields, for what it expects."""

    counts: Floats  # (..., 3, bins): the data, and the effective events of background and signal
    pulls: Floats  # (..., nuisances): the centres of their constraints


class Fits(NamedTuple):
    yields: Floats
    costs: Floats  # Minus the log-likelihood.
    expected: Counts  # For each yield.


@dataclass(frozen=True)
class CountModel:
    background_weights: Floats  # (bins,): the events that one simulated event stands for
    signal_weights: Floats  # The same, for a yield of 1.
    shifts: Floats  # (nuisances, bins): on the log of the background, each times an N(0, 1)

    def fit(self, measured: Counts, yields: Floats) -> Fits:
        """Newton's method for all yields at once. A step that does not gain is halved."""
        pulls, lengths = np.tile(measured.pulls, (len(yields), 1)), np.ones(len(yields))
        state = self._state(measured, yields, pulls)
        for _ in range(_MOST_STEPS):
            costs, _, slopes, curvatures = state
            gradient = slopes @ self.shifts.T + pulls - measured.pulls
            hessian = self.shifts * curvatures[:, None] @ self.shifts.T + np.eye(len(self.shifts))
            steps = -np.linalg.solve(hessian, gradient[..., None])[..., 0]
            if not (-(steps * gradient).sum(axis=1) * lengths > _CONVERGED).any():
                break
            reach = np.abs(steps @ self.shifts).max(axis=1).clip(min=_LONGEST_STEP) / _LONGEST_STEP
            steps *= (lengths / reach)[:, None]
            trial = self._state(measured, yields, pulls + steps)
            gains = trial[0] < costs
            for old, new in zip((pulls, *state), (pulls + steps, *trial), strict=True):
                old[gains] = new[gains]
            lengths = np.where(gains, 1.0, lengths / 2)
        return Fits(yields, state[0], Counts(state[1], pulls))

    def rough_reach(self, measured: Counts, depth: float) -> float:
        """About the greatest yield whose cost is within `depth` of the least, by least squares."""
        data, simulated, own = measured.counts
        background, shares = self.background_weights * simulated, self.signal_weights * own
        moved = self.shifts * background
        noise = np.maximum(data, background).clip(min=1) + self.background_weights * background
        pulled = np.linalg.solve(np.diag(noise) + moved.T @ moved, shares)
        variance = 1 / max(pulled @ shares, _TINY)
        best = max(variance * (pulled @ (data - background)), 0)
        # The last term is for a Poisson count, whose upper tail is longer than a Gaussian's.
        return min(best + np.sqrt(2 * depth * variance), 2 * data.sum()) + 2 * depth

    def _state(self, measured: Counts, yields: Floats, pulls: Floats) -> list[Floats]:
        """The costs, the expected counts, and two derivatives in the log of each bin's weight."""
        weights = np.stack(
            [
                self.background_weights * np.exp((pulls @ self.shifts).clip(-60, 60)),
                self.signal_weights * yields[:, None],
            ]
        )
        data, simulated = measured.counts[0], measured.counts[1:, None]
        t = _barlow_beeston(data, simulated, weights)
        changes = (weights * t).clip(min=_TINY - 1)
        fitted = simulated / (1 + changes)
        parts = weights * fitted
        costs = (xlog1py(data, -t) + (simulated * np.log1p(changes)).sum(axis=0)).sum(axis=1)
        costs += ((pulls - measured.pulls) ** 2).sum(axis=1) / 2
        damped, means = parts / (1 + changes), parts.sum(axis=0)
        variances = means / (1 - t) + (weights * damped).sum(axis=0)
        curvatures = (damped[0] * (t + damped[0] / variances)).clip(min=0)
        return [costs, np.stack([means, *fitted], axis=1), t * parts[0], curvatures]


def _barlow_beeston(data: Floats, simulated: Floats, weights: Floats) -> Floats:
    """The t of each bin, given the counts and weights (2, ..., bins) of two simulated samples.

    A sample's likeliest mean is its count over 1 + weight * t, and the data's is theirs over 1 - t.
    That is a quadratic in t, whose larger root holds for empty bins too.
    """
    parts = simulated * weights
    means, crossed = parts.sum(axis=0), (parts * weights[::-1]).sum(axis=0)
    a = data * weights.prod(axis=0) + crossed
    b = data * weights.sum(axis=0) + means - crossed
    c = data - means
    root = np.sqrt((b**2 - 4 * a * c).clip(min=0))
    # Each form of the root is taken where it does not cancel.
    t = np.where(b > 0, -2 * c, root - b) / np.where(b > 0, b + root, 2 * a).clip(min=1e-300)
    return np.asarray(t.clip(max=1 - _TINY))
