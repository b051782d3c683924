"""The events that the figures of one result show, read once."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.background.fit import Background
from fastpem.bumps.scope import Scope, cut
from fastpem.events.columns import Variable
from fastpem.events.matching.reconcile import reconcile
from fastpem.events.samples import Sample, WeightsLike, effective_weights
from fastpem.events.tables import EventsLike
from fastpem.inference.inputs import declared_columns, read_simulation_again
from fastpem.inference.masks import masked
from fastpem.inference.result import SearchResult
from fastpem.inference.sidebands import sidebands_again
from fastpem.report.figures import canvas
from fastpem.report.figures.focus import drawn_signal, log_ratio_in
from fastpem.report.verdict import bump_label
from fastpem.signal.record import SignalFit
from fastpem.systematics.declared.morphing import Morpher
from fastpem.systematics.declared.processes import SimulationLike


class Weighted(NamedTuple):
    values: Floats
    weights: Floats  # In observed events.


@dataclass(frozen=True, eq=False)
class Samples:
    signal: SignalFit
    given: Weighted  # The simulation before anything was fitted.
    background: Weighted  # The simulation under the signal.
    data: Floats
    is_adjusted: bool
    background_label: str
    signal_label: str

    @classmethod
    def read(
        cls,
        result: SearchResult | SignalFit,
        simulation: SimulationLike | Background | None,
        data: EventsLike,
        weights: WeightsLike,
    ) -> Samples:
        signal, rng = canvas.signal_of(result), np.random.default_rng(0)
        scope = result.settings.scope if isinstance(result, SearchResult) else Scope()
        if isinstance(result, SearchResult) and scope.resonance:
            sidebands = sidebands_again(result, data)
            given, values, label = sidebands.simulation(signal), sidebands.data.values, "Sidebands"
        else:
            given, _ = read_simulation_again(signal.background, simulation, weights, {}, rng)
            samples = masked(reconcile(given, signal.background.read_data(data)), {}, scope)[0]
            given, values, label = samples.simulation, samples.data, "Simulation"
        fitted, bump, expected = given, "signal", float(len(values))
        if isinstance(result, SearchResult):
            bump, expected = (
                bump_label(result),
                (result.settings.expected_background or [expected])[0],
            )
            if result.nuisances or result.correction.terms or result.correction.moves:
                fitted, label = _adjusted(result, simulation, weights, rng)
        total = expected
        if signal.proportion:
            total = signal.n_signal * (1 - signal.proportion) / signal.proportion
        before = Weighted(given.values, expected * given.shares)
        after = Weighted(fitted.values, total * fitted.shares)
        return cls(
            signal, before, after, values, fitted is not given, label, f"With the fitted {bump}"
        )

    def bump(self, variable: Variable) -> Weighted:
        """Where the signal follows the background, only reweighted simulation can show it."""
        signal = self.signal
        if variable in signal.selected_variables:
            values = drawn_signal(signal)
            weights = np.ones(len(values))
        else:
            values, weights = self.background
            ratios = log_ratio_in(signal, np.arange(len(signal.columns)), values)
            weights = weights * np.exp(ratios - ratios.max())
        return Weighted(values, weights * signal.n_signal / max(weights.sum(), 1e-300))


def _adjusted(
    result: SearchResult,
    simulation: SimulationLike | Background | None,
    weights: WeightsLike,
    rng: np.random.Generator,
) -> tuple[Sample, str]:
    """The search's own background, and its label. A loaded result has to make it again."""
    label = "Simulation, fitted" if result.nuisances else "Simulation, corrected"
    if len(result.background.simulation.values):
        return result.background.simulation, label
    declared = declared_columns(result)
    sample, varied = read_simulation_again(result.background, simulation, weights, declared, rng)
    if set(varied) != set(result.nuisances):
        label = "Simulation, not all variations applied"
    fitted = {name: variation for name, variation in varied.items() if variation.sides}
    pulls = np.array([result.nuisances[name].parameter(v.width) for name, v in fitted.items()])
    morph = Morpher(sample, list(fitted.values()), rng).at(pulls)
    sample, _ = cut(
        replace(sample, weights=effective_weights(morph.weights)), result.settings.scope
    )
    return result.correction.applied_to(sample), label
