"""The profile-likelihood interval of the signal's share."""

from dataclasses import dataclass

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.fitting.em import run_em
from fastpem.fitting.likelihood import Likelihood
from fastpem.fitting.maximise import Constraint
from fastpem.kernels.layout import Parameters

_REFINEMENTS = 4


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

    def penalty(self, parameters: Parameters, fits: Integers) -> Floats | float:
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
    """The shares at which the log-likelihood, with all else refitted, has fallen by 1/2.

    The signal is the components of `best` from `first` on. `one_event` is the share of one event.
    """
    both = np.arange(2)
    share = float(best.proportions[0, first:].sum())
    peak = likelihood.value(best, both[:1])[0]
    steps = np.array([-1.5, 1.5]) * np.sqrt(share * one_event)
    fits = best.take([0, 0])
    for _ in range(_REFINEMENTS):
        shares = np.clip(share + steps, share / 100, largest * (1 - 1e-9))
        fixed = _FixedShare(constraint, first, shares)
        solutions = run_em(likelihood, fixed, fixed.impose(fits, both), max_iter=200)
        fits = solutions.parameters
        # The root of twice the fall is nearly linear in the share.
        sigmas = np.sqrt(2 * np.maximum(peak - solutions.log_likelihood, 0.01))
        steps = (shares - share) / sigmas
        if (np.abs(sigmas - 1) < 0.3).all():
            break
    return np.clip(share + steps, 0, largest)
