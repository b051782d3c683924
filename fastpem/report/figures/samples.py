"""The events that the figures of one result show, read once."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.background.fit import Background
from fastpem.bumps.scope import Scope, cut
from fastpem.events.columns import Variable, require_name
from fastpem.events.matching.reconcile import reconcile
from fastpem.events.samples import Sample, WeightsLike, effective_weights
from fastpem.events.tables import EventsLike, Table, open_table
from fastpem.inference.inputs import (
    declared_columns,
    read_signal,
    read_simulation_again,
    require_same_data,
    require_same_simulation,
)
from fastpem.inference.masks import masked
from fastpem.inference.result import SearchResult
from fastpem.inference.sidebands import sidebands_again
from fastpem.kernels.layout import ABSENT
from fastpem.report.figures import canvas
from fastpem.report.verdict import bump_label
from fastpem.signal.draws import drawn_signal, signal_weights
from fastpem.signal.record import SignalFit
from fastpem.systematics.declared.morphing import Morpher
from fastpem.systematics.declared.processes import SimulationLike, Source, as_process, open_sources
from fastpem.systematics.declared.variations import VariationsLike, checked_variations

_NOTABLE = 4.0  # A local significance that pure background seldom reaches.


class Shown(NamedTuple):
    """Events, and the variable that is drawn."""

    values: Floats  # Of the searched variables.
    weights: Floats  # In observed events.
    places: Floats


class Scaled(NamedTuple):
    """A sample, the number of observed events that it stands for, and the tables of its rows."""

    sample: Sample
    total: float
    tables: list[Table]

    def along(self, variable: Variable) -> Shown:
        sample = self.sample
        if variable in sample.variables:
            places = sample.values[:, sample.variables.index(variable)]
        else:
            if not self.tables:
                require_name(variable, sample.variables, "a Background or in sidebands")
            places = np.concatenate([table.column(variable) for table in self.tables])[self._rows]
        return Shown(sample.values, self.total * sample.shares, places)

    @property
    def processes(self) -> Integers:
        """The table of each event."""
        names = self.sample.names, len(self.sample.variables)
        ends = np.cumsum([table.n_rows(table.matching(*names)) for table in self.tables[:-1]])
        return np.searchsorted(ends, self._rows, side="right")

    @property
    def _rows(self) -> Integers:
        return self.sample.rows_at(np.arange(len(self.sample.values)))


@dataclass(frozen=True, eq=False)
class FigureSamples:
    signal: SignalFit
    given: Scaled  # The simulation before anything was fitted.
    background: Scaled  # The simulation under the signal.
    data: Scaled
    processes: list[str]
    scope: Scope
    background_label: str
    signal_label: str
    notes: list[str]
    is_notable: bool  # A figure may close in on the bump.

    @classmethod
    def read(
        cls,
        result: SearchResult | SignalFit,
        simulation: SimulationLike | Background | None,
        data: EventsLike,
        weights: WeightsLike,
        variations: VariationsLike,
    ) -> FigureSamples:
        signal, rng = canvas.signal_of(result), np.random.default_rng(0)
        scope = result.settings.scope if isinstance(result, SearchResult) else Scope()
        sources, tables = list[Source](), list[Table]()
        if isinstance(result, SearchResult) and scope.resonance:
            sidebands = sidebands_again(result, data)
            given, observed, label = sidebands.simulation(signal), sidebands.data, "Sidebands"
        else:
            given, _ = read_simulation_again(signal.background, simulation, weights, {}, rng)
            require_same_simulation(signal.background, given)
            values = signal.background.read_data(data)
            samples = masked(reconcile(given, values), {}, scope)[0]
            if isinstance(result, SearchResult):
                require_same_data(result, len(values), len(samples.data))
            rows = given.rows[:0] if samples.data_rows is None else samples.data_rows
            observed = replace(given, values=samples.data, weights=ABSENT, rows=rows)
            given, label, tables = samples.simulation, "Simulation", [open_table(data, "the data")]
            sources = (
                [] if isinstance(simulation, Background) else open_sources(simulation, weights)
            )
        is_whole = True
        fitted, bump, expected = given, "signal", float(len(observed.values))
        if isinstance(result, SearchResult):
            bump, expected = (
                bump_label(result),
                (result.settings.expected_background or [expected])[0],
            )
            if result.nuisances or result.correction.terms or result.correction.moves:
                fitted, is_whole = _adjusted(result, simulation, weights, variations, rng)
                label = "Simulation, fitted" if result.nuisances else "Simulation, corrected"
        total, simulated = expected, [source.table for source in sources]
        if signal.proportion:
            total = signal.n_signal * (1 - signal.proportion) / signal.proportion
        return cls(
            signal,
            Scaled(given, expected, simulated),
            Scaled(fitted, total, simulated),
            Scaled(observed, len(observed.values), tables),
            [source.name for source in sources if source.name is not None],
            scope,
            label,
            f"With the fitted {bump}",
            ["Not all variations are applied"] * (not is_whole),
            not (isinstance(result, SearchResult) and result.local_significance < _NOTABLE),
        )

    @property
    def is_adjusted(self) -> bool:
        return self.background.sample is not self.given.sample

    def bump(self, variable: Variable, background: Shown) -> Shown:
        signal = self.signal
        if variable not in signal.selected_variables:
            return background._replace(weights=signal_weights(signal, *background[:2]))
        values, weights = drawn_signal(signal)
        return Shown(values, weights, values[:, canvas.column_of(signal, variable)])

    def simulated_signal(self, events: EventsLike, weights: WeightsLike) -> Scaled:
        sample = read_signal(self.signal.background, events, weights)
        kept, share = cut(sample, self.scope, "the signal")
        table = open_table(as_process(events).events, "the signal")
        return Scaled(kept, share * (sample.origin.weight_sum or 0), [table])


def _adjusted(
    result: SearchResult,
    simulation: SimulationLike | Background | None,
    weights: WeightsLike,
    variations: VariationsLike,
    rng: np.random.Generator,
) -> tuple[Sample, bool]:
    """The search's own background, anew for a loaded one, and whether it has all variations."""
    if len(result.background.simulation.values):
        return result.background.simulation, True
    declared = declared_columns(result) | checked_variations(variations)
    declared = {name: given for name, given in declared.items() if name in result.nuisances}
    sample, varied = read_simulation_again(result.background, simulation, weights, declared, rng)
    fitted = {name: variation for name, variation in varied.items() if variation.sides}
    pulls = np.array([result.nuisances[name].parameter(v.width) for name, v in fitted.items()])
    morpher = Morpher(sample, list(fitted.values()), rng)
    values, shares = morpher.at(pulls)
    sample = replace(
        sample, values=morpher.transport.rounded(values), weights=effective_weights(shares)
    )
    sample, _ = cut(sample, result.settings.scope)
    return result.correction.applied_to(sample), set(varied) == set(result.nuisances)
