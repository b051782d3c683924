"""`fit_signal`: which excesses there are, in which variables, and how large."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from fastpem.arrays import Floats, Integers, RandomSource
from fastpem.background.fit import Background, density_in, learn_background
from fastpem.bumps.batches import Bumps
from fastpem.bumps.growth import in_reported_variables
from fastpem.bumps.look_elsewhere import choice_cost
from fastpem.bumps.preparation import BumpSearch, SignalModel, prepare_search
from fastpem.bumps.test_statistic import Findings, strongest_bumps
from fastpem.em.expected_count import UNKNOWN_RATE, Rate
from fastpem.events.matching.reconcile import Reconciled, reconcile
from fastpem.events.tables import EventsLike
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events
from fastpem.mixture.choose_count import ComponentChoice, component_counts
from fastpem.mixture.problem import NO_PENALTY, Candidate
from fastpem.model.forms import FormName, form_named
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty, PenaltyChoice, check_penalty
from fastpem.permutation.pool import pool_events
from fastpem.progress import progress_bar
from fastpem.signal.fixed_background import FrozenFit
from fastpem.signal.record import SignalFit, no_signal, summarise

_MOST_FOUND = 8  # Components, unless more are asked for.


def fit_signal(
    data: EventsLike,
    background: Background,
    n_components: ComponentChoice = None,
    *,
    covariance: FormName = "full",
    penalty: PenaltyChoice = "auto",
    rng: RandomSource = None,
    progress: bool | None = None,
) -> SignalFit:
    """Fit Gaussian excesses in the data over a fixed background.

    The largest excess is fitted even if it is a fluctuation: only `search` says whether it is.

    Parameters
    ----------
    data : array, table or paths
        Observed events, with the background's variables.
    background : Background
        From `fit_background`.
    n_components : int or sequence of int, optional
        The number of Gaussians, or several numbers to choose from. By default BIC chooses.
    covariance, penalty, rng, progress
        As in `search`.

    Examples
    --------
    >>> import fastpem
    >>> simulation, data, _ = fastpem.datasets.poster_anomaly(rng=0)
    >>> signal = fastpem.fit_signal(data, fastpem.fit_background(simulation, rng=0), rng=0)
    >>> round(signal.fraction, 2)
    0.05
    """
    if not isinstance(background, Background):
        raise ValueError(
            f"`background` must come from fit_background, but is a {type(background).__name__}."
        )
    form = form_named(covariance)
    check_penalty(penalty, form)
    samples = reconcile(background.require_events(), background.read_data(data))
    generator = np.random.default_rng(rng)
    if samples.simulation is not background.simulation:
        with progress_bar(progress, "Fitting the background", "passes") as bar:
            background = learn_background(
                samples.simulation, background.settings, generator, bar.update
            )
    model = SignalModel(form, penalty)
    return signal_over(background, samples, n_components, model, generator, progress)


def signal_over(
    background: Background,
    samples: Reconciled,
    n_components: ComponentChoice,
    model: SignalModel,
    rng: np.random.Generator,
    progress: bool | None,
) -> SignalFit:
    counts = component_counts(n_components, len(samples.data))
    pool = pool_events(samples.simulation, samples.data, UNKNOWN_RATE, rng)
    search = prepare_search(pool, background.settings, model, rng, progress)
    found = strongest_bumps(search, pool.observed)
    signal = fit_excesses(search, found, samples.data, background, pool.rate, counts, rng, progress)
    return replace(signal, adjustments=samples.with_wild(pool.partition.wild_rows))


def fit_excesses(
    search: BumpSearch,
    found: Findings,
    data: Floats,
    background: Background,
    rate: Rate,
    counts: list[int] | None,
    rng: np.random.Generator,
    progress: bool | None,
) -> SignalFit:
    """Add excesses as components, from the one that was `found` on. BIC chooses their number."""
    scores = background.transform.forward(data, rng)
    form, strengths = search.signal_model.form, search.signal_model.strengths
    fits: list[tuple[Candidate, FrozenFit]] = []
    columns, memberships = np.empty(0, dtype=np.intp), np.empty((len(data), 0))
    with progress_bar(progress, "Fitting the signal", "passes") as bar:

        @cache
        def reference(columns: tuple[int, ...]) -> Mixture:
            return density_in(background, np.array(columns), rng, bar.update)

        def fit_in(columns: Integers, memberships: Floats, strengths: Penalty) -> FrozenFit:
            model = reference(tuple(columns))
            return FrozenFit.of(scores, model, columns, memberships, form, strengths, rate)

        for bump, is_clear in islice(_excesses(search, found, rng), max(counts or [_MOST_FOUND])):
            if fits and counts is None and not is_clear:
                break
            columns = np.union1d(columns, bump.variables[0])
            new = _signal_probability(search, bump, data) * (1 - memberships.sum(axis=1))
            memberships = np.column_stack([memberships, new.clip(min=0)])
            fit = fit_in(columns, memberships, strengths)
            memberships = fit.memberships
            if strengths:  # The yield comes from a refit without shrinkage.
                kept = np.setdiff1d(columns, fit.shrunk_to_background())
                if not len(kept):
                    break
                fit = fit_in(kept, memberships, NO_PENALTY)
            surcharge = choice_cost(search.n_variables, len(fit.events.columns))
            fits.append((fit.candidate(strengths, surcharge), fit))
    if not fits:
        return no_signal(background)
    fits = [pair for pair in fits if counts is None or pair[0].n_components in counts] or fits[-1:]
    _, best = min(fits, key=lambda pair: pair[0].order)
    estimate = best.estimate(background.n_fitted)
    return summarise(estimate, tuple(pair[0] for pair in fits), background, data, scores)


def _excesses(
    search: BumpSearch, found: Findings, rng: np.random.Generator
) -> Iterator[tuple[Bumps, bool]]:
    """The bump that was `found`, then the strongest without that one's events, and so on.

    A bump is clear if it pays BIC's price against the simulated events themselves. The mixture's
    own BIC would also buy components for what the background model got wrong.
    """
    pool, form = search.pool, search.signal_model.form
    labelling = pool.observed
    while found.best:
        fitted = in_reported_variables(search, found.best[0], labelling)
        d = fitted.bumps.n_variables
        price = (form.n_parameters(1, d) + 1) * math.log(pool.n_data)
        yield fitted.bumps, bool(fitted.deviances[0] > price + choice_cost(search.n_variables, d))
        labels = labelling.labels.copy()
        probabilities = _signal_probability(search, fitted.bumps, pool.events.values[labels[0]])
        labels[labelling.labels] = rng.random(len(probabilities)) >= probabilities
        if not labels.any():
            return
        labelling = replace(labelling, labels=labels)
        found = strongest_bumps(search, labelling)


def _signal_probability(search: BumpSearch, bump: Bumps, values: Floats) -> Floats:
    """The probability that each of some events belongs to a lone bump."""
    columns, model = bump.variables[0], search.blind_model
    events = Events.plain(model.transform.on_columns(columns).forward(values[:, columns]))
    log_model = passes.log_density(events, model.mixture.marginals(bump.variables))
    return passes.responsibilities(events._replace(log_background=log_model), bump.parameters)[:, 0]
