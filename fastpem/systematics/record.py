"""The records of what was fitted besides the signal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.columns import Variable
from fastpem.events.samples import Sample, effective_weights
from fastpem.events.tables import EventsLike, open_table
from fastpem.permutation.pool import Pool
from fastpem.signal.record import Component, component_of
from fastpem.systematics.basis.cells import Surface, cells_of
from fastpem.systematics.declared.processes import FREE_WIDTH
from fastpem.systematics.moves import Move, moved

type Aspect = Literal["shape", "means", "widths", "correlations", "total"]

OUTLINE = 0.05  # A local difference is counted out to this share of its height.


@dataclass(frozen=True)
class Nuisance:
    """A fitted variation or process. The reference page describes each field."""

    pull: float
    error: float
    impact: float
    is_free: bool = False

    @classmethod
    def of(cls, parameter: float, error: float, impact: float, width: float) -> Nuisance:
        """From a parameter whose constraint has this `width`. A free one is the log of a size."""
        if width == FREE_WIDTH:
            return cls(math.expm1(parameter), math.exp(parameter) * error, impact, is_free=True)
        return cls(parameter / width, error / width, impact)

    def parameter(self, width: float) -> float:
        return math.log1p(self.pull) if self.is_free else self.pull * width


@dataclass(frozen=True)
class Difference:
    """One way in which the data differ from the simulation. The reference page has each field."""

    kind: Literal["excess", "deficit", "broad"]
    variables: tuple[Variable, ...]
    size: float
    aspect: Aspect | None = None  # Of a broad difference. The other fields are a local one's.
    n_events: float | None = None
    location: dict[Variable, float] = field(default_factory=dict)
    width: dict[Variable, float] = field(default_factory=dict)

    @classmethod
    def of_component(
        cls, found: Component, names: Sequence[Variable], n_observed: int
    ) -> Difference:
        location, width = (
            {name: own[name] for name in names} for own in (found.location, found.width)
        )
        kind: Literal["excess", "deficit"] = "excess" if found.n_signal > 0 else "deficit"
        n_events = abs(found.n_signal)
        return cls(kind, tuple(names), n_events / n_observed, None, n_events, location, width)

    @classmethod
    def local(cls, pool: Pool, odds: Floats, variables: Sequence[int], shape: Floats) -> Difference:
        """The observed less the expected events under a `shape`, where those had these `odds`."""
        inside = shape > OUTLINE * shape.max()
        surplus = pool.data_weights[pool.strata] * np.where(pool.is_data, 1, -odds)
        names = tuple(pool.events.variables[j] for j in variables)
        values, weights = (
            pool.events.values[inside][:, variables],
            (shape * odds / (1 + odds))[inside],
        )
        return cls.of_component(
            component_of(surplus[inside].sum(), names, values, weights), names, pool.n_observed
        )


class Term(NamedTuple):
    """A group of terms that the correction uses, and the width of its prior."""

    kind: str
    variables: tuple[int, ...]
    width: float


@dataclass(frozen=True, eq=False)
class Correction:
    """What brings simulated events into line with the data: moves of variables, and weights."""

    variables: tuple[Variable, ...]
    by_position: bool
    size: float  # The rms of the log of the weights, apart from dips.
    moves: tuple[Move, ...]
    terms: tuple[Term, ...]
    edges: Floats
    log_weights: Surface  # In the cells of the moved events.
    bounds: tuple[float, float] = (0.0, 0.0)  # Of the log of the weights.

    @classmethod
    def none(cls, simulation: Sample) -> Correction:
        nothing = Surface.sum([], np.empty(0))
        return cls(simulation.variables, simulation.by_position, 0.0, (), (), np.empty(0), nothing)

    def weights(self, events: EventsLike) -> Floats:
        """The factor on each simulated event's weight: (n,). It goes with the `moved` values."""
        return self.corrected(self._read(events))[1]

    def moved(self, events: EventsLike) -> Floats:
        """The variables of simulated events after any shifts and scales: (n, p)."""
        return moved(self._read(events), self.moves)[0]

    def applied_to(self, simulation: Sample) -> Sample:
        if not (self.moves or self.terms):
            return simulation
        values, factors = self.corrected(simulation.values)
        weights = effective_weights(simulation.all_weights * factors)
        return replace(simulation, values=values, weights=weights)

    def corrected(self, values: Floats) -> tuple[Floats, Floats]:
        values, factors = moved(values, self.moves)
        if self.terms:
            factors *= np.exp(self.log_weights.at(cells_of(self.edges, values)).clip(*self.bounds))
        return values, factors

    def _read(self, events: EventsLike) -> Floats:
        table = open_table(events, "the events")
        names = None if self.by_position else self.variables
        return table.matrix(table.matching(names, len(self.variables)))
