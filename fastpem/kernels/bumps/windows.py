"""The events near each bump. A local fit reads only these, which are few."""

from typing import NamedTuple

import numpy as np
from numba import get_thread_id, prange

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.compiler.bits import WORD, bits_within, count_ones, trailing_zeros
from fastpem.kernels.compiler.jit import Kernel, allocating, helper
from fastpem.kernels.compiler.threads import ParallelKernel, signed, threads_for
from fastpem.kernels.compiler.tuning import optimise_for_size

_LISTED_AT_ONCE = 4


class Boxes(NamedTuple):
    """Ranges of cells in a few variables each."""

    cells: Integers  # (p, events): the cell of each event along each variable
    variables: Integers  # (boxes, d)
    limits: Integers  # (boxes, d, 2): the first and the last cell


class WindowEvents(NamedTuple):
    """Each window's events, one window after another, with the data first in each."""

    bounds: Integers  # (windows, 3): the first place, the end of the data, the end
    rows: Integers  # (places,): the event at each place
    values: Floats  # (places, d): its scores in the window's variables


@allocating
def scratch_for_members(n_threads: int | np.intp, boxes: Boxes) -> Integers:
    """Each thread's row has a place for each event, and ends with a bit for each event."""
    return np.empty((n_threads, (boxes.cells.shape[1] // WORD + 2) * (WORD + 1)), dtype=np.int64)


@helper
def _mark_members(boxes: Boxes, box: int, scratch: Integers) -> int:
    """Set the bits of the events that lie in a box. Returns the place of their first word."""
    cells, variables, limits = boxes.cells, boxes.variables[box], boxes.limits[box]
    n_full, n_left = cells.shape[1] // WORD, cells.shape[1] % WORD
    marks = scratch[-n_full - 1 :]  # The last word is never full.
    marks.fill(-1)
    marks[n_full] = (1 << n_left) - 1
    for j in range(len(variables)):
        row, low, high = cells[variables[j]], limits[j, 0], limits[j, 1]
        for word in range(n_full):
            marks[word] &= bits_within(row, word * WORD, low, high)
        for bit in range(n_left):
            if not low <= row[n_full * WORD + bit] <= high:
                marks[n_full] &= ~(1 << bit)
    return len(scratch) - len(marks)


@helper
def list_members(boxes: Boxes, box: int, scratch: Integers) -> int:
    """Begin `scratch` with the events that lie in a box, and return their number."""
    marks, n_listed = scratch[_mark_members(boxes, box, scratch) :], 0
    for word in range(len(marks)):
        bits, place = marks[word], n_listed
        n_listed += count_ones(bits)
        while True:  # Writing too many costs less than a branch for each.
            for ahead in range(_LISTED_AT_ONCE):
                scratch[np.uintp(place + ahead)] = word * WORD + trailing_zeros(bits)
                bits &= bits - 1
            place += _LISTED_AT_ONCE
            if not bits:
                break
    return n_listed


@Kernel
def _count_members(boxes: Boxes, sizes: Integers) -> None:
    scratch = scratch_for_members(np.intp(1), boxes)[0]
    for box in range(len(sizes)):
        marks, size = scratch[_mark_members(boxes, box, scratch) :], 0
        for word in range(len(marks)):
            size += count_ones(marks[word])
        sizes[box] = size


@helper
def _gather_window(
    boxes: Boxes, window: int, scores: Floats, is_data: Flags, scratch: Integers, out: WindowEvents
) -> None:
    optimise_for_size()  # Vectorised, its loops would use slow gathers.
    members, variables = scratch[: list_members(boxes, window, scratch)], boxes.variables[window]
    own = slice(out.bounds[window, 0], out.bounds[window, 2])
    rows, values = out.rows[own], out.values[own]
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
    out.bounds[window, 1] += n_data


@ParallelKernel
def _gather(
    n_threads: int,
    boxes: Boxes,
    scores: Floats,
    labels: Flags,
    labelling: Integers,
    out: WindowEvents,
) -> None:
    work = boxes.variables.size * boxes.cells.shape[1] / 8 + 20 * len(out.rows)
    n_threads = threads_for(n_threads, len(labelling), work)
    scratch = scratch_for_members(n_threads, boxes)
    if n_threads > 1:
        for box in prange(len(labelling)):
            _gather_window(
                boxes, signed(box), scores, labels[labelling[box]], scratch[get_thread_id()], out
            )
    else:
        for box in range(len(labelling)):
            _gather_window(boxes, box, scores, labels[labelling[box]], scratch[0], out)


def window_sizes(cells: Integers, variables: Integers, limits: Integers) -> Integers:
    """The number of events whose `cells` (p, events) lie within `limits` (windows, d, 2).

    Limits are inclusive and in order, and window w is in the `variables[w]`.
    """
    sizes = np.empty(len(variables), dtype=np.int64)
    _count_members(Boxes(cells, variables, limits), out=(sizes,))
    return sizes


def gather_windows(
    cells: Integers,
    variables: Integers,
    limits: Integers,
    sizes: Integers,
    scores: Floats,
    labels: Flags,
    labelling: Integers,
) -> WindowEvents:
    """The events of windows of known `sizes`. Window w has the labels `labels[labelling[w]]`."""
    ends = sizes.cumsum()
    bounds, n_places = np.column_stack([ends - sizes, ends - sizes, ends]), int(ends[-1])
    values = np.empty((n_places, variables.shape[1]))
    gathered = WindowEvents(bounds, np.empty(n_places, dtype=np.int64), values)
    _gather(Boxes(cells, variables, limits), scores, labels, labelling, out=(gathered,))
    return gathered
