"""`upper_limit`: how much of a given signal the data can hold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import xlog1py

from fastpem.arrays import Floats, RandomSource
from fastpem.background.fit import Background, fit_scores
from fastpem.blas import serial_blas
from fastpem.bumps.scope import cut
from fastpem.events.matching.reconcile import reconcile
from fastpem.events.samples import Sample, WeightsLike, effective_weights
from fastpem.events.tables import EventsLike
from fastpem.inference.comparison import Question, adjust
from fastpem.inference.inputs import read_signal, read_simulation_again, variations_again
from fastpem.inference.masks import masked
from fastpem.inference.result import SearchResult, require_result
from fastpem.inference.sidebands import sidebands_again
from fastpem.printing import Printable
from fastpem.progress import OnPass, progress_bar
from fastpem.systematics.adjustment import Adjusted
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import (
    Variation,
    VariationsLike,
    following,
    require_plausible,
)
from fastpem.systematics.measurement import corrected_simulation

CONFIDENCE = 0.95

_FEWEST_SIGNAL_EVENTS = 40
_BIN_EDGES = (0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)  # Quantiles of the signal's scores.
_N_BINS = len(_BIN_EDGES) + 1
_NEGLIGIBLE = 10.0  # A fall in log-likelihood.
_LEAST_SHIFT = 1e-4
_GRID = 33
_NUDGE = 1e-6  # Of a nuisance, for its slope.
_N_PAIRS = 8  # Of toys, for the expected limit.
_EMPTY = 1e-9  # Events.
_NEARLY_ONE = 1 - 1e-15


@dataclass(frozen=True, repr=False)
class UpperLimit(Printable):
    """95% limits on the expected number of signal events among the data."""

    n_signal: float
    expected: float  # The median limit if the data were just the background.


class _Template(NamedTuple):
    """A simulated sample's share of each bin, and what one effective event there adds to it."""

    shares: Floats
    weights: Floats

    @classmethod
    def of(cls, bins: np.ndarray, sample: Sample) -> _Template:
        shares, variances = np.array([np.bincount(bins, sample.shares**k, _N_BINS) for k in (1, 2)])
        # A bin that the sample leaves empty is not known to be so: it holds a count of 0.
        weights = np.full(_N_BINS, 1 / sample.effective_size)
        return cls(shares, np.divide(variances, shares, out=weights, where=shares > 0))

    def times(self, n_events: Floats) -> _Template:
        return _Template(n_events * self.shares.clip(min=0), n_events * self.weights)


def upper_limit(
    result: SearchResult,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    signal: EventsLike,
    *,
    weights: WeightsLike = None,
    signal_weights: WeightsLike = None,
    variations: VariationsLike = None,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> UpperLimit:
    """The 95% upper limit on the number of events of a given signal in the data.

    Parameters
    ----------
    result : SearchResult
        The search whose variables, rate, variations and `mismodelling` are used.
    simulation, data, signal : array, table or paths
        That search's samples, and simulated signal events, of which only the shape matters.
        After `search_sidebands` the simulation is None.
    weights, signal_weights, variations : optional
        As in `search`. They are needed only where the search did not have them as columns.

    Examples
    --------
    >>> import fastpem
    >>> simulation, data, is_signal = fastpem.datasets.dijets(5_000, 1_000, 500, rng=0)
    >>> samples = simulation, data[~is_signal]
    >>> result = fastpem.search(*samples, n_toys=0, rng=0)
    >>> fastpem.upper_limit(result, *samples, data[is_signal], rng=0).n_signal < 10
    True
    """
    require_result(result)
    background, generator = result.background, np.random.default_rng(rng)
    scope, values = result.settings.scope, background.read_data(data)
    planted, efficiency = cut(read_signal(background, signal, signal_weights), scope, "the signal")
    sidebands = sidebands_again(result, data) if scope.resonance else None
    varied: dict[str, Variation] = {}
    if sidebands:
        sample, values = sidebands.simulation(), sidebands.data.values
        planted, share = sidebands.in_range(planted)
        efficiency *= share
    else:
        declared = variations_again(result, variations)
        sample, varied = read_simulation_again(background, simulation, weights, declared, generator)
        require_plausible(varied, has_rate=result.settings.expected_background is not None)
        samples = reconcile(sample, values)
        samples, varied, _ = masked(samples, following(varied, samples), scope)
        sample, values, planted = samples.simulation, samples.data, samples.alike(planted)
    if len(values) != result.n_observed:
        raise ValueError(
            f"The search had {result.n_observed:,} observed events, but `data` has "
            f"{len(values):,}. Pass the same data, or search these first."
        )
    with progress_bar(progress, "Fitting the signal", "passes") as bar:
        bins_of, unseen = _binning(background, planted, generator, bar.update)

    def template(events: Sample) -> _Template:
        return _Template.of(bins_of(events.values), events)

    question = Question(
        sample, varied, values, None, background.settings, result.settings, result.seed, progress
    )
    adjusted = adjust(question)[1]
    fitted = template(corrected_simulation(adjusted, adjusted.fit))
    excess = template(unseen)
    if sidebands:  # A signal's own copies raise the background under it, which hides a part of it.
        leaks = [
            template(replace(unseen, values=own)).shares
            for own in sidebands.copies_of(unseen.values, generator)
        ]
        excess = excess._replace(shares=excess.shares - np.mean(leaks, axis=0))
    model = _Counts(excess, fitted, *_nuisance_shifts(adjusted, bins_of))
    observed = np.bincount(bins_of(values), minlength=_N_BINS).astype(float)
    return UpperLimit(
        model.limit(observed) / efficiency, model.expected_limit(observed) / efficiency
    )


def _nuisance_shifts(
    adjusted: Adjusted, bins_of: Callable[[Floats], np.ndarray]
) -> tuple[Floats, Floats, tuple[float, float] | None]:
    """What the search's likelihood knows of the log of each bin's background, but for its count.

    That is a Gaussian: a mean (bins,), and independent shifts (any, bins) of one standard
    deviation. The counts are left out because the limit's own likelihood has them.
    """
    fit = adjusted.fit
    rate = adjusted.rate(fit, len(adjusted.samples.data))
    bins, variances = bins_of(fit.pool.events.values), fit.chances * (1 - fit.chances)
    information = np.bincount(bins, variances, _N_BINS).clip(min=_EMPTY)
    means = (
        np.array([np.bincount(bins, variances * x, _N_BINS) for x in fit.columns.T]) / information
    )
    residuals = np.bincount(bins, fit.pool.is_data - fit.chances, _N_BINS)
    # The constant has no prior, and the bins tell all that there is to know of it.
    curvature = (fit.curvature - means * information @ means.T)[1:, 1:]
    slopes = means[1:] - (means[1:] @ information / information.sum())[:, None]
    slopes[: len(adjusted.rate_slopes)] += adjusted.rate_slopes[:, None]
    response = np.linalg.solve(curvature, slopes).T
    sizes, axes = np.linalg.eigh(response @ slopes)
    shifts = (axes * np.sqrt(sizes.clip(min=0))).T[sizes > _LEAST_SHIFT**2]
    expectation = None
    if rate.n_counted:  # The noise of the simulation is in its template already.
        variance = 1 / rate.n_counted - 1 / adjusted.simulation.origin.effective_size
        expectation = rate.expected, rate.expected * math.sqrt(variance * (variance > 1e-14))
    return -response @ means[1:] @ residuals, shifts, expectation


def _binning(
    background: Background, signal: Sample, rng: np.random.Generator, on_pass: OnPass
) -> tuple[Callable[[Floats], np.ndarray], Sample]:
    """Bins of ln(p_S/p_B) from half of the signal, and the other half, which fills them fairly."""
    if signal.effective_size < _FEWEST_SIGNAL_EVENTS:
        raise ValueError(
            f"The signal has {signal.effective_size:.0f} effective events, but a limit needs at "
            f"least {_FEWEST_SIGNAL_EVENTS}. Simulate more."
        )
    seen, unseen = (
        replace(
            signal, values=signal.values[rows], weights=effective_weights(signal.all_weights[rows])
        )
        for rows in np.array_split(rng.permutation(len(signal.values)), 2)
    )
    modelling = replace(background.settings, counts=None, penalty="auto")
    mixture = fit_scores(seen, background.transform, modelling, rng, on_pass)[0].mixture

    def log_ratio(values: Floats) -> Floats:
        scores = background.transform.forward(values)
        return mixture.log_density(scores) - background.mixture.log_density(scores)

    weights = np.abs(seen.all_weights)
    edges = np.quantile(log_ratio(seen.values), _BIN_EDGES, weights=weights, method="inverted_cdf")
    return lambda values: np.searchsorted(edges, log_ratio(values), side="right"), unseen


@dataclass(frozen=True)
class _Counts:
    """Poisson counts in bins. The background's total and its shifts are fitted."""

    signal: _Template
    background: _Template
    offsets: Floats  # (bins,): on the log of the background
    shifts: Floats  # (any, bins): on that too, each times a parameter with the constraint N(0, 1)
    expectation: tuple[float, float] | None

    def limit(self, counts: Floats) -> float:
        """The yield below which 95% of the profile likelihood's area lies.

        That is the CLs limit where counts are large, and 3 events where nothing is seen.
        """
        low, high = 0.0, 2 * max(counts.sum(), 10.0)
        while True:  # Zoom in until the grid resolves the likelihood.
            yields = np.linspace(low, high, _GRID)
            falls = self._least_costs(counts, yields)
            first, last = np.flatnonzero(falls < falls.min() + _NEGLIGIBLE)[[0, -1]]
            if last - first > _GRID // 2:
                break
            low, high = yields[max(first - 1, 0)], yields[min(last + 1, _GRID - 1)]
        fine = np.linspace(low, high, 4000)
        area = np.exp(falls.min() - np.interp(fine, yields, falls)).cumsum()
        return float(np.interp(CONFIDENCE * area[-1], area, fine))

    def expected_limit(self, observed: Floats) -> float:
        """The median limit if each bin's events are dealt out anew to data and simulation.

        Like a search's toys, these carry the noise of the simulation. Its own shares would not:
        they would pass its fluctuations off as the background.
        """
        from scipy.stats import binom  # Slow to import, and seldom needed.

        shares, weights = self.background
        unbiased = replace(self, offsets=np.zeros(_N_BINS))
        pooled = observed + shares.clip(min=0) / weights
        odds = weights * (self.expectation[0] if self.expectation else observed.sum())
        dealt = binom.ppf(_mirrored_levels(), pooled.round(), odds / (1 + odds))
        limits = [
            replace(unbiased, background=_Template((pooled - counts) * weights, weights)).limit(
                counts
            )
            for counts in dealt
        ]
        return float(np.median(limits))

    def _least_costs(self, counts: Floats, yields: Floats) -> Floats:
        """For each yield. Their fits are independent, and run as one since that is far quicker."""
        from scipy.optimize import minimize  # Slow to import, and seldom needed.

        count, deviation = self.expectation or (counts.sum(), np.inf)
        step = np.sqrt(counts.sum() + 1)  # Of the total, for a unit of the first nuisance.
        guesses = (counts.sum() - yields).clip(min=0)
        guesses = np.full(_GRID, count) if deviation < step else guesses
        signal = self.signal.times(yields[:, None])
        # Each shift is fitted in units of about its final error, which makes the fit converge fast.
        units = 1 / np.sqrt(1 + self.shifts**2 @ counts)
        bounds = np.tile(np.append(1, 10 / units)[:, None] * [-1, 1], (_GRID, 1, 1))
        totals = np.array([max(count - 10 * deviation, 0.0), count + 10 * deviation])
        bounds[:, 0] = (totals - guesses[:, None]) / step
        nudges = _NUDGE * np.eye(bounds.shape[1] + 1, bounds.shape[1], -1)[:, None]

        def costs(nuisances: Floats) -> Floats:
            total = (guesses + step * nuisances[..., 0]).clip(min=_EMPTY)
            pulls = nuisances[..., 1:] * units
            factors = np.exp((self.offsets + pulls @ self.shifts).clip(-30, 30))
            background = self.background.times(total[..., None] * factors)
            squares = (pulls**2).sum(axis=-1) + ((total - count) / (deviation or np.inf)) ** 2
            return _poisson_cost(counts, background, signal) + squares / 2

        def sum_and_slopes(flat: Floats) -> tuple[float, Floats]:
            nudged = costs(flat.reshape(len(yields), -1) + nudges)
            return nudged[0].sum(), (nudged[1:] - nudged[0]).T.ravel() / _NUDGE

        limits = bounds.reshape(-1, 2)
        options = {"method": "L-BFGS-B", "jac": True, "options": {"gtol": 0.01, "ftol": 1e-7}}
        with serial_blas():
            best = minimize(sum_and_slopes, np.zeros(len(limits)), bounds=limits, **options).x
        return costs(best.reshape(len(yields), -1))


def _mirrored_levels() -> Floats:
    """Quantiles (toys, bins), evenly spread and in opposite pairs, so that few give the median."""
    levels = np.tile((np.arange(_N_PAIRS) + 0.5) / _N_PAIRS, (_N_BINS, 1))
    levels = np.random.default_rng(0).permuted(levels, axis=1).T
    return np.vstack([levels, 1 - levels])


def _poisson_cost(counts: Floats, background: _Template, signal: _Template) -> Floats:
    """Minus the log-likelihood of the data and both simulations, as Barlow and Beeston fit it.

    In each bin, a sample's likeliest mean is its own over 1 + weight * t, and their sum is the
    count over 1 - t. That is a quadratic in t, whose larger root holds for empty bins too.
    """
    means = background.shares + signal.shares
    crossed = background.shares * signal.weights + signal.shares * background.weights
    a = counts * background.weights * signal.weights + crossed
    b = counts * (background.weights + signal.weights) + means - crossed
    c = counts - means
    root = np.sqrt((b**2 - 4 * a * c).clip(min=0))
    # Each form of the root is taken where it does not cancel.
    t = np.where(b > 0, -2 * c, root - b) / np.where(b > 0, b + root, 2 * a).clip(min=1e-300)
    cost = xlog1py(counts, -t.clip(max=_NEARLY_ONE))
    for shares, weights in (background, signal):
        cost += xlog1py(shares / weights.clip(min=1e-300), (weights * t).clip(min=-_NEARLY_ONE))
    return np.asarray(cost.sum(axis=-1))
