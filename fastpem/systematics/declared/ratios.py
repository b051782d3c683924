"""Tells a variation's weights from ratios to the nominal weights, as files often store them."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.chunks import Chunk, Chunks, Weighting
from fastpem.events.columns import Variable
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import Table

_JUDGED_ROWS = 2**14
_LARGE_CHANGE = 0.5  # Of the nominal total.
_ROUNDING = 1e-6


class Misreading(IntEnum):
    """What goes wrong if ratios are taken as weights."""

    NONE = 0
    RATE = 1
    SHAPE = 2  # And the rate.


def misreadings(
    table: Table,
    variables: Sequence[Variable],
    weights: WeightsLike,
    others: dict[str, Weighting],
    executor: Any = None,
) -> dict[str, Misreading]:
    """Of the `others`, by name. They are read as given, since a sample's weights are rescaled."""
    if weights is None or not others:  # Ratios to weights of 1 are weights.
        return {}
    chunks = Chunks(table, variables, [Weighting(weights), *others.values()], executor)
    step = chunks.n_events // _JUDGED_ROWS + 1
    nominal, *varied = np.hstack(list(chunks.map(_every, step, weights_only=True)))
    return {name: _misreading(nominal, given) for name, given in zip(others, varied, strict=True)}


def _every(chunk: Chunk, step: int) -> Floats:
    return chunk.weights[:, -chunk.first_row % step :: step].copy()


@np.errstate(all="ignore")  # Weights that cancel give NaN, which passes no comparison.
def _misreading(nominal: Floats, given: Floats) -> Misreading:
    """They are ratios if they make a large change as weights, and a smaller one as ratios."""
    total, readings = nominal.sum(), np.array([given, given * nominal])
    rates = readings.sum(axis=1) / total
    as_weights, as_ratios = np.abs(readings - nominal).sum(axis=1) / total
    shape_as_weights, shape_as_ratios = np.abs(readings / rates[:, None] - nominal).sum(1) / total
    is_near_one = abs(np.log2(rates)) < 1
    if is_near_one[0] and (given == 1).all():  # A reweighting is switched off.
        return Misreading.NONE
    is_large = max(as_weights, shape_as_weights) > _LARGE_CHANGE
    if not (is_large and is_near_one[1] and as_ratios < as_weights):
        return Misreading.NONE
    gain = shape_as_weights - shape_as_ratios
    if gain > _ROUNDING:
        return Misreading.SHAPE
    return Misreading.RATE if gain > -_ROUNDING else Misreading.NONE
