"""`upper_limit`: how much of a given signal the data can hold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from fastpem.arrays import Floats, RandomSource
from fastpem.events.samples import Sample, WeightsLike, effective_weights
from fastpem.events.tables import EventsLike
from fastpem.events.variations import Variation, VariationsLike, checked_variations, rate_range
from fastpem.fitting.background import Background, fit_scores
from fastpem.fitting.morphing import Morpher
from fastpem.fitting.nuisances import NuisanceFit
from fastpem.inference.inputs import read_signal, read_simulation_again
from fastpem.inference.result import SearchResult, require_result
from fastpem.printing import Printable
from fastpem.progress import OnPass, progress_bar

CONFIDENCE = 0.95

_FEWEST_SIGNAL_EVENTS = 40
_BIN_EDGES = (0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)  # Quantiles of the signal's scores.
_NEGLIGIBLE = 10.0  # A fall in log-likelihood.
_SLIDE_STEP = 0.25
_GRID = 33
_EMPTY = 1e-9  # Events.


@dataclass(frozen=True, repr=False)
class UpperLimit(Printable):
    """95% limits on the expected number of signal events among the data."""

    n_signal: float
    expected: float  # The limit if the data were just the background.


class _Template(NamedTuple):
    """A simulated sample's share of each bin, and the variance of that."""

    shares: Floats
    variances: Floats


def upper_limit(
    result: SearchResult,
    simulation: EventsLike | Background,
    data: EventsLike,
    signal: EventsLike,
    *,
    weights: WeightsLike = None,
    signal_weights: WeightsLike = None,
    variations: VariationsLike = None,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> UpperLimit:
    """The 95% upper limit on the yield of the `signal` sample, with the settings of `result`.

    `weights` and `variations` are needed only where the search did not have them as columns.
    """
    require_result(result)
    background, generator = result.background, np.random.default_rng(rng)
    declared = _all_variations(result, variations)
    sample, varied = read_simulation_again(background, simulation, weights, declared, generator)
    values, planted = background.read_data(data), read_signal(background, signal, signal_weights)
    if len(values) != result.n_observed:
        raise ValueError(
            f"The search had {result.n_observed:,} observed events, but `data` has "
            f"{len(values):,}. Pass the same data, or search these first."
        )
    with progress_bar(progress, "Fitting the signal", "passes") as bar:
        bins_of, unseen = _binning(background, planted, generator, bar.update)

    def template(events: Sample) -> _Template:
        bins, shares = bins_of(events.values), events.shares
        sums = (np.bincount(bins, w, len(_BIN_EDGES) + 1) for w in (shares, shares**2))
        return _Template(*np.array(list(sums)))

    fitted, *others = map(template, _backgrounds(sample, list(varied.values()), values, generator))
    shifts = np.array([other.shares - fitted.shares for other in others])
    expectation, bounds = result.settings.expected_background, rate_range(varied.values())
    model = _Counts(
        template(unseen), fitted, shifts.reshape(-1, len(fitted.shares)), expectation, bounds
    )
    observed = np.bincount(bins_of(values), minlength=len(_BIN_EDGES) + 1).astype(float)
    typical = fitted.shares.clip(min=0) * (expectation[0] if expectation else len(values))
    return UpperLimit(model.limit(observed), model.limit(typical))


def _backgrounds(
    nominal: Sample, variations: list[Variation], data: Floats, rng: np.random.Generator
) -> Iterator[Sample]:
    """The one that fits the data best, and then those that it may move towards."""
    if not variations:
        yield nominal
        return
    morpher, every = Morpher(nominal, variations, rng), np.arange(len(variations))
    best = NuisanceFit(morpher, data, rng).best(every, np.zeros(len(every), dtype=bool))
    yield from (morpher.sample(best, rng), nominal, *(v.sample for v in variations))
    for index in np.flatnonzero(best.slid):  # A slide is curved, so its ends do not show its way.
        for step in (-_SLIDE_STEP, _SLIDE_STEP):
            slid = (best.slid + step * (every == index)).clip(0, 1)
            yield morpher.sample(best._replace(slid=slid), rng)


def _all_variations(result: SearchResult, given: VariationsLike) -> dict[str, Any]:
    declared = result.settings.variation_columns | checked_variations(given)
    if missing := [name for name in result.varied_outcomes if name not in declared]:
        raise ValueError(
            f"The search had the variations {missing}, and a limit without them would be too "
            "tight. Give them here too, as `variations=`."
        )
    return declared


def _binning(
    background: Background, signal: Sample, rng: np.random.Generator, on_pass: OnPass
) -> tuple[Callable[[Floats], np.ndarray], Sample]:
    """Bins of ln(p_S/p_B) from half of the signal, and the other half, which fills them fairly."""
    if signal.effective_size < _FEWEST_SIGNAL_EVENTS:
        raise ValueError(
            f"The signal is worth {signal.effective_size:.0f} events, but a limit needs at least "
            f"{_FEWEST_SIGNAL_EVENTS}. Simulate more."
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
    shifts: Floats  # (any, bins): how the background's shares may change.
    expectation: tuple[float, float] | None
    rate_range: tuple[float, float]

    def limit(self, counts: Floats) -> float:
        """The yield below which 95% of the profile likelihood's area lies.

        That is the CLs limit where counts are large, and 3 events where nothing is seen.
        """
        low, high = 0.0, 2 * max(counts.sum(), 10.0)
        while True:  # Zoom in until the grid resolves the likelihood.
            yields = np.linspace(low, high, _GRID)
            falls = np.array([self._least_cost(counts, n_signal) for n_signal in yields])
            first, last = np.flatnonzero(falls < falls.min() + _NEGLIGIBLE)[[0, -1]]
            if last - first > _GRID // 2:
                break
            low, high = yields[max(first - 1, 0)], yields[min(last + 1, _GRID - 1)]
        fine = np.linspace(low, high, 4000)
        area = np.exp(falls.min() - np.interp(fine, yields, falls)).cumsum()
        return float(np.interp(CONFIDENCE * area[-1], area, fine))

    def _least_cost(self, counts: Floats, n_signal: float) -> float:
        from scipy.optimize import minimize  # Slow to import, and seldom needed.

        count, deviation = self.expectation or (counts.sum(), np.inf)
        lowest, highest = (count * ratio for ratio in self.rate_range)
        step = np.sqrt(counts.sum() + 1)  # Of the total, for a unit of the first nuisance.
        guess = max(counts.sum() - n_signal, 0.0)
        least, most = max(lowest - 10 * deviation, 0.0), highest + 10 * deviation
        guess = float(np.clip(guess, lowest, highest)) if deviation < step else guess

        def cost(nuisances: Floats) -> float:
            total = guess + step * nuisances[0]
            shares = self.background.shares + nuisances[1:] @ self.shifts
            means = total * shares.clip(min=0) + n_signal * self.signal.shares.clip(min=0)
            variances = total**2 * self.background.variances + n_signal**2 * self.signal.variances
            pull = max(lowest - total, total - highest, 0.0) / deviation if deviation else 0.0
            return _poisson_cost(counts, means + _EMPTY, variances + _EMPTY**3) + pull**2 / 2

        bounds = [((least - guess) / step, (most - guess) / step)] + [(0, 1)] * len(self.shifts)
        options = {"method": "L-BFGS-B", "options": {"gtol": 0.01, "ftol": 1e-6, "eps": 1e-6}}
        return float(minimize(cost, np.zeros(len(bounds)), bounds=bounds, **options).fun)


def _poisson_cost(counts: Floats, means: Floats, variances: Floats) -> float:
    """Minus the log-likelihood, where each mean is as sure as a count of simulated events."""
    simulated = np.minimum(means**2 / variances, 1e9)
    factors = (counts + simulated) / (means + simulated)
    data = means * factors - counts - xlogy(counts, means * factors / np.maximum(counts, _EMPTY))
    return float((data + simulated * (factors - 1 - np.log(factors))).sum())
