"""The search over the backgrounds that the declared variations allow."""

from dataclasses import replace

import numpy as np

from fastpem.arrays import Flags, Integers
from fastpem.inference.comparison import MORPH, Comparison, compare
from fastpem.inference.result import Outcome
from fastpem.progress import progress_bar
from fastpem.systematics.morphing import Morpher
from fastpem.systematics.nuisances import NuisanceFit
from fastpem.systematics.variations import Variation, rate_range


def compare_varied(
    nominal: Comparison, variations: dict[str, Variation]
) -> tuple[Comparison, dict[str, Outcome]]:
    """The comparison with all variations fitted at once, and the outcome with each alone."""
    if not variations:
        return nominal, {}
    question = nominal.question
    rng = question.rng(MORPH)
    morpher = Morpher(question.simulation, list(variations.values()), rng)
    fit, thinning_seed = NuisanceFit(morpher, question.data, rng), rng.integers(2**63)

    def allowing(allowed: Integers, mixes: Flags) -> tuple[Comparison, float]:
        morph = fit.best(allowed, mixes)
        sample = morpher.sample(morph, np.random.default_rng(thinning_seed))
        settings = question.settings
        if settings.expected_background is not None:
            count, deviation = settings.expected_background
            low, high = rate_range(morpher.variations[index] for index in allowed)
            count = float(np.clip(len(question.data), count * low, count * high))
            settings = replace(settings, expected_background=(count, deviation))
        if sample is question.simulation and settings == question.settings:
            return nominal, 0.0
        background = question.background if sample is question.simulation else None
        varied = replace(question, simulation=sample, settings=settings, background=background)
        return compare(varied), float(morph.strengths.sum())

    outcomes, mixes = {}, np.zeros(len(variations), dtype=bool)
    with progress_bar(question.progress, "Variations", "variations", len(variations)) as bar:
        for index, (name, variation) in enumerate(variations.items()):
            ways = [False] if variation.reweights else [False, True]
            trials = [allowing(np.array([index]), np.array([way])) for way in ways]
            # Under a real signal, the wrong way shows as a second excess.
            left = [(len(trial.signal.components), trial.statistic) for trial, _ in trials]
            mixes[index] = choice = left.index(min(left))
            (alone, strength), least = trials[choice], min(statistic for _, statistic in left)
            outcomes[name] = alone.outcome(strength)._replace(statistic=least)
            bar.update()
    if len(variations) == 1:
        return alone, outcomes
    return allowing(np.arange(len(variations)), mixes)[0], outcomes
