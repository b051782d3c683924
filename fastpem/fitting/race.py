"""The best optima for one number of components: many starts, raced on a subsample."""

from dataclasses import replace

import numpy as np

from fastpem.fitting.em import Solutions
from fastpem.fitting.likelihood import OneSample
from fastpem.fitting.maximise import Floor
from fastpem.fitting.problem import NO_PENALTY, Problem, Stopping
from fastpem.fitting.starts import (
    fresh_starts,
    grown_start,
    merged,
    single_gaussian,
    subsample,
    wild_rows,
)
from fastpem.kernels.layout import Events, Parameters
from fastpem.model.structure import Structure

# Budgets, in rough CPU cycles for one pass.
_SUBSAMPLE_CYCLES = 1e7
_RACE_CYCLES = 2e7
_MOST_STARTS = 24
_FIRST_HEAT_PASSES = 20


def race(
    problem: Problem,
    events: Events,
    n_components: int,
    smaller: Parameters | None,
    rng: np.random.Generator,
    *,
    thorough: bool,
) -> Parameters:
    """Unpenalised fits of a subsample, the best first.

    A fit with fewer components, if there is one, grows into a start. A search that is not
    `thorough` trusts that start alone.
    """
    form, floor, p = problem.form, Floor(problem.floors), len(problem.floors)
    cycles = n_components * (12 + (p if form.diagonal else p * p / 4))
    size = max(_SUBSAMPLE_CYCLES / cycles, 20 * n_components * form.fewest_events(p), 4096)
    few = subsample(events, int(size), rng, including=wild_rows(events))
    if n_components == 1:
        return single_gaussian(few, form, floor)
    heats = replace(problem, likelihood=OneSample(few), size=few.total_weight)

    starts = [] if smaller is None else [grown_start(few, smaller, n_components, form, floor, rng)]
    if thorough or not starts or form.shared:  # A tied covariance is too wide to grow from.
        n_starts = int(np.clip(_RACE_CYCLES / (cycles * len(few.values)), 2, _MOST_STARTS))
        starts.append(fresh_starts(few, n_components, n_starts, form, floor, rng))
    runners = Parameters.join(starts)
    if runners.n_fits > 2:
        first_heat = _ranked(heats, runners, heats.rough._replace(max_iter=_FIRST_HEAT_PASSES))
        runners = first_heat.parameters.take(np.arange(runners.n_fits // 3 + 1))
    if runners.n_fits == 1:
        return runners
    finalists = _ranked(heats, runners, heats.rough)
    if smaller is not None and smaller.means.shape[1] == n_components - 1:
        return finalists.parameters

    # Fresh starts miss small components, so move a redundant one for as long as that pays.
    for _ in range(n_components):
        leader = finalists.take([0])
        moved = grown_start(few, merged(leader.parameters, form), n_components, form, floor, rng)
        finalists = _ranked(heats, Parameters.join([moved, finalists.parameters]), heats.rough)
        if finalists.objective[0] < leader.objective[0] + np.log(heats.size):
            break
    return finalists.parameters


def _ranked(problem: Problem, starts: Parameters, stopping: Stopping) -> Solutions:
    structure = Structure.free(problem.form, *starts.means.shape[1:])
    solutions = problem.solve(starts, structure, NO_PENALTY, stopping)
    merits = solutions.objective - problem.unearned(solutions.parameters)
    unusable = problem.collapsed(solutions.parameters) | np.isinf(merits)
    return solutions._replace(objective=merits).take(np.lexsort((-merits, unusable)))
