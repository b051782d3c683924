"""`fit_mixture`: a Gaussian mixture for one sample, in the user's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fastpem.arrays import RandomSource
from fastpem.em.likelihood import OneSample
from fastpem.em.loop import MOST_PASSES, TOLERANCE, Stopping
from fastpem.em.streaming import Streamed
from fastpem.events.choice import choose_variables
from fastpem.events.chunks import require_reader
from fastpem.events.columns import Variable
from fastpem.events.samples import Sample, WeightsLike
from fastpem.events.scales import mean_and_deviation, robust_scales
from fastpem.events.streams import Stream, read_or_stream
from fastpem.events.tables import EventsLike, Table, open_table
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.choose_count import (
    ComponentChoice,
    Selection,
    component_counts,
    finish,
    fit_counts,
    models_from,
)
from fastpem.mixture.multistart import best_start
from fastpem.mixture.problem import NO_PENALTY, RELATIVE_FLOOR, Candidate, Problem
from fastpem.mixture.subsamples import Subsamples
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
    ) -> MixtureFit:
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
    """Fit a Gaussian mixture to events, and choose its size by BIC.

    Parameters
    ----------
    events : array of shape (n, p), table, or path
        One row for each event.
    n_components : int, sequence of int, or None
        A count, several counts to choose from, or None to add components while BIC improves.
    variables : sequence of names or column numbers, optional
        The columns to fit. The default is all numeric columns but the weights.
    weights : array of shape (n,), or the name of a column, optional
        Weights may be negative, and their scale does not matter.
    covariance : {"full", "diag", "tied"}
        Each component has its own matrix, or its own variances, or all share one matrix.
    penalty : Penalty, "auto", or None
        The strengths of the penalties. With "auto", BIC also chooses variables and ranks.
    start : Mixture, optional
        The fit begins here, and tries no other start.
    max_iter : int
        The most passes over the events that the final fit may take.
    tol : float
        The fit has converged when the last quarter of its passes gained less total log-likelihood
        than this. With `start` and `tol=0`, the fit is exactly `max_iter` plain EM steps.
    executor : dask.distributed.Client, optional
        Its workers read the files, and return only sums.
    rng : int or numpy.random.Generator, optional
        The seed of the starts and of the subsamples.
    progress : bool, optional
        Whether to show a progress bar. By default, a long fit shows one on a terminal.

    Returns
    -------
    MixtureFit
        The `mixture` in the units of the events, its `bic`, and the `candidates` that were tried.

    Examples
    --------
    >>> import numpy as np
    >>> import fastpem
    >>> rng = np.random.default_rng(0)
    >>> events = np.vstack([rng.normal(0, 1, (700, 2)), rng.normal(8, 1, (300, 2))])
    >>> fit = fastpem.fit_mixture(events, rng=0)
    >>> fit.mixture.n_components
    2
    >>> sorted(fit.mixture.proportions.round(2).tolist())
    [0.3, 0.7]
    """
    form, stopping = form_named(covariance), _checked_stopping(max_iter, tol)
    check_penalty(penalty, form)
    generator = np.random.default_rng(rng)
    table = open_table(events, "the events")
    require_reader(executor, table)
    chosen = _checked_variables(table, variables, weights, start)
    sample, stream = read_or_stream(table, chosen, weights, generator, executor)
    counts = component_counts(n_components, sample.origin.n_events)

    with progress_bar(progress, "Fitting", "passes") as bar:
        problem, scaled = _standardised(sample, stream, form, bool(penalty), bar.update)
        if start is not None:
            given = _matched(start, sample, counts).to_parameters(form, scaled.centre, scaled.scale)
            selection = _fit_from(problem, given, penalty, stopping)
        elif counts is not None and len(counts) == 1 and not penalty:
            best = best_start(Subsamples(problem, scaled, generator), counts[0], None, generator)
            selection = _fit_from(problem, best, None, stopping)
        else:
            models = fit_counts(problem, scaled, counts, penalty, generator)
            selection = finish(problem, models, stopping)

    _require_finite(selection.model.candidate.log_likelihood)
    parameters = selection.model.parameters
    mixture = Mixture.from_parameters(parameters, scaled.centre, scaled.scale, sample.names)
    return MixtureFit.of(selection, mixture, sample.variables)


def _standardised(
    sample: Sample, stream: Stream | None, form: Form, penalised: bool, on_pass: OnPass
) -> tuple[Problem, Events]:
    """Penalties are defined at mean 0 and variance 1; a plain fit only needs a rough scale."""
    robust = robust_scales(sample)
    centre, scale = mean_and_deviation(sample, stream) if penalised else robust[:2]
    floors = RELATIVE_FLOOR * (robust.scale / scale) ** 2
    if penalised:
        floors[:] = floors.min()  # Eigenvalues mix the variables.
    events = Events(sample.values, np.arange(len(scale)), centre, scale, sample.weights)
    problem = Problem(
        OneSample(events) if stream is None else Streamed(stream, events),
        form,
        sample.origin.effective_size,
        floors,
        robust.resolution / scale,
        mean_squares=np.ones(len(scale)),
        log_jacobian=-float(np.log(scale).sum()),
        on_pass=on_pass,
    )
    return problem, events


def _fit_from(
    problem: Problem, start: Parameters, penalty: PenaltyChoice, stopping: Stopping
) -> Selection:
    """Fit from one start. Rough fits go first only if a penalty has a structure to choose."""
    if penalty == "auto" or (penalty and stopping.tol > 0):
        return finish(problem, models_from(problem, start, penalty), stopping)
    model = problem.fit(start, problem.free(start.means.shape[1]), penalty or NO_PENALTY, stopping)
    return Selection(model, (model.candidate,))


def _require_finite(log_likelihood: float) -> None:
    if not math.isfinite(log_likelihood):
        raise ValueError(
            "The fit broke down: the likelihood is not finite. Negative weights can do that "
            "where they outweigh the positive ones; try fewer components."
        )


def _checked_variables(
    table: Table, variables: Sequence[Variable] | None, weights: WeightsLike, start: Mixture | None
) -> Sequence[Variable]:
    if variables is None and isinstance(start, Mixture) and not table.is_bare:
        variables = start.variables
    chosen = choose_variables([table], variables, weights)
    if len(chosen) > MOST_VARIABLES:
        raise ValueError(
            f"Found {len(chosen):,} variables, but the limit is {MOST_VARIABLES:,}. Check that "
            "events are rows and variables are columns, or choose some with `variables=`."
        )
    return chosen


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
