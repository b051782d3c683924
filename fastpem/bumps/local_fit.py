"""Fits bumps to the data in windows around them, and gives each its deviance against the labels."""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.bumps.batches import Bumps, FittedBumps
from fastpem.bumps.preparation import BumpSearch
from fastpem.em.constraints import Constraint, Floor
from fastpem.em.expected_count import WithRate
from fastpem.em.likelihood import Windows
from fastpem.em.loop import Stopping, run_em
from fastpem.em.shrinkage import constraint_over
from fastpem.kernels.bumps.deviance import BumpInputs, fit_deviances
from fastpem.kernels.bumps.windows import WindowEvents, gather_windows, window_sizes
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events
from fastpem.model.forms import full_matrices
from fastpem.permutation.pool import Labellings, Pool

_WINDOW_WIDTHS = 3.5
_NARROWING = 2.5  # How much narrower than its start a bump may become in one fit.
# Toys stop as early as the data do, so a short fit costs a little power and no validity.
_SHORT_FIT = Stopping(max_iter=10, tol=0.5)
_VALUES_AT_ONCE = 2**22  # This bounds the memory of the windows.


def fit_bumps(
    search: BumpSearch, bumps: Bumps, labellings: Labellings, *, is_shaped: bool = False
) -> FittedBumps:
    """A bump that `is_shaped` already keeps its shape, and is judged by the labels alone."""
    bumps = bumps.reduced(bumps.variables.argsort(axis=1))
    _, means, covariances = search.confinement.imposed(bumps.parameters, bumps.variables)
    bumps = bumps._replace(means=means[:, 0], covariances=covariances[:, 0])
    cells, limits = search.boxes.index, _window_limits(search, bumps)
    sizes = window_sizes(cells, bumps.variables, limits)
    batches = sizes.cumsum() * (3 + bumps.n_variables) // _VALUES_AT_ONCE
    parts = []
    for rows in np.split(np.arange(bumps.n_bumps), np.flatnonzero(np.diff(batches)) + 1):
        some, labelled = bumps.take(rows), (search.scores, labellings.labels, bumps.labelling[rows])
        windows = gather_windows(cells, some.variables, limits[rows], sizes[rows], *labelled)
        parts.append(_fit_in_windows(search, some, windows, labellings, is_shaped))
    fitted, *rest = zip(*parts, strict=True)
    return FittedBumps(Bumps.join(list(fitted)), *map(np.concatenate, rest))


def _fit_in_windows(
    search: BumpSearch, bumps: Bumps, windows: WindowEvents, labellings: Labellings, is_shaped: bool
) -> FittedBumps:
    """EM fits each bump's shape to the data, and then its amplitude is fitted to the labels."""
    pool, form = search.pool, search.signal_model.bump_form
    everything, data = windows.bounds[:, ::2], windows.bounds[:, :2]
    events, marginals = Events.plain(windows.values), search.blind_model.mixture.marginals
    log_model = passes.log_density(events, marginals(bumps.variables), everything)

    n_data = labellings.n_data[bumps.labelling].astype(float)
    start = bumps.parameters
    shortfalls, precision = pool.rate_prior(labellings.pulls[bumps.labelling])
    local = events._replace(log_background=log_model)
    shapes_only = Windows(local, data, n_data - np.diff(data)[:, 0])
    solutions = run_em(
        WithRate(shapes_only, n_data, pool.n_data * np.exp(shortfalls), precision),
        search.confinement.over(_constraint(search, bumps), bumps.variables),
        start._replace(covariances=form.pack(start.covariances, start.proportions)),
        Stopping(max_iter=0) if is_shaped else _SHORT_FIT,
    )
    fits = solutions.parameters
    fractions = np.minimum(fits.proportions[:, 0], 0.99)
    shapes = fits._replace(proportions=np.ones((bumps.n_bumps, 1)))
    without_signal = np.array([log_model[first:end].sum() for first, end in data])

    inputs = BumpInputs(
        passes.log_density(events, shapes, everything),
        log_model,
        pool.odds,
        search.scores,
        pool.terms,
        fractions / (1 - fractions),
        2 * (solutions.log_likelihood - without_signal) * (not is_shaped),
        *_of_the_total(pool, labellings, bumps.labelling),
    )
    deviances, moments = fit_deviances(windows, inputs)
    fitted = bumps._replace(
        fractions=fractions, means=fits.means[:, 0], covariances=full_matrices(fits)[:, 0]
    )
    deviances[~np.isfinite(solutions.objective)] = np.nan
    return FittedBumps(fitted, deviances, *_score_tests(moments, bumps.variables))


def deviance_of_shape(pool: Pool, rows: Integers, log_ratios: Floats, amplitude: float) -> float:
    """That of the observed labels, for an excess of any given shape among some `rows`."""
    order, n_data = np.argsort(~pool.is_data[rows], kind="stable"), pool.is_data[rows].sum()
    if not n_data:
        return 0.0
    nothing, first = np.empty((0, 0)), np.zeros(1, dtype=np.intp)
    window = WindowEvents(np.array([[0, n_data, len(rows)]]), rows[order], nothing)
    inputs = BumpInputs(
        log_ratios[order],
        np.zeros(len(rows)),
        pool.odds,
        nothing,
        pool.terms,
        np.array([amplitude]),
        np.zeros(1),
        *_of_the_total(pool, pool.observed, first),
    )
    return float(fit_deviances(window, inputs).deviances[0])


def _of_the_total(pool: Pool, labellings: Labellings, own: Integers) -> tuple[Floats, float]:
    """The gradient and the curvature in the log of the background's total, without a signal."""
    shortfalls, precision = pool.rate_prior(labellings.pulls[own])
    gradients = labellings.n_data[own] - pool.n_data + precision * shortfalls
    return gradients, float(pool.information + precision)


def _constraint(search: BumpSearch, bumps: Bumps) -> Constraint:
    floor, model = Floor((bumps.widths / _NARROWING) ** 2), search.signal_model
    if bumps.n_variables < search.n_variables:
        return floor
    return constraint_over(search.blind_model.mixture, floor, model.strengths, model.bump_form, 1)


def _window_limits(search: BumpSearch, bumps: Bumps) -> Integers:
    ends = bumps.means[:, :, None] + _WINDOW_WIDTHS * bumps.widths[:, :, None] * [-1, 1]
    limits = np.empty(ends.shape, dtype=np.int64)
    for variable in np.unique(bumps.variables):
        uses = bumps.variables == variable
        limits[uses] = search.boxes.cell_of(variable, ends[uses])
    return limits


def _score_tests(moments: Floats, variables: Integers) -> tuple[Floats, Floats, Floats]:
    """For each variable: a score test of a shift and a change of width, the mean and the width."""
    e0, e1, e2, v0, v1, v2, v3, v4, means, squares = moments.swapaxes(0, 1)
    v0 = np.maximum(v0, 1e-100)
    linear, square = e1 - e0 * v1 / v0, e2 - e0 * v2 / v0
    # The offsets tame the test where events are few.
    variance = np.maximum(v2 - v1**2 / v0, 0) + 0.1
    covariance = v3 - v1 * v2 / v0
    square_variance = np.maximum(v4 - v2**2 / v0 - covariance**2 / variance, 0) + 0.2
    gains = linear**2 / variance + (square - linear * covariance / variance) ** 2 / square_variance
    if gains.shape[1]:
        np.put_along_axis(gains, variables, -np.inf, axis=1)
    return gains, means, np.sqrt(np.maximum(squares - means**2, 0.01))
