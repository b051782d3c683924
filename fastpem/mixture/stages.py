"""The subsamples on which starts are compared, and how large they are."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.em.constraints import Floor
from fastpem.em.likelihood import OneSample
from fastpem.em.loop import Solutions, Stopping, run_em
from fastpem.events.subsamples import draw_rows, is_worth_thinning, subsample, wild_rows
from fastpem.kernels.em.passes import event_cycles
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.problem import Problem

# Budgets, in rough CPU cycles for one pass.
_FINAL_CYCLES = 1e7
_HEAT_CYCLES = 1e6

_SEEDING_EVENTS = 512


@dataclass(frozen=True, eq=False)
class Track:
    """A subsample on which starts are compared."""

    problem: Problem
    events: Events

    def ranked(self, starts: Parameters, stopping: Stopping) -> Solutions:
        """Unpenalised fits, the best first. Spikes on tied values earn nothing."""
        problem = self.problem
        fits = run_em(problem.likelihood, Floor(problem.floors), starts, stopping, problem.on_pass)
        merits = fits.objective - problem.unearned(fits.parameters)
        return problem.best_first(fits._replace(objective=merits))

    def challenged(self, leaders: Solutions, starts: Parameters) -> Solutions:
        """The leaders and these starts, which stop once they cannot catch up."""
        rough = self.problem.rough
        if not self.problem.collapsed(leaders.parameters)[0]:
            rough = rough._replace(rival=leaders.objective[0])
        fits = self.problem.best_first(Solutions.join([leaders, self.ranked(starts, rough)]))
        if not fits.headroom[0]:
            return fits
        new_leader = self.ranked(fits.parameters.take(slice(1)), self.problem.rough)
        return self.problem.best_first(Solutions.join([new_leader, fits.take(slice(1, None))]))


class Tracks:
    """Of a problem's `events`. Sizes are rounded, so that several counts share a subsample."""

    def __init__(self, problem: Problem, events: Events, rng: np.random.Generator) -> None:
        self._problem, self._events, self._rng = problem, events, rng
        self._form, self._p = problem.form, len(problem.floors)
        self._tracks: dict[int, Track] = {}
        self._points: dict[int, Floats] = {}

    def points(self, n_components: int) -> Floats:
        """Events of equal weight, for k-means."""
        size = min(len(self._events.values), max(_SEEDING_EVENTS, _power_of_two(64 * n_components)))
        if size not in self._points:
            rows = draw_rows(self._events, size, self._rng)
            self._points[size] = self._events.standardised(np.concatenate([rows, self._wild]))
        return self._points[size]

    def heats(self, n_components: int) -> Track:
        size = min(len(self._events.values) / 32, _HEAT_CYCLES / self.cycles(n_components))
        return self._track(max(size, self._fewest(n_components)))

    def final(self, n_components: int, share: float = 1.0) -> Track:
        """Up to a `share` of the events, unless the components need more."""
        n_events = share * len(self._events.values)
        size = min(n_events, max(_FINAL_CYCLES / self.cycles(n_components), n_events / 16))
        return self._track(max(size, 2 * self._fewest(n_components)))

    def cycles(self, n_components: int) -> float:
        """Roughly what a pass spends on one event."""
        form, p = self._form, self._p
        shape = 1 if form.shared else n_components, 1 if form.diagonal else p, p
        return float(event_cycles.py_func(n_components, *shape))  # type: ignore[attr-defined]

    def _fewest(self, n_components: int) -> float:
        return 10 * max(n_components * self._form.fewest_events(self._p), 200)

    def _track(self, least_size: float) -> Track:
        size = _power_of_two(least_size)
        size = size if is_worth_thinning(self._events, size) else len(self._events.values)
        if size not in self._tracks:
            few = subsample(self._events, size, self._rng, including=self._wild)
            problem = replace(self._problem, likelihood=OneSample(few), size=few.total_weight)
            if few is not self._events:  # Its optimum is off by more than this anyway.
                tol = max(problem.rough.tol, min(3e-4 * problem.size, 4.0))
                problem = replace(problem, rough=problem.rough._replace(tol=tol))
            self._tracks[size] = Track(problem, few)
        return self._tracks[size]

    @cached_property
    def _wild(self) -> Integers:
        return wild_rows(self._events)


def _power_of_two(size: float) -> int:
    return 2 ** round(math.log2(size))
