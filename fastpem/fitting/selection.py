"""The choice of the number of components, and of a structure, by BIC."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from fastpem.arrays import Integers
from fastpem.fitting.em import Stopping
from fastpem.fitting.moves import merged
from fastpem.fitting.path import fit_at, fit_path
from fastpem.fitting.problem import NO_PENALTY, Candidate, Model, Problem
from fastpem.fitting.race import Racer
from fastpem.kernels.layout import Events, Parameters
from fastpem.model.forms import marginal
from fastpem.model.penalty import Penalty, PenaltyChoice
from fastpem.model.structure import Structure

ComponentChoice: TypeAlias = int | Sequence[int] | None

MOST_COMPONENTS = 1024
_PATIENCE = 2  # Counts in a row that do not improve BIC.


class Selection(NamedTuple):
    model: Model
    candidates: tuple[Candidate, ...]


def component_counts(n_components: ComponentChoice, n_events: int) -> list[int] | None:
    """The counts asked for, checked and in order."""
    if n_components is None:
        return None
    counts = np.ravel(n_components).tolist()
    most = min(n_events, MOST_COMPONENTS)
    if not counts or not all(isinstance(k, Integral) and 1 <= int(k) <= most for k in counts):
        raise ValueError(
            f"The number of components must be None, or one or more whole numbers from 1 to {most} "
            f"(there are {n_events:,} events, and the limit is {MOST_COMPONENTS}), "
            f"not {n_components!r}."
        )
    return sorted({int(count) for count in counts})


def models_from(
    problem: Problem, starts: Parameters, penalty: PenaltyChoice, kept: Integers | None = None
) -> list[Model]:
    """Rough fits from starts in the `kept` variables: one, or one for each structure."""
    free = _free(problem, starts, kept)
    if isinstance(penalty, Penalty | None):
        return [fit_at(problem, starts, free, penalty or NO_PENALTY)]
    return list(fit_path(problem, starts, free))


def _free(problem: Problem, starts: Parameters, kept: Integers | None) -> Structure:
    free = Structure.free(problem.form, starts.means.shape[1], len(problem.floors))
    if kept is None or len(kept) == free.n_variables:
        return free
    return free.without(~np.isin(free.kept, kept))


def climb(
    problem: Problem,
    events: Events,
    counts: Sequence[int] | None,
    penalty: PenaltyChoice,
    rng: np.random.Generator,
    *,
    kept: Integers | None = None,
    thorough: bool = True,
) -> list[Model]:
    """Rough fits for each count, or for growing counts until BIC stops improving.

    Variables other than the `kept` ones are removed from the outset.
    """
    kept = np.arange(len(problem.floors)) if kept is None else kept
    if not len(kept):
        one, empty = np.ones((1, 1)), np.empty((1, 1, 0))
        nothing = Parameters(one, empty, problem.form.from_variances(empty, one))
        return models_from(problem, nothing, None, kept)
    racer = Racer(problem.on_columns(kept), events.on_columns(kept), rng)
    models: list[Model] = []
    smaller, n_worse = None, 0
    for count in counts or _ladder(len(events.values), thorough):
        needs_race = thorough and n_worse < _PATIENCE
        # A tied covariance is too wide to grow from.
        if smaller is not None and not needs_race and not problem.form.shared:
            starts = racer.grown(count, smaller, 1 / 4 if thorough else 1.0)
        else:
            starts = racer.finalists(count, smaller) if penalty else racer.best_of(count, smaller)
        if penalty or not thorough:  # Without a race, only this fit prepares the next start.
            models += models_from(problem, starts, penalty, kept)
        else:
            _enter(problem, models, starts, kept)
            if needs_race and smaller is not None and not n_worse and not _leads(count, models):
                # Before a count is given up, more events may show a component that is very small.
                _enter(problem, models, racer.grown(count, smaller), kept)
        smaller = starts.take([0]) if penalty else marginal(models[-1].parameters, kept)
        n_worse = 0 if _leads(count, models) else n_worse + 1
        if counts is None and n_worse == _PATIENCE:
            break
    if not penalty:
        _merge_down(problem, models, kept)
    return models


def _leads(count: int, models: list[Model]) -> bool:
    return best_model(models).candidate.n_components == count


def _enter(problem: Problem, models: list[Model], start: Parameters, kept: Integers) -> None:
    """Add a model, or keep the better of two with one count.

    Each gets only the passes that it takes to tell which is the best.
    """
    free = _free(problem, start, kept)
    rival = best_model(models).candidate if models else None
    models.append(problem.fit(free.embed(start), free, NO_PENALTY, problem.rough, rival))
    while True:
        best = best_model(models)
        for index, model in enumerate(models):
            collapse, score = model.candidate.order
            if model is not best and (collapse, score - 2 * model.headroom) < best.candidate.order:
                rest = problem.rough._replace(max_iter=problem.rough.max_iter - model.n_passes)
                models[index] = _resumed(problem, model, rest, best.candidate)
                break
        else:
            break
    twins = [m for m in models if m.candidate.n_components == start.means.shape[1]]
    models[models.index(twins[0])] = best_model(twins)
    if len(twins) > 1:
        models.pop()


def _merge_down(problem: Problem, models: list[Model], kept: Integers) -> None:
    """If the best model has a component to spare, it shows the way to a better smaller one."""
    while True:
        best = best_model(models)
        count = best.candidate.n_components - 1
        earlier = [model for model in models if model.candidate.n_components == count]
        if count < 2 or not earlier:
            return
        _enter(problem, models, merged(marginal(best.parameters, kept), problem.form), kept)
        if not _leads(count, models):
            return


def _resumed(
    problem: Problem, model: Model, stopping: Stopping, rival: Candidate | None = None
) -> Model:
    further = problem.fit(model.parameters, model.structure, model.strengths, stopping, rival)
    return replace(
        further,
        candidate=replace(further.candidate, penalty=model.candidate.penalty),
        n_passes=model.n_passes + further.n_passes,
    )


def finish(problem: Problem, models: Sequence[Model], stopping: Stopping) -> Selection:
    """Take the best of the rough fits to convergence."""
    rough = best_model(models)
    final = _resumed(problem, rough, stopping)
    return Selection(final, tuple((final if m is rough else m).candidate for m in models))


def best_model(models: Sequence[Model]) -> Model:
    return min(models, key=lambda model: model.candidate.order)


def _ladder(n_events: int, thorough: bool) -> Iterator[int]:
    count = 1
    while count <= min(n_events, MOST_COMPONENTS):
        yield count
        count += 1 if thorough else max(1, count // 3)
