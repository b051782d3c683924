"""The data against one simulation: the pool, the model, the test statistic and the signal."""

from dataclasses import dataclass

import numpy as np

from fastpem.arrays import Floats
from fastpem.background.fit import Background, Settings, learn_background
from fastpem.bumps.preparation import BumpSearch, prepare_search
from fastpem.bumps.test_statistic import Findings, strongest_bumps
from fastpem.em.expected_count import Rate
from fastpem.events.samples import Sample
from fastpem.inference.result import Outcome, SearchSettings
from fastpem.permutation.pool import pool_events
from fastpem.progress import progress_bar
from fastpem.signal.fit import fit_excesses
from fastpem.signal.record import SignalFit

BACKGROUND, POOL, SIGNAL, TOYS, MORPH, THINNING = range(6)


def stream(seed: int, purpose: int) -> np.random.SeedSequence:
    """Each step of a search has random numbers of its own, so that none disturbs another."""
    return np.random.SeedSequence(seed, spawn_key=(purpose,))


@dataclass(frozen=True, eq=False)
class Question:
    """Two samples, and how they are to be compared."""

    simulation: Sample
    data: Floats
    background: Background | None  # The simulation's, if the user has fitted it already.
    modelling: Settings
    settings: SearchSettings
    seed: int
    progress: bool | None

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng(stream(self.seed, purpose))


@dataclass(frozen=True, eq=False)
class Comparison:
    question: Question
    bump_search: BumpSearch
    statistic: float
    signal: SignalFit

    def outcome(self, strength: float = 0.0) -> Outcome:
        size = self.question.simulation.effective_size
        return Outcome(strength, size, self.statistic, self.signal.n_signal)


def compare(question: Question) -> Comparison:
    simulation, settings, rng = question.simulation, question.settings, question.rng(POOL)
    rate = Rate.of(settings.expected_background, simulation.origin.effective_size)
    pool = pool_events(simulation, question.data, rate, rng)
    bump_search = prepare_search(
        pool, question.modelling, settings.signal_model, rng, question.progress
    )
    found = strongest_bumps(bump_search, pool.observed)
    signal = fitted_signal(question, bump_search, found)
    return Comparison(question, bump_search, float(found.statistics[0]), signal)


def fitted_signal(question: Question, bump_search: BumpSearch, found: Findings) -> SignalFit:
    """The yield is measured over a background from the simulation alone."""
    background, progress = question.background, question.progress
    if background is None:
        with progress_bar(progress, "Fitting the background", "passes") as bar:
            background = learn_background(
                question.simulation, question.modelling, question.rng(BACKGROUND), bar.update
            )
    rng = question.rng(SIGNAL)
    return fit_excesses(bump_search, found, question.data, background, None, rng, progress)
