"""`fit_signal`: which excesses there are, in which variables, and how large."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from fastpem.arrays import Floats, Integers, RandomSource
from fastpem.background.fit import Background, density_in, learn_background
from fastpem.bumps.local_fit import Judged
from fastpem.bumps.search import Finder, blind_model
from fastpem.em.rate import UNKNOWN_RATE
from fastpem.events.matching.reconcile import Reconciled, reconcile
from fastpem.events.tables import EventsLike
from fastpem.mixture.choose_count import ComponentChoice, component_counts
from fastpem.mixture.problem import NO_PENALTY, Candidate
from fastpem.model.forms import Form, FormName, form_named
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty, PenaltyChoice, check_penalty
from fastpem.permutation.pool import Splits, pool_events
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
    """Fit Gaussian excesses in the data over a frozen background.

    The largest excess is fitted even if it is a fluctuation: only `search` says whether it is.
    With `penalty="auto"` the signal chooses its variables, and with None it uses all.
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
    return signal_over(background, samples, n_components, form, penalty, generator, progress)


def signal_over(
    background: Background,
    samples: Reconciled,
    n_components: ComponentChoice,
    form: Form,
    penalty: PenaltyChoice,
    rng: np.random.Generator,
    progress: bool | None,
) -> SignalFit:
    counts = component_counts(n_components, len(samples.data))
    pool = pool_events(samples.simulation, samples.data, UNKNOWN_RATE, rng)
    finder = Finder(pool, blind_model(pool, background.settings, rng, progress), form, penalty, rng)
    signal = fit_excesses(finder, samples.data, background, counts, form, penalty, rng, progress)
    return replace(signal, adjustments=samples.with_wild(pool.partition.wild_rows))


def fit_excesses(
    finder: Finder,
    data: Floats,
    background: Background,
    counts: list[int] | None,
    form: Form,
    penalty: PenaltyChoice,
    rng: np.random.Generator,
    progress: bool | None,
) -> SignalFit:
    """Add the finder's excesses as components, one by one, and choose their number by BIC."""
    scores = background.transform.forward(data, rng)
    strengths = penalty if isinstance(penalty, Penalty) else NO_PENALTY
    rate = finder.pool.rate
    fits: list[tuple[Candidate, FrozenFit]] = []
    columns, memberships = np.empty(0, dtype=np.intp), np.empty((len(data), 0))
    with progress_bar(progress, "Fitting the signal", "passes") as bar:

        @cache
        def reference(columns: tuple[int, ...]) -> Mixture:
            return density_in(background, np.array(columns), rng, bar.update)

        def fit_in(columns: Integers, memberships: Floats, strengths: Penalty) -> FrozenFit:
            model = reference(tuple(columns))
            return FrozenFit.of(scores, model, columns, memberships, form, strengths, rate)

        for bump, is_clear in _excesses(finder, max(counts or [_MOST_FOUND]), form, rng):
            if fits and counts is None and not is_clear:
                break
            columns = np.union1d(columns, bump.bumps.variables[0])
            new = finder.signal_probability(bump.bumps, data) * (1 - memberships.sum(axis=1))
            memberships = np.column_stack([memberships, new.clip(min=0)])
            fit = fit_in(columns, memberships, strengths)
            memberships = fit.memberships
            if strengths:  # The yield comes from a refit without shrinkage.
                kept = np.setdiff1d(columns, fit.shrunk_to_background())
                if not len(kept):
                    break
                fit = fit_in(kept, memberships, NO_PENALTY)
            surcharge = finder.choice_cost(len(fit.events.columns))
            fits.append((fit.candidate(strengths, surcharge), fit))
    if not fits:
        return no_signal(background)
    fits = [pair for pair in fits if counts is None or pair[0].n_components in counts] or fits[-1:]
    _, best = min(fits, key=lambda pair: pair[0].order)
    estimate = best.estimate(background.n_fitted)
    return summarise(estimate, tuple(pair[0] for pair in fits), background, data, scores)


def _excesses(
    finder: Finder, most: int, form: Form, rng: np.random.Generator
) -> Iterator[tuple[Judged, bool]]:
    """The strongest bump, then the strongest without that one's events, and so on.

    A bump is clear if it pays BIC's price against the simulated events themselves. The mixture's
    own BIC would also buy components for what the background model got wrong.
    """
    pool = finder.pool
    labels = pool.is_data[None].copy()
    for _ in range(most):
        split = Splits(labels, pool.observed.pulls)
        found = finder.find(split).best.get(0)
        if found is None:
            return
        bump = finder.settle(found, split)
        d = bump.bumps.variables.shape[1]
        price = (form.n_parameters(1, d) + 1) * math.log(pool.n_data) + finder.choice_cost(d)
        yield bump, bool(bump.deviances[0] > price)
        rows = np.flatnonzero(labels[0])
        probabilities = finder.signal_probability(bump.bumps, pool.events.values[rows])
        labels[0, rows] = rng.random(len(rows)) >= probabilities
        if not labels.any():
            return
