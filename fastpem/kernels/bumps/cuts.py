"""Sharpen boxes of two or three variables by broad cuts on further ones.

A signal can be plain in four variables and lost in the noise of every pair. So very many pair
boxes, faint ones too, each take the cut that helps them most, and then another.
"""

from typing import NamedTuple

import numpy as np
from numba import get_thread_id, prange

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.bumps.windows import Boxes, CellIndex, list_members, scratch_for_members
from fastpem.kernels.compiler.jit import helper
from fastpem.kernels.compiler.lanes import fma, load_four, store
from fastpem.kernels.compiler.threads import ParallelKernel, signed, threads_for
from fastpem.kernels.compiler.tuning import optimise_for_size

_DATA, _EXPECTED, _VARIANCE = range(3)
_UNIT_VECTORS = np.eye(4)
_EXTRA_VARIANCE = 2.0  # Keeps a handful of events from looking significant.
_LEAST_GAIN = 2.0


class _Pool(NamedTuple):
    """The pooled events, and the cuts that may be made on them."""

    classes: Integers  # (events, p)
    spans: Integers  # (spans, 2): the first and the end class that a cut keeps
    chances: Floats  # (events,): of being data without a signal
    labels: Flags  # (labellings, events)
    labelling: Integers  # (seeds,): the row of `labels` for each seed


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
    data, expected = load_four(_UNIT_VECTORS, (_DATA, 0)), load_four(_UNIT_VECTORS, (_EXPECTED, 0))
    variance = load_four(_UNIT_VECTORS, (_VARIANCE, 0))
    for member in members:
        event = np.uintp(member)  # Unsigned indices need no test of their sign.
        chance = chances[event]
        terms = fma(is_data[event], data, chance * fma(1.0 - chance, variance, expected))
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
def _best_cut(
    sums: Floats, spans: Integers, sides: Integers, earlier: Integers
) -> tuple[float, float, int, int]:
    """Its merit, excess, variable and span. The variable is -1 if no cut gains enough.

    The variables of the box's `sides` and of the `earlier` cuts are not cut again.
    """
    optimise_for_size()
    best = _pull(sums[0], 0, sums.shape[1] - 1)[0] + _LEAST_GAIN, 0.0, -1, -1
    for variable in range(len(sums)):
        is_used = False
        for side in sides:
            is_used |= variable == side
        for cut in range(len(earlier)):
            is_used |= variable == earlier[cut, 0]
        for span in range(0 if is_used else len(spans)):
            merit, excess = _pull(sums[variable], spans[span, 0], spans[span, 1])
            if merit > best[0]:
                best = merit, excess, variable, span
    return best


@helper
def _cut_seed(
    seeds: Boxes, seed: int, pool: _Pool, scratch: Integers, sums: Floats, out: Cuts
) -> None:
    optimise_for_size()
    members, choices = scratch[: list_members(seeds, seed, scratch)], out.choices[seed]
    classes, spans, sides = pool.classes, pool.spans, seeds.variables[seed]
    for depth in range(len(choices)):
        _tally(members, pool.labels[pool.labelling[seed]], pool.chances, classes, sums)
        merit, excess, chosen, span = _best_cut(sums, spans, sides, choices[:depth])
        if chosen < 0:
            break
        out.merits[seed, depth], out.excesses[seed, depth] = merit, excess
        choices[depth, 0], choices[depth, 1] = chosen, span
        first, end, n_kept = spans[span, 0], spans[span, 1], 0
        for event in members:
            members[n_kept] = event
            n_kept += (first <= classes[event, chosen]) & (classes[event, chosen] < end)
        members = members[:n_kept]


@ParallelKernel
def _cut(n_threads: int, seeds: Boxes, pool: _Pool, out: Cuts) -> None:
    n_seeds, (n_events, p) = len(pool.labelling), pool.classes.shape
    n_threads = threads_for(n_threads, n_seeds, float(n_seeds * n_events))
    scratch = scratch_for_members(n_threads, seeds)
    sums = np.empty((n_threads, p + 2, pool.spans[-1, 1] + 1, 4))  # With a gap between threads.
    if n_threads > 1:
        for seed in prange(n_seeds):
            _cut_seed(
                seeds, signed(seed), pool, scratch[get_thread_id()], sums[get_thread_id(), :p], out
            )
    else:
        for seed in range(n_seeds):
            _cut_seed(seeds, seed, pool, scratch[0], sums[0, :p], out)


def add_cuts(
    cells: CellIndex,
    classes: Integers,
    spans: Integers,
    chances: Floats,
    labels: Flags,
    labelling: Integers,
    variables: Integers,
    limits: Integers,
    depth: int,
) -> Cuts:
    """Add up to `depth` cuts to seeds, which are given as windows are (see `window_sizes`).

    A cut keeps one of the `spans` (first, end) of a variable's `classes` (events, p). The last
    span ends with the last class.
    """
    shape = (len(labelling), depth)
    cuts = Cuts(np.full(shape, -np.inf), np.zeros(shape), np.zeros((*shape, 2), dtype=np.int64))
    pool = _Pool(classes, spans, chances, labels, labelling)
    _cut(Boxes(*cells, variables, limits), pool, out=(cuts,))
    return cuts
