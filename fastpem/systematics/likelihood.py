"""The penalised likelihood of the labels, which holds the correction and all nuisance parameters.

An event's log-odds of being data are those of the pool, plus a constant, plus a sum of terms whose
coefficients have Gaussian priors. A bump adds to the odds, and its shape is fitted too.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fastpem.arrays import Floats, Integers
from fastpem.permutation.pool import Pool
from fastpem.systematics.basis.binned import Binned
from fastpem.systematics.basis.cells import CellGrid, Surface
from fastpem.systematics.basis.terms import BLEND, DIP, PEAK, VARIATION, Group, evidence, price

_MOST_STEPS = 30
_CONVERGED = 0.01  # The gain in deviance that a further step promises.
_EVENTS_AT_ONCE = 2**14
_LEAST_PRICE = 1.0
_CONSTANT_WIDTH = 100.0  # This prior only keeps the fit finite where the samples do not overlap.


class Bump(NamedTuple):
    """A signal, whose log-odds may change by a sum of `shapes`."""

    log_odds: Floats  # (events,)
    shapes: np.ndarray  # (events, any), in single precision
    widths: Floats  # Of the priors on their coefficients.


@dataclass(frozen=True, eq=False)
class LabelFit:
    """Coefficients come in the order: the constant, each group's, and the bump's."""

    pool: Pool
    grid: CellGrid
    groups: list[Group]
    columns: np.ndarray  # (events, coefficients): the slopes of the log-odds
    coefficients: Floats
    precisions: Floats  # Of their priors.
    curvature: Floats  # Of minus the log-likelihood, with the priors.
    log_odds: Floats
    signal_probabilities: Floats  # By event; empty without a bump.

    @cached_property
    def chances(self) -> Floats:
        return expit(self.log_odds)

    @cached_property
    def residuals(self) -> Binned:
        return self.grid.binned(self.pool.is_data - self.chances)

    @cached_property
    def covariance(self) -> Floats:
        return np.asarray(np.linalg.inv(self.curvature))

    @cached_property
    def places(self) -> list[slice]:
        """Each group's coefficients."""
        return _places(self.groups, 1)

    @cached_property
    def correction(self) -> list[int]:
        """The groups that make up the correction."""
        return [k for k, g in enumerate(self.groups) if g.kind not in (VARIATION, BLEND, PEAK)]

    @cached_property
    def dips(self) -> list[int]:
        return [k for k in self.correction if self.groups[k].kind is DIP]

    @cached_property
    def smooth(self) -> list[int]:
        """The groups of the correction that are not dips."""
        return [k for k in self.correction if k not in self.dips]

    @property
    def marginal(self) -> float:
        """Twice the log of the marginal likelihood by Laplace's method."""
        log_likelihood = self.log_odds @ self.pool.is_data - _softplus(self.log_odds).sum()
        narrowing = np.linalg.slogdet(self.curvature / self.precisions)[1]
        pulls = self.coefficients - [0, *(g.centre for g in self.groups for _ in g.surfaces)]
        return float(2 * log_likelihood - self.precisions @ pulls**2 - narrowing)

    def evidence(self, groups: Sequence[int]) -> float:
        """Twice the log Bayes factor of these groups beside all others, by Savage and Dickey."""
        if not len(groups):
            return 0.0
        own = np.r_[tuple(self.places[index] for index in groups)]
        values, covariance = self.coefficients[own], self.covariance[own][:, own]
        narrowing = np.linalg.slogdet(covariance * self.precisions[own])[1]
        return float(values @ np.linalg.solve(covariance, values) + narrowing)

    def without_dips(self) -> LabelFit:
        """The other terms as they were fitted beside the dips."""
        if not (dips := self.dips):
            return self
        kept = np.delete(np.arange(len(self.coefficients)), [self.places[k].start for k in dips])
        columns, precisions = self.columns[:, kept], self.precisions[kept]
        log_odds = self.log_odds - self.surface(dips).at(self.grid.cells)
        _, information = _derivatives(_rows_of(columns), self.pool.is_data, expit(log_odds))
        groups = [group for group in self.groups if group.kind is not DIP]
        fitted = self.coefficients[kept], precisions, information + np.diag(precisions), log_odds
        return LabelFit(self.pool, self.grid, groups, columns, *fitted, self.signal_probabilities)

    def surface(self, groups: Sequence[int]) -> Surface:
        """The fitted sum of the terms of some groups."""
        surfaces = [surface for index in groups for surface in self.groups[index].surfaces]
        factors = [c for index in groups for c in self.coefficients[self.places[index]]]
        return Surface.sum(surfaces, np.array(factors))


def fit_labels(
    pool: Pool, grid: CellGrid, groups: list[Group], bump: Bump | None = None
) -> LabelFit:
    """Newton's method, with steps that are halved until they gain."""
    bump = bump or Bump(np.empty(0), np.empty((len(pool.odds), 0), np.float32), np.empty(0))
    stretches = _stretches(len(pool.odds))
    columns = terms = np.hstack([_rows(grid.cells[:, some], groups, 1) for some in stretches]).T
    q, labels = terms.shape[1], pool.is_data
    priors = [(_CONSTANT_WIDTH, 0.0), *((g.width, g.centre) for g in groups for _ in g.surfaces)]
    widths, centres = np.transpose([*priors, *((width, 0.0) for width in bump.widths)])
    precisions, base = widths**-2, np.log(pool.odds)

    def state_at(coefficients: Floats) -> tuple[float, Floats, Floats]:
        linear = coefficients.astype(np.float32)
        log_odds, log_ratios = base + terms @ linear[:q], np.empty(0)
        if len(bump.log_odds):
            log_ratios = bump.log_odds + bump.shapes @ linear[q:] - log_odds
            log_odds += _softplus(log_ratios)
        penalty = precisions @ (coefficients - centres) ** 2 / 2
        return _softplus(log_odds).sum() - log_odds @ labels + penalty, log_odds, expit(log_ratios)

    coefficients = np.zeros(len(precisions))
    cost, log_odds, signal = state_at(coefficients)
    for _ in range(_MOST_STEPS):
        if len(signal):
            columns = _beside_bump(terms, bump, signal, columns)
        slopes, curvature = _derivatives(_rows_of(columns), labels, expit(log_odds))
        slopes -= precisions * (coefficients - centres)
        curvature += np.diag(precisions)
        step = np.linalg.solve(curvature, slopes)
        while step @ slopes > _CONVERGED and not (trial := state_at(coefficients + step))[0] < cost:
            step /= 2
        if not step @ slopes > _CONVERGED:
            break
        coefficients, (cost, log_odds, signal) = coefficients + step, trial
    fitted = coefficients, precisions, curvature, log_odds, signal
    return LabelFit(pool, grid, groups, columns, *fitted)


def worth_adding(fit: LabelFit, candidates: list[Group], n_chosen: int) -> list[Group]:
    """Forward selection: the best evidence goes first, and the others are then judged beside it.

    Each group that is chosen makes the next one cheaper, since a flaw seldom comes alone.
    """
    q = len(fit.coefficients)
    rows = (
        np.vstack([fit.columns[some].T, _rows(fit.grid.cells[:, some], candidates, 0)])
        for some in _stretches(len(fit.chances))
    )
    slopes, curvature = _derivatives(rows, fit.pool.is_data, fit.chances)
    slopes[:q], curvature[:q, :q] = 0, fit.curvature
    slopes, curvature = _profiled(slopes, curvature, slice(0, q), 0.0)
    left = dict(enumerate(_places(candidates, q)))
    chosen: list[Group] = []
    while left:
        discount, merits = 2 * math.log(1 + n_chosen + len(chosen)), {}
        for index, own in left.items():
            kind, variables, *_ = candidates[index]
            information, axes = np.linalg.eigh(curvature[own, own])
            gain, prior = evidence(slopes[own] @ axes, information, kind.widest)
            cost = price(kind, len(variables), len(fit.grid.cells)) - discount * (kind is not PEAK)
            merits[index] = float(gain) - max(cost, _LEAST_PRICE), float(prior)
        best = max(merits, key=merits.__getitem__)
        merit, width = merits[best]
        if not merit > 0:
            break
        own = left.pop(best)
        estimate = slopes[own.start] / (curvature[own.start, own.start] + width**-2)
        chosen.append(candidates[best]._replace(width=width, estimate=float(estimate)))
        slopes, curvature = _profiled(slopes, curvature, own, width**-2)
    return chosen


def _profiled(
    slopes: Floats, curvature: Floats, own: slice, precision: float
) -> tuple[Floats, Floats]:
    """The slopes and the curvature that remain once some coefficients are fitted."""
    block = curvature[own, own]
    response = np.linalg.solve(block + precision * np.eye(len(block)), curvature[own])
    return slopes - slopes[own] @ response, curvature - curvature[:, own] @ response


def _places(groups: Sequence[Group], first: int) -> list[slice]:
    ends = first + np.cumsum([0, *(len(group.surfaces) for group in groups)])
    return [*map(slice, ends[:-1], ends[1:], strict=True)]


def _stretches(n_events: int) -> list[slice]:
    """Each is short enough for the cache, and for sums in single precision."""
    return [slice(start, start + _EVENTS_AT_ONCE) for start in range(0, n_events, _EVENTS_AT_ONCE)]


def _rows(cells: Integers, groups: Sequence[Group], n_ones: int) -> np.ndarray:
    """The groups' terms, in single precision, which halves the memory: (terms, events)."""
    surfaces, cells = (
        [surface for group in groups for surface in group.surfaces],
        cells.astype(np.intp),
    )
    rows = np.ones((n_ones + len(surfaces), cells.shape[1]), dtype=np.float32)
    for row, surface in zip(rows[n_ones:], surfaces, strict=True):
        row[:] = surface.at(cells)
    return rows


def _rows_of(columns: np.ndarray) -> Iterator[np.ndarray]:
    return (columns[some].T for some in _stretches(len(columns)))


def _beside_bump(terms: np.ndarray, bump: Bump, signal: Floats, old: np.ndarray) -> np.ndarray:
    """The slopes of the log-odds, given the `signal`'s probabilities. They overwrite `old` ones."""
    q, shares = terms.shape[1], signal[:, None].astype(np.float32)
    shape = len(terms), q + len(bump.widths)
    columns = np.empty(shape, np.float32, order="F") if old is terms else old
    np.multiply(1 - shares, terms, out=columns[:, :q])
    np.multiply(shares, bump.shapes, out=columns[:, q:])
    return columns


def _derivatives(parts: Iterable[np.ndarray], labels: np.ndarray, chances: Floats) -> list[Floats]:
    """The log-likelihood's slopes and its Fisher information, from the rows of each stretch."""
    slopes = information = np.zeros(1)
    for rows, some in zip(parts, _stretches(len(labels)), strict=True):
        own = chances[some]
        slopes = slopes + rows @ (labels[some] - own).astype(np.float32)
        scaled = rows * np.sqrt(own * (1 - own), dtype=np.float32)
        information = information + scaled @ scaled.T
    # Rounding must not make the information of nearly equal terms negative.
    return [slopes, information + np.diag(1e-5 * information.diagonal())]


def _softplus(x: Floats) -> Floats:
    """ln(1 + e^x). NumPy's logaddexp is not vectorised."""
    return np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x)))
