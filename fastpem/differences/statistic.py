"""The evidence that the data depart from the simulation in any way: a mean of Bayes factors.

Each alternative is one kind of departure: in one variable, in one pair, or in all variables at
once. Their prices only share out the power, since the toys pay them too.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from fastpem.arrays import Floats, Integers
from fastpem.blas import serial_blas
from fastpem.kernels.templates import Departures, Labelled, log_bayes_factors
from fastpem.permutation.pool import Labellings, Pool
from fastpem.systematics.basis.binned import N_CELLS, Binned
from fastpem.systematics.basis.templates import Bank, lines, ridges, tails
from fastpem.systematics.basis.terms import (
    CORRELATION,
    TREND,
    TWIST,
    WAVE,
    Candidates,
    Kind,
    Sums,
    evidence_by_width,
)
from fastpem.systematics.record import Aspect


class Local(NamedTuple):
    """Departures under the templates of some banks: under any one template, or under many."""

    pull: float  # The size of each, in standard deviations.
    signs: tuple[int, ...]
    price_of_one: float
    price_of_many: float = math.inf
    share: float = 0.0  # Of the templates that have one, if many do.


PEAKS = Local(3.2, (1, -1), 2, 5, share=0.08)
WIGGLES = Local(2.5, (1, -1), 1, 3, share=0.25)
TAILS = Local(3.2, (1, -1), 2)
BLOBS = Local(2.5, (1, -1), 1, -1, share=0.03)
RIDGES = Local(3.4, (1,), math.inf, 0, share=0.001)
_OVERLAP = 1.5  # Neighbouring templates overlap, so about this many tell of one departure.

_SMOOTH: dict[Kind, tuple[Aspect, float]] = {
    TREND: ("shape", 2),
    WAVE: ("shape", 2),
    CORRELATION: ("correlations", -1),
    TWIST: ("shape", 2),
}
_JOINT_PRICE, _ALIKE_PRICE, _TOTAL_PRICE = 1.0, 2.0, -1.0


class Alternative(NamedTuple):
    """Twice the log of some Bayes factors, less their price."""

    merits: Floats  # (labellings, any)
    variables: Integers  # (any, d)
    what: Aspect | Bank


class DifferenceTest:
    """Nothing here depends on the labels, but for the fit of declared variations."""

    @serial_blas()
    def __init__(self, pool: Pool, candidates: Candidates) -> None:
        grid = candidates.grid
        thirds = grid.binned(grid.chances * (1 - grid.chances) * (1 - 2 * grid.chances))
        means, variances = grid.means, grid.variances
        self.pool, self.candidates = pool, candidates
        self._expected = candidates.sums(means)
        self._information = candidates.information(variances)
        self._covariances = _mode_covariances(candidates, variances)
        banks = {
            PEAKS: candidates.peaks,
            WIGGLES: lines(grid, "wiggle"),
            TAILS: tails(grid),
            BLOBS: candidates.blobs,
            RIDGES: ridges(grid),
        }
        self._local = [
            (kind, bank, len(own), _departures(kind, bank, thirds))
            for kind, own in banks.items()
            for bank in own
        ]

    def __call__(self, labellings: Labellings) -> Floats:
        """The statistic of each labelling."""
        if len(labellings.labels) > 1 and self.pool.n_data > N_CELLS**2:
            # They may be binned in planes, which are large and cannot be joined to events.
            each = zip(labellings.labels[:, None], labellings.pulls[:, None], strict=True)
            return np.hstack([self(Labellings(*own, labellings.n_missing)) for own in each])
        return log_sum(np.transpose([log_sum(a.merits) for a in self.alternatives(labellings)]))

    @serial_blas()
    def alternatives(self, labellings: Labellings) -> list[Alternative]:
        samples = [*map(self.candidates.grid.binned_data, labellings.labels)]
        each = map(self.candidates.sums, samples)
        observed = Sums(*map(np.array, zip(*each, strict=True)))
        residuals = Sums(*map(np.subtract, observed, self._expected, strict=True))
        return [
            *self._smooth(residuals),
            *self._in_all_variables(residuals),
            *self._total(labellings),
            *self._under_templates(samples),
        ]

    def _smooth(self, residuals: Sums) -> Iterator[Alternative]:
        """The correction's groups, each alone."""
        candidates, scores = self.candidates, self.candidates.scores(residuals)
        for kind, (aspect, price) in _SMOOTH.items():
            is_pair = candidates.n_variables(kind) == 2
            if len(groups := candidates.pairs if is_pair else np.arange(candidates.p)[:, None]):
                merits = _averaged(scores[kind], self._information[kind], kind.widest)
                yield Alternative(merits - price - 2 * math.log(len(groups)), groups, aspect)

    def _in_all_variables(self, residuals: Sums) -> Iterator[Alternative]:
        """Slight changes of all means or all widths, apart or alike, and of all correlations."""
        if (p := self.candidates.p) == 1:
            return
        everything = np.arange(p)[None]
        for degree, covariance in enumerate(self._covariances):
            scores = (residuals.cells * self.candidates.modes[:, degree]).sum(axis=-1)[:, None]
            information, axes = np.linalg.eigh(covariance)
            apart = _averaged(np.einsum("lgp,pq->lgq", scores, axes), information, TREND.widest)
            alike = _averaged(scores.sum(-1, keepdims=True), covariance.sum()[None], TREND.widest)
            for merits in (apart - _JOINT_PRICE, alike - _ALIKE_PRICE):
                yield Alternative(merits, everything, "widths" if degree else "means")
        if p > 2:  # Variables that are nearly copies of each other must not count many times.
            squares = self._covariances[0] ** 2
            n_copies = max(squares.sum() / (squares.trace() + 1e-300), 1)
            scores, information = residuals.pairs[:, None, :, 0], self._information[CORRELATION]
            gains = evidence_by_width(scores, information[:, 0], CORRELATION.widest) / n_copies**2
            merits = _log_mean(np.moveaxis(gains, 0, -1)) - _JOINT_PRICE
            yield Alternative(merits, everything, "correlations")

    def _total(self, labellings: Labellings) -> Iterator[Alternative]:
        if n_counted := self.pool.rate.n_counted:
            information = np.array([1 / (1 / n_counted + 1 / self.pool.n_observed)])
            scores = labellings.pulls[:, None, None] * np.sqrt(information)
            merits = _averaged(scores, information, TREND.widest) - _TOTAL_PRICE
            yield Alternative(merits, np.empty((1, 0), dtype=np.intp), "total")

    def _under_templates(self, samples: list[Binned]) -> Iterator[Alternative]:
        in_lines = Labelled.join([own.in_lines for own in samples])
        has_pairs = len(self.candidates.pairs) > 0
        in_planes = Labelled.join([own.in_planes for own in samples]) if has_pairs else in_lines
        for kind, bank, n_banks, departures in self._local:
            data = in_lines if bank.is_line else in_planes
            logs = log_bayes_factors(bank.views_of(samples[0]), data, *bank.factors, departures)
            variables = bank.variables[bank.angles == 0, : 1 if bank.is_line else 2]
            one, many = np.moveaxis(2 * logs.reshape(len(samples), len(variables), -1, 2), -1, 0)
            for merits, price in (
                (_log_mean(one), kind.price_of_one),
                (many.sum(axis=-1) / _OVERLAP, kind.price_of_many),
            ):
                if price < math.inf:
                    choice = 2 * math.log(n_banks * len(variables))
                    yield Alternative(merits - price - choice, variables, bank)


def _departures(kind: Local, bank: Bank, third_cumulants: Binned) -> Departures:
    """Each multiplies the odds by exp(slope * template). Its offset is the log of the mean ratio.

    That mean is taken as for a Poisson count with the same three cumulants, which keeps a few
    events in a sparse tail from looking significant.
    """
    means, variances = bank.sums(bank.grid.means)[:, :, None], bank.variances[:, :, None]
    thirds = bank.sums(third_cumulants, power=3)[:, :, None]
    sizes = 2 * np.log1p(kind.pull / (2 * np.sqrt(variances) + 0.5))
    slopes = np.array(kind.signs)[:, None] * sizes
    steps = slopes * thirds / (variances + 1e-300)
    steps[np.abs(steps) < 1e-4] = 1e-4
    offsets = slopes * means + slopes**2 * variances * (exprel(steps) - 1) / steps
    return Departures(slopes, offsets, kind.share)


def _mode_covariances(candidates: Candidates, variances: Binned) -> Floats:
    """Of the scores for all variables' means, and for all their widths: (2, p, p)."""
    cells, pairs = candidates.sums(variances)
    first, second = candidates.pairs.T
    matrices = np.zeros((2, candidates.p, candidates.p))
    for degree, matrix in enumerate(matrices):
        matrix[first, second] = matrix[second, first] = pairs.reshape(-1, 3, 3)[:, degree, degree]
        np.fill_diagonal(matrix, (cells * candidates.modes[:, degree] ** 2).sum(axis=1))
    return matrices


def _averaged(scores: Floats, information: Floats, widest: float) -> Floats:
    """The evidence for groups of terms, with the Bayes factor averaged over the prior's widths."""
    return _log_mean(np.moveaxis(evidence_by_width(scores, information, widest), 0, -1))


def _log_mean(merits: Floats) -> Floats:
    return log_sum(merits) - 2 * math.log(merits.shape[-1])


def log_sum(merits: Floats) -> Floats:
    """The merit of the sum of Bayes factors along the last axis."""
    return 2 * np.logaddexp.reduce(merits / 2, axis=-1)
