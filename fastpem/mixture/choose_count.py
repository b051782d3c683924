"""The choice of the number of components, and of a structure, by BIC."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from fastpem.arrays import Integers
from fastpem.em.loop import Stopping
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.multistart import Racer
from fastpem.mixture.penalty_path import fit_at, fit_path
from fastpem.mixture.problem import NO_PENALTY, Candidate, Model, Problem
from fastpem.mixture.ranking import best_model, enter, leads, merge_down, resumed
from fastpem.mixture.starts import unit_gaussian
from fastpem.model.forms import marginal
from fastpem.model.penalty import Penalty, PenaltyChoice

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
    free = problem.free(starts.means.shape[1], kept)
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

    Variables other than the `kept` ones are removed from the outset. A climb that is not
    `thorough` takes longer strides, and only inserts components.
    """
    kept = np.arange(len(problem.floors)) if kept is None else kept
    if not len(kept):
        return models_from(problem, unit_gaussian(0, problem.form), None, kept)
    racer = Racer(problem.on_columns(kept), events.on_columns(kept), rng)
    models: list[Model] = []
    smaller, n_worse = None, 0
    for count in counts or _ladder(len(events.values), thorough):
        is_hopeless = n_worse >= _PATIENCE and not penalty and count - 1 in (counts or ())
        needs_race = thorough and not is_hopeless
        # A tied covariance is too wide to grow from.
        if smaller is not None and not needs_race and not problem.form.shared:
            starts = racer.grown(count, smaller, 1 / 4 if thorough else 1.0)
        elif penalty and (count == 1 or not problem.is_ample(count, len(kept))):
            starts = racer.finalists(count, smaller)
        else:
            starts = racer.best_of(count, smaller)
        if penalty or not thorough:  # Without a race, only this fit prepares the next start.
            models += models_from(problem, starts, penalty, kept)
        else:
            enter(problem, models, starts, kept)
            if needs_race and smaller is not None and not n_worse and not leads(count, models):
                # Before a count is given up, more events may show a component that is very small.
                enter(problem, models, racer.grown(count, smaller), kept)
        smaller = starts.take([0]) if penalty else marginal(models[-1].parameters, kept)
        n_worse = 0 if leads(count, models) else n_worse + 1
        if counts is None and n_worse == _PATIENCE:
            break
    if not penalty:
        merge_down(problem, models, kept)
    return models


def finish(problem: Problem, models: Sequence[Model], stopping: Stopping) -> Selection:
    """Take the best of the rough fits to convergence."""
    rough = best_model(models)
    final = resumed(problem, rough, stopping)
    return Selection(final, tuple((final if m is rough else m).candidate for m in models))


def _ladder(n_events: int, thorough: bool) -> Iterator[int]:
    count = 1
    while count <= min(n_events, MOST_COMPONENTS):
        yield count
        count += 1 if thorough else max(1, count // 3)
