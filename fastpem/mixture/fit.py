"""`fit_mixture`: a Gaussian mixture for one sample, in the user's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fastpem.arrays import RandomSource
from fastpem.em.loop import MOST_PASSES, TOLERANCE, Stopping
from fastpem.em.streaming import Population, read_population
from fastpem.events.choice import choose_variables
from fastpem.events.chunks import require_reader
from fastpem.events.columns import Variable
from fastpem.events.samples import Sample, WeightsLike
from fastpem.events.spread import mean_and_deviation, robust_spread
from fastpem.events.tables import EventsLike, open_table
from fastpem.kernels.layout import Events
from fastpem.mixture.choose_count import (
    ComponentChoice,
    Selection,
    climb,
    component_counts,
    finish,
    models_from,
)
from fastpem.mixture.multistart import Racer
from fastpem.mixture.problem import NO_PENALTY, RELATIVE_FLOOR, Candidate, Problem
from fastpem.model.forms import Form, FormName, form_named
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import PenaltyChoice, check_penalty
from fastpem.printing import Printable
from fastpem.progress import OnPass, progress_bar

MOST_VARIABLES = 2000


@dataclass(frozen=True, eq=False, repr=False)
class MixtureFit(Printable):
    """A fitted mixture, and how it was chosen. The reference page describes each field."""

    mixture: Mixture
    log_likelihood: float
    n_parameters: int
    bic: float
    n_iter: int
    converged: bool
    selected_variables: tuple[Variable, ...]
    ranks: tuple[int, ...]
    candidates: tuple[Candidate, ...]

    @classmethod
    def of(
        cls, selection: Selection, mixture: Mixture, variables: Sequence[Variable]
    ) -> "MixtureFit":
        model = selection.model
        return cls(
            mixture,
            model.candidate.log_likelihood,
            model.candidate.n_parameters,
            model.candidate.bic,
            model.n_passes,
            model.converged,
            tuple(variables[column] for column in model.structure.kept),
            model.ranks,
            selection.candidates,
        )


def fit_mixture(
    events: EventsLike,
    n_components: ComponentChoice = None,
    *,
    variables: Sequence[Variable] | None = None,
    weights: WeightsLike = None,
    covariance: FormName = "full",
    penalty: PenaltyChoice = None,
    start: Mixture | None = None,
    max_iter: int = MOST_PASSES,
    tol: float = TOLERANCE,
    executor: Any = None,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> MixtureFit:
    """Fit a Gaussian mixture to events, given as an (n, p) array or a table.

    `n_components` is a count, several to choose from by BIC, or None to go on while BIC improves.
    `penalty="auto"` also chooses variables and ranks. `tol` bounds the gain in total
    log-likelihood over the last quarter of the passes; with `start` and `tol=0`, the fit is
    exactly `max_iter` plain EM steps. A Dask client as `executor` reads files on its workers.
    """
    form, stopping = form_named(covariance), _checked_stopping(max_iter, tol)
    check_penalty(penalty, form)
    table = open_table(events, "the events")
    require_reader(executor, table)
    if variables is None and isinstance(start, Mixture) and not table.is_bare:
        variables = start.variables
    chosen = choose_variables([table], variables, weights)
    if len(chosen) > MOST_VARIABLES:
        raise ValueError(
            f"Found {len(chosen):,} variables, but the limit is {MOST_VARIABLES:,}. Check that "
            "events are rows and variables are columns, or choose some with `variables=`."
        )
    generator = np.random.default_rng(rng)
    population = read_population(table, chosen, weights, generator, executor)
    sample, counts = population.sample, component_counts(n_components, population.n_events)

    with progress_bar(progress, "Fitting", "passes") as bar:
        problem, scaled = _standardised(population, form, bool(penalty), bar.update)
        first = None
        if start is not None:
            first = _matched(start, sample, counts).to_parameters(form, scaled.centre, scaled.scale)
        elif counts is not None and len(counts) == 1 and not penalty:
            first = Racer(problem, scaled, generator).best_of(counts[0])

        if first is None:
            selection = finish(
                problem, climb(problem, scaled, counts, penalty, generator), stopping
            )
        elif penalty == "auto" or (penalty and tol > 0):
            selection = finish(problem, models_from(problem, first, penalty), stopping)
        else:  # There is nothing to choose.
            free = problem.free(first.means.shape[1])
            model = problem.fit(first, free, penalty or NO_PENALTY, stopping)
            selection = Selection(model, (model.candidate,))
    if not math.isfinite(selection.model.candidate.log_likelihood):
        raise ValueError(
            "The fit broke down: the likelihood is not finite. Negative weights can do that "
            "where they outweigh the positive ones; try fewer components."
        )
    parameters = selection.model.parameters
    mixture = Mixture.from_parameters(parameters, scaled.centre, scaled.scale, sample.names)
    return MixtureFit.of(selection, mixture, sample.variables)


def _standardised(
    population: Population, form: Form, penalised: bool, on_pass: OnPass
) -> tuple[Problem, Events]:
    """Penalties are defined at mean 0 and variance 1; a plain fit only needs a rough scale."""
    sample = population.sample
    spread = robust_spread(sample)
    centre, scale = mean_and_deviation(sample, population.average) if penalised else spread[:2]
    floors = RELATIVE_FLOOR * (spread.scale / scale) ** 2
    if penalised:
        floors[:] = floors.min()  # Eigenvalues mix the variables.
    events = Events(sample.values, np.arange(len(scale)), centre, scale, sample.weights)
    problem = Problem(
        population.likelihood(events),
        form,
        population.effective_size,
        floors,
        spread.resolution / scale,
        mean_squares=np.ones(len(scale)),
        log_jacobian=-float(np.log(scale).sum()),
        on_pass=on_pass,
    )
    return problem, events


def _checked_stopping(max_iter: int, tol: float) -> Stopping:
    if not isinstance(max_iter, Integral) or max_iter < 0:
        raise ValueError(f"`max_iter` must be a whole number of at least 0, not {max_iter!r}.")
    if not tol >= 0:
        raise ValueError(f"`tol` must be at least 0, not {tol!r}.")
    return Stopping(min(int(max_iter), 2**62), tol)


def _matched(start: Mixture, sample: Sample, counts: list[int] | None) -> Mixture:
    """The start, with its variables in the sample's order."""
    if not isinstance(start, Mixture):
        raise ValueError(f"`start` must be a fastpem.Mixture, not {type(start).__name__}.")
    if counts not in (None, [start.n_components]):
        raise ValueError(
            f"`start` has {start.n_components} components, but `n_components` asks for {counts}. "
            "Leave `n_components` out."
        )
    by_name = start.variables is not None and not sample.by_position
    expected = start.variables or tuple(range(start.means.shape[1]))
    if len(expected) != len(sample.variables) or (by_name and {*expected} != {*sample.variables}):
        raise ValueError(
            f"`start` has the variables {list(expected)}, but the fit has {list(sample.variables)}."
        )
    if not by_name:
        return start
    return start.marginal(np.array([expected.index(name) for name in sample.variables]))
