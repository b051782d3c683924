"""Sharpen boxes of two variables by broad cuts on further ones.

A signal can be plain in four variables and lost in the noise of every pair. So very many pair
boxes, faint ones too, each take the cut that helps them most, and then another.
"""

from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.bumps.windows import list_marked, mark_within, room_for_marks
from fastpem.kernels.compiler.jit import allocating, helper
from fastpem.kernels.compiler.lanes import four_of, load_four, store
from fastpem.kernels.compiler.threads import Queue, ThreadedKernel, spread

_DATA, _EXPECTED, _VARIANCE = range(3)
_EXTRA_VARIANCE = 2.0  # Keeps a handful of events from looking significant.
_LEAST_GAIN = 2.0


class Cuts(NamedTuple):
    """What each seed became after each of its cuts."""

    merits: Floats  # (seeds, depth): the squared pull, or minus infinity if no cut helped
    excesses: Floats  # (seeds, depth)
    choices: Integers  # (seeds, depth, 2): the variable and the span


@helper
def _tally(
    members: Integers, is_data: Flags, chances: Floats, classes: Integers, sums: Floats
) -> None:
    """Sum data, expectation and variance by variable and class, and accumulate over classes."""
    sums.fill(0.0)
    for member in members:
        event = np.uintp(member)  # Unsigned indices need no test of their sign.
        chance = chances[event]
        terms = four_of(is_data[event], chance, chance * (1.0 - chance), 0.0)
        for variable in range(classes.shape[1]):
            place = (variable, classes[event, variable] + 1, 0)
            store(sums, place, load_four(sums, place) + terms)
    for variable in range(len(sums)):
        for end in range(1, sums.shape[1]):
            place = (variable, end, 0)
            store(sums, place, load_four(sums, place) + load_four(sums, (variable, end - 1, 0)))


@helper
def _pull(sums: Floats, first: int, end: int) -> tuple[float, float]:
    """The signed squared pull of a run of classes, and its excess."""
    excess = sums[end, _DATA] - sums[first, _DATA] - sums[end, _EXPECTED] + sums[first, _EXPECTED]
    variance = sums[end, _VARIANCE] - sums[first, _VARIANCE] + _EXTRA_VARIANCE
    return excess * abs(excess) / variance, excess


@helper
def _best_cut(sums: Floats, spans: Integers, used: Flags) -> tuple[float, float, int, int]:
    """Its merit, excess, variable and span. The variable is -1 if no cut gains enough."""
    best = _pull(sums[0], 0, sums.shape[1] - 1)[0] + _LEAST_GAIN, 0.0, -1, -1
    for variable in range(len(sums)):
        for span in range(0 if used[variable] else len(spans)):
            merit, excess = _pull(sums[variable], spans[span, 0], spans[span, 1])
            if merit > best[0]:
                best = merit, excess, variable, span
    return best


@allocating
def _cut_share(
    queue: Queue,
    cells: Integers,
    classes: Integers,
    spans: Integers,
    chances: Floats,
    labels: Flags,
    splits: Integers,
    variables: Integers,
    limits: Integers,
    merits: Floats,
    excesses: Floats,
    choices: Integers,
) -> None:
    n_events, p = classes.shape
    n_classes = spans[-1, 1]
    used, sums = np.empty(p, dtype=np.bool_), np.empty((p, n_classes + 1, 4))
    marks, members = room_for_marks(n_events)
    for seed in queue:
        mark_within(cells, variables[seed], limits[seed], marks)
        n_members = list_marked(marks, members)
        used.fill(False)
        used[variables[seed, 0]] = used[variables[seed, 1]] = True

        for depth in range(merits.shape[1]):
            _tally(members[:n_members], labels[splits[seed]], chances, classes, sums)
            merit, excess, chosen, span = _best_cut(sums, spans, used)
            if chosen < 0:
                break
            merits[seed, depth], excesses[seed, depth], used[chosen] = merit, excess, True
            choices[seed, depth, 0], choices[seed, depth, 1] = chosen, span
            first, end = spans[span, 0], spans[span, 1]
            n_before, n_members = n_members, 0
            for event in members[:n_before]:
                members[n_members] = event
                n_members += (first <= classes[event, chosen]) & (classes[event, chosen] < end)


@ThreadedKernel
def _cut(n_threads: int, n_tasks: int, cycles: int, *arguments: Any) -> None:
    spread(_cut_share, n_threads, n_tasks, cycles, arguments)


def add_cuts(
    cells: Integers,
    classes: Integers,
    spans: Integers,
    chances: Floats,
    labels: Flags,
    splits: Integers,
    variables: Integers,
    limits: Integers,
    depth: int,
) -> Cuts:
    """Add up to `depth` cuts to seeds, which are given as windows are (see `window_sizes`).

    A cut keeps one of the `spans` (first, end) of a variable's `classes` (events, p). The last
    span ends with the last class.
    """
    shape = (len(splits), depth)
    cuts = Cuts(np.full(shape, -np.inf), np.zeros(shape), np.zeros((*shape, 2), dtype=np.int64))
    inputs = (cells, classes, spans, chances, labels, splits, variables, limits)
    _cut(len(splits), len(splits) * len(classes), *inputs, out=cuts)
    return cuts
