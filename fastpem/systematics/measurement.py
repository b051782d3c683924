"""The correction and the nuisance parameters, fitted together with the reported bump."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fastpem.arrays import Floats
from fastpem.blas import serial_blas
from fastpem.em.expected_count import Rate
from fastpem.events.samples import Sample, effective_weights
from fastpem.systematics.adjustment import Adjusted
from fastpem.systematics.basis.cells import N_CELLS, CellGrid, Surface, cells_of
from fastpem.systematics.basis.terms import CORRELATION
from fastpem.systematics.deficits import deficits
from fastpem.systematics.likelihood import Bump, LabelFit, fit_labels
from fastpem.systematics.moves import moved
from fastpem.systematics.record import Correction, Difference, Nuisance, Term
from fastpem.systematics.selection import with_dips
from fastpem.systematics.tangents import batch_histograms, relative_change

_LEAST_REPORTED = 4.0  # The evidence for a difference that is reported.


class Measurement(NamedTuple):
    simulation: Sample  # The background under the bump.
    rate: Rate
    yield_error: float  # What the correction and the nuisance parameters add to that of the yield.
    nuisances: list[Nuisance]
    correction: Correction
    differences: list[Difference]  # Dips, and then broad ones.
    evidence: float  # For the correction.


@serial_blas()
def measure(adjusted: Adjusted, bump: Bump | None) -> Measurement:
    fit, n_observed = adjusted.fit, len(adjusted.samples.data)
    n_signal, gradient = 0.0, np.zeros(len(fit.coefficients))  # That is the yield's.
    if bump is not None:
        labels, per_event = fit.pool.is_data, n_observed / fit.pool.n_data
        signal = expit(bump.log_odds - fit.log_odds)[labels]
        if fit.groups:
            fit = _beside(bump, fit)
            signal = fit.signal_probabilities[labels]
            # The columns of the terms have the factor 1 - s, and those of the bump have s.
            is_term = np.arange(len(fit.coefficients)) < len(fit.coefficients) - len(bump.widths)
            sums = per_event * np.array([-signal, 1 - signal]) @ fit.columns[labels]
            gradient = np.where(is_term, *sums)
        n_signal = min(per_event * signal.sum(), n_observed - 1)
    rate = adjusted.rate(fit, n_observed - n_signal)
    nuisances, yield_error = _nuisances(adjusted, fit, gradient, rate, n_observed - n_signal)
    # A trusted simulation is not corrected, but its dips are still worth knowing.
    is_trusted = adjusted.point.amounts is None
    dipped = (
        with_dips(adjusted.fit, adjusted.fit, adjusted.candidates, adjusted.simulation)
        if is_trusted
        else fit
    )
    differences = _broad_differences(adjusted, fit)
    if rate.n_counted < adjusted.samples.rate.n_counted:
        surplus = (n_observed - n_signal) / rate.expected - 1
        differences.append(Difference("broad", (), surplus, "total"))
    return Measurement(
        corrected_simulation(adjusted, fit),
        rate.widened(adjusted.rate_variance(fit)),
        yield_error,
        nuisances,
        _correction(adjusted, fit),
        deficits(dipped) + sorted(differences, key=lambda difference: -abs(difference.size)),
        math.inf if adjusted.moves else fit.evidence(fit.correction),
    )


def _beside(bump: Bump, without: LabelFit) -> LabelFit:
    """The fit with the bump. If only the bump's own events asked for a correction, that goes."""
    fit = fit_labels(without.pool, without.grid, without.groups, bump)
    if (own := fit.correction) and fit.evidence(own) < _LEAST_REPORTED:
        declared = [group for k, group in enumerate(fit.groups) if k not in own]
        return fit_labels(fit.pool, fit.grid, declared, bump)
    return fit


def corrected_simulation(adjusted: Adjusted, fit: LabelFit) -> Sample:
    simulation = adjusted.simulation
    if not fit.groups:
        return simulation
    surface = fit.surface(range(len(fit.groups)))
    weights = simulation.all_weights * _factors(surface, fit.grid, simulation)
    return replace(simulation, weights=effective_weights(weights))


def _factors(log_weights: Surface, grid: CellGrid, simulation: Sample) -> Floats:
    logs = log_weights.at(cells_of(grid.edges, simulation.values))
    return np.exp(logs.clip(*log_weights.bounds(grid)))


def _nuisances(
    adjusted: Adjusted, fit: LabelFit, gradient: Floats, rate: Rate, n_background: float
) -> tuple[list[Nuisance], float]:
    """Pulls, errors and impacts from the curvature, and the systematic error of the yield."""
    own, variations = adjusted.variations, adjusted.samples.morpher.variations
    widths = np.array([variation.width for variation in variations])
    curvature, coefficients = fit.curvature.copy(), fit.coefficients
    curvature[own, own] += np.diag(widths**-2 - fit.precisions[own])  # None is held at a bound.
    if rate.n_counted:  # The number of observed events is one more measurement.
        slopes, precision = gradient / n_background, 1 / (1 / n_background + 1 / rate.n_counted)
        slopes[own] += adjusted.rate_slopes
        from_count = precision * np.outer(slopes, slopes)
        surplus = precision * math.log(n_background / rate.expected)
        coefficients = coefficients + np.linalg.solve(fit.curvature + from_count, surplus * slopes)
        curvature += from_count
    covariance = np.linalg.inv(curvature)
    errors = np.sqrt(covariance.diagonal()[own])
    impacts = (gradient @ covariance)[own] / errors
    others = np.r_[0, 1 + sum(len(group.surfaces) for group in fit.groups) : len(coefficients)]
    statistical = gradient[others] @ np.linalg.solve(curvature[others][:, others], gradient[others])

    pulls = np.maximum(adjusted.point.pulls + coefficients[own], [v.lowest for v in variations])
    nuisances = [
        Nuisance.of(*row) for row in np.transpose([pulls, errors, impacts, widths]).tolist()
    ]
    return nuisances, math.sqrt(max(float(gradient @ covariance @ gradient - statistical), 0.0))


def _correction(adjusted: Adjusted, fit: LabelFit) -> Correction:
    correction = replace(Correction.none(adjusted.simulation), moves=adjusted.moves)
    if not (own := fit.correction):
        return correction
    surface, grid, simulation = fit.surface(own), fit.grid, adjusted.simulation
    # The pool lies between the simulation and the data, so the mean is taken over the simulation.
    offset = -math.log(abs(_factors(surface, grid, simulation) @ simulation.shares))
    log_weights = Surface.sum([surface, Surface.along(0, np.ones(N_CELLS))], np.array([1, offset]))
    return replace(
        correction,
        size=_deviation(fit.surface(fit.smooth).at(grid.cells), grid.chances),
        terms=tuple(Term(*fit.groups[k].key, fit.groups[k].width) for k in own),
        edges=grid.edges,
        log_weights=log_weights,
        bounds=log_weights.bounds(grid),
    )


def _broad_differences(adjusted: Adjusted, fit: LabelFit) -> list[Difference]:
    """For each variable and pair, the rms relative change that the correction makes there."""
    grid, morpher, own = fit.grid, adjusted.samples.morpher, fit.smooth
    logs: dict[tuple[int, ...], Floats] = {}
    for variables in dict.fromkeys(fit.groups[k].variables for k in own):
        groups = [k for k in own if fit.groups[k].variables == variables]
        if fit.evidence(groups) > _LEAST_REPORTED:
            logs[variables] = fit.surface(groups).at(grid.cells)
    if moves := adjusted.moves:
        values, weights = morpher.at(adjusted.point.pulls)
        after, factors = moved(values, moves)
        changes = batch_histograms(cells_of(grid.edges, after), weights * factors)
        changes -= batch_histograms(cells_of(grid.edges, values), weights)
        tables = relative_change(changes / weights.sum(), grid.masses, 2.0)
        for j in {move.variable for move in moves}:
            logs[j,] = logs.get((j,), 0.0) + tables[j].take(grid.cells[j])
    names = adjusted.simulation.variables
    correlated = {group.variables for group in fit.groups if group.kind is CORRELATION}
    return [
        Difference(
            "broad",
            tuple(names[j] for j in variables),
            _deviation(change, grid.chances),
            "correlations" if variables in correlated else "shape",
        )
        for variables, change in logs.items()
    ]


def _deviation(values: Floats, weights: Floats) -> float:
    return math.sqrt(np.average((values - np.average(values, None, weights)) ** 2, None, weights))
