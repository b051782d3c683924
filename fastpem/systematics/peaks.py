"""The peaks and dips that compete with the correction's smooth terms."""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.systematics.basis.cells import N_CELLS, Surface
from fastpem.systematics.basis.templates import Bank, Template
from fastpem.systematics.basis.terms import DIP, PEAK, Group, Kind, evidence
from fastpem.systematics.likelihood import LabelFit

_WIDEST_DIP, _WIDEST_CUT = 0.25, 0.75  # As shares of the simulation.
_DEAD = 0.02  # With less than this share of its events, a region is cut out of the data.
_NO_CUT = 0.7  # A side of a box that keeps this share of the events is left out.


class Spot(NamedTuple):
    """A template, and the evidence for a peak or a dip of that shape."""

    gain: float
    kind: Kind
    bank: Bank
    template: Template

    @property
    def variables(self) -> tuple[int, ...]:
        return self.bank.variables_of(self.template.view)

    def group(self) -> Group:
        return Group(self.kind, self.variables, [_product(self.variables, self.tables())])

    def tables(self) -> list[Floats]:
        """Over the cells of each of its variables."""
        return self.bank.tables(self.template)


def strongest_spots(fit: LabelFit, banks: list[Bank]) -> tuple[list[Spot], list[Spot]]:
    """For each view that the banks share, its strongest peak, and its strongest dip."""
    peaks, dips = list[list[Spot]](), list[list[Spot]]()
    for bank in banks:
        scores = bank.sums(fit.residuals)
        pulls = (scores / np.sqrt(bank.variances + 1)).reshape(len(scores), -1)
        for kind, found, sign in ((PEAK, peaks, 1), (DIP, dips, -1)):
            places = np.unravel_index((sign * pulls).argmax(axis=1), scores.shape[1:])
            own = np.arange(len(scores)), *places
            gains = evidence(scores[own][:, None], bank.variances[own][:, None], kind.widest)[0]
            rows = zip(gains, *own, strict=True)
            found.append([Spot(gain, kind, bank, Template(*place)) for gain, *place in rows])
    return _best_by_view(peaks), _best_by_view(dips)


def _best_by_view(by_bank: list[list[Spot]]) -> list[Spot]:
    return [max(rivals, key=lambda spot: spot.gain) for rivals in zip(*by_bank, strict=True)]


def sharpened(dip: Spot, fit: LabelFit) -> Group:
    """The box that best takes a dip's place, since a dead part of a detector has sharp edges."""
    residuals, variances = fit.pool.is_data - fit.chances, fit.chances * (1 - fit.chances)
    cells, tables = fit.grid.cells[list(dip.variables)], dip.tables()
    centres = [int(table.argmax()) for table in tables]
    for side in 2 * [*range(len(tables))]:
        across = tables[1 - side].take(cells[1 - side]) if len(tables) > 1 else 1.0
        lack, variance = (
            _sums_around(np.bincount(cells[side], weights, N_CELLS), centres[side])
            for weights in (-residuals * across, variances * across**2)
        )
        first, beyond = np.unravel_index((lack / np.sqrt(variance + 1)).argmax(), lack.shape)
        tables[side] = np.zeros(N_CELLS)
        tables[side][first : centres[side] + beyond + 1] = 1
    shares = [fit.grid.masses[j] @ table for j, table in zip(dip.variables, tables, strict=True)]
    kept = [int(np.argmin(shares))] if max(shares) > _NO_CUT else range(len(tables))
    variables = tuple(dip.variables[side] for side in kept)
    return Group(DIP, variables, [_product(variables, [tables[side] for side in kept])])


def is_local(dip: Group, fit: LabelFit) -> bool:
    """Beside a very large signal, all the background would look like one dip."""
    depths = dip.surfaces[0].at(fit.grid.cells)
    share = np.average(depths, weights=fit.pool.odds * ~fit.pool.is_data)
    is_dead = depths[fit.pool.is_data].mean() < _DEAD * share
    return bool(share < (_WIDEST_CUT if is_dead else _WIDEST_DIP))


def _sums_around(counts: Floats, centre: int) -> Floats:
    """Over each run of cells that holds the `centre`: (first cell, cells beyond the centre)."""
    cumulative = np.append(0, counts.cumsum())
    return cumulative[centre + 1 :] - cumulative[: centre + 1, None]


def _product(variables: tuple[int, ...], tables: list[Floats]) -> Surface:
    if len(variables) == 1:
        return Surface.along(variables[0], tables[0])
    return Surface.product(variables[0], tables[0], variables[1], tables[1])
