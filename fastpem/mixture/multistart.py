"""The best optima for one number of components: many starts, raced on subsamples."""

import math

import numpy as np

from fastpem.arrays import Floats
from fastpem.blas import serial_blas
from fastpem.em.constraints import Floor
from fastpem.em.loop import Solutions
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.problem import Problem
from fastpem.mixture.split_and_merge import grown_start, merged, split_starts
from fastpem.mixture.stages import Track, Tracks
from fastpem.mixture.starts import (
    clustered_starts,
    concentric_starts,
    principal_seeds,
    single_gaussian,
    spread_seeds,
    unit_gaussian,
)

_RACE_CYCLES = 1e7  # For one pass of all starts.
_FEWEST_STARTS, _MOST_STARTS = 5, 24
_SCOUTING_PASSES = 6
_HEAT_PASSES = 20
_SAME_OPTIMUM, _SAME_FIT = 0.5, 0.05  # In log-likelihood.
# Purities. The halves of one Gaussian have about 0.7, and two that are 3 sigma apart have 0.9.
_DISTINCT, _APART, _BLURRED = 0.87, 0.97, 0.05


class Racer:
    """Finds starts for a problem, of which `events` are all or a fair share.

    Many starts run short heats on a small subsample, and the best meet on a larger one. A fit with
    fewer components, `smaller`, grows into further starts.
    """

    def __init__(self, problem: Problem, events: Events, rng: np.random.Generator) -> None:
        self._tracks, self._rng = Tracks(problem, events, rng), rng
        self._form, self._floor, self._p = problem.form, Floor(problem.floors), len(problem.floors)

    def best_of(self, n_components: int, smaller: Parameters | None = None) -> Parameters:
        """The best start."""
        if n_components == 1:
            return unit_gaussian(self._p, self._form)
        return self._scouted(n_components, smaller)

    @serial_blas()
    def _scouted(self, n_components: int, smaller: Parameters | None) -> Parameters:
        """A few scouts from k-means may make the race needless."""
        heats, points = self._tracks.heats(n_components), self._tracks.points(n_components)
        short, waves = heats.problem.rough._replace(max_iter=_SCOUTING_PASSES), []
        for n_scouts in (2, 4) if n_components <= 4 else (3, 4):
            seeds = spread_seeds(points, n_components, n_scouts, self._rng)
            waves.append(heats.ranked(clustered_starts(points, seeds, self._form), short))
            scouts = heats.problem.best_first(Solutions.join(waves)) if waves[1:] else waves[0]
            if self._is_plain(scouts, heats):
                return scouts.parameters.take(slice(1))
            if smaller is not None or _gaps(scouts).sum() < _SAME_OPTIMUM:
                break
        return self.finalists(n_components, smaller, scouts.parameters).take(slice(1))

    @serial_blas()
    def finalists(
        self, n_components: int, smaller: Parameters | None, scouts: Parameters | None = None
    ) -> Parameters:
        """Several starts, the best first."""
        if n_components == 1:
            return single_gaussian(self._tracks.final(1).events, self._form, self._floor)
        # In a run of counts, what one misses the next may find, so each takes less effort.
        follows = smaller is not None and smaller.means.shape[1] == n_components - 1
        share = 1 / 8 if follows else 1 / 4
        heats, final = self._tracks.heats(n_components), self._tracks.final(n_components, share)
        runners = self._run_heats(n_components, smaller if follows else None, scouts)
        gaps, n_runners = _gaps(runners), len(runners.objective)
        distinct = np.flatnonzero(np.append(True, gaps >= _SAME_FIT))
        best, *others = distinct[: n_runners // 3 + 1 if final is heats else max(2, n_runners // 8)]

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
        return self._swapped(fits, final).parameters

    @serial_blas()
    def grown(self, n_components: int, smaller: Parameters, share: float = 1.0) -> Parameters:
        """A start with inserted components. A smaller `share` of the events hides small ones."""
        events = self._tracks.final(n_components, share).events
        return grown_start(events, smaller, n_components, self._form, self._floor, self._rng)

    def _run_heats(
        self, n_components: int, one_fewer: Parameters | None, scouts: Parameters | None
    ) -> Solutions:
        heats, points = self._tracks.heats(n_components), self._tracks.points(n_components)
        n_starts = _RACE_CYCLES / (self._tracks.cycles(n_components) * len(heats.events.values))
        starts, n_passes = [] if scouts is None else [scouts], _HEAT_PASSES
        if one_fewer is not None:
            starts.append(split_starts(points, one_fewer, 2, self._form))
            n_starts, n_passes = n_starts / 3, n_passes // 2
        n_fresh = int(min(n_starts, _MOST_STARTS)) - (0 if scouts is None else scouts.n_fits)
        n_fresh = max(n_fresh, _FEWEST_STARTS - (scouts is not None))
        n_concentric = 0 if self._form.shared else n_fresh // 2

        seeds = spread_seeds(points, n_components, n_fresh - n_concentric, self._rng)
        seeds[0] = principal_seeds(points, n_components)
        starts.append(clustered_starts(points, seeds, self._form))
        if n_concentric:
            whole = single_gaussian(heats.events, self._form, self._floor)
            starts.append(
                concentric_starts(whole, n_components, n_concentric, self._form, self._rng)
            )
        short = heats.problem.rough._replace(max_iter=n_passes)
        return heats.ranked(self._floor.raised(Parameters.join(starts)), short)

    def _swapped(self, fits: Solutions, track: Track) -> Solutions:
        """Fresh starts miss small components, so move a redundant one for as long as that pays."""
        n_components, n_failures = fits.parameters.means.shape[1], 0
        largest = self._tracks.final(n_components)
        if largest is not track:
            fits = largest.ranked(fits.parameters.take(slice(1)), largest.problem.rough)
        for _ in range(n_components):
            before, fewer = fits.objective[0], merged(fits.parameters, self._form, n_failures)
            split = split_starts(self._tracks.points(n_components), fewer, 1, self._form)
            moved = Parameters.join([self.grown(n_components, fewer), split])
            fits = largest.challenged(fits, moved)
            n_failures += not fits.objective[0] > before + math.log(largest.problem.size)
            if n_failures > math.log(n_components, 4):
                break
        return fits

    def _is_plain(self, scouts: Solutions, heats: Track) -> bool:
        """Whether k-means has found distinct, well-filled groups, and no other such grouping."""
        fits = scouts.parameters
        fewest = 3 * max(self._form.fewest_events(self._p), self._p)
        if fits.proportions[0].min() * heats.problem.size < fewest:
            return False
        n_alike = 1 + int(np.count_nonzero(_gaps(scouts).cumsum() < _SAME_OPTIMUM))
        purity, others = self._purity(fits, 0), range(n_alike, fits.n_fits)
        return purity > (_DISTINCT if n_alike > 1 else _APART) and all(
            self._purity(fits, other) < purity - _BLURRED for other in others
        )

    def _purity(self, fits: Parameters, fit: int) -> float:
        """The least of the components' mean responsibilities for their own events."""
        points = Events.plain(self._tracks.points(fits.means.shape[1]))
        shares = passes.responsibilities(points, fits.take(slice(fit, fit + 1)))
        squares, counts = np.einsum("nk,nk->k", shares, shares), np.einsum("nk->k", shares)
        return float((squares / (counts + 1e-100)).min())


def _gaps(fits: Solutions) -> Floats:
    """From each fit's objective to the next one's. Those that broke down count as one optimum."""
    objectives = np.maximum(fits.objective, -1e300)
    return np.abs(objectives[1:] - objectives[:-1])
