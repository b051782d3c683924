"""The data against a simulation: its adjustment, the test statistic and the signal."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from fastpem.arrays import Floats
from fastpem.background.fit import Background, Settings, learn_background
from fastpem.bumps.preparation import BumpSearch, prepare_search
from fastpem.bumps.test_statistic import Findings, strongest_bumps
from fastpem.em.expected_count import Rate
from fastpem.events.samples import Sample
from fastpem.inference.result import Outcome, SearchSettings
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events
from fastpem.progress import progress_bar
from fastpem.signal.fit import fit_excesses
from fastpem.signal.record import SignalFit
from fastpem.systematics.adjustment import Adjusted, Samples, fit_declared, fit_smooth
from fastpem.systematics.declared.morphing import Morpher
from fastpem.systematics.declared.variations import Variation
from fastpem.systematics.likelihood import Bump
from fastpem.systematics.measurement import Measurement, measure

BACKGROUND, POOL, SIGNAL, TOYS, MORPH, THINNING, BLIND_MODEL, SIDEBANDS = range(8)

# A bump that the correction could imitate may change only so much when both are fitted together.
_AMPLITUDE_WIDTH, _SHAPE_WIDTH = 1.0, 0.3
_UNDOUBTED = 200.0  # A correction with this much evidence is not weighed against a wider signal.
_PARAMETER_PRICE = 3.0  # In deviance, as for the variables of a bump.


def stream(seed: int, purpose: int) -> np.random.SeedSequence:
    """Each step of a search has random numbers of its own, so that none disturbs another."""
    return np.random.SeedSequence(seed, spawn_key=(purpose,))


@dataclass(frozen=True, eq=False)
class Question:
    """Two samples, and how they are to be compared."""

    simulation: Sample
    variations: dict[str, Variation]
    data: Floats
    background: Background | None  # The simulation's, if the user has fitted it already.
    modelling: Settings
    settings: SearchSettings
    seed: int
    progress: bool | None

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng(stream(self.seed, purpose))

    @property
    def fitted_variations(self) -> dict[str, Variation]:
        """All but the processes of known size."""
        return {name: variation for name, variation in self.variations.items() if variation.sides}


@dataclass(frozen=True, eq=False)
class Comparison:
    declared: Adjusted  # By the variations and processes, but without the correction.
    bump_search: BumpSearch
    statistic: float
    measurement: Measurement
    signal: SignalFit

    def outcome(self, strength: float) -> Outcome:
        size = self.measurement.simulation.effective_size
        return Outcome(strength, size, self.statistic, self.signal.n_signal)


def adjust(question: Question) -> tuple[Adjusted, Adjusted]:
    """The simulation after the declared variations, and after the correction too, if it is on."""
    simulation, settings = question.simulation, question.settings
    morpher = Morpher(simulation, [*question.fitted_variations.values()], question.rng(MORPH))
    rate = Rate.of(settings.expected_background, simulation.origin.effective_size)
    declared = fit_declared(Samples(morpher, question.data, rate, stream(question.seed, POOL)))
    return declared, fit_smooth(declared) if settings.mismodelling else declared


def compare(question: Question) -> Comparison:
    declared, adjusted = adjust(question)
    model, rng = question.settings.signal_model, question.rng(BLIND_MODEL)
    bump_search = prepare_search(adjusted.pool, question.modelling, model, rng, question.progress)
    found = strongest_bumps(bump_search, adjusted.pool.observed)
    bump = _as_terms(bump_search, found, is_refitted=bool(adjusted.fit.groups))
    measurement = measure(adjusted, bump)
    signal = fitted_signal(question, bump_search, found, measurement)
    fit = adjusted.fit
    evidence, corrected = fit.evidence(fit.smooth), [fit.groups[k].variables for k in fit.smooth]
    is_shared = any(np.isin(variables, signal.columns).any() for variables in corrected)
    if is_shared and 0 < measurement.evidence < math.inf and evidence < _UNDOUBTED:
        # The signal's own edge or ridge may be all that the correction has followed.
        plain = measure(adjusted.uncorrected(), bump)
        whole = fitted_signal(question, bump_search, found, plain)
        if _merit(whole, question) > _merit(signal, question) + evidence:
            measurement, signal = plain, whole
    return Comparison(declared, bump_search, float(found.statistics[0]), measurement, signal)


def _merit(signal: SignalFit, question: Question) -> float:
    """Its deviance, less a price for its parameters."""
    noise = 1 + len(question.data) / signal.background.n_fitted
    merits = (
        2 * c.log_likelihood / noise - _PARAMETER_PRICE * c.n_parameters for c in signal.candidates
    )
    return max(merits, default=0.0)


def fitted_signal(
    question: Question, bump_search: BumpSearch, found: Findings, measurement: Measurement
) -> SignalFit:
    """The yield is measured over a background from the adjusted simulation alone."""
    background, progress = question.background, question.progress
    if background is None or measurement.simulation is not question.simulation:
        with progress_bar(progress, "Fitting the background", "passes") as bar:
            background = learn_background(
                measurement.simulation,
                question.modelling,
                question.rng(BACKGROUND),
                bar.update,
                coarse=True,
            )
    rng, rate = question.rng(SIGNAL), measurement.rate
    signal = fit_excesses(bump_search, found, question.data, background, rate, None, rng, progress)
    middle = signal.n_signal
    below, above = (
        math.hypot(end - middle, measurement.yield_error) for end in signal.n_signal_interval
    )
    return replace(signal, n_signal_interval=(max(middle - below, 0.0), middle + above))


def _as_terms(search: BumpSearch, found: Findings, is_refitted: bool) -> Bump | None:
    """The strongest bump on the pooled events, with its amplitude, means and widths as terms."""
    if not found.best:
        return None
    bump = found.best[0].bumps
    events = Events.plain(search.scores[:, bump.variables[0]])
    shape = bump.parameters._replace(proportions=np.ones((1, 1)))
    log_ratios = passes.log_density(events, shape) + logit(max(bump.fractions[0], 1e-12))
    log_ratios -= passes.log_density(events, search.blind_model.mixture.marginals(bump.variables))
    log_odds = np.log(search.pool.odds) + log_ratios.clip(-700, 30)
    if not is_refitted:
        return Bump(log_odds, np.empty((len(log_odds), 0), dtype=np.float32), np.empty(0))
    shapes = np.ones((1 + 2 * bump.n_variables, len(log_ratios)), dtype=np.float32)
    pulls, squares = np.split(shapes[1:], 2)
    for row, scores, mean, width in zip(
        pulls, events.values.T, *bump.means, *bump.widths, strict=True
    ):
        row[:] = ((scores - mean) / width).clip(-6, 6)
    squares[:] = pulls**2 - 1
    widths = np.append(_AMPLITUDE_WIDTH, np.full(2 * bump.n_variables, _SHAPE_WIDTH))
    return Bump(log_odds, shapes.T, widths)
