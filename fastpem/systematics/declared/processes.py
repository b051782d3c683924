"""A simulation that is made of several processes, each with its own events, scale and error."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.columns import Variable
from fastpem.events.samples import Origin, Sample, WeightsLike, effective_weights
from fastpem.events.sampling import Budget
from fastpem.events.tables import EventsLike, Table, open_table
from fastpem.systematics.declared.variations import (
    Side,
    Variation,
    read_sides,
    sides_of,
    variations_from,
)

MOST_PROCESSES = 64
FREE_WIDTH = 3.0  # Of the prior on the log of a free size, which only keeps the fit finite.


@dataclass(frozen=True, eq=False)
class Process:
    """One process of a simulation that is given as `{name: Process}`.

    Parameters
    ----------
    events : array, table or paths
    weights : array or column name, optional
        By default, the column that the search's `weights` names, or else 1 for each event.
    scale : float
        A factor on the weights, such as luminosity times cross-section over their sum.
    uncertainty : float
        The relative error of the process's size, which is then fitted. Infinity leaves it free.

    Examples
    --------
    >>> import numpy as np
    >>> import fastpem
    >>> rng = np.random.default_rng(0)
    >>> simulation = {
    ...     "Z": fastpem.Process(rng.normal(91, 3, 5000), scale=0.1, uncertainty=np.inf),
    ...     "continuum": fastpem.Process(rng.uniform(50, 150, 5000), scale=0.4),
    ... }
    >>> data = np.append(rng.normal(91, 3, 1000), rng.uniform(50, 150, 2000))
    >>> result = fastpem.search(simulation, data, n_toys=0, rng=0)
    >>> round(result.nuisances["Z"].pull)  # There is 100% more of it.
    1
    """

    events: EventsLike
    _: KW_ONLY
    weights: WeightsLike = None
    scale: float = 1
    uncertainty: float = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.scale, Real) and 0 < float(self.scale) < math.inf):
            raise ValueError(f"A process's `scale` must be a positive number, not {self.scale!r}.")
        if not (isinstance(self.uncertainty, Real) and float(self.uncertainty) >= 0):
            raise ValueError(
                "A process's `uncertainty` must be at least 0, such as 0.1 for 10%, or infinity "
                f"for a free size, not {self.uncertainty!r}."
            )


type SimulationLike = EventsLike | Mapping[str, Process]


class Source(NamedTuple):
    """An opened process, or a whole simulation, which has no name."""

    name: str | None
    table: Table
    weights: WeightsLike
    scale: float = 1
    uncertainty: float = 0
    default_column: str | None = None  # The weights of the processes that bring none.


def as_process(events: EventsLike) -> Process:
    return events if isinstance(events, Process) else Process(events)


def has_processes(simulation: object) -> bool:
    return isinstance(simulation, Mapping) and any(
        isinstance(value, Process) for value in simulation.values()
    )


def open_sources(simulation: Any, weights: WeightsLike) -> list[Source]:
    if isinstance(simulation, Process):
        raise ValueError('Give processes by name, as in {"ZZ": Process(...)}.')
    if not has_processes(simulation):
        return [Source(None, open_table(simulation, "the simulation"), weights)]
    if len(simulation) > MOST_PROCESSES:
        raise ValueError(
            f"Found {len(simulation):,} processes, but the limit is {MOST_PROCESSES}. Join those "
            "whose sizes vary together."
        )
    if not isinstance(weights, str | None):
        raise ValueError("With processes, `weights` can only name a column. Give each its array.")
    sources = []
    for name, process in simulation.items():
        if not (isinstance(name, str) and isinstance(process, Process)):
            raise ValueError(
                f"The simulation has processes, so each entry must be a name and a Process, but "
                f"{name!r} has a {type(process).__name__}."
            )
        table = open_table(process.events, f"the process {name!r}")
        own = weights if process.weights is None else process.weights
        sources.append(Source(name, table, own, process.scale, process.uncertainty, weights))
    return sources


def read_sources(
    sources: list[Source],
    columns: Sequence[Sequence[Variable]],
    declared: dict[str, Any],
    budget: Budget,
) -> tuple[Sample, dict[str, Variation]]:
    """The whole simulation, and its variations, among which are the sizes of its processes."""
    flat = sides_of(declared)
    if sources[0].name is None:
        nominal, sides = read_sides(sources[0].table, columns[0], sources[0].weights, flat, budget)
        return nominal, variations_from(declared, sides)

    samples, own_sides = [], []
    for source, own in zip(sources, columns, strict=True):
        given = sides_for(str(source.name), flat, sources)
        sample, sides = read_sides(source.table, own, source.weights, given, budget)
        samples.append(sample)
        own_sides.append(sides)
    scales = np.array([source.scale for source in sources])
    totals = scales * [sample.origin.weight_sum or sample.origin.n_events for sample in samples]
    nominal = _joined(samples, totals)
    if column := sources[0].default_column:  # Later calls must read the same weights.
        nominal = replace(nominal, origin=nominal.origin._replace(weight_column=column))

    def joined(parts: list[Side]) -> Side:
        varied = totals * [part.rate_ratio for part in parts]
        reweights = all(part.reweights for part in parts)
        sample = _joined(
            [part.sample for part in parts], varied, nominal.values if reweights else None
        )
        misreading = max(part.misreading for part in parts)
        return Side(sample, reweights, float(varied.sum() / totals.sum()), misreading)

    unchanged = [Side(sample, True, 1.0) for sample in samples]
    sides = {
        name: joined([own.get(name, same) for own, same in zip(own_sides, unchanged, strict=True)])
        for name in flat
    }
    variations = variations_from(declared, sides)
    for index, source in enumerate(sources):
        if source.name in variations:
            raise ValueError(f"{source.name!r} names a process and a variation. Rename one.")
        # The parameter is the log of the size.
        resized = (
            [
                replace(same, rate_ratio=ratio) if at == index else same
                for at, same in enumerate(unchanged)
            ]
            for ratio in (math.e, 1 / math.e)
            if source.uncertainty
        )
        width = min(math.log1p(source.uncertainty), FREE_WIDTH)
        variations[str(source.name)] = Variation((*map(joined, resized),), width, is_process=True)
    return nominal, variations


def sides_for(process: str, sides: dict[str, Any], sources: list[Source]) -> dict[str, Any]:
    """What the sides of variations declare for one process."""
    shared = {name: _by_process(name, given, sources) for name, given in sides.items()}
    return {name: each[process] for name, each in shared.items() if process in each}


def _by_process(name: str, given: Any, sources: list[Source]) -> Mapping[str | None, Any]:
    """A column varies the processes that have it."""
    names = [source.name for source in sources]
    if isinstance(given, str):
        given = {source.name: given for source in sources if given in source.table.names}
    if not isinstance(given, Mapping) or not given or not set(given) <= set(names):
        raise ValueError(
            f"With processes, the variation {name!r} must be a column that some of them have, or a "
            f"dict from some of their names, {names}, to their other weights or events."
        )
    return given


def _joined(samples: list[Sample], totals: Floats, values: Floats | None = None) -> Sample:
    origins = [sample.origin for sample in samples]
    firsts = np.cumsum([0, *(origin.n_events for origin in origins)])
    noise = ((totals / totals.sum()) ** 2 / [origin.effective_size for origin in origins]).sum()
    column, *others = {origin.weight_column for origin in origins}
    origin = Origin(
        int(firsts[-1]), float(1 / noise), None if others else column, float(totals.sum())
    )
    weights = [total * sample.shares for sample, total in zip(samples, totals, strict=True)]
    rows = [
        first + s.rows_at(np.arange(len(s.values)))
        for s, first in zip(samples, firsts, strict=False)
    ]
    return replace(
        samples[0],
        values=np.vstack([sample.values for sample in samples]) if values is None else values,
        weights=effective_weights(np.concatenate(weights)),
        origin=origin,
        rows=np.concatenate(rows),
    )
