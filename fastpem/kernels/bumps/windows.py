"""The events near each bump. A local fit reads only these, which are few."""

from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.compiler.bits import WORD, bits_within, count_ones, trailing_zeros
from fastpem.kernels.compiler.jit import cold_allocating, helper
from fastpem.kernels.compiler.threads import Queue, ThreadedKernel, spread

_LISTED_AT_ONCE = 4


class Gathered(NamedTuple):
    """Each window's events, one window after another, with the data first in each."""

    bounds: Integers  # (windows, 3): the first place, the end of the data, the end
    rows: Integers  # (places,): the event at each place
    values: Floats  # (places, d): its scores in the window's variables


@helper
def mark_within(cells: Integers, variables: Integers, limits: Integers, marks: Integers) -> None:
    """Set the bits of the events that lie in a box. The last word of `marks` is never full."""
    n_full, n_left = len(marks) - 1, cells.shape[1] % WORD
    for word in range(n_full):
        marks[word] = -1
    marks[n_full] = (1 << n_left) - 1
    for j in range(len(variables)):
        row, low, high = cells[variables[j]], limits[j, 0], limits[j, 1]
        for word in range(n_full):
            marks[word] &= bits_within(row, word * WORD, low, high)
        for bit in range(n_left):
            if not low <= row[n_full * WORD + bit] <= high:
                marks[n_full] &= ~(1 << bit)


@helper
def list_marked(marks: Integers, room: Integers) -> int:
    """Write the marked events, and return their number. `room` needs a place for each bit."""
    n_listed = 0
    for word in range(len(marks)):
        bits, place = marks[word], n_listed
        n_listed += count_ones(bits)
        while True:  # Writing too many costs less than a branch for each.
            for ahead in range(_LISTED_AT_ONCE):
                room[np.uintp(place + ahead)] = word * WORD + trailing_zeros(bits)
                bits &= bits - 1
            place += _LISTED_AT_ONCE
            if not bits:
                break
    return n_listed


@cold_allocating
def room_for_marks(n_events: int) -> tuple[Integers, Integers]:
    n_words = n_events // WORD + 1
    return np.empty(n_words, dtype=np.int64), np.empty((n_words + 1) * WORD, dtype=np.int64)


@helper
def _copy_members(
    members: Integers,
    is_data: Flags,
    scores: Floats,
    variables: Integers,
    rows: Integers,
    values: Floats,
) -> int:
    """Returns the number of data, which go first."""
    n_data = 0
    for event in members:
        n_data += is_data[np.uintp(event)]
    next_data, next_other = 0, n_data
    for event in members:
        label = is_data[np.uintp(event)]
        rows[np.uintp(next_other + label * (next_data - next_other))] = event  # No branch to miss.
        next_data, next_other = next_data + label, next_other + 1 - label
    for j in range(len(variables)):
        column = np.uintp(variables[j])
        for place in range(len(rows)):
            values[place, j] = scores[np.uintp(rows[place]), column]
    return n_data


@cold_allocating
def _gather_share(
    queue: Queue,
    cells: Integers,
    variables: Integers,
    limits: Integers,
    scores: Floats,
    labels: Flags,
    splits: Integers,
    bounds: Integers,
    rows: Integers,
    values: Floats,
) -> None:
    """Copy each window's events or, without `splits`, write their number as the end in `bounds`."""
    marks, room = room_for_marks(cells.shape[1])
    for window in queue:
        mark_within(cells, variables[window], limits[window], marks)
        if len(splits):
            own, is_data = slice(bounds[window, 0], bounds[window, 2]), labels[splits[window]]
            inputs = room[: list_marked(marks, room)], is_data, scores, variables[window]
            bounds[window, 1] += _copy_members(*inputs, rows[own], values[own])
        else:
            size = 0
            for bits in marks:
                size += count_ones(bits)
            bounds[window, 2] = size


@ThreadedKernel
def _gather(n_threads: int, n_tasks: int, cycles: int, *arguments: Any) -> None:
    spread(_gather_share, n_threads, n_tasks, cycles, arguments)


def window_sizes(cells: Integers, variables: Integers, limits: Integers) -> Integers:
    """The number of events whose `cells` (p, events) lie within `limits` (windows, d, 2).

    Limits are inclusive and in order, and window w is in the `variables[w]`.
    """
    no_events = np.empty((0, 0)), np.empty((0, 0), dtype=bool), np.empty(0, dtype=np.int64)
    sizes = np.zeros(len(variables), dtype=np.int64)
    return gather_windows(cells, variables, limits, sizes, *no_events).bounds[:, 2]


def gather_windows(
    cells: Integers,
    variables: Integers,
    limits: Integers,
    sizes: Integers,
    scores: Floats,
    labels: Flags,
    splits: Integers,
) -> Gathered:
    """The events of windows with known `sizes`. In window w, `labels[splits[w]]` are the data."""
    ends = sizes.cumsum()
    bounds, n_places = np.column_stack([ends - sizes, ends - sizes, ends]), int(ends[-1])
    values = np.empty((n_places, variables.shape[1]))
    gathered = Gathered(bounds, np.empty(n_places, dtype=np.int64), values)
    cycles = variables.size * cells.shape[1] // 8 + 20 * n_places
    _gather(len(sizes), cycles, cells, variables, limits, scores, labels, splits, out=gathered)
    return gathered
