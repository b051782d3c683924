"""`fit_signal`: which excesses there are, in which variables, and how large."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from fastpem.arrays import Floats, Integers, RandomSource
from fastpem.background.fit import Background, density_in, learn_background
from fastpem.bumps.confinement import Confinement
from fastpem.bumps.look_elsewhere import choice_cost
from fastpem.bumps.preparation import BumpSearch, SignalModel, prepare_search
from fastpem.bumps.test_statistic import Findings, strongest_bumps
from fastpem.em.expected_count import UNKNOWN_RATE, Rate
from fastpem.events.matching.reconcile import Reconciled, reconcile
from fastpem.events.tables import EventsLike
from fastpem.mixture.choose_count import ComponentChoice, component_counts
from fastpem.mixture.problem import NO_PENALTY
from fastpem.model.forms import FULL, FormName, form_named
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty, PenaltyChoice, check_penalty
from fastpem.permutation.pool import pool_events
from fastpem.progress import progress_bar
from fastpem.signal.excesses import CLEAR_STATISTIC, MOST_IN_HALO, excesses, signal_probability
from fastpem.signal.fixed_background import FrozenFit
from fastpem.signal.record import SignalFit, no_signal, summarise

_MOST_FOUND = 12  # Components, unless more are asked for.
_MOST_TAIL_VARIABLES = 2  # In more, a tail could follow an error of the background's model.
_TAIL_STATISTIC = 5.0  # A weaker bump is not worth the time.
_MOST_GROWTH = 4.0  # A further component that grows by more has become a second background.
_PARAMETER_PRICE = 2.0  # In deviance. BIC's price would leave most tails out of the yield.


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
        The number of Gaussians, or several for BIC to choose from. By default the signal
        takes as many as it needs, or a tail.
    covariance, penalty, rng, progress
        As in `search`.

    Examples
    --------
    >>> import fastpem
    >>> simulation, data, _ = fastpem.datasets.poster_anomaly(rng=0)
    >>> signal = fastpem.fit_signal(data, fastpem.fit_background(simulation, rng=0), 1, rng=0)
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
    """Add excesses as components, from the one that was `found` on.

    Without `counts`, the signal takes all that are clear, and a lone one may get a tail.
    """
    model, scores = search.signal_model, background.transform.forward(data, rng)
    confinement = Confinement.of(model.scope.loosened(), background.transform, background.variables)
    is_doubtful = background.is_coarse and found.statistics[0] <= CLEAR_STATISTIC
    with progress_bar(progress, "Fitting the signal", "passes") as bar:

        @cache
        def reference(columns: tuple[int, ...]) -> Mixture:
            # In many variables a fine model is dear, and such a bump is far from significant.
            coarse = is_doubtful and len(columns) > 2
            return density_in(background, np.array(columns), coarse, rng, bar.update)

        def fit_in(columns: Integers, memberships: Floats, strengths: Penalty) -> FrozenFit:
            given = scores, reference(tuple(columns)), columns, memberships
            return FrozenFit.of(*given, model.form, strengths, rate, confinement)

        fits, is_hinted = _growing_fits(search, found, data, fit_in, counts, rng)
    if not fits:
        return no_signal(background)
    fits = [fit for fit in fits if counts is None or fit.n_components in counts] or fits[-1:]
    if counts is None and _may_have_tail(model, found, fits[0]):
        fits.append(fits[0].with_tail())
    candidates = tuple(
        fit.candidate(model.strengths, choice_cost(search.n_variables, len(fit.events.columns)))
        for fit in fits
    )
    # The noise of the simulation inflates what a model seems to gain.
    price = _PARAMETER_PRICE * (1 + len(data) / background.n_fitted)
    keys = [
        c.order
        if counts
        else (c.collapsed, price * c.n_parameters - 2 * c.log_likelihood + c.surcharge)
        for c in candidates
    ]
    best = fits[keys.index(min(keys))]
    signal = summarise(best.estimate(background.n_fitted), candidates, background, data, scores)
    has_no_tail_tried = len(best.events.columns) > _MOST_TAIL_VARIABLES
    return replace(signal, is_core=has_no_tail_tried or (is_hinted and not best.has_tail))


def _growing_fits(
    search: BumpSearch,
    found: Findings,
    data: Floats,
    fit_in: Callable[[Integers, Floats, Penalty], FrozenFit],
    counts: list[int] | None,
    rng: np.random.Generator,
) -> tuple[list[FrozenFit], bool]:
    """Fits of one component, of two and so on; and whether more seems to lie around the last."""
    strengths, fits, is_hinted = search.signal_model.strengths, list[FrozenFit](), False
    columns: Integers = np.empty(0, dtype=np.intp)
    memberships = np.empty((len(data), 0))
    for excess in islice(excesses(search, found, rng), max(counts or [_MOST_FOUND])):
        bump, is_clear, is_hinted = excess
        is_optional = bool(fits) and counts is None
        if is_optional and not is_clear:
            break
        new = (signal_probability(search, bump, data) * (1 - memberships.sum(axis=1))).clip(min=0)
        if is_optional and len(fits) > MOST_IN_HALO and new.sum() > memberships.sum():
            return fits, True  # So broad an excess is what the correction has made of a curve.
        most = memberships.sum() + _MOST_GROWTH * new.sum()
        fit = fit_in(
            np.union1d(columns, bump.variables[0]), np.column_stack([memberships, new]), strengths
        )
        if not fits and (wider := _with_dropped_variables(fit.events.columns, found)) is not None:
            start = signal_probability(search, found.best[0].bumps, data)[:, None]
            fit = min(
                fit,
                fit_in(wider, start, strengths),
                key=lambda own: own.candidate(strengths, 0).order,
            )
        columns, memberships = fit.events.columns, fit.memberships
        if is_optional and memberships.sum() > most:
            return fits, True
        if strengths:  # The yield comes from a refit without shrinkage.
            kept = np.setdiff1d(columns, fit.shrunk_to_background())
            if not len(kept):
                break
            fit = fit_in(kept, memberships, NO_PENALTY)
        fits.append(fit)
    return fits, is_hinted


def _with_dropped_variables(columns: Integers, found: Findings) -> Integers | None:
    """All variables of an uncorrelated bump, if its report has dropped some.

    Once a signal stands clear of the simulated events, the labels gain nothing from further
    variables. Its yield still does, where those part it from the flanks of a cluster.
    """
    bump = found.best[0].bumps
    wider = np.union1d(columns, bump.variables[0])
    return wider if bump.is_uncorrelated and len(wider) > len(columns) else None


def _may_have_tail(model: SignalModel, found: Findings, fit: FrozenFit) -> bool:
    is_free = not (model.scope.within or model.scope.min_width)  # A tail would not obey those.
    is_free = is_free and model.allows_tail and model.form is FULL and not model.strengths
    return (
        is_free
        and len(fit.events.columns) <= _MOST_TAIL_VARIABLES
        and found.statistics[0] > _TAIL_STATISTIC
    )
