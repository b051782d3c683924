"""`fit_background`: a transform and a mixture that describe simulated events."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from fastpem.arrays import Floats, Integers, RandomSource
from fastpem.background.goodness_of_fit import UNCHECKED, GoodnessOfFit, goodness_of_fit, hold_out
from fastpem.background.independence import structured_variables
from fastpem.background.transform_choice import n_knots, normal_scores, partly_linear, standardised
from fastpem.em.likelihood import OneSample
from fastpem.em.loop import Stopping
from fastpem.events.choice import (
    choose_variables,
    identifiers,
    require_unweighted,
    weight_column_of,
)
from fastpem.events.chunks import Weighting, require_reader
from fastpem.events.columns import Variable
from fastpem.events.samples import Sample, WeightsLike
from fastpem.events.sampling import Budget, read_samples, read_values
from fastpem.events.scales import robust_scales
from fastpem.events.scoring import for_each_event
from fastpem.events.subsamples import subsample
from fastpem.events.tables import EventsLike, Table, open_table
from fastpem.kernels.layout import Events
from fastpem.mixture.choose_count import (
    MOST_COMPONENTS,
    ComponentChoice,
    best_model,
    component_counts,
    finish,
    fit_counts,
)
from fastpem.mixture.fit import MixtureFit
from fastpem.mixture.problem import Model, Problem
from fastpem.model.forms import Form, FormName, form_named
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty, PenaltyChoice, check_penalty
from fastpem.model.transform import Transform, TransformName
from fastpem.printing import Printable
from fastpem.progress import OnPass, progress_bar

MOST_VARIABLES = 128  # The search scans every pair.

_FLOOR = 1e-6
_SELECTION_EVENTS = 65_536
_TRANSFORM_EVENTS = 2048
_PILOT_EVENTS, _COARSE_COMPONENTS = 4096, 22
_COARSE_WORK = 2**18  # Events, times the components of the pilot fit.
# These bound the memory for scores. A mixture gains little from more.
_FITTED_EVENTS = 2**18
_FITTED_VALUES = 2**22


@dataclass(frozen=True)
class Settings:
    """How a background is modelled."""

    counts: list[int] | None
    form: Form
    transform: TransformName
    penalty: PenaltyChoice

    @property
    def is_chosen_by_user(self) -> bool:
        return self.counts is not None or isinstance(self.penalty, Penalty)

    @classmethod
    def checked(cls, covariance: str, transform: TransformName, penalty: PenaltyChoice) -> Settings:
        form = form_named(covariance)
        check_penalty(penalty, form)
        if transform not in get_args(TransformName.__value__):
            raise ValueError(
                f'`transform` must be "auto", "normal_scores" or "standardize", not {transform!r}.'
            )
        return cls(None, form, transform, penalty)


@dataclass(frozen=True, eq=False, repr=False)
class Background(Printable):
    """The density of simulated events: a mixture of their transformed variables.

    It keeps the events too, or a fair share of very many, since a search measures an excess
    against them.
    """

    fit: MixtureFit  # Of the transformed variables.
    transform: Transform
    settings: Settings
    goodness_of_fit: GoodnessOfFit
    simulation: Sample
    is_coarse: bool = False  # A search fits its own no more finely than it needs.

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.simulation.variables

    @property
    def mixture(self) -> Mixture:
        return self.fit.mixture

    @property
    def n_fitted(self) -> float:
        """About how many effective events the mixture has seen."""
        return min(self.simulation.origin.effective_size, _most_fitted(self.simulation))

    def logpdf(self, events: EventsLike) -> Floats:
        """The log-density in the user's units: (n,). A tied value counts by its probability."""
        density = partial(_log_density, self.transform, self.mixture)
        return for_each_event(density, events, self.simulation.names, len(self.variables))

    def sample(self, n_events: int, *, rng: RandomSource = None) -> Floats:
        """Draw events in the user's units: (n_events, p)."""
        return self.transform.inverse(self.mixture.sample(n_events, rng=rng))

    def read_data(self, data: EventsLike) -> Floats:
        """This background's variables from any table, checked: (n, p)."""
        return read_values(open_table(data, "the data"), self.simulation)

    def require_events(self) -> Sample:
        if not len(self.simulation.values):
            raise ValueError(
                "This background was saved as part of a result, and so without its events. Pass "
                "the simulation in its place, or save the Background on its own."
            )
        return self.simulation


def _log_density(transform: Transform, mixture: Mixture, values: Floats) -> Floats:
    return mixture.log_density(transform.forward(values)) + transform.log_jacobian(values)


def fit_background(
    simulation: EventsLike,
    n_components: ComponentChoice = None,
    *,
    variables: Sequence[Variable] | None = None,
    weights: WeightsLike = None,
    covariance: FormName = "full",
    transform: TransformName = "auto",
    penalty: PenaltyChoice = "auto",
    executor: Any = None,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> Background:
    """Learn a transform from simulated events, and fit a mixture to the transformed variables.

    Parameters
    ----------
    simulation : array of shape (n, p), table, or path
        One row for each simulated event.
    n_components : int, sequence of int, or None
        A count, several counts to choose from, or None to add components while BIC improves.
    variables : sequence of names or column numbers, optional
        The columns to model. The default is all numeric columns but weights and identifiers.
    weights : array of shape (n,), or the name of a column, optional
        Weights may be negative, and their scale does not matter.
    covariance : {"full", "diag", "tied"}
        Each component has its own matrix, or its own variances, or all share one matrix.
    transform : {"auto", "normal_scores", "standardize"}
        Each variable is mapped to N(0, 1) by its quantiles, or only shifted and scaled. "auto"
        does the first, unless the second fits a mixture of Gaussians better.
    penalty : Penalty, "auto", or None
        The strengths of the penalties. "auto" removes from the mixture the variables that need
        none: those that the transform has made independent and N(0, 1).
    executor : dask.distributed.Client, optional
        Its workers read the files.
    rng : int or numpy.random.Generator, optional
        The seed of the starts and of the subsamples.
    progress : bool, optional
        Whether to show a progress bar. By default, a long fit shows one on a terminal.

    Returns
    -------
    Background
        It has `logpdf` and `sample` in the units of the events, and a `goodness_of_fit`. It can
        take the place of the simulation in `search`.

    Examples
    --------
    The first two variables depend on each other, so the mixture needs only those.

    >>> import numpy as np
    >>> import fastpem
    >>> rng = np.random.default_rng(0)
    >>> energy, angle = rng.gamma(3, 20, 2000), rng.uniform(-3, 3, 2000)
    >>> simulation = {"energy": energy, "mass": rng.normal(energy, 10), "angle": angle}
    >>> background = fastpem.fit_background(simulation, rng=0)
    >>> background.fit.selected_variables
    ('energy', 'mass')
    >>> background.sample(5, rng=0).shape
    (5, 3)
    """
    settings = Settings.checked(covariance, transform, penalty)
    generator = np.random.default_rng(rng)
    sample = read_simulation(simulation, variables, weights, generator, executor=executor)
    settings = replace(settings, counts=component_counts(n_components, len(sample.values)))
    with progress_bar(progress, "Fitting the background", "passes") as bar:
        return learn_background(sample, settings, generator, bar.update)


def read_simulation(
    simulation: EventsLike,
    variables: Sequence[Variable] | None,
    weights: WeightsLike,
    rng: np.random.Generator,
    *others: Table,
    executor: Any = None,
) -> Sample:
    """As much of the simulation as a background keeps, in the variables shared with `others`."""
    table = open_table(simulation, "the simulation")
    require_reader(executor, table)
    chosen, left_out = background_variables([table, *others], variables, weights)
    budget = Budget.by_memory(len(chosen), rng, executor)
    return read_samples(table, chosen, [Weighting(weights)], budget)[0].without(left_out)


def background_variables(
    tables: Sequence[Table], variables: Sequence[Variable] | None, *weights: object
) -> tuple[tuple[Variable, ...], tuple[Variable, ...]]:
    """The variables, and the identifiers that are left out of the default ones.

    The first table is the simulation, and the first weights are its nominal ones.
    """
    chosen = choose_variables(tables, variables, *weights)
    left_out = identifiers(tables, chosen) if variables is None and len(chosen) > 1 else ()
    chosen = tuple(name for name in chosen if name not in left_out) or chosen
    if (weight_column := weight_column_of(tables[0], weights[0])) not in chosen:
        for data in tables[1:]:
            require_unweighted(data, weight_column)
    if len(chosen) > MOST_VARIABLES:
        raise ValueError(
            f"Found {len(chosen):,} variables, but a background takes at most {MOST_VARIABLES}. "
            "Check that events are rows and variables are columns, or choose with `variables=`."
        )
    return chosen, tuple(name for name in left_out if name not in chosen)


def learn_background(
    sample: Sample,
    settings: Settings,
    rng: np.random.Generator,
    on_pass: OnPass,
    *,
    checked: bool = True,
    coarse: bool = False,
) -> Background:
    """If `checked`, some events are held out for the goodness of fit until the last step.

    A `coarse` mixture sees only as many events as keep it small.
    """
    coarse = coarse and not settings.is_chosen_by_user and len(sample.values) > 2 * _PILOT_EVENTS
    fitted = fitted_part(sample, rng)
    transform = _learn_transform(fitted, settings, rng, on_pass)
    fit, goodness = fit_scores(fitted, transform, settings, rng, on_pass, checked, coarse)
    return Background(fit, transform, settings, goodness, sample, coarse)


def density_in(
    background: Background,
    columns: Integers,
    coarse: bool,
    rng: np.random.Generator,
    on_pass: OnPass,
) -> Mixture:
    """The background's mixture in some of the transformed variables.

    BIC affords a mixture of many variables few components, so its marginal can be crude. Unless
    the user chose the model, it is fitted anew in these variables alone.
    """
    settings, names = background.settings, tuple(background.variables[j] for j in columns)
    is_whole = set(background.fit.selected_variables) <= set(names)
    if settings.is_chosen_by_user or (is_whole and (coarse or not background.is_coarse)):
        return background.mixture.marginal(columns)
    fitted = fitted_part(background.simulation, rng)
    fitted = replace(fitted, values=fitted.values.take(columns, axis=1), variables=names)
    transform = background.transform.on_columns(columns)
    return fit_scores(fitted, transform, settings, rng, on_pass, coarse=coarse)[0].mixture


def _most_fitted(sample: Sample) -> int:
    return min(max(_SELECTION_EVENTS, _FITTED_VALUES // len(sample.variables)), _FITTED_EVENTS)


def fitted_part(sample: Sample, rng: np.random.Generator) -> Sample:
    part = subsample(Events.plain(sample.values, sample.weights), _most_fitted(sample), rng)
    return replace(sample, values=part.values, weights=part.weights)


def fit_scores(
    sample: Sample,
    transform: Transform,
    settings: Settings,
    rng: np.random.Generator,
    on_pass: OnPass,
    checked: bool = False,
    coarse: bool = False,
) -> tuple[MixtureFit, GoodnessOfFit]:
    scores = Events.plain(transform.forward(sample.values, rng), sample.weights)
    seen, held = hold_out(scores, max(settings.counts or [1]), rng) if checked else (scores, None)
    few = subsample(seen, _SELECTION_EVENTS, rng)
    kept = np.arange(len(sample.variables))
    if settings.penalty == "auto":
        structured = np.flatnonzero(structured_variables(few))
        kept = structured if len(structured) or settings.counts in (None, [1]) else kept
    strengths = settings.penalty if isinstance(settings.penalty, Penalty) else None

    def fits_to(events: Events, most: int) -> tuple[Problem, list[Model]]:
        problem = score_problem(events, settings.form, sample.variables, on_pass)
        options: dict[str, Any] = {"kept": kept, "density_only": True, "most": most}
        return problem, fit_counts(problem, events, settings.counts, strengths, rng, **options)

    most = MOST_COMPONENTS
    if coarse:
        # A simple density is cheap to fit finely. A pilot fit shows whether this is one.
        _, pilots = fits_to(subsample(few, _PILOT_EVENTS, rng), _COARSE_COMPONENTS)
        affordable = _COARSE_WORK // best_model(pilots).candidate.n_components
        if affordable < _SELECTION_EVENTS // 2:
            scores = few = subsample(few, affordable, rng)
        most = _COARSE_COMPONENTS
    problem, models = fits_to(few, most)
    goodness = UNCHECKED
    if held is not None:
        rough = Mixture.from_parameters(best_model(models).parameters)
        goodness = goodness_of_fit(rough, few, held, sample.variables, rng)
    if few is not scores:
        problem = score_problem(scores, settings.form, sample.variables, on_pass)
    selection = finish(problem, models, problem.rough._replace(max_iter=400))
    if few is not scores:  # BICs compare only on the same events.
        selection = selection._replace(candidates=tuple(model.candidate for model in models))
    mixture = Mixture.from_parameters(selection.model.parameters)
    return MixtureFit.of(selection, mixture, sample.variables), goodness


def score_problem(
    scores: Events, form: Form, variables: tuple[Variable, ...], on_pass: OnPass
) -> Problem:
    """The problem of fitting a mixture to transformed variables."""
    size = scores.total_weight
    weights = scores.weights if len(scores.weights) else np.ones(len(scores.values))
    robust = robust_scales(Sample(scores.values, np.abs(scores.weights), variables, False))
    return Problem(
        OneSample(scores),
        form,
        size,
        _FLOOR * robust.scale**2,
        robust.resolution,
        mean_squares=np.einsum("n,np,np->p", weights, scores.values, scores.values) / size,
        # Only the density is used, and it settles long before overlapping components do.
        rough=Stopping(max_iter=100, tol=max(1.0, 1e-4 * size)),
        on_pass=on_pass,
    )


def _learn_transform(
    sample: Sample, settings: Settings, rng: np.random.Generator, on_pass: OnPass
) -> Transform:
    if settings.transform == "standardize":
        return standardised(sample)
    scores = normal_scores(sample)
    if settings.transform == "normal_scores":
        return scores
    rng = rng.spawn(1)[0]  # If normal scores win, the fit is the same as with those alone.
    few = subsample(Events.plain(sample.values, sample.weights), _TRANSFORM_EVENTS, rng)
    part = replace(sample, values=few.values, weights=few.weights)
    free = replace(settings, counts=None, penalty="auto")

    def bic(transform: Transform) -> float:
        """In the user's units. Each knot gains about 2 on the events that it was learned from."""
        fit, _ = fit_scores(part, transform, free, rng, on_pass)
        optimism = 2 * n_knots(transform) * len(part.values) / len(sample.values)
        return (
            fit.bic - 2 * np.sum(part.all_weights * transform.log_jacobian(part.values)) + optimism
        )

    rival = partly_linear(scores, sample, few)
    return scores if rival is None else min(scores, rival, key=bic)
