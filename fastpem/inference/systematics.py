"""The search over the backgrounds that the declared variations allow."""

from dataclasses import replace

import numpy as np

from fastpem.arrays import Integers
from fastpem.events.variations import Variation
from fastpem.fitting.morphing import Morpher
from fastpem.fitting.nuisances import NuisanceFit
from fastpem.inference.comparison import MORPH, Comparison, stream
from fastpem.inference.result import Outcome
from fastpem.progress import progress_bar


def outcome_of(comparison: Comparison, strength: float = 0.0) -> Outcome:
    return Outcome(strength, comparison.statistic, comparison.signal.n_signal)


def compare_varied(
    nominal: Comparison, variations: dict[str, Variation]
) -> tuple[Comparison, dict[str, Outcome]]:
    """The comparison with all variations fitted at once, and the outcome with each alone."""
    if not variations:
        return nominal, {}
    morpher = Morpher(nominal.simulation, list(variations.values()))
    fit = NuisanceFit(morpher, nominal.data, np.random.default_rng(stream(nominal.seed, MORPH)))
    changes = np.array([variation.rate_ratio - 1 for variation in variations.values()])

    def allowing(allowed: Integers) -> tuple[Comparison, float]:
        morph = fit.best(allowed)
        sample = morpher.sample(morph, np.random.default_rng(stream(nominal.seed, MORPH)))
        settings = nominal.settings
        if settings.expected_background is not None:
            count, deviation = settings.expected_background
            low, high = (1 + part.sum() for part in _by_sign(changes[allowed]))
            count = float(np.clip(len(nominal.data), count * low, count * high))
            settings = replace(settings, expected_background=(count, deviation))
        if sample is nominal.simulation and settings == nominal.settings:
            return nominal, 0.0
        fitted = nominal.fitted if sample is nominal.simulation else None
        varied = replace(nominal, simulation=sample, settings=settings, fitted=fitted)
        return varied, float(morph.strengths.sum())

    outcomes = {}
    with progress_bar(nominal.progress, "Variations", "variations", len(variations)) as bar:
        for index, name in enumerate(variations):
            alone, strength = allowing(np.array([index]))
            outcomes[name] = outcome_of(alone, strength)
            bar.update()
    return alone if len(variations) == 1 else allowing(np.arange(len(variations)))[0], outcomes


def _by_sign(changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return changes[changes < 0], changes[changes > 0]
