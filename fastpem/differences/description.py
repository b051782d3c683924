"""What the strongest departure is, where it lies and how large it is."""

import math

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.blas import serial_blas
from fastpem.differences.statistic import DifferenceTest, log_sum
from fastpem.permutation.pool import Pool
from fastpem.systematics.record import Difference
from fastpem.systematics.templates import Bank, Template

_MOST_PLACES = 4
_LEAST_PULL = 3.0  # Of each place but the first.


@serial_blas()
def strongest_differences(test: DifferenceTest) -> tuple[Difference, ...]:
    """Those of the alternative with the most evidence."""
    pool = test.pool
    merits, groups, what = max(test.alternatives(pool.observed), key=lambda a: log_sum(a.merits[0]))
    variables = groups[merits.argmax()]
    if isinstance(what, Bank):
        return _strongest_places(pool, what, variables)
    if what == "total":
        return (Difference("broad", (), pool.n_observed / pool.rate.expected - 1, what),)
    # The deviance of a relative change is its mean square times the information. The merit falls
    # short of the deviance by about what chance adds to that.
    size = math.sqrt(max(merits.max() + 2 * math.log(pool.information), 0) / pool.information)
    return (Difference("broad", tuple(pool.events.variables[j] for j in variables), size, what),)


def _strongest_places(pool: Pool, bank: Bank, variables: Integers) -> tuple[Difference, ...]:
    """The templates with the largest pulls. Each is sought away from the earlier ones."""
    is_elsewhere = ~np.isin(bank.variables, variables).all(axis=1)
    residuals, found = pool.is_data - pool.chances, list[Difference]()
    while len(found) < _MOST_PLACES:
        pulls = bank.sums(residuals) / np.sqrt(bank.variances + 0.5)
        pulls[is_elsewhere] = 0
        best = Template(*map(int, np.unravel_index(np.abs(pulls).argmax(), pulls.shape)))
        if abs(pulls[best]) < (_LEAST_PULL if found else 1e-6):
            break
        shape: Floats = bank.shape(best)
        for lobe in (shape, -shape):  # A wiggle has two.
            if lobe.max() > 0.05 * np.abs(shape).max():
                found.append(Difference.local(pool, pool.odds, variables, lobe.clip(min=0)))
        residuals[np.abs(shape) > 0.02 * np.abs(shape).max()] = 0
    return tuple(found)
