"""The choice of the number of components, and of a structure, by BIC."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from fastpem.arrays import Integers
from fastpem.fitting.path import fit_at, fit_path
from fastpem.fitting.problem import NO_PENALTY, Candidate, Model, Problem, Stopping
from fastpem.fitting.race import race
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
    free = Structure.free(problem.form, starts.means.shape[1], len(problem.floors))
    if kept is not None:
        free = free.without(~np.isin(free.kept, kept))
    if isinstance(penalty, Penalty | None):
        return [fit_at(problem, starts, free, penalty or NO_PENALTY)]
    return list(fit_path(problem, starts, free))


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
    part, events = problem.on_columns(kept), events.on_columns(kept)
    models: list[Model] = []
    smaller, n_worse = None, 0
    for count in counts or _ladder(len(events.values), thorough):
        starts = race(part, events, count, smaller, rng, thorough=thorough)
        models += models_from(problem, starts, penalty, kept)
        smaller = starts.take([0]) if penalty else marginal(models[-1].parameters, kept)
        n_worse = 0 if best_model(models).candidate.n_components == count else n_worse + 1
        if counts is None and n_worse == _PATIENCE:
            break
    return models


def finish(problem: Problem, models: Sequence[Model], stopping: Stopping) -> Selection:
    """Take the best of the rough fits to convergence."""
    rough = best_model(models)
    final = problem.fit(rough.parameters, rough.structure, rough.strengths, stopping)
    final = replace(
        final,
        candidate=replace(final.candidate, penalty=rough.candidate.penalty),
        n_passes=rough.n_passes + final.n_passes,
    )
    return Selection(final, tuple((final if m is rough else m).candidate for m in models))


def best_model(models: Sequence[Model]) -> Model:
    return min(models, key=lambda model: model.candidate.order)


def _ladder(n_events: int, thorough: bool) -> Iterator[int]:
    count = 1
    while count <= min(n_events, MOST_COMPONENTS):
        yield count
        count += 1 if thorough else max(1, count // 3)
