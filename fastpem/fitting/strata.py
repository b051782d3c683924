"""Regions within which simulated events can be thinned to one weight without much waste."""

import itertools
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers

_SPILL = 0.02  # The variance that events above a ceiling may add, as a share.
_CLIPPED_SIGMAS = 0.25
_FEWEST_EFFECTIVE_EVENTS = 25
_LEAST_EVIDENCE = 25.0  # Chi-squared, for a cut to be more than a chance clump of heavy events.
_TRIAL_CUTS = 64
_EDGE_EVENTS = 8
_LEAST_RISE = 1.3  # From the eighth heaviest weight to the heaviest.
_EDGE_SURPRISE = 2.5  # Mean of -ln(the share of heavier events): 1 by chance.


class _Cut(NamedTuple):
    """Events lie beyond it if sign * (their value in the column) > value."""

    column: int
    sign: int
    value: float

    def is_beyond(self, values: Floats, rows: Integers) -> Flags:
        return self.sign * values[rows, self.column] > self.value


class Stratum(NamedTuple):
    simulated: Integers  # Its rows of the simulation.
    sides: tuple[tuple[_Cut, bool], ...] = ()  # Each cut, and whether the stratum lies beyond it.
    rising: bool = False  # Weights grow towards an edge, and will go on growing beyond it.

    def rows_of(self, values: Floats) -> Integers:
        """Which of some other events lie in it."""
        rows = np.arange(len(values))
        for cut, beyond in self.sides:
            rows = rows[cut.is_beyond(values, rows) == beyond]
        return rows


def rising_ceiling(weights: Floats) -> float:
    """The weight that events beyond the last simulated one may have: the last rise, once more."""
    return float(weights.max() * _rise(weights)) if len(weights) else 0.0


def _rise(weights: Floats) -> float:
    heaviest = np.sort(weights)[-_EDGE_EVENTS:]
    return float(heaviest[-1] / heaviest[0])


def repeating_ceiling(weights: Floats) -> float:
    """The weight to thin to, if the few heavier events are repeated.

    An event of weight w > c adds the variance w (w - c) to the c w of thinning.
    """
    if not len(weights) or weights.min() == weights.max():
        return float(weights.max(initial=0.0))
    heaviest = np.sort(weights)[::-1]
    sums, squares = heaviest.cumsum(), (heaviest**2).cumsum()
    return float((squares / (sums + _SPILL * sums[-1])).max())


def clipping_ceiling(weights: Floats, n_expected: float) -> float:
    """The weight to thin to, if heavier events are clipped to it.

    What is clipped stays well below the noise of `n_expected` events of weight 1.
    """
    sums = np.sort(weights)[::-1].cumsum() - _CLIPPED_SIGMAS * np.sqrt(n_expected)
    return float((sums / np.arange(1, len(sums) + 1)).max(initial=0.0))


def stratify(simulated: Floats, weights: Floats, lightest: float) -> list[Stratum]:
    """Cut along the variables for as long as the sides differ clearly in their `weights`.

    Weights below `lightest` need not be told apart.
    """
    done, pending = [], [Stratum(np.flatnonzero(weights))]
    while pending:
        stratum = pending.pop()
        inside = weights[stratum.simulated]
        edge = cut = None
        if inside.min() < 0 or inside.max() > max(lightest, inside.min()):
            edge = _heavy_edge(simulated, stratum.simulated, np.abs(inside))
            cut = edge or _best_cut(simulated, stratum.simulated, inside)
        if cut is None:
            done.append(stratum)
            continue
        is_beyond = cut.is_beyond(simulated, stratum.simulated)
        for beyond in (True, False):
            rows, sides = stratum.simulated[is_beyond == beyond], (*stratum.sides, (cut, beyond))
            pending.append(Stratum(rows, sides, stratum.rising or (beyond and edge is not None)))
    return done


def _heavy_edge(simulated: Floats, rows: Integers, weights: Floats) -> _Cut | None:
    """A cut round a few outermost events that are all heavy, and the heaviest among them.

    Such events are too few for `_best_cut`, yet they mark a tail that the simulation hardly covers.
    """
    if len(rows) < 4 * _EDGE_EVENTS or _rise(weights) < _LEAST_RISE:
        return None
    in_order, best, best_surprise = np.sort(weights), None, _EDGE_SURPRISE
    for column, sign in itertools.product(range(simulated.shape[1]), (1, -1)):
        values = sign * simulated[rows, column]
        outermost = np.partition(values, -_EDGE_EVENTS)[-_EDGE_EVENTS]
        beyond = values >= min(outermost, values[weights.argmax()])
        if 4 * np.count_nonzero(beyond) <= len(rows):
            surprise = -np.log(1 - np.searchsorted(in_order, weights[beyond]) / len(rows)).mean()
            if surprise > best_surprise:
                best, best_surprise = _Cut(column, sign, values[~beyond].max()), surprise
    return best


def _best_cut(simulated: Floats, rows: Integers, weights: Floats) -> _Cut | None:
    """The cut across which the typical weight, the sum of w^2 over that of w, differs the most."""
    squares = weights**2
    total, total_squares = weights.sum(), squares.sum()
    if total <= 0 or (weights.min() > 0 and total_squares * 1.1 > total * weights.max()):
        return None  # Thinning wastes little here.
    noise = ((squares / total_squares - weights / total) ** 2).sum()
    best, best_evidence = None, _LEAST_EVIDENCE
    for column in range(simulated.shape[1]):
        values = simulated[rows, column]
        glance = np.sort(values[:: max(1, len(values) // 4096)])
        cuts = np.unique(glance[np.arange(1, _TRIAL_CUTS) * len(glance) // _TRIAL_CUTS])
        cells = np.searchsorted(cuts, values)
        low = np.bincount(cells, weights, len(cuts) + 1).cumsum()[:-1]
        low_squares = np.bincount(cells, squares, len(cuts) + 1).cumsum()[:-1]
        high, high_squares = total - low, total_squares - low_squares
        allowed = (low * abs(low) > _FEWEST_EFFECTIVE_EVENTS * low_squares) & (
            high * abs(high)
            > _FEWEST_EFFECTIVE_EVENTS * np.maximum(high_squares, 1e-12 * total_squares)
        )
        share = (low / total).clip(1e-9, 1 - 1e-9)
        evidence = (
            allowed * (low_squares / total_squares - share) ** 2 / (noise * share * (1 - share))
        )
        if evidence.max() > best_evidence:
            best, best_evidence = _Cut(column, 1, cuts[evidence.argmax()]), evidence.max()
    return best
