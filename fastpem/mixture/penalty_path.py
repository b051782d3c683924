"""Penalised fits: at given strengths, or along a path of them."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastpem.kernels.layout import Parameters
from fastpem.mixture.problem import NO_PENALTY, Model, Problem
from fastpem.model.forms import Form, marginal
from fastpem.model.penalty import Penalty
from fastpem.model.structure import Structure

# The strengths are in units of the pull of a variable that is pure noise.
_PATH = 0.35 * 1.3 ** np.arange(24)
_SHORT_PATH = np.append(_PATH[:11], _PATH[11::3])  # Past the noise, it takes longer strides.
_TRACKING_PASSES = 3
_SETTLED = 1e-4  # A structure shows long before its fit converges: at this gain for each event.
_PATIENCE = 3  # The path ends after so many new structures in a row that are worse than the best.


def fit_at(problem: Problem, starts: Parameters, free: Structure, strengths: Penalty) -> Model:
    """The best of some starts at given strengths, with the structure that it shows."""
    if not strengths:
        return problem.fit(free.embed(starts.take([0])), free, strengths, problem.rough)
    shrunk = problem.best_first(problem.solve(starts, free, strengths, problem.rough)).parameters
    shrunk = shrunk.take([0])
    structure = free.as_shrunk(shrunk) if strengths.means or strengths.variances else free
    structure = structure.without(structure.removed_by_penalty(shrunk, problem.size))
    if strengths.eigenvalues:
        structure = _pooled(problem, structure, free.embed(shrunk))
    return problem.fit(free.embed(shrunk), structure, strengths, problem.rough)


def fit_path(problem: Problem, starts: Parameters, active: Structure) -> Iterator[Model]:
    """Unshrunk refits of the structures met from weak strengths to strong ones.

    The direction matters: components that a strong penalty has merged never part again. Variables
    that every running start has removed leave the later fits.
    """
    form, n_components = problem.form, starts.means.shape[1]
    best = _refit(problem, active, active.embed(starts.take([0])), NO_PENALTY)
    yield best
    seen, n_worse = {active.key}, 0
    loose = problem.rough._replace(tol=max(problem.rough.tol, _SETTLED * problem.size))
    levels = _PATH
    if problem.is_ample(n_components, len(active.kept)):
        levels, loose = _SHORT_PATH, loose._replace(max_iter=_TRACKING_PASSES)
    for level in levels:
        strengths = _strengths(form, level, problem.size / n_components)
        starts = problem.best_first(problem.solve(starts, active, strengths, loose)).parameters
        first = starts.take([0])
        structure = active.as_shrunk(first)
        if structure.key not in seen:
            seen.add(structure.key)
            model = _refit(problem, structure, active.embed(first), strengths)
            yield model
            improved = model.candidate.order < best.candidate.order
            best, n_worse = (model, 0) if improved else (best, n_worse + 1)
        all_merged = (structure.inert if form.diagonal else structure.shared_means).all()
        if all_merged or (n_worse >= _PATIENCE and level > 2):
            return

        fits = [starts.take([fit]) for fit in range(math.ceil(0.6 * starts.n_fits - 0.3))]
        removed = np.all(
            [active.as_shrunk(fit).removed_by_penalty(fit, problem.size) for fit in fits], axis=0
        )
        active = active.without(removed)
        starts = marginal(Parameters.join(fits), np.flatnonzero(~removed))


def _strengths(form: Form, level: float, events_per_component: float) -> Penalty:
    noise = float(level) * math.sqrt(events_per_component)
    return Penalty(
        means=noise,
        variances=noise if form.diagonal else 0.0,
        eigenvalues=0.0 if form.diagonal or form.shared else noise / 16,
    )


def _refit(problem: Problem, structure: Structure, start: Parameters, found_at: Penalty) -> Model:
    """Fit a structure without shrinkage, and drop what then shows to be needless."""
    structure = structure.without(structure.inert)
    start = problem.fit(start, structure, NO_PENALTY, problem.rough).parameters
    everything = np.ones(len(structure.kept), dtype=bool)
    structure = structure.without(
        structure.dispensable(marginal(start, structure.kept), problem.size, everything)
    )
    if not problem.form.diagonal and not problem.form.shared:
        structure = _pooled(problem, structure, start)
    model = problem.fit(start, structure, NO_PENALTY, problem.rough)
    return replace(model, candidate=replace(model.candidate, penalty=found_at))


def _pooled(problem: Problem, structure: Structure, fit: Parameters) -> Structure:
    if not len(structure.kept):
        return structure
    return structure.with_pooling(marginal(fit, structure.kept), problem.size, problem.floors.min())
