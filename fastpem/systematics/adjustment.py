"""The simulation, adjusted to the data by its nuisance parameters and the smooth correction.

The labels' likelihood is linear in its terms, but a variation or a calibration is not. So the
simulation is morphed to the fitted values and pooled anew, until the fit asks for little more.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.blas import serial_blas
from fastpem.em.expected_count import Rate
from fastpem.events.samples import Sample, effective_weights
from fastpem.permutation.corrected_pool import CorrectedPool
from fastpem.permutation.pool import Pool, pool_events
from fastpem.systematics.basis.cells import CellGrid, cells_of
from fastpem.systematics.basis.terms import (
    BLEND,
    PEAK,
    SMOOTH_KINDS,
    TREND,
    VARIATION,
    Candidates,
    Group,
    evidence,
)
from fastpem.systematics.calibration import SCALE, SHIFT, moving_together
from fastpem.systematics.declared.morphing import Morph, Morpher
from fastpem.systematics.likelihood import LabelFit, fit_labels
from fastpem.systematics.moves import Move, moved, moves_of
from fastpem.systematics.record import Correction
from fastpem.systematics.selection import completed, with_chosen_terms, with_dips
from fastpem.systematics.tangents import tangent

_MOST_ROUNDS = 12
_FIRST_STEP, _WEIGHT_STEP = 1.0, 0.2  # Over these changes of a parameter, its tangent is measured.
_LARGEST_PULL = 10.0
_SIGNIFICANT = 9.0  # A change of this much in deviance is worth a new pool.
_LINEAR = 0.5  # A tangent that changes the density by less over its step is accurate enough.
_HELD = 1e-4  # The width of prior that holds a parameter at its bound.


class Samples(NamedTuple):
    """What is adjusted to what."""

    morpher: Morpher
    data: Floats
    rate: Rate
    seed: np.random.SeedSequence


class Point(NamedTuple):
    """Where the simulation is morphed to."""

    pulls: Floats
    steps: Floats
    amounts: Floats | None = None  # (p, 2): the shifts and scales, if the correction is on


@dataclass(frozen=True, eq=False)
class Adjusted:
    """A fit about one point. Its first groups are the variations, in order."""

    samples: Samples
    point: Point
    moves: tuple[Move, ...]
    simulation: Sample  # As it was pooled.
    total: float  # Of that simulation, over the nominal one.
    rate_slopes: Floats  # Of the log of the total, in each variation's parameter.
    candidates: Candidates
    fit: LabelFit

    @property
    def variations(self) -> slice:
        """Their places among the coefficients."""
        return slice(1, 1 + len(self.rate_slopes))

    def rate(self, fit: LabelFit, n_background: float) -> Rate:
        """The expected count where `fit` has the variations, as sure as it is for fixed ones."""
        expected, n_counted = self.samples.rate
        expected *= self.total * math.exp(self.rate_slopes @ fit.coefficients[self.variations])
        if self.point.amounts is not None:
            own = Rate(expected, n_counted)
            return own.widened(rate_freedom(own.widened(self.rate_variance(fit)), n_background))
        return Rate(expected, n_counted)

    def uncorrected(self) -> Adjusted:
        """With the dips, but without the smooth terms."""
        fit = self.fit
        kept = [group for k, group in enumerate(fit.groups) if k not in fit.smooth]
        return replace(self, fit=fit_labels(fit.pool, fit.grid, kept))

    def rate_variance(self, fit: LabelFit) -> float:
        own = self.variations
        return float(self.rate_slopes @ fit.covariance[own, own] @ self.rate_slopes)

    @cached_property
    def pool(self) -> Pool:
        rate = self.rate(self.fit, len(self.samples.data)).widened(self.rate_variance(self.fit))
        return corrected_pool(self.fit, rate)


def rate_freedom(rate: Rate, n_background: float) -> float:
    """The variance that the correction allows the log of the total, as for any of its terms."""
    if not rate.n_counted:
        return 0.0
    information = 1 / (1 / n_background + 1 / rate.n_counted)
    score = rate.pull(n_background) * math.sqrt(information)
    gain, width = evidence(np.array([score]), np.array([information]), TREND.widest)
    return float(width**2 if gain > TREND.price else 0.0)


def corrected_pool(fit: LabelFit, rate: Rate) -> Pool:
    """Without fitted terms the pool stays as it is, and its toys are exact.

    The odds leave the dips out. Wherever a dip is fitted too deep, its rim would be an excess.
    """
    if not fit.groups:
        return replace(fit.pool, rate=rate)
    n_fitted, fit = fit.chances.sum(), fit.without_dips()
    whitener = np.linalg.inv(np.linalg.cholesky(fit.curvature))
    given: dict[str, Any] = {field.name: getattr(fit.pool, field.name) for field in fields(Pool)}
    given |= {
        "rate": rate,
        "terms": np.matmul(fit.columns, whitener.T.astype(np.float32), order="C"),
    }
    given["n_missing"] = max(round(fit.chances.sum() - n_fitted), 0)
    return CorrectedPool(
        **given,
        fitted_odds=np.exp(fit.log_odds),
        prior_root=whitener * np.sqrt(fit.precisions),
    )


@serial_blas()
def fit_declared(samples: Samples) -> Adjusted:
    """Fit the declared variations and processes alone."""
    moves_events = [v.moves_events for v in samples.morpher.variations]
    start = Point(np.zeros(len(moves_events)), np.where(moves_events, _FIRST_STEP, _WEIGHT_STEP))
    return _iterated(_linearised(samples, start))


@serial_blas()
def fit_smooth(declared: Adjusted) -> Adjusted:
    """Fit the correction too."""
    simulation, data = declared.simulation, declared.samples.data
    amounts = np.zeros((data.shape[1], 2))
    point = declared.point._replace(amounts=amounts)
    if moves_of(amounts, simulation.values, simulation.shares, data):
        return _iterated(_linearised(declared.samples, point))
    return _iterated(replace(declared, point=point))


@serial_blas()
def recorrected(pool: Pool, simulation: Sample, earlier: Correction) -> Pool:
    """A pseudo-experiment's pool, with a correction at least as flexible as an earlier one."""
    candidates, kinds = Candidates(CellGrid.of(pool)), {kind.name: kind for kind in SMOOTH_KINDS}
    groups = [
        candidates.group(kinds[kind], variables)._replace(width=width)
        for kind, variables, width in earlier.terms
        if kind in kinds
    ]
    given = fit_labels(pool, candidates.grid, groups)
    fit = with_dips(given, with_chosen_terms(given, candidates, simulation), candidates, simulation)
    rate = pool.rate.widened(rate_freedom(pool.rate, pool.n_observed))
    return corrected_pool(completed(fit, candidates), rate)


def _iterated(adjusted: Adjusted, first_round: int = 1) -> Adjusted:
    for n_rounds in range(first_round, _MOST_ROUNDS + 1):
        fit = adjusted.fit
        if adjusted.point.amounts is not None:
            fit = with_chosen_terms(fit, adjusted.candidates, adjusted.simulation)
        point = _next_point(adjusted, _within_bounds(adjusted, fit))
        if point and n_rounds == 1 and any(group.step for group in fit.groups):
            # A dead region asks for moves too, but with its dip it leaves no peak and needs none.
            dipped = with_dips(adjusted.fit, fit, adjusted.candidates, adjusted.simulation)
            if _asks_for_no_move(dipped):
                # A ridge between two variables that has moved leaves dips too. Moves fill those.
                shifted = _iterated(_linearised(adjusted.samples, point), first_round=2)
                left, whole = (own.evidence(own.dips) for own in (shifted.fit, dipped))
                if _asks_for_no_move(shifted.fit) and left < whole / 2:
                    return shifted
                point = _next_point(adjusted, _within_bounds(adjusted, dipped))
        if point is None or n_rounds == _MOST_ROUNDS:
            break
        adjusted = _linearised(adjusted.samples, point)
    if adjusted.point.amounts is not None:
        fit = with_dips(adjusted.fit, fit, adjusted.candidates, adjusted.simulation)
    return replace(adjusted, fit=_within_bounds(adjusted, completed(fit, adjusted.candidates)))


def _asks_for_no_move(fit: LabelFit) -> bool:
    return not any(group.step or group.kind is PEAK for group in fit.groups)


def _linearised(samples: Samples, point: Point) -> Adjusted:
    """Pool the simulation at a point, and fit the variations' tangents there."""
    morpher, simulation = samples.morpher, samples.morpher.nominal
    morph = morpher.at(point.pulls)
    values = unmoved = morpher.transport.rounded(morph.values)
    moves: tuple[Move, ...] = ()
    if point.amounts is not None:
        moves = moves_of(point.amounts, unmoved, morph.weights, samples.data)
    if point.pulls.any() or moves:
        values, factors = moved(unmoved, moves)
        weights = effective_weights(morph.weights * factors)
        simulation = replace(simulation, values=values, weights=weights)
    pool = pool_events(simulation, samples.data, samples.rate, np.random.default_rng(samples.seed))
    candidates = Candidates(CellGrid.of(pool))
    edges, total = candidates.grid.edges, morph.weights.sum()
    cells = cells_of(edges, values) if morpher.variations else candidates.grid.cells

    def change(*ends: tuple[Morph, float]) -> list[tuple[Integers, Floats]]:
        """The cells and weights of a sum of morphs, each with a factor."""
        parts = [(end.values, end.weights * (factor / end.weights.sum())) for end, factor in ends]
        if all(own is morph.values for own, _ in parts):
            return [(cells, np.sum([weights for _, weights in parts], axis=0))]
        rounded = morpher.transport.rounded
        return [(cells_of(edges, rounded(own) + (values - unmoved)), w) for own, w in parts]

    # Each event goes its own part of a step, so that a narrow peak leaves a trail to follow.
    parts = 2 * np.random.default_rng(samples.seed).random(len(values) * bool(morpher.variations))
    groups, blends, rate_slopes = [], [], []
    for index, (variation, pull, step) in enumerate(
        zip(morpher.variations, *point[:2], strict=True)
    ):
        reach = step * parts if variation.moves_events else step
        high, low = pull + reach, np.maximum(pull - reach, variation.lowest)
        upper, lower = (morpher.changed(morph, index, pull, end) for end in (high, low))
        length = float(np.mean(high - low))
        surface = tangent(candidates, change((upper, 1 / length), (lower, -1 / length)))
        groups.append(Group(VARIATION, (), [surface], variation.width, -pull))
        rate_slopes.append(math.log(upper.weights.sum() / lower.weights.sum()) / length)
        if 0 < (way := abs(pull)) < 1 and (index, np.sign(pull)) in morpher.transport.unpaired:
            # Between two separate samples, the truth may be a mixture of them as well as a move.
            start, end = (morpher.changed(morph, index, pull, to) for to in (0.0, np.sign(pull)))
            surface = tangent(candidates, change((start, 1 - way), (end, way), (morph, -1)))
            blends.append(Group(BLEND, (), [surface]))
    fit = fit_labels(pool, candidates.grid, groups + blends)
    return Adjusted(
        samples, point, moves, simulation, total, np.array(rate_slopes), candidates, fit
    )


def _within_bounds(adjusted: Adjusted, fit: LabelFit) -> LabelFit:
    """A lone variation has only one side, so a parameter that would leave it is held at 0."""
    lowest = np.array([variation.lowest for variation in adjusted.samples.morpher.variations])
    while True:
        pulls = adjusted.point.pulls + fit.coefficients[adjusted.variations]
        outside = [k for k in np.flatnonzero(pulls < lowest) if fit.groups[k].width > _HELD]
        if not outside:
            return fit
        groups = [g._replace(width=_HELD) if k in outside else g for k, g in enumerate(fit.groups)]
        fit = fit_labels(fit.pool, fit.grid, groups)


def _next_point(adjusted: Adjusted, fit: LabelFit) -> Point | None:
    """None if the fit about the present point will do."""
    (pulls, steps, _), own = adjusted.point, adjusted.variations
    morpher, amounts = adjusted.samples.morpher, _next_amounts(adjusted, fit)
    changes, errors = fit.coefficients, np.sqrt(fit.covariance.diagonal())
    changes, errors, precisions = changes[own], errors[own], fit.precisions[own]
    deviance = changes @ (fit.curvature[own, own] - np.diag(precisions)) @ changes
    n_free = (1 - errors**2 * precisions).sum()
    heights = np.abs(fit.columns[:, own]).max(axis=0)
    moves_events = [variation.moves_events for variation in morpher.variations]
    is_coarse = (heights * steps > _LINEAR) & (steps > 6 * errors) & (errors > 2 * _HELD)
    is_coarse &= np.array(moves_events, dtype=bool)
    if deviance < _SIGNIFICANT + 2 * n_free and not is_coarse.any():
        return None if amounts is adjusted.point.amounts else Point(pulls, steps, amounts)
    reach = np.where(moves_events, steps, 2.0)
    lowest = [max(variation.lowest, -_LARGEST_PULL) for variation in morpher.variations]
    pulls = (pulls + changes.clip(-reach, reach)).clip(lowest, _LARGEST_PULL)
    pulls[np.abs(pulls) < _HELD] = 0
    return Point(
        pulls, np.where(is_coarse & (np.abs(changes) < steps), steps / 2.5, steps), amounts
    )


def _next_amounts(adjusted: Adjusted, fit: LabelFit) -> Floats | None:
    """The shifts and scales, with each variable's first move that does no harm."""
    amounts, taken = adjusted.point.amounts, set[int]()
    for group in fit.groups:
        if amounts is None or not group.step or group.variables[0] in taken:
            continue
        step = (
            group.step
            * np.clip(group.estimate, -2, 2)
            * np.eye(2)[(SHIFT, SCALE).index(group.kind)]
        )
        samples = adjusted.simulation, adjusted.samples.data
        variables = moving_together(group.variables[0], step, *samples, fit.grid.edges)
        if variables and not taken & set(variables):
            amounts = amounts + np.outer(np.isin(np.arange(len(amounts)), variables), step)
        taken |= {*group.variables, *variables}
    return amounts
