"""Tests of given signals. What does not depend on the signal is prepared once."""

import math
from dataclasses import dataclass

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.events.samples import Sample
from fastpem.interpretation.analysis import Analysis
from fastpem.interpretation.blind import Blind
from fastpem.interpretation.limits.cls import limits
from fastpem.interpretation.limits.counts import FREE, BinnedSample, CountModel, Counts
from fastpem.interpretation.limits.scores import (
    FEWEST_SIGNAL_EVENTS,
    Scorable,
    bins_of,
    learned_shape,
    score_edges,
    template_of,
)
from fastpem.printing import Printable
from fastpem.systematics.measurement import corrected_simulation

_LEAST_SHIFT = 1e-4
_EMPTY = 1e-9  # Events.


@dataclass(frozen=True, repr=False)
class UpperLimit(Printable):
    """CLs limits on the expected number of signal events. The reference page has each field."""

    n_signal: float
    expected: float
    expected_band: tuple[float, ...] = (math.nan,) * 5
    confidence: float = 0.95
    n_predicted: float = math.nan  # The signal's summed weights.
    local_significance: float = math.nan
    is_asymptotic: bool = False

    @property
    def strength(self) -> float:
        return self.n_signal / self.n_predicted

    @property
    def strength_band(self) -> tuple[float, ...]:
        return tuple(limit / self.n_predicted for limit in self.expected_band)


class Hypotheses:
    def __init__(self, analysis: Analysis, rng: np.random.Generator) -> None:
        self._analysis, (self._simulation, data, *_) = analysis, analysis.samples
        # A clear signal would drag the background up, and so tighten the limits on other signals.
        self._found = np.zeros(len(data))
        if found := analysis.clear_signal:
            self._found = found.scorer(found.proportion)(data)
            if analysis.sidebands:
                self._simulation = analysis.sidebands.simulation(found)
        is_background = rng.random(len(data)) >= self._found
        is_background[self._found.argsort()[:2]] = True  # A fit needs two events.
        self._adjusted = adjusted = analysis.adjusted(self._simulation, data[is_background])
        if not analysis.is_blind:
            self._simulation = corrected_simulation(adjusted, adjusted.fit)
        self._simulated = self._scorable(self._simulation.values)
        self._observed = self._scorable(analysis.samples.data)
        pooled = adjusted.fit.pool.events.values  # Only the fitted terms need them.
        self._pooled = self._scorable(pooled if adjusted.fit.groups else pooled[:1])

    def limit(self, signal: Sample, role: str, confidence: float, seed: int) -> UpperLimit:
        predicted = signal.origin.weight_sum or math.nan
        if self._analysis.n_searchable(signal) < FEWEST_SIGNAL_EVENTS <= len(signal.values):
            observed = (math.nan, math.nan) if self._analysis.is_blind else (math.inf, 0.0)
            band = (math.inf,) * 5
            return UpperLimit(observed[0], math.inf, band, confidence, predicted, observed[1])
        planted, efficiency = self._analysis.selected(signal, role)
        model, measured = self._counted(planted, role, np.random.default_rng(seed))
        found = limits(model, measured, confidence)
        if self._analysis.is_blind:
            found = found._replace(observed=math.nan, significance=math.nan)
        band = tuple((found.band / efficiency).tolist())
        events = found.observed / efficiency, band[2], band
        return UpperLimit(*events, confidence, predicted, found.significance, found.is_asymptotic)

    def _scorable(self, values: Floats) -> Scorable:
        return Scorable.of(self._analysis.search.background, values)

    def _counted(
        self, signal: Sample, role: str, rng: np.random.Generator
    ) -> tuple[CountModel, Counts]:
        shape, unseen = learned_shape(self._analysis.search.background, signal, role, rng)
        own, simulated = self._scorable(unseen.values).scores(shape), self._simulated.scores(shape)
        edges = score_edges((own, unseen.shares), (simulated, self._simulation.shares))
        background = template_of(edges, simulated, self._simulation)
        shares, weights = template_of(edges, own, unseen)
        # The shares sum to 1, so a bin that holds them all has no noise.
        excess = BinnedSample(shares, weights * (1 - shares).clip(1e-6, 1))
        bins = bins_of(edges, self._observed.scores(shape))
        other = _of_another_signal(np.bincount(bins, self._found, len(shares)), shares)
        # Where the tested signal is the one that was found, its copies are gone already.
        is_found = self._found.sum() > 2 * other
        if (sidebands := self._analysis.sidebands) and not is_found:
            # A signal's own copies raise the background under it, which hides a part of it.
            leaks = [
                template_of(edges, self._scorable(copies).scores(shape), unseen).shares
                for copies in sidebands.copies_of(unseen.values, rng)
            ]
            excess = excess._replace(shares=shares - np.mean(leaks, axis=0))

        offsets, shifts = self._shifts(bins_of(edges, self._pooled.scores(shape)), len(shares))
        total, width = self._total()
        weights = total * background.weights * np.exp(0 if self._analysis.is_blind else offsets)
        data = weights * background.counts
        if not self._analysis.is_blind:
            data[:] = np.bincount(bins, minlength=len(data))
            data[0] -= other
        model = CountModel(weights, excess.weights, np.vstack([np.full(len(data), width), shifts]))
        counts = np.array([data, background.counts, excess.counts])
        return model, Counts(counts, np.zeros(len(model.shifts)))

    def _total(self) -> tuple[float, float]:
        """The background's expected total, and the width of the constraint on its log."""
        adjusted, search = self._adjusted, self._analysis.search
        total, width = float(len(adjusted.samples.data)), FREE
        if (rate := adjusted.rate(adjusted.fit, total)).n_counted:
            # The noise of the simulation is in its template already.
            variance = 1 / rate.n_counted - 1 / adjusted.simulation.origin.effective_size
            total, width = rate.expected, min(math.sqrt(max(variance, 0)), FREE)
        return search.n_expected if isinstance(search, Blind) else total, width

    def _shifts(self, bins: Integers, n_bins: int) -> tuple[Floats, Floats]:
        """What the search's likelihood knows of each bin's log background, but for its count.

        That is a Gaussian: a mean (bins,), and independent shifts (any, bins) of one standard
        deviation. The counts are left out because the limit's own likelihood has them.
        """
        fit, rate_slopes = self._adjusted.fit, self._adjusted.rate_slopes
        if not fit.groups:
            return np.zeros(n_bins), np.empty((0, n_bins))
        variances = fit.chances * (1 - fit.chances)
        information = np.bincount(bins, variances, n_bins).clip(min=_EMPTY)
        means = np.array([np.bincount(bins, variances * x, n_bins) for x in fit.columns.T])
        means /= information
        residuals = np.bincount(bins, fit.pool.is_data - fit.chances, n_bins)
        # The constant has no prior, and the bins tell all that there is to know of it.
        curvature = (fit.curvature - means * information @ means.T)[1:, 1:]
        slopes = means[1:] - (means[1:] @ information / information.sum())[:, None]
        slopes[: len(rate_slopes)] += rate_slopes[:, None]
        response = np.linalg.solve(curvature, slopes).T
        sizes, axes = np.linalg.eigh(response @ slopes)
        shifts = (axes * np.sqrt(sizes.clip(min=0))).T[sizes > _LEAST_SHIFT**2]
        return -response @ means[1:] @ residuals, shifts


def _of_another_signal(found: Floats, shares: Floats) -> float:
    """The found events in the lowest bin, beyond those that the tested signal would bring along."""
    if not shares[1:].sum() > 0:
        return 0.0
    return max(float(found[0] - found[1:].sum() * max(shares[0], 0) / shares[1:].sum()), 0.0)
