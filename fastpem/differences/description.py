"""What the strongest departure is, where it lies and how large it is."""

import math

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.blas import serial_blas
from fastpem.differences.statistic import DifferenceTest, log_sum
from fastpem.permutation.pool import Labellings, Pool
from fastpem.signal.record import SignalFit
from fastpem.systematics.basis.templates import Bank, Template
from fastpem.systematics.record import Difference

_MOST_PLACES = 4
_REMAINING = 8.0  # Pure background reaches this statistic a few times in a hundred.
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


def outlasts(test: DifferenceTest, signal: SignalFit, rng: np.random.Generator) -> bool:
    """Whether the signal's variables still differ once its events are labelled at random."""
    if not signal.components:
        return False
    pool, labels = test.pool, test.pool.is_data.copy()
    data = np.flatnonzero(labels)
    probabilities = signal.scorer(signal.proportion)(pool.events.values[data])
    own = data[rng.random(len(data)) < probabilities]
    labels[own] = rng.random(len(own)) < pool.chances[own]
    # Other events make up the data's number, or a deficit would show everywhere.
    labels |= rng.random(len(labels)) < pool.chances * (len(data) - labels.sum()) / (
        pool.chances @ ~labels
    )
    merits = [
        alternative.merits[0, np.isin(alternative.variables, signal.columns).any(axis=1)]
        for alternative in test.alternatives(Labellings(labels[None], np.zeros(1)))
    ]
    return bool(log_sum(np.concatenate(merits)) > _REMAINING)


def _strongest_places(pool: Pool, bank: Bank, variables: Integers) -> tuple[Difference, ...]:
    """The templates with the largest pulls. Each is sought away from the earlier ones."""
    is_elsewhere = ~np.isin(bank.variables, variables).all(axis=1)
    residuals, found = pool.is_data - pool.chances, list[Difference]()
    while len(found) < _MOST_PLACES:
        pulls = bank.sums(bank.grid.binned(residuals)) / np.sqrt(bank.variances + 0.5)
        pulls[is_elsewhere] = 0
        best = Template(*map(int, np.unravel_index(np.abs(pulls).argmax(), pulls.shape)))
        if abs(pulls[best]) < (_LEAST_PULL if found else 1e-6):
            break
        shape: Floats = bank.shape(best)
        for lobe in (shape, -shape):  # A wiggle has two.
            if lobe.max() > 0.05 * np.abs(shape).max():
                found.append(Difference.local(pool, pool.odds, [*variables], lobe.clip(min=0)))
        residuals[np.abs(shape) > 0.02 * np.abs(shape).max()] = 0
    return tuple(found)
