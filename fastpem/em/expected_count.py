"""What is known of the background's total, and its term in the likelihood."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.em.likelihood import Likelihood
from fastpem.kernels.em.passes import Statistics
from fastpem.kernels.layout import Parameters

type ExpectedLike = float | tuple[float, float] | None


def checked_expectation(given: ExpectedLike) -> tuple[float, float] | None:
    """`expected_background` as (count, sd)."""
    if given is None:
        return None
    numbers = np.ravel(np.array(given, dtype=object)).tolist()
    if len(numbers) in (1, 2) and all(isinstance(n, Real) and n is not True for n in numbers):
        count, deviation = map(float, [*numbers, 0][:2])
        if 0 < count < math.inf and 0 <= deviation < math.inf:
            return count, deviation
    raise ValueError(
        "`expected_background` must be a positive number of events, or (count, sd) with sd at "
        f"least 0, not {given!r}."
    )


class Rate(NamedTuple):
    """An expected number of background events, as sure as a count of `n_counted` would make it.

    With none counted it says nothing, and only shapes are compared.
    """

    expected: float
    n_counted: float

    @classmethod
    def of(cls, expectation: tuple[float, float] | None, n_simulated: float) -> Rate:
        """A total usually comes from the simulation's weights, so it gets their noise too."""
        if expectation is None:
            return UNKNOWN_RATE
        count, deviation = expectation
        return cls(count, 1 / (1 / n_simulated + min(deviation / count, 1e6) ** 2))

    def widened(self, variance: float) -> Rate:
        """With this much more variance in the log of the expected number."""
        return self._replace(n_counted=self.n_counted / (1 + variance * self.n_counted))

    def pull(self, n_observed: float) -> float:
        """By how many standard deviations the data outnumber the expectation."""
        if not self.n_counted:
            return 0.0
        fitted = self.total(0.0, n_observed)
        deviance = n_observed * math.log(n_observed / fitted)
        deviance += self.n_counted * math.log(self.expected / fitted)
        return math.copysign(math.sqrt(max(2 * deviance, 0.0)), n_observed - self.expected)

    def total(self, fraction: float, n_observed: float) -> float:
        """The likeliest total of background and signal, if the signal has this share."""
        return (n_observed + self.n_counted) / (1 + (1 - fraction) * self.n_counted / self.expected)


UNKNOWN_RATE = Rate(1.0, 0.0)


@dataclass(frozen=True)
class WithRate:
    """Extends a likelihood over a frozen background by the Poisson terms of `Rate`.

    The total is profiled out, and the terms are 0 without a signal. Arrays are by fit.
    """

    shapes: Likelihood
    n_observed: Floats
    expected: Floats
    n_counted: float

    def statistics(self, parameters: Parameters, fits: Integers) -> Statistics:
        sums = self.shapes.statistics(parameters, fits)
        if self.n_counted:
            sums.counts[:, -1] += self.n_counted
            sums.counts[:, -1] /= 1 + self.n_counted / self.expected[fits]
            sums.log_likelihood[:] += self._terms(parameters, fits)
        return sums

    def value(self, parameters: Parameters, fits: Integers) -> Floats:
        return self.shapes.value(parameters, fits) + self._terms(parameters, fits)

    def _terms(self, parameters: Parameters, fits: Integers) -> Floats:
        fractions = np.minimum(parameters.proportions.sum(axis=1), 1 - 1e-15)
        sureness = self.n_counted / (self.n_counted + self.expected[fits])
        both = self.n_observed[fits] + self.n_counted
        return self.n_counted * np.log1p(-fractions) - both * np.log1p(-fractions * sureness)
