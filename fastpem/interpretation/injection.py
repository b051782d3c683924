"""`injection_scan`: how large a given signal must be for the search to find it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastpem.arrays import Flags, Floats, RandomSource
from fastpem.background.fit import Background
from fastpem.bumps.preparation import prepare_search
from fastpem.bumps.scope import cut
from fastpem.bumps.test_statistic import BumpTest, strongest_bumps
from fastpem.counting.running import ToyRun
from fastpem.counting.tail import Tail, extrapolate, fit_tail, log_labellings
from fastpem.counting.toys import ENOUGH_EXCEEDANCES, p_value, reaches, significance
from fastpem.em.expected_count import Rate
from fastpem.events.matching.reconcile import Reconciled, reconcile
from fastpem.events.samples import Sample, WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.agreement import EVIDENCE
from fastpem.inference.inputs import (
    read_signal,
    read_simulation_again,
    require_same_simulation,
    whole_number,
)
from fastpem.inference.result import SearchResult
from fastpem.inference.sidebands import sidebands_again
from fastpem.interpretation.blind import Blind, SearchOptions, result_or_blind
from fastpem.permutation.pool import Pool, pool_events
from fastpem.printing import Printable
from fastpem.progress import progress_bar
from fastpem.sidebands.background import Sidebands
from fastpem.sidebands.pool import FamilyPool
from fastpem.systematics.adjustment import recorrected
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.record import Correction

_N_TOYS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class InjectionScan(Printable):
    """The significances (yields, experiments) of a search on background with a signal added."""

    yields: Floats
    significances: Floats
    is_extrapolated: Flags  # For each yield: the median comes from a fit to the toys' tail.
    ceiling: float = math.inf  # The most that the toys can show. A Z that is there may be higher.

    @property
    def median_significance(self) -> Floats:
        return np.median(self.significances.clip(max=self.ceiling), axis=1)

    @property
    def is_bound(self) -> Flags:
        """For each yield: the median is only a lower bound."""
        return (self.significances >= self.ceiling).mean(axis=1) >= 0.5

    @property
    def power(self) -> Floats:
        """The share of the experiments that reach 3 sigma, for each yield."""
        return (self.significances >= EVIDENCE).mean(axis=1)


def injection_scan(
    result: SearchResult | None,
    simulation: SimulationLike | Background,
    signal: EventsLike,
    yields: ArrayLike,
    *,
    weights: WeightsLike = None,
    signal_weights: WeightsLike = None,
    n_experiments: int = 50,
    rng: RandomSource = None,
    progress: bool | None = None,
    **options: Unpack[SearchOptions],
) -> InjectionScan:
    """Repeat a search on background with a signal added, to measure its statistical power.

    Parameters
    ----------
    result : SearchResult or None
        The search whose settings and correction are used, or None to work blind. Variations are
        not fitted.
    simulation, signal : array, table or paths
        That search's simulation, and simulated signal events, of which only the shape matters.
        After `search_sidebands`, its data take the place of the simulation.
    yields : sequence of float
        The mean numbers of signal events to add. The search does not know what was added.
    weights, signal_weights : array or column name, optional
        By default, the column of weights that the search had.
    n_experiments : int
        For each yield.
    **options
        To work blind, as in `upper_limit`.

    Examples
    --------
    >>> import fastpem
    >>> simulation, data, is_signal = fastpem.datasets.dijets(5_000, 1_000, 500, rng=0)
    >>> result = fastpem.search(simulation, data[~is_signal], n_toys=0, rng=0)
    >>> scan = fastpem.injection_scan(result, simulation, data[is_signal], [99], rng=0)
    >>> scan.power.tolist()
    [1.0]
    """
    n_experiments = whole_number(n_experiments, "n_experiments", 1, 10**6)
    if "variations" in options:
        raise TypeError("An injection scan fits no `variations`. Leave them out.")
    generator = np.random.default_rng(rng)
    search = result_or_blind(result, simulation, weights, None, options, generator, progress)
    scope, planted = search.settings.scope, read_signal(search.background, signal, signal_weights)
    means = _checked_yields(yields, planted)
    modelling, model = search.background.settings, search.settings.signal_model
    planted, efficiency = cut(planted, scope, "the signal")
    experiments: _OverSimulation | _OverSidebands
    if result and scope.resonance:
        if simulation is None:
            raise ValueError("After a search in sidebands, pass the data in place of `simulation`.")
        sidebands = sidebands_again(result, simulation)
        experiments = _OverSidebands(
            sidebands, FamilyPool.of(sidebands.data, sidebands.copies, generator)
        )
        planted, share = sidebands.in_range(planted)
        efficiency *= share
    else:
        sample, _ = read_simulation_again(search.background, simulation, weights, {}, generator)
        require_same_simulation(search.background, sample)
        sample, _ = cut(search.correction.applied_to(sample), scope)
        pool, samples = _background_pool(search, sample, generator)
        correction = search.correction if search.settings.mismodelling else None
        experiments = _OverSimulation(sample, correction, pool)
        planted = samples.data_precision()(planted)
    background = experiments.pool

    toys = result.toys if result and not result.nuisances else np.empty(0)
    if len(toys) < _N_TOYS:
        pool = experiments.with_data(
            background.toy(generator).labels[0], planted.values[:0], generator
        )
        bumps = prepare_search(experiments.corrected(pool), modelling, model, generator, progress)
        seed = np.random.SeedSequence(generator.integers(2**63))
        toys = ToyRun(BumpTest(bumps), seed).run(range(_N_TOYS), None, None, progress).statistics

    statistics = np.empty((len(means), n_experiments))
    with progress_bar(progress, "Injecting", "experiments", statistics.size) as bar:
        for row, mean in zip(statistics, efficiency * means, strict=True):
            # Like the real search's, this model has met the signal, but not as data.
            typical = _draw(planted, round(mean), generator)
            pool = experiments.with_data(background.is_data, typical, generator)
            blind_model = prepare_search(pool, modelling, model, generator).blind_model
            for experiment in range(n_experiments):
                toy = background.toy(generator)
                added = _draw(planted, generator.poisson(mean), generator)
                pool = experiments.corrected(experiments.with_data(toy.labels[0], added, generator))
                labelling = replace(pool.observed, pulls=pool.observed.pulls + toy.pulls)
                bumps = prepare_search(pool, blind_model, model, generator)
                row[experiment] = strongest_bumps(bumps, labelling).statistics[0]
                bar.update()
    n_simulated = len(background.is_data) - background.n_data
    tail = fit_tail(toys, log_labellings(n_simulated, background.n_data))
    judged = np.array([[_significance(toys, tail, found) for found in row] for row in statistics])
    ceiling, _ = _significance(toys, tail, math.inf)
    return InjectionScan(means, judged[..., 0], judged[..., 1].mean(axis=1) >= 0.5, ceiling)


class _OverSimulation(NamedTuple):
    simulation: Sample
    correction: Correction | None
    pool: Pool

    def with_data(self, labels: Flags, added: Floats, rng: np.random.Generator) -> Pool:
        return self.pool.with_data(labels, added, rng)

    def corrected(self, pool: Pool) -> Pool:
        return recorrected(pool, self.simulation, self.correction) if self.correction else pool


class _OverSidebands(NamedTuple):
    sidebands: Sidebands
    pool: FamilyPool

    def with_data(self, labels: Flags, added: Floats, rng: np.random.Generator) -> Pool:
        return self.pool.with_families(labels, added, self.sidebands.copies_of(added, rng), rng)

    def corrected(self, pool: Pool) -> Pool:
        return pool


def _background_pool(
    result: SearchResult | Blind, simulation: Sample, rng: np.random.Generator
) -> tuple[Pool, Reconciled]:
    """Events from which both samples of an experiment are drawn.

    The simulation has none to spare, so the fitted background makes up the data's number.
    """
    expectation = result.settings.expected_background
    n_events = max(round(expectation[0]), 2) if expectation else result.n_observed
    drawn = result.background.sample(n_events, rng=rng)
    samples = reconcile(simulation, drawn[result.settings.scope.keeps(drawn, simulation.variables)])
    simulation = samples.simulation
    rate = Rate.of(expectation, simulation.origin.effective_size)._replace(expected=n_events)
    return pool_events(simulation, samples.data, rate, rng), samples


def _checked_yields(yields: ArrayLike, signal: Sample) -> Floats:
    given = np.atleast_1d(yields)
    if given.ndim > 1 or given.dtype.kind not in "iuf" or not len(given) or not all(given >= 0):
        raise ValueError(f"`yields` must be one or more numbers of at least 0, not {yields!r}.")
    if given.max() > signal.effective_size:
        raise ValueError(
            f"The signal has {signal.effective_size:,.0f} effective events, too few to inject "
            f"{given.max():g}: a repeated event would look like a narrow peak. Simulate more."
        )
    return given.astype(float)


def _draw(signal: Sample, n_events: int, rng: np.random.Generator) -> Floats:
    """Different events, by their positive weights."""
    chances = signal.all_weights.clip(min=0)
    n_events = min(n_events, int(np.count_nonzero(chances)))
    rows = rng.choice(len(chances), n_events, replace=False, p=chances / chances.sum())
    return signal.values[rows]


def _significance(toys: Floats, tail: Tail | None, statistic: float) -> tuple[float, bool]:
    """Z or its bound, and whether it is extrapolated, as where few toys reach the statistic."""
    if reaches(toys, statistic).sum() < ENOUGH_EXCEEDANCES:
        figure, _, bound = extrapolate(tail, statistic)
        if not math.isnan(extrapolated := float(np.fmax(figure, bound))):
            return extrapolated, True
    return significance(p_value(toys, statistic)), False
