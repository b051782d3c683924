"""Fit bumps to the data of a split, and weigh them against the simulated events around them."""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers, rows_of
from fastpem.bumps.batches import Bumps
from fastpem.bumps.box_scan import Scanner
from fastpem.em.constraints import Constraint, Floor
from fastpem.em.likelihood import Windows
from fastpem.em.loop import Stopping, run_em
from fastpem.em.rate import WithRate
from fastpem.em.shrinkage import constraint_over
from fastpem.kernels.bumps.deviance import contrast
from fastpem.kernels.bumps.windows import Gathered, gather_windows, window_sizes
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events
from fastpem.model.forms import Form, full_matrices
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty
from fastpem.permutation.pool import Pool, Splits

_WINDOW_WIDTHS = 3.5
_NARROWING = 2.5  # How much narrower than its start a bump may become in one fit.
# Toys stop as early as the data do, so a short fit costs a little power and no validity.
_SHORT_FIT = Stopping(max_iter=10, tol=0.5)
_VALUES_AT_ONCE = 2**22  # Bounds the memory of windows.


class Judged(NamedTuple):
    """Fitted bumps, and for each the prospects (bumps, p) of the variables that it lacks."""

    bumps: Bumps
    deviances: Floats  # Twice a log-likelihood ratio; NaN if the fit broke down.
    promises: Floats  # The deviance that each variable is expected to add.
    means: Floats  # Of the bump's events, in each variable.
    widths: Floats

    def take(self, rows: np.ndarray | list[int]) -> "Judged":
        return Judged(self.bumps.take(rows), *rows_of(self[1:], rows))

    def with_variables(self, variables: Integers) -> Bumps:
        each = np.arange(self.bumps.n_bumps)[:, None]
        return self.bumps.extended(
            variables, self.means[each, variables], self.widths[each, variables]
        )


class Judge:
    """`scores` are the pool's transformed events, and `model` is their density without a signal."""

    def __init__(
        self, pool: Pool, scores: Floats, model: Mixture, form: Form, strengths: Penalty
    ) -> None:
        self.pool, self.scores, self.model, self.form = pool, scores, model, form
        self.scanner = Scanner(scores, pool.chances, model)
        self._strengths = strengths
        self._information = float((pool.chances * (1 - pool.chances)).sum())

    def starts(self, splits: Splits) -> list[Bumps]:
        """Bumps on the boxes that hold the most data above each split's likeliest background."""
        shortfalls, precision = self.pool.rate_prior(splits.pulls)
        scales = np.exp(shortfalls * precision / (precision + self._information))
        return self.scanner.starts(splits, scales)

    def __call__(self, bumps: Bumps, splits: Splits) -> Judged:
        bumps = bumps.reduced(bumps.variables.argsort(axis=1))
        cells, limits = self.scanner.cells, self._limits(bumps)
        sizes = window_sizes(cells, bumps.variables, limits)
        batches = sizes.cumsum() * (3 + bumps.variables.shape[1]) // _VALUES_AT_ONCE
        parts = []
        for rows in np.split(np.arange(bumps.n_bumps), np.flatnonzero(np.diff(batches)) + 1):
            some, labelled = bumps.take(rows), (self.scores, splits.labels, bumps.splits[rows])
            windows = gather_windows(cells, some.variables, limits[rows], sizes[rows], *labelled)
            parts.append(self._judge(some, windows, splits))
        fitted, *rest = zip(*parts, strict=True)
        return Judged(Bumps.join(list(fitted)), *map(np.concatenate, rest))

    def _judge(self, bumps: Bumps, windows: Gathered, splits: Splits) -> Judged:
        everything, data = windows.bounds[:, ::2], windows.bounds[:, :2]
        events = Events.plain(windows.values)
        log_model = passes.log_density(events, self.model.marginals(bumps.variables), everything)

        n_data = splits.n_data[bumps.splits].astype(float)
        start = bumps.parameters
        shortfalls, precision = self.pool.rate_prior(splits.pulls[bumps.splits])
        local = events._replace(log_background=log_model)
        shapes_only = Windows(local, data, n_data - np.diff(data)[:, 0])
        solutions = run_em(
            WithRate(shapes_only, n_data, self.pool.n_data * np.exp(shortfalls), precision),
            self._constraint(bumps),
            start._replace(covariances=self.form.pack(start.covariances, start.proportions)),
            _SHORT_FIT,
        )
        fits = solutions.parameters
        fractions = np.minimum(fits.proportions[:, 0], 0.99)
        shapes = fits._replace(proportions=np.ones((bumps.n_bumps, 1)))
        without_signal = np.array([log_model[first:end].sum() for first, end in data])

        deviances, moments = contrast(
            windows,
            passes.log_density(events, shapes, everything),
            log_model,
            self.pool.odds,
            self.scores,
            fractions / (1 - fractions),
            2 * (solutions.log_likelihood - without_signal),
            n_data - self.pool.n_data + precision * shortfalls,
            self._information + precision,
        )
        fitted = bumps._replace(
            fractions=fractions, means=fits.means[:, 0], covariances=full_matrices(fits)[:, 0]
        )
        deviances[~np.isfinite(solutions.objective)] = np.nan
        return Judged(fitted, deviances, *_prospects(moments, bumps.variables))

    def _constraint(self, bumps: Bumps) -> Constraint:
        floor = Floor((bumps.widths / _NARROWING) ** 2)
        if bumps.variables.shape[1] < self.scores.shape[1]:
            return floor
        return constraint_over(self.model, floor, self._strengths, self.form, 1)

    def _limits(self, bumps: Bumps) -> Integers:
        ends = bumps.means[:, :, None] + _WINDOW_WIDTHS * bumps.widths[:, :, None] * [-1, 1]
        limits = np.empty(ends.shape, dtype=np.int64)
        for variable in np.unique(bumps.variables):
            uses = bumps.variables == variable
            limits[uses] = self.scanner.cell_of(variable, ends[uses])
        return limits


def _prospects(moments: Floats, variables: Integers) -> tuple[Floats, Floats, Floats]:
    """For each variable: a score test of a shift and a change of width, the mean and the width."""
    e0, e1, e2, v0, v1, v2, v3, v4, means, squares = moments.swapaxes(0, 1)
    v0 = np.maximum(v0, 1e-100)
    linear, square = e1 - e0 * v1 / v0, e2 - e0 * v2 / v0
    spread = np.maximum(v2 - v1**2 / v0, 0) + 0.1  # The offsets tame the test where events are few.
    overlap = v3 - v1 * v2 / v0
    square_spread = np.maximum(v4 - v2**2 / v0 - overlap**2 / spread, 0) + 0.2
    promises = linear**2 / spread + (square - linear * overlap / spread) ** 2 / square_spread
    if promises.shape[1]:
        np.put_along_axis(promises, variables, -np.inf, axis=1)
    return promises, means, np.sqrt(np.maximum(squares - means**2, 0.01))
