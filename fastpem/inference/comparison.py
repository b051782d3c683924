"""The data against one background: the statistic, and the signal behind it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastpem.arrays import Floats
from fastpem.background.fit import Background, Settings, learn_background
from fastpem.bumps.search import Finder, blind_model
from fastpem.em.rate import Rate
from fastpem.events.samples import Sample
from fastpem.inference.result import SearchSettings
from fastpem.model.forms import form_named
from fastpem.permutation.pool import pool_events
from fastpem.progress import progress_bar
from fastpem.signal.fit import fit_excesses
from fastpem.signal.record import SignalFit

BACKGROUND, POOL, SIGNAL, TOYS, MORPH, THINNING = range(6)


def stream(seed: int, purpose: int) -> np.random.SeedSequence:
    """Each step of a search has random numbers of its own, so that none disturbs another."""
    return np.random.SeedSequence(seed, spawn_key=(purpose,))


@dataclass(frozen=True, eq=False)
class Comparison:
    simulation: Sample
    data: Floats
    modelling: Settings
    settings: SearchSettings
    seed: int
    progress: bool | None
    fitted: Background | None = None  # The simulation's, if it has one already.

    @cached_property
    def finder(self) -> Finder:
        rng = np.random.default_rng(stream(self.seed, POOL))
        rate = Rate.of(self.settings.expected_background, self.simulation.origin.effective_size)
        pool = pool_events(self.simulation, self.data, rate, rng)
        model = blind_model(pool, self.modelling, rng, self.progress)
        form = form_named(self.settings.covariance)
        return Finder(pool, model, form, self.settings.penalty, rng)

    @cached_property
    def statistic(self) -> float:
        return float(self.finder.find(self.finder.pool.observed).statistics[0])

    @cached_property
    def signal(self) -> SignalFit:
        form, penalty = form_named(self.settings.covariance), self.settings.penalty
        rng = np.random.default_rng(stream(self.seed, SIGNAL))
        background = self.fitted or self._fit_background()
        return fit_excesses(
            self.finder, self.data, background, None, form, penalty, rng, self.progress
        )

    def _fit_background(self) -> Background:
        rng = np.random.default_rng(stream(self.seed, BACKGROUND))
        with progress_bar(self.progress, "Fitting the background", "passes") as bar:
            return learn_background(self.simulation, self.modelling, rng, bar.update)
