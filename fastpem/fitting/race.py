"""The best optima for one number of components: many starts, raced on subsamples."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.fitting.em import Solutions, Stopping, run_em
from fastpem.fitting.likelihood import OneSample
from fastpem.fitting.maximise import Floor
from fastpem.fitting.moves import grown_start, merged, split_starts
from fastpem.fitting.problem import Problem
from fastpem.fitting.starts import (
    clustered_starts,
    concentric_starts,
    principal_seeds,
    single_gaussian,
    spread_seeds,
    unit_gaussian,
)
from fastpem.fitting.subsamples import draw_rows, is_worth_thinning, subsample, wild_rows
from fastpem.kernels import passes
from fastpem.kernels.layout import Events, Parameters

# Budgets, in rough CPU cycles for one pass.
_FINAL_CYCLES = 1e7
_HEAT_CYCLES = 1e6
_RACE_CYCLES = 1e7

_SEEDING_EVENTS = 512
_MOST_STARTS = 24
_SCOUTING_PASSES = 6
_HEAT_PASSES = 20
_SAME_OPTIMUM = 0.5  # In log-likelihood.
# Purities. The halves of one Gaussian have about 0.7, and two that are 3 sigma apart have 0.9.
_DISTINCT, _APART, _BLURRED = 0.87, 0.97, 0.05


@dataclass(frozen=True, eq=False)
class _Track:
    """A subsample on which starts are compared."""

    problem: Problem
    events: Events

    def ranked(self, starts: Parameters, stopping: Stopping) -> Solutions:
        """Unpenalised fits, the best first. Spikes on tied values earn nothing."""
        problem = self.problem
        fits = run_em(problem.likelihood, Floor(problem.floors), starts, stopping, problem.on_pass)
        merits = fits.objective - problem.unearned(fits.parameters)
        return self.in_order(fits._replace(objective=merits))

    def in_order(self, fits: Solutions) -> Solutions:
        if len(fits.objective) == 1:
            return fits
        unusable = self.problem.collapsed(fits.parameters) | np.isinf(fits.objective)
        return fits.take(np.lexsort((-fits.objective, unusable)))

    def challenged(self, leaders: Solutions, starts: Parameters) -> Solutions:
        """The leaders and these starts, which stop once they cannot catch up."""
        rough = self.problem.rough
        if not self.problem.collapsed(leaders.parameters)[0]:
            rough = rough._replace(rival=leaders.objective[0])
        fits = self.in_order(Solutions.join([leaders, self.ranked(starts, rough)]))
        if not fits.headroom[0]:
            return fits
        new_leader = self.ranked(fits.parameters.take(slice(1)), self.problem.rough)
        return self.in_order(Solutions.join([new_leader, fits.take(slice(1, None))]))


class Racer:
    """Finds starts for a problem, of which `events` are all or a fair share.

    Many starts run short heats on a small subsample, and the best meet on a larger one.
    """

    def __init__(self, problem: Problem, events: Events, rng: np.random.Generator) -> None:
        self._problem, self._events, self._rng = problem, events, rng
        self._form, self._floor, self._p = problem.form, Floor(problem.floors), len(problem.floors)
        self._tracks: dict[int, _Track] = {}
        self._seeding: dict[int, Floats] = {}

    def best_of(self, n_components: int, smaller: Parameters | None = None) -> Parameters:
        """The best start. A fit with fewer components, if there is one, grows into a rival."""
        if n_components == 1:
            return unit_gaussian(self._p, self._form)
        heats = self._heats(n_components)
        short, waves = self._problem.rough._replace(max_iter=_SCOUTING_PASSES), []
        for n_scouts in (2, 4) if n_components <= 4 else (3, 4):
            seeds = spread_seeds(self._points(n_components), n_components, n_scouts, self._rng)
            waves.append(heats.ranked(self._clustered(seeds), short))
            scouts = heats.in_order(Solutions.join(waves)) if len(waves) > 1 else waves[0]
            if self._is_plain(scouts, heats):
                return scouts.parameters.take(slice(1))
            if smaller is not None or scouts.objective[0] - scouts.objective[-1] < _SAME_OPTIMUM:
                break
        return self.finalists(n_components, smaller, scouts.parameters).take(slice(1))

    def finalists(
        self, n_components: int, smaller: Parameters | None, scouts: Parameters | None = None
    ) -> Parameters:
        """Several starts, the best first."""
        if n_components == 1:
            return single_gaussian(self._final(1, 1.0).events, self._form, self._floor)
        # In a run of counts, what one misses the next may find, so each takes less effort.
        follows = smaller is not None and smaller.means.shape[1] == n_components - 1
        share = 1 / 8 if follows else 1 / 4
        heats, final = self._heats(n_components), self._final(n_components, share)
        affordable = _RACE_CYCLES / (self._cycles(n_components) * len(heats.events.values))
        n_starts = int(min(max(affordable / (3 if follows else 1), 5), _MOST_STARTS))
        starts = self._fresh(
            n_components, max(n_starts - (scouts.n_fits if scouts else 0), 4), heats
        )
        if scouts is not None:
            starts.append(scouts)
        if smaller is not None and follows:
            starts.append(split_starts(self._points(n_components), smaller, 2, self._form))
        short = heats.problem.rough._replace(max_iter=_HEAT_PASSES // (2 if follows else 1))
        runners = heats.ranked(self._floor.raised(Parameters.join(starts)), short)
        gaps = np.abs(runners.objective[1:] - runners.objective[:-1])
        distinct = np.flatnonzero(np.append(True, ~(gaps < 0.1 * _SAME_OPTIMUM)))
        most = n_starts // 3 + 1 if final is heats else max(2, n_starts // 8)
        best, *others = distinct[:most]

        rivals = [runners.parameters.take(others)] if others else []
        if smaller is not None:
            rivals.append(self.grown(n_components, smaller, 2 * share))
        fits = final.ranked(runners.parameters.take([best]), final.problem.rough)
        if rivals:
            fits = final.challenged(fits, Parameters.join(rivals))
        # Among few events, no component can be so small that repeated starts would all miss it.
        is_cramped = final.problem.size < 20 * n_components * self._form.fewest_events(self._p)
        if follows or (is_cramped and gaps[0] < _SAME_OPTIMUM):
            return fits.parameters
        largest = self._final(n_components, 1.0)
        if largest is not final:
            fits = largest.ranked(fits.parameters.take(slice(1)), largest.problem.rough)
        return self._swapped(fits, largest).parameters

    def grown(self, n_components: int, smaller: Parameters, share: float = 1.0) -> Parameters:
        """A start with more components, from at most about a `share` of the events."""
        events = self._final(n_components, share).events
        return grown_start(events, smaller, n_components, self._form, self._floor, self._rng)

    def _swapped(self, fits: Solutions, final: _Track) -> Solutions:
        """Fresh starts miss small components, so move a redundant one for as long as that pays."""
        n_components, n_failures = fits.parameters.means.shape[1], 0
        for _ in range(n_components):
            before, fewer = fits.objective[0], merged(fits.parameters, self._form, n_failures)
            split = split_starts(self._points(n_components), fewer, 1, self._form)
            fits = final.challenged(fits, Parameters.join([self.grown(n_components, fewer), split]))
            n_failures += not fits.objective[0] > before + math.log(final.problem.size)
            if n_failures > math.log(n_components, 4):
                break
        return fits

    def _is_plain(self, scouts: Solutions, heats: _Track) -> bool:
        """Whether k-means has found distinct, well-filled groups, and no other such grouping."""
        counts = scouts.parameters.proportions[0] * heats.problem.size
        if counts.min() < 3 * max(self._form.fewest_events(self._p), self._p):
            return False
        others = np.flatnonzero(~(np.abs(scouts.objective - scouts.objective[0]) < _SAME_OPTIMUM))
        is_repeated = len(others) < len(scouts.objective) - 1
        purity = self._purity(scouts.parameters.take(slice(1)))
        return purity > (_DISTINCT if is_repeated else _APART) and all(
            self._purity(scouts.parameters.take([other])) < purity - _BLURRED for other in others
        )

    def _purity(self, fit: Parameters) -> float:
        """The least of the components' mean responsibilities for their own events."""
        shares = passes.responsibilities(Events.plain(self._points(fit.means.shape[1])), fit)
        squares, counts = np.einsum("nk,nk->k", shares, shares), np.einsum("nk->k", shares)
        return float((squares / (counts + 1e-100)).min())

    def _fresh(self, n_components: int, n_starts: int, heats: _Track) -> list[Parameters]:
        points, n_concentric = self._points(n_components), 0 if self._form.shared else n_starts // 2
        seeds = spread_seeds(points, n_components, n_starts - n_concentric, self._rng)
        seeds[0] = principal_seeds(points, n_components)
        if not n_concentric:
            return [self._clustered(seeds)]
        whole = single_gaussian(heats.events, self._form, self._floor)
        concentric = concentric_starts(whole, n_components, n_concentric, self._form, self._rng)
        return [self._clustered(seeds), concentric]

    def _clustered(self, seeds: Floats) -> Parameters:
        return clustered_starts(self._points(seeds.shape[1]), seeds, self._form)

    def _points(self, n_components: int) -> Floats:
        """Events of equal weight, for k-means."""
        size = min(len(self._events.values), max(_SEEDING_EVENTS, _power_of_two(64 * n_components)))
        if size not in self._seeding:
            rows = draw_rows(self._events, size, self._rng)
            self._seeding[size] = self._events.standardised(np.concatenate([rows, self._wild]))
        return self._seeding[size]

    def _cycles(self, n_components: int) -> float:
        if self._form.shared:
            return n_components * (12 + self._p) + self._p**2 / 4
        return n_components * (12 + (self._p if self._form.diagonal else self._p**2 / 4))

    def _fewest(self, n_components: int, margin: int) -> float:
        return margin * max(n_components * self._form.fewest_events(self._p), 200)

    def _heats(self, n_components: int) -> _Track:
        share = min(len(self._events.values) / 32, _HEAT_CYCLES / self._cycles(n_components))
        return self._track(max(share, self._fewest(n_components, 10)))

    def _final(self, n_components: int, share: float) -> _Track:
        n_events = share * len(self._events.values)
        size = min(n_events, max(_FINAL_CYCLES / self._cycles(n_components), n_events / 16))
        return self._track(max(size, self._fewest(n_components, 20)))

    def _track(self, least_size: float) -> _Track:
        """Sizes are rounded, so that several numbers of components share a subsample."""
        size = _power_of_two(least_size)
        size = size if is_worth_thinning(self._events, size) else len(self._events.values)
        if size not in self._tracks:
            few = subsample(self._events, size, self._rng, including=self._wild)
            problem = replace(self._problem, likelihood=OneSample(few), size=few.total_weight)
            if few is not self._events:  # Its optimum is off by more than this anyway.
                tol = max(problem.rough.tol, min(3e-4 * problem.size, 4.0))
                problem = replace(problem, rough=problem.rough._replace(tol=tol))
            self._tracks[size] = _Track(problem, few)
        return self._tracks[size]

    @cached_property
    def _wild(self) -> Integers:
        return wild_rows(self._events)


def _power_of_two(size: float) -> int:
    return 2 ** round(math.log2(size))
