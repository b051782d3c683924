"""Models compete by BIC, and each gets only the passes that it takes to tell which is the best."""

from collections.abc import Sequence
from dataclasses import replace

from fastpem.arrays import Integers
from fastpem.em.loop import Stopping
from fastpem.kernels.layout import Parameters
from fastpem.mixture.problem import NO_PENALTY, Candidate, Model, Problem
from fastpem.mixture.split_and_merge import merged
from fastpem.model.forms import marginal


def leads(count: int, models: list[Model]) -> bool:
    return best_model(models).candidate.n_components == count


def enter(problem: Problem, models: list[Model], start: Parameters, kept: Integers) -> None:
    """Add a model, or keep the better of two with one count. Models that it unseats may resume."""
    free = problem.free(start.means.shape[1], kept)
    rival = best_model(models).candidate if models else None
    models.append(problem.fit(free.embed(start), free, NO_PENALTY, problem.rough, rival))
    while True:
        best = best_model(models)
        for index, model in enumerate(models):
            collapse, score = model.candidate.order
            if model is not best and (collapse, score - 2 * model.headroom) < best.candidate.order:
                rest = problem.rough._replace(max_iter=problem.rough.max_iter - model.n_passes)
                models[index] = resumed(problem, model, rest, best.candidate)
                break
        else:
            break
    twins = [m for m in models if m.candidate.n_components == start.means.shape[1]]
    models[models.index(twins[0])] = best_model(twins)
    if len(twins) > 1:
        models.pop()


def merge_down(problem: Problem, models: list[Model], kept: Integers) -> None:
    """If the best model has a component to spare, it shows the way to a better smaller one."""
    while True:
        best = best_model(models)
        count = best.candidate.n_components - 1
        earlier = [model for model in models if model.candidate.n_components == count]
        if count < 2 or not earlier:
            return
        enter(problem, models, merged(marginal(best.parameters, kept), problem.form), kept)
        if not leads(count, models):
            return


def resumed(
    problem: Problem, model: Model, stopping: Stopping, rival: Candidate | None = None
) -> Model:
    further = problem.fit(model.parameters, model.structure, model.strengths, stopping, rival)
    return replace(
        further,
        candidate=replace(further.candidate, penalty=model.candidate.penalty),
        n_passes=model.n_passes + further.n_passes,
    )


def best_model(models: Sequence[Model]) -> Model:
    return min(models, key=lambda model: model.candidate.order)
