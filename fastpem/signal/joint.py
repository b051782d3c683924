"""`fit_joint`: background and signal from both samples at once, as on the poster."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastpem.arrays import Floats, RandomSource
from fastpem.background.fit import (
    Background,
    Settings,
    learn_background,
    read_simulation,
    score_problem,
)
from fastpem.bumps.preparation import SignalModel
from fastpem.em.constraints import Floor
from fastpem.em.likelihood import TwoSamples
from fastpem.em.loop import Stopping
from fastpem.em.shrinkage import constraint_for
from fastpem.events.columns import Variable
from fastpem.events.matching.reconcile import reconcile
from fastpem.events.samples import WeightsLike
from fastpem.events.sampling import read_values
from fastpem.events.tables import EventsLike, open_table
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.choose_count import (
    ComponentChoice,
    Selection,
    component_counts,
    finish,
    models_from,
)
from fastpem.mixture.fit import MixtureFit
from fastpem.mixture.problem import NO_PENALTY, Model, Problem
from fastpem.model.forms import FULL, FormName, marginal
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import PenaltyChoice
from fastpem.model.transform import NormalScores, TransformName
from fastpem.progress import progress_bar
from fastpem.signal.fit import signal_over
from fastpem.signal.fixed_background import start_from
from fastpem.signal.interval import share_interval, with_simulation_noise
from fastpem.signal.record import Estimate, SignalFit, no_signal, summarise


def fit_joint(
    simulation: EventsLike,
    data: EventsLike,
    n_background_components: ComponentChoice = None,
    n_signal_components: ComponentChoice = None,
    *,
    variables: Sequence[Variable] | None = None,
    weights: WeightsLike = None,
    covariance: FormName = "full",
    transform: TransformName = "auto",
    penalty: PenaltyChoice = "auto",
    rng: RandomSource = None,
    progress: bool | None = None,
) -> SignalFit:
    """Maximise the penalised likelihood of both samples over background and signal at once.

    Parameters
    ----------
    simulation, data, variables, weights, transform, rng, progress
        As in `search`.
    n_background_components, n_signal_components : int or sequence of int, optional
        By default they come from `fit_background` and `fit_signal`, as the start does.
    covariance : {"full", "diag", "tied"}
        With "tied", background and signal share one covariance.
    penalty : "auto", None or Penalty
        With "auto", BIC chooses the strengths of h1, h2 and h3.

    Examples
    --------
    >>> import fastpem
    >>> simulation, data, _ = fastpem.datasets.poster_anomaly(rng=0)
    >>> round(fastpem.fit_joint(simulation, data, transform="standardize", rng=0).fraction, 2)
    0.05
    """
    settings = Settings.checked(covariance, transform, penalty)
    generator = np.random.default_rng(rng)
    observed = open_table(data, "the data")
    sample = read_simulation(simulation, variables, weights, generator, observed)
    samples = reconcile(sample, read_values(observed, sample))
    sample, values = samples.simulation, samples.data
    counts = component_counts(n_background_components, len(sample.values))
    with progress_bar(progress, "Fitting both samples", "passes") as bar:
        # Given strengths act on the joint fit alone, so that they cannot hide its start.
        unshrunk: PenaltyChoice = "auto" if penalty else None
        background = learn_background(
            sample, replace(settings, counts=counts, penalty=unshrunk), generator, bar.update
        )
        first = signal_over(
            background,
            samples,
            n_signal_components,
            SignalModel(settings.form, "auto", allows_tail=False),
            generator,
            False,
        )
        if first.mixture is None:
            return first

        scores = background.transform.forward(values, generator)
        simulated = Events.plain(
            background.transform.forward(sample.values, generator), sample.weights
        )
        likelihood = TwoSamples(simulated, Events.plain(scores), background.mixture.n_components)
        alone = score_problem(simulated, settings.form, background.variables, bar.update)
        problem = _joint_problem(likelihood, alone)
        start = _joint_start(
            likelihood, first, first.mixture, first.scorer(first.proportion)(values)
        )
        selection = _select(problem, start, first, penalty)
        fit = _background_fit(alone, likelihood, selection.model, background.variables)
        background = replace(background, fit=fit)
        joint = _report(problem, likelihood, selection, background, values)
        return replace(joint, adjustments=first.adjustments)


def _joint_problem(likelihood: TwoSamples, simulated: Problem) -> Problem:
    data, share = likelihood.data, likelihood.data_share
    return replace(
        simulated,
        likelihood=likelihood,
        size=simulated.size + len(data.values),
        mean_squares=(1 - share) * simulated.mean_squares + share * (data.values**2).mean(axis=0),
    )


def _joint_start(
    likelihood: TwoSamples, first: SignalFit, signal: Mixture, probabilities: Floats
) -> Parameters:
    """The frozen fit, with the signal extended to all variables."""
    background = first.background
    memberships = signal.responsibilities(likelihood.data.values[:, first.columns])
    extended, _ = start_from(likelihood.data, memberships * probabilities[:, None], FULL)
    frozen = background.mixture.to_parameters(FULL)
    shares = extended.proportions * likelihood.data_share
    proportions = np.hstack([frozen.proportions * (1 - shares.sum()), shares])
    matrices = np.hstack([frozen.covariances, extended.covariances])
    return Parameters(
        proportions,
        np.hstack([frozen.means, extended.means]),
        background.settings.form.pack(matrices, proportions),
    )


def _select(
    problem: Problem, start: Parameters, first: SignalFit, penalty: PenaltyChoice
) -> Selection:
    stopping = Stopping()
    if penalty != "auto":
        selection = finish(problem, models_from(problem, start, penalty), stopping)
        if not penalty:
            return selection
        shrunk = selection.model  # The yield comes from a refit without shrinkage.
        refit = problem.fit(shrunk.parameters, shrunk.structure, NO_PENALTY, stopping)
        return Selection(refit, selection.candidates)

    # BIC charges a variable to all components, so it would drop one that a small signal needs.
    names = first.background.variables
    needed = set(first.columns.tolist())
    kept = np.array(sorted(needed | set(map(names.index, first.background.fit.selected_variables))))
    start = marginal(start, kept)
    models = models_from(problem, start, None, kept) + [
        model
        for model in models_from(problem, start, "auto", kept)
        if needed <= set(model.structure.kept)
    ]
    return finish(problem, models, stopping)


def _background_fit(
    simulated: Problem, likelihood: TwoSamples, joint: Model, variables: Sequence[Variable]
) -> MixtureFit:
    """The background's part of the joint model, scored on the simulation alone."""
    parameters, structure = likelihood.split(joint.parameters)[0], joint.structure
    own = slice(likelihood.n_background)
    structure = replace(
        structure, unit_variances=structure.unit_variances[own], n_pooled=structure.n_pooled[own]
    )
    model = simulated.fit(parameters, structure, NO_PENALTY, Stopping(max_iter=0))
    model = replace(model, n_passes=joint.n_passes, converged=joint.converged)
    mixture = Mixture.from_parameters(parameters)
    return MixtureFit.of(Selection(model, (model.candidate,)), mixture, variables)


def _report(
    problem: Problem,
    likelihood: TwoSamples,
    selection: Selection,
    background: Background,
    data: Floats,
) -> SignalFit:
    model, n_background = selection.model, likelihood.n_background
    kept, share = model.structure.kept, likelihood.data_share
    if not len(kept):
        return no_signal(background)

    fit = marginal(model.parameters, kept)
    constraint = constraint_for(Floor(problem.floors[kept]), NO_PENALTY, model.structure)
    interval = share_interval(
        likelihood.on_columns(kept), constraint, fit, n_background, 1 / problem.size, share
    )
    both = Mixture.from_parameters(fit)
    shares = both.proportions[n_background:]
    signal = Mixture(
        shares / shares.sum(), both.means[n_background:], both.covariances[n_background:]
    )
    fraction = min(float(shares.sum()) / share, 1 - 1e-12)
    interval /= share
    if any(isinstance(background.transform.maps[j], NormalScores) for j in kept):
        # The scores have absorbed that noise.
        interval = with_simulation_noise(interval, fraction, len(data), background.n_fitted)
    reference = background.mixture.marginal(kept)
    yields = np.insert(interval, 1, fraction) * len(data)
    estimate = Estimate(kept, signal, reference, fraction, yields, model.n_passes, model.converged)
    return summarise(estimate, selection.candidates, background, data, likelihood.data.values)
