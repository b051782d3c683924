"""The terms that the correction may use, and the evidence that the labels give for each group."""

import math
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.systematics.basis.binned import Binned
from fastpem.systematics.basis.cells import N_CELLS, REACH, CellGrid, Surface
from fastpem.systematics.basis.templates import blobs, lines


class Kind(NamedTuple):
    name: str
    widest: float  # The largest standard deviation that the prior of a coefficient may have.
    price: float  # The evidence that it takes to use a group, before the look-elsewhere effect.


# A simulation is right to tens of percent, and its errors are smaller the faster they vary.
TREND, WAVE, RIPPLE = Kind("trend", 0.4, 3), Kind("wave", 0.3, 4), Kind("ripple", 0.05, 6)
CORRELATION, TWIST = Kind("correlation", 0.3, 4), Kind("twist", 0.15, 5)
PEAK = Kind("peak", 1.0, 14)  # It stands in for a signal, and is no part of the correction.
DIP = Kind("dip", 2.0, 14)  # A lack of events, which must not drag the other terms down.
VARIATION, BLEND = Kind("variation", 1.0, 0), Kind("blend", 1.0, 0)  # These are always fitted.
SMOOTH_KINDS = (TREND, WAVE, RIPPLE, CORRELATION, TWIST)

_PRIOR_WIDTHS = 0.5 ** np.arange(8)  # These are tried, as fractions of the widest.
_WAVE_WIDTH, _RIPPLE_WIDTH = 1.0, 0.5  # In normal scores.
_MODE_SIZES = np.array([1.0, 0.6, 0.35])

type Key = tuple[str, tuple[int, ...]]


class Group(NamedTuple):
    """Terms of the log-odds, whose coefficients have independent Gaussian priors of one width."""

    kind: Kind
    variables: tuple[int, ...]
    surfaces: list[Surface]
    width: float = 1.0
    centre: float = 0.0
    step: float = 0.0  # For a shift or a scale: the move that a coefficient of 1 stands for.
    estimate: float = 0.0  # Of the first coefficient, when the group was chosen.

    @property
    def key(self) -> Key:
        return self.kind.name, self.variables


def evidence(scores: Floats, information: Floats, widest: float) -> tuple[Floats, Floats]:
    """Twice the log Bayes factor of groups of uncorrelated terms, and the best width of prior.

    The arguments are the log-likelihood's slope and curvature, with the terms on the last axis.
    """
    gains = evidence_by_width(scores, information, widest)
    return gains.max(axis=0), widest * _PRIOR_WIDTHS[gains.argmax(axis=0)]


def evidence_by_width(scores: Floats, information: Floats, widest: float) -> Floats:
    """The same for each width of prior, along a new first axis."""
    variances = (widest * _PRIOR_WIDTHS).reshape(-1, *[1] * scores.ndim) ** 2
    spread = 1 + variances * information.clip(min=0)
    return (variances * scores**2 / spread - np.log(spread)).sum(axis=-1)


def price(kind: Kind, n_variables: int, p: int) -> float:
    return kind.price + 2 * math.log(max(math.comb(p, n_variables), 1))


class Sums(NamedTuple):
    """Sums over events of some weights: in each cell, and times each product of two modes."""

    cells: Floats  # (p, cells)
    pairs: Floats  # (pairs, 9)


class Candidates:
    """All groups on a grid, screened from sums over the events."""

    def __init__(self, grid: CellGrid) -> None:
        self.grid, self.p, self.pairs = grid, len(grid.cells), grid.pairs
        z = grid.scores[:, None]
        self._tables = {
            TREND: _uncorrelated(np.hstack([z, z**2 / 4]), grid.masses),
            WAVE: _uncorrelated(_gaussians(z, _WAVE_WIDTH), grid.masses),
            RIPPLE: _uncorrelated(_gaussians(z, _RIPPLE_WIDTH), grid.masses),
        }
        self.modes = _modes(grid)
        self.peaks, self.blobs = lines(grid, "peak"), blobs(grid)

    def sums(self, events: Binned, power: int = 1) -> Sums:
        """The modes are raised to the `power`."""
        return Sums(events.lines, events.products(self.modes**power).reshape(-1, 9))

    def information(self, variances: Binned) -> dict[Kind, Floats]:
        """By kind, (groups, terms), for labels of these `variances`."""
        cells, pairs = self.sums(variances, power=2)
        found = {kind: _summed(tables**2, cells) for kind, tables in self._tables.items()}
        return found | {CORRELATION: pairs[:, :1], TWIST: pairs}

    def scores(self, residuals: Sums) -> dict[Kind, Floats]:
        """The log-likelihood's slopes by kind, (..., groups, terms)."""
        found = {kind: _summed(tables, residuals.cells) for kind, tables in self._tables.items()}
        return found | {CORRELATION: residuals.pairs[..., :1], TWIST: residuals.pairs}

    @staticmethod
    def n_variables(kind: Kind) -> int:
        return 2 if kind in (CORRELATION, TWIST) else 1

    def variables_of(self, kind: Kind, index: int) -> tuple[int, ...]:
        return tuple(self.pairs[index].tolist()) if self.n_variables(kind) == 2 else (index,)

    def group(self, kind: Kind, variables: tuple[int, ...]) -> Group:
        if len(variables) == 1:
            tables = self._tables[kind][variables[0]]
            return Group(kind, variables, [Surface.along(variables[0], t) for t in tables])
        (first, second), modes = variables, self.modes[:, : 1 if kind is CORRELATION else 3]
        products = [
            Surface.product(first, a, second, b) for a in modes[first] for b in modes[second]
        ]
        return Group(kind, variables, products)


def _summed(tables: Floats, cells: Floats) -> Floats:
    return np.einsum("ptc,...pc->...pt", tables, cells)


def _gaussians(z: Floats, width: float) -> Floats:
    """Evenly spaced, such that their squares sum to 1: a stationary prior on a smooth function."""
    centres = np.arange(-REACH, REACH + width / 2, width)[:, None]
    return np.exp(-((z - centres) ** 2) / (2 * width**2)) / math.pi**0.25


def _uncorrelated(tables: Floats, masses: Floats) -> Floats:
    """The tables (p, terms, cells), centred and rotated. That leaves their prior as it was."""
    tables = tables - _summed(tables, masses)[..., None]
    _, axes = np.linalg.eigh(tables * masses[:, None] @ tables.swapaxes(1, 2))
    return axes[..., ::-1].swapaxes(1, 2) @ tables


def _modes(grid: CellGrid) -> Floats:
    """Orthogonal polynomials of degrees 1 to 3 in a bounded score, (p, 3, cells), for pairs."""
    bounded = np.tanh(grid.scores / 3)
    modes = np.ones((len(bounded), 4, N_CELLS))
    for degree in range(1, 4):
        mode = bounded * modes[:, degree - 1]
        mode -= np.einsum(
            "pt,ptc->pc", _summed(modes[:, :degree], mode * grid.masses), modes[:, :degree]
        )
        size = np.sqrt((mode**2 * grid.masses).sum(axis=1, keepdims=True))
        # A variable with few values has few modes.
        modes[:, degree] = np.where(size > 1e-2, mode / size.clip(min=1e-2), 0)
    return modes[:, 1:] * _MODE_SIZES[:, None]
