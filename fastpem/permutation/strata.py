"""Regions within which the simulation's weights are alike, so that thinning wastes few events.

A tree cuts the variables wherever many events show that the weights differ. A wild weight is too
rare for that, and gets a stratum of its own: the ball of events around it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, rel_entr

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.lookup import count_up_to
from fastpem.permutation.ceilings import FEW, LIGHTEST, wild_among

_SCORES = np.linspace(-4.5, 4.5, 1024)  # Of the cells' ends, which resolves tails too.
_LEAST_DEVIANCE = 2 * FEW  # A side must lack so many heavy events, and not just by chance.
_LEAST_CONTRAST = 1.3  # Between the typical weights of two sides.
_MARGIN = 5.0  # The process behind heavy events may reach so many of their spacings beyond them.
_GAP = 2.0  # Times the span of the few events before it.


class _Cut(NamedTuple):
    """Moves the events of `stratum` that lie beyond a cell of a variable into a new stratum."""

    stratum: int
    variable: int
    cell: int


class _Ball(NamedTuple):
    centre: Integers
    radius: float


@dataclass(frozen=True, eq=False)
class Strata:
    """A partition of the space of events. The balls are its last strata, and overlay the rest."""

    edges: Floats  # (p, cells - 1)
    cuts: list[_Cut]
    balls: list[_Ball]
    wild_rows: list[int]  # The simulated event at the centre of each ball.

    def __len__(self) -> int:
        return 1 + len(self.cuts) + len(self.balls)

    def of(self, values: Floats) -> Integers:
        """The stratum of each event."""
        strata = np.zeros(len(values), dtype=np.intp)
        if len(self) == 1:
            return strata
        cells, members = _cells(self.edges, values), [np.arange(len(values))]
        for new, (stratum, variable, cell) in enumerate(self.cuts, 1):
            rows = members[stratum]
            is_beyond = cells[variable, rows] > cell
            members[stratum], strata[rows[is_beyond]] = rows[~is_beyond], new
            members.append(rows[is_beyond])
        for new, ball in enumerate(self.balls, len(members)):
            strata[_distances(cells, ball.centre) <= ball.radius] = new
        return strata


def stratify(values: Floats, weights: Floats) -> Strata:
    """`weights` are in observed events."""
    if weights.min() == weights.max():
        return Strata(np.empty((0, 0)), [], [], [])
    places = (ndtr(_SCORES[:-1]) * len(values)).astype(np.intp)
    edges = np.array([np.sort(column)[places] for column in values.T])
    cells, tame = _cells(edges, values), weights.copy()
    cuts: list[_Cut] = []
    wild_rows: list[int] = []
    pending = [(0, np.flatnonzero(weights))]
    for stratum, rows in pending:
        wild = rows[wild_among(tame[rows])]
        if len(wild_rows) + len(wild) <= FEW:
            wild_rows, tame[wild] = wild_rows + wild.tolist(), 0
        if best := _best_cut(cells[:, rows], tame[rows], tame.sum()):
            cuts.append(_Cut(stratum, *best))
            is_beyond = cells[best[0], rows] > best[1]
            pending += [(stratum, rows[~is_beyond]), (len(cuts), rows[is_beyond])]
    wild_rows.sort(key=lambda row: abs(weights[row]))  # The heaviest one's ball lies on top.
    balls = [_surroundings(cells, tame, row, abs(weights[row])) for row in wild_rows]
    return Strata(edges, cuts, balls, wild_rows)


def beyond_a_gap(known: Floats, values: Floats) -> Flags:
    """The events that lie past all `known` ones in some variable, and past a wide gap."""
    flags = np.zeros(len(values), dtype=bool)
    for old, new in zip([*known.T, *-known.T], [*values.T, *-values.T], strict=True):
        if len(old) > FEW and new.max(initial=-np.inf) > old.max():
            last = np.partition(old, -FEW - 1)[-FEW - 1 :]
            tail = np.sort(np.append(last, new[new > last.max()]))
            spans = tail[FEW:-1] - tail[: -FEW - 1]
            is_gap = (np.diff(tail[FEW:]) > _GAP * spans) & (spans > 0)
            flags |= new >= tail[FEW + 1 :][is_gap].min(initial=np.inf)
    return flags


def _cells(edges: Floats, values: Floats) -> Integers:
    """(p, events). A tied value takes the middle of the cells that it spans."""
    cells = np.empty(values.T.shape, dtype=np.int16)
    for row, own, column in zip(cells, edges, values.T, strict=True):
        ends = count_up_to(own, column)
        row[:] = ends
        if len(tied := np.flatnonzero(own[ends - 1] == column)):
            row[tied] = (np.searchsorted(own, column[tied]) + ends[tied]) // 2
    return cells


def _distances(cells: Integers, centre: Integers) -> Floats:
    """Squared, in quantiles. A variable counts more where the centre lies in its tail, since that
    is how a process with heavy weights most likely differs from the rest."""
    distances = np.zeros(cells.shape[1])
    for row, middle in zip(cells, centre, strict=True):
        steps = ndtr(_SCORES) - ndtr(_SCORES[middle])
        distances += (np.exp(_SCORES[middle] ** 2) * steps**2)[row]
    return distances


def _margin(spacing: float, rest: float) -> float:
    """The summed weight that goes with heavy events, out of that of the lighter `rest`."""
    return min(_MARGIN * spacing, rest / 2)


def _surroundings(cells: Integers, tame: Floats, row: int, weight: float) -> _Ball:
    """The nearest events that together make up the margin of a wild one."""
    distances = _distances(cells, cells[:, row])
    order = distances.argsort()
    inside = _margin(weight, tame.sum())
    n_inside = np.searchsorted(np.maximum.accumulate(tame[order].cumsum()), inside)
    return _Ball(cells[:, row], distances[order.take(n_inside, mode="clip")])


def _best_cut(cells: Integers, weights: Floats, total: float) -> tuple[int, int] | None:
    """The variable and the cell at which the typical weight, Σw²/Σw, most clearly changes.

    The evidence is a deviance: of Σw between the sides given their numbers of events, and of Σw²
    given Σw. The cut then moves by the margin into the lighter side. `total` is the summed
    weight of the whole simulation.
    """
    if weights.sum() <= 0 or weights.max() <= LIGHTEST:
        return None
    powers = np.array([weights != 0, weights, weights**2])
    powers /= powers.sum(axis=1, keepdims=True)
    noises = np.square(np.diff(powers, axis=0)).sum(axis=1)[:, None] + LIGHTEST
    least_count = FEW * powers[0].max()
    negative_squares = np.square(powers[1].clip(max=0))
    best, best_deviance = None, _LEAST_DEVIANCE
    for variable, row in enumerate(cells):
        shares = np.array([_sides(row, terms) for terms in powers])  # (powers, sides, cuts)
        least_sums = np.sqrt(FEW * _sides(row, negative_squares)) if weights.min() < 0 else 0
        cuts = np.flatnonzero(((shares[0] > least_count) & (shares[1] > least_sums)).all(axis=0))
        shares = shares[..., cuts]
        typical = shares[2] / shares[1]
        deviances = 2 * rel_entr(shares[1:], shares[:-1]).sum(axis=1) / noises
        deviances[:, typical.max(axis=0) < _LEAST_CONTRAST * typical.min(axis=0)] = 0
        if deviances.max(initial=0) > best_deviance:
            at = deviances[1].argmax()  # This one peaks at the last of the heavy events.
            heavy_side = typical[:, at].argmax()
            heavy, sums = powers[2, (row > cuts[at]) == heavy_side], shares[1, heavy_side]
            spacing = sums[at] * np.square(heavy / heavy.sum()).sum()
            rest = total / weights.sum() - sums[at]
            if len(clear := cuts[sums >= sums[at] + _margin(spacing, rest)]):
                best = variable, int(clear[np.abs(clear - cuts[at]).argmin()])
                best_deviance = deviances.max()
    return best


def _sides(cells: Integers, terms: Floats) -> Floats:
    """(2, cuts): the sums up to each cell, and beyond it."""
    sums = np.bincount(cells, terms)
    return np.array([sums.cumsum()[:-1], sums[::-1].cumsum()[-2::-1]])
