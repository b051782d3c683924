"""The choice of the number of components, and of a structure, by BIC."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Integers
from fastpem.em.loop import Stopping
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.multistart import best_start, find_starts
from fastpem.mixture.penalty_path import fit_at, fit_path
from fastpem.mixture.problem import NO_PENALTY, Candidate, Model, Problem
from fastpem.mixture.split_and_merge import inserted
from fastpem.mixture.starts import unit_gaussian
from fastpem.mixture.subsamples import Subsamples
from fastpem.model.forms import marginal
from fastpem.model.penalty import Penalty, PenaltyChoice

type ComponentChoice = int | Sequence[int] | None

MOST_COMPONENTS = 1024
_PATIENCE = 2  # The count stops growing after so many in a row that do not improve BIC.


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
    free = problem.free(starts.means.shape[1], kept)
    if isinstance(penalty, Penalty | None):
        return [fit_at(problem, starts, free, penalty or NO_PENALTY)]
    return list(fit_path(problem, starts, free))


def fit_counts(
    problem: Problem,
    events: Events,
    counts: Sequence[int] | None,
    penalty: PenaltyChoice,
    rng: np.random.Generator,
    *,
    kept: Integers | None = None,
    density_only: bool = False,
    most: int = MOST_COMPONENTS,
) -> list[Model]:
    """Rough fits for each of the counts, or for growing counts until BIC stops improving.

    `events` are the problem's events or a sample of them. Variables other than the `kept` ones are
    removed from the outset. Where only the density matters, and not the clusters, each fit starts
    from the last one with components inserted, and the count grows by a third at a time.
    """
    kept = np.arange(len(problem.floors)) if kept is None else kept
    if not len(kept):
        return models_from(problem, unit_gaussian(0, problem.form), None, kept)
    subsamples = Subsamples(problem.on_columns(kept), events.on_columns(kept), rng)
    models: list[Model] = []
    smaller, n_worse = None, 0
    for count in counts or _growing_counts(min(len(events.values), most), density_only):
        is_past_best = n_worse >= _PATIENCE and not penalty and count - 1 in (counts or ())
        # A tied covariance is too wide for inserted components alone.
        if smaller is not None and (density_only or is_past_best) and not problem.form.shared:
            sample = subsamples.large(count, 1.0 if density_only else 1 / 4)
            starts = inserted(sample, smaller, count, rng)
        elif penalty and (count == 1 or not problem.is_ample(count, len(kept))):
            starts = find_starts(subsamples, count, smaller, rng)  # The penalty may reorder them.
        else:
            starts = best_start(subsamples, count, smaller, rng)

        if penalty or density_only:  # The next start needs this fit whole, so it cannot stop early.
            models += models_from(problem, starts, penalty, kept)
        else:
            models = _with_model(problem, models, starts, kept)
            if smaller is not None and not n_worse and _best_count(models) != count:
                # Before the count stops growing, more events may show a very small component.
                start = inserted(subsamples.large(count), smaller, count, rng)
                models = _with_model(problem, models, start, kept)
        smaller = starts.take([0]) if penalty else marginal(models[-1].parameters, kept)
        n_worse = 0 if _best_count(models) == count else n_worse + 1
        if counts is None and n_worse == _PATIENCE:
            break
    return models


def best_model(models: Sequence[Model]) -> Model:
    return min(models, key=lambda model: model.candidate.order)


def finish(problem: Problem, models: Sequence[Model], stopping: Stopping) -> Selection:
    """Take the best of the rough fits to convergence."""
    rough = best_model(models)
    final = _resumed(problem, rough, stopping)
    return Selection(final, tuple((final if m is rough else m).candidate for m in models))


def _best_count(models: Sequence[Model]) -> int:
    return best_model(models).candidate.n_components


def _growing_counts(most: int, by_thirds: bool) -> Iterator[int]:
    count = 1
    while count <= most:
        yield count
        count += max(1, count // 3) if by_thirds else 1


def _with_model(
    problem: Problem, models: list[Model], start: Parameters, kept: Integers
) -> list[Model]:
    """Add a model, or keep the better of two that have the same count.

    Each model gets only the passes that it takes to tell which has the best BIC. One that was
    stopped early resumes if it could still overtake a new best one.
    """
    count = start.means.shape[1]
    free = problem.free(count, kept)
    to_beat = best_model(models).candidate if models else None
    models = [*models, problem.fit(free.embed(start), free, NO_PENALTY, problem.rough, to_beat)]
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
    better = best_model([model for model in models if model.candidate.n_components == count])
    models = [m for m in models if m.candidate.n_components != count or m is better]
    return sorted(models, key=lambda model: model.candidate.n_components)


def _resumed(
    problem: Problem, model: Model, stopping: Stopping, to_beat: Candidate | None = None
) -> Model:
    further = problem.fit(model.parameters, model.structure, model.strengths, stopping, to_beat)
    return replace(
        further,
        candidate=replace(further.candidate, penalty=model.candidate.penalty),
        n_passes=model.n_passes + further.n_passes,
    )
