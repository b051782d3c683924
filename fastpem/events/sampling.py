"""Samples from tables: all events, or a fair share of very many."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.events.choice import require_unweighted
from fastpem.events.chunks import Chunk, Chunks, Weighting
from fastpem.events.columns import Variable
from fastpem.events.samples import (
    Origin,
    Sample,
    effective_weights,
    require_events,
    require_net_weight,
)
from fastpem.events.subsamples import SLACK
from fastpem.events.tables import Table
from fastpem.kernels.layout import ABSENT

EVEN_SHARE = 0.25  # However light an event is, it has this fraction of the mean chance to be kept.

_KEPT_VALUES = 2**25  # A simulation keeps up to 256 MB where the data's size is not known.


class Budget(NamedTuple):
    """About how many events to keep. Which ones depends on the seed and their rows alone."""

    n_events: int
    seed: np.random.SeedSequence
    executor: Any = None

    @classmethod
    def by_memory(cls, n_variables: int, rng: np.random.Generator, executor: Any = None) -> Budget:
        seed = np.random.SeedSequence(rng.integers(2**63))
        return cls(int(_KEPT_VALUES / SLACK / n_variables), seed, executor)


class Totals(NamedTuple):
    """Sums over all events, for each weighting."""

    net: Floats
    gross: Floats
    norms: Floats  # The roots of the sums of squares, which themselves could underflow.

    @classmethod
    def of(cls, chunks: Chunks) -> Totals:
        net, gross, norms = np.stack(list(chunks.map(_totals, weights_only=True)), axis=1)
        totals = cls(net.sum(axis=0), gross.sum(axis=0), np.hypot.reduce(norms, axis=0))
        for total, norm in zip(totals.net, totals.norms, strict=True):
            require_net_weight(total / (norm or 1.0), 1 - 1e-12, total)
        return totals


def read_samples(
    table: Table,
    variables: Sequence[Variable],
    weightings: Sequence[Weighting],
    budget: Budget | None = None,
) -> list[Sample]:
    """The same events under each weighting, of which the first may be None. They are a copy."""
    given = [weighting for weighting in weightings if weighting.given is not None]
    chunks = Chunks(table, variables, given, budget and budget.executor)
    require_events(chunks.n_events, table.role)
    totals = Totals.of(chunks) if given else Totals(*np.empty((3, 0)))
    has_plain = len(given) < len(weightings)
    values, weights, rows = fair_share(chunks, totals, has_plain, budget)

    n_events = chunks.n_events
    origins = [Origin(n_events, float(n_events))] * has_plain + [
        Origin(n_events, float(net / norm) ** 2, w if isinstance(w, str) else None, float(net))
        for (w, _), net, norm in zip(given, totals.net, totals.norms, strict=True)
    ]
    named = (*variables,), table.is_by_position(variables)
    return [
        Sample(values, effective_weights(w) if len(w) else ABSENT, *named, origin, rows)
        for w, origin in zip(weights, origins, strict=True)
    ]


def read_like(
    table: Table, model: Sample, weightings: Sequence[Weighting], budget: Budget | None = None
) -> list[Sample]:
    """`read_samples` in the variables of another sample."""
    columns = table.matching(model.names, len(model.variables))
    return [
        replace(sample, variables=model.variables, by_position=model.by_position)
        for sample in read_samples(table, columns, weightings, budget)
    ]


def read_values(table: Table, model: Sample) -> Floats:
    """All events in the variables of a sample. A clean array is not copied."""
    require_unweighted(table, model.origin.weight_column)
    values = table.matrix(table.matching(model.names, len(model.variables)))
    require_events(len(values), table.role)
    return values


def fair_share(
    chunks: Chunks, totals: Totals, has_plain: bool, budget: Budget | None
) -> tuple[Floats, list[Floats], Integers]:
    """Events, their weights, and their rows unless they are all events.

    If `has_plain`, the first weights stand for none.
    An event is kept with a chance that follows its largest weight, and weighs more to make up.
    Light events have a least chance, or a tail that was simulated with care would be lost.
    """
    if budget is None or chunks.n_events <= SLACK * budget.n_events:
        whole = chunks.whole()
        return whole.values, [ABSENT] * has_plain + list(whole.weights), np.empty(0, dtype=np.int64)
    chances = budget.n_events / np.append([chunks.n_events] * has_plain, totals.gross)
    least = EVEN_SHARE * budget.n_events / chunks.n_events
    parts = chunks.map(_some_of, has_plain, chances, least, budget.seed)
    values, weights, rows = zip(*parts, strict=True)
    return np.concatenate(values), list(np.hstack(weights)), np.concatenate(rows)


def _totals(chunk: Chunk) -> Floats:
    sizes = np.abs(chunk.weights)
    units = np.maximum(sizes.max(axis=1), 1e-300)
    norms = units * np.linalg.norm(sizes / units[:, None], axis=1)
    return np.array([chunk.weights.sum(axis=1), sizes.sum(axis=1), norms])


def _some_of(
    chunk: Chunk,
    has_plain: bool,
    chances_per_weight: Floats,
    least_chance: float,
    seed: np.random.SeedSequence,
) -> tuple[Floats, Floats, Integers]:
    n_rows = len(chunk.values)
    weights = np.vstack([np.ones((int(has_plain), n_rows)), chunk.weights])
    chances = (np.abs(weights) * chances_per_weight[:, None]).max(axis=0)
    chances = np.where(chances > 0, chances.clip(least_chance, 1), 0)
    draws = np.random.Generator(np.random.PCG64(seed).advance(chunk.first_row)).random(n_rows)
    kept = np.flatnonzero(draws < chances)
    return chunk.values[kept], weights[:, kept] / chances[kept], chunk.first_row + kept
