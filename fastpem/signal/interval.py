"""The profile-likelihood interval of the signal's share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.em.constraints import Constraint
from fastpem.em.likelihood import Likelihood
from fastpem.em.loop import Stopping, run_em
from fastpem.kernels.layout import Parameters

_REFINEMENTS = 6


@dataclass(frozen=True)
class _FixedShare:
    """Holds the summed proportions of the components from `first` on at each fit's share."""

    inner: Constraint
    first: int
    shares: Floats

    def apply(
        self, estimates: Parameters, current: Parameters, sizes: Floats, fits: Integers
    ) -> Parameters:
        return self.impose(self.inner.apply(estimates, current, sizes, fits), fits)

    def penalty(self, parameters: Parameters, fits: Integers) -> Floats:
        return self.inner.penalty(parameters, fits)

    def impose(self, parameters: Parameters, fits: Integers) -> Parameters:
        background, signal = np.split(parameters.proportions, [self.first], axis=1)
        now, wanted = signal.sum(axis=1, keepdims=True), self.shares[fits, None]
        rest = background * (1 - wanted) / np.maximum(1 - now, 1e-300)
        return parameters._replace(proportions=np.hstack([rest, signal * wanted / now]))


def share_interval(
    likelihood: Likelihood,
    constraint: Constraint,
    best: Parameters,
    first: int,
    one_event: float,
    largest: float = 1.0,
) -> Floats:
    """The signal is the components of `best` from `first` on, and EM refits all else."""
    both = np.arange(2)
    peak = likelihood.value(best, both[:1])[0]

    def falls(shares: Floats) -> Floats:
        fixed = _FixedShare(constraint, first, shares)
        solutions = run_em(likelihood, fixed, fixed.impose(best.take([0, 0]), both), Stopping(200))
        return np.asarray(peak - solutions.log_likelihood)

    return profile_interval(falls, float(best.proportions[0, first:].sum()), one_event, largest)


def profile_interval(
    falls: Callable[[Floats], Floats], share: float, one_event: float, largest: float = 1.0
) -> Floats:
    """The shares at which the profile log-likelihood `falls` by 1/2 from its peak at `share`.

    `one_event` is the share of one event.
    """
    room = np.array([-share * (1 - 1e-6), largest * (1 - 1e-9) - share])
    steps = np.array([-1.5, 1.5]) * np.sqrt(share * one_event)
    # Each side's (step, root of twice the fall) short of 1 and past it. The root is nearly linear.
    inner, outer = np.zeros((2, 2)), np.full((2, 2), np.nan)
    for _ in range(_REFINEMENTS):
        steps = np.clip(steps, *room)
        roots = np.sqrt(2 * np.clip(falls(share + steps), 1e-6, 1e6))
        inner = np.where(roots < 1, (steps, roots), inner)
        outer = np.where(roots < 1, outer, (steps, roots))
        between = inner[0] + (outer[0] - inner[0]) * (1 - inner[1]) / (outer[1] - inner[1])
        steps = np.where(np.isnan(between), steps / np.maximum(roots, 0.3), between)
        if (np.abs(roots - 1) < 0.25).all():
            break
    return np.clip(share + steps, 0, largest)


def with_simulation_noise(
    interval: Floats, fraction: float, n_observed: float, n_simulated: float
) -> Floats:
    """Widen an interval of λ that took the background as known.

    The variance that background events cause in the data, they cause in the simulation too.
    """
    steps = interval - fraction
    from_background = np.maximum(steps**2 - fraction * (1 - fraction) / n_observed, 0)
    steps = np.sign(steps) * np.sqrt(steps**2 + from_background * n_observed / n_simulated)
    return np.clip(fraction + steps, 0, 1)
