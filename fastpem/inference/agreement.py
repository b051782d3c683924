"""Do the data follow the simulation as given, within what was declared?

One test weighs all smooth terms, all peaks and dips along single variables, and the total. The
other is the search for a bump. Each takes half of the p-value, as in Bonferroni's rule.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.blas import serial_blas
from fastpem.inference.toys import ENOUGH_EXCEEDANCES, p_value, reaches, significance
from fastpem.permutation.pool import Labellings
from fastpem.systematics.adjustment import Adjusted
from fastpem.systematics.record import Difference
from fastpem.systematics.terms import PEAK, TREND, Kind, Sums, evidence, price

MOST_TOYS = 1000
NOTEWORTHY = 0.05


@dataclass(frozen=True)
class Agreement:
    """Whether the data follow the simulation as given. The reference page describes each field."""

    p_value: float
    is_bound: bool
    differences: tuple[Difference, ...]

    @property
    def significance(self) -> float:
        return significance(self.p_value)


class ShapeTest(NamedTuple):
    """The test of all terms, with toys of its own."""

    statistic: float
    toys: Floats
    broad: tuple[Difference, ...]  # Those that the correction takes out.
    strongest: tuple[Difference, ...]  # Of the group with the most evidence, if there were toys.

    def beside(self, p_bump: float, is_bound: bool, bump: Difference) -> Agreement:
        n_reached = reaches(self.toys, self.statistic).sum()
        p_shapes = p_value(self.toys, self.statistic, n_reached == ENOUGH_EXCEEDANCES)
        differences = (bump,) * (p_bump <= NOTEWORTHY) + self.broad
        differences = differences or self.strongest * (2 * p_shapes <= NOTEWORTHY)
        is_bound = is_bound if p_bump < p_shapes else bool(len(self.toys) and not n_reached)
        return Agreement(float(np.min([2 * p_bump, 2 * p_shapes, 1])), is_bound, differences)


@serial_blas()
def shape_test(
    declared: Adjusted, broad: list[Difference], n_toys: int, rng: np.random.Generator
) -> ShapeTest:
    """The statistic is twice the log of a weighted mean of the Bayes factors of all groups."""
    pool, candidates = declared.pool, declared.candidates
    expected, variances = candidates.sums(pool.chances), pool.chances * (1 - pool.chances)
    screen, n_counted = candidates.screen(variances), pool.rate.n_counted
    count_information = np.array([n_counted * pool.n_observed / (n_counted + pool.n_observed)])

    def judged(labelling: Labellings) -> tuple[float, dict[Kind, tuple[Floats, Floats]], float]:
        observed = candidates.sums(None, labelling.labels[0])
        found = screen(Sums(*map(np.subtract, observed, expected, strict=True)))
        for kind, (gains, _) in found.items():
            gains -= price(kind, candidates.n_variables(kind), candidates.p)
        total = evidence(
            labelling.pulls * np.sqrt(count_information), count_information, TREND.widest
        )
        of_total = float(total[0]) - TREND.price if n_counted else -math.inf
        merits = np.concatenate([[of_total], *(gains.ravel() for gains, _ in found.values())])
        return (
            merits.max() + 2 * math.log(np.exp((merits - merits.max()) / 2).sum()),
            found,
            of_total,
        )

    statistic, found, of_total = judged(pool.observed)
    toys: list[float] = []
    n_reached = 0
    while len(toys) < min(n_toys, MOST_TOYS) and n_reached < ENOUGH_EXCEEDANCES:
        toys.append(judged(pool.toy(rng))[0])
        n_reached += not toys[-1] < statistic
    strongest = (_strongest(declared, found, of_total),) if toys else ()
    return ShapeTest(float(statistic), np.array(toys), tuple(broad), strongest)


def _strongest(
    declared: Adjusted, found: dict[Kind, tuple[Floats, Floats]], of_total: float
) -> Difference:
    pool, candidates = declared.pool, declared.candidates
    kind = max(found, key=lambda kind: found[kind][0].max(initial=-math.inf))
    gains, scores = found[kind]
    if of_total > gains.max():
        return Difference("broad", (), pool.n_observed / pool.rate.expected - 1)
    place = np.unravel_index(gains.argmax(), gains.shape)
    group = candidates.group(kind, candidates.variables_of(kind, int(place[0])), int(place[-1]))
    names = tuple(declared.simulation.variables[j] for j in group.variables)
    if kind is not PEAK:  # The deviance of a relative change is its mean square times this.
        deviance = gains.max() + price(kind, len(names), candidates.p)
        return Difference("broad", names, math.sqrt(max(deviance, 0) / pool.information))
    sign: Literal["excess", "deficit"] = "excess" if scores[place] > 0 else "deficit"
    peak = group.surfaces[0].at(candidates.grid.cells)
    amplitude = abs(scores[place]) / (pool.chances * (1 - pool.chances) @ peak**2 + 1e-9)
    return Difference(sign, names, float(amplitude * (pool.chances @ peak) / pool.n_data))
