"""The events near each bump. A local fit reads only these, which are few."""

from typing import NamedTuple

import numpy as np
from numba import get_thread_id, prange

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.compiler.bits import WORD, bits_within, count_ones, list_bits, trailing_zeros
from fastpem.kernels.compiler.jit import Kernel, allocating, helper, inlined
from fastpem.kernels.compiler.threads import ParallelKernel, signed, threads_for
from fastpem.kernels.compiler.tuning import optimise_for_size

_NO_CELL = 2**16 - 1


class CellIndex(NamedTuple):
    """The events' cells, and their range in each word of events.

    Where neighbours share a word, a box skips most words. Rows are padded to whole words.
    """

    cells: Integers  # (p, events)
    lowest: Integers  # (p, words)
    highest: Integers

    @classmethod
    def of(cls, cells: Integers) -> CellIndex:
        def padded(rows: Integers) -> Integers:
            return np.pad(rows, ((0, 0), (0, -rows.shape[1] % WORD)), constant_values=_NO_CELL)

        starts = np.arange(0, cells.shape[1], WORD)
        ends = (end.reduceat(cells, starts, axis=1) for end in (np.minimum, np.maximum))
        return cls(padded(cells), *map(padded, ends))


class Boxes(NamedTuple):
    """Ranges of cells in a few variables each, after the fields of a `CellIndex`."""

    cells: Integers
    lowest: Integers
    highest: Integers
    variables: Integers  # (boxes, d)
    limits: Integers  # (boxes, d, 2): the first and the last cell


class WindowEvents(NamedTuple):
    """Each window's events, one window after another, with the data first in each."""

    bounds: Integers  # (windows, 3): the first place, the end of the data, the end
    rows: Integers  # (places,): the event at each place
    values: Floats  # (places, d): its scores in the window's variables


@allocating
def scratch_for_members(n_threads: int | np.intp, boxes: Boxes) -> Integers:
    """Each thread's row has a place for each event, and ends with the marks of a word of words."""
    return np.empty((n_threads, boxes.cells.shape[1] + 2 * WORD), dtype=np.int64)


@inlined
def _mark_members(boxes: Boxes, box: int, first: int, marks: Integers) -> int:
    """Which of a word of words, from the `first` on, reach into a box; and in `marks`, which of
    their events lie in it."""
    cells, lowest, highest = boxes.cells, boxes.lowest, boxes.highest
    variables, limits = boxes.variables[box], boxes.limits[box]
    reaching = -1
    for j in range(len(variables)):
        reaching &= bits_within(lowest[variables[j]], first, 0, limits[j, 1])
        reaching &= bits_within(highest[variables[j]], first, limits[j, 0], _NO_CELL)
    for j in range(len(variables)):
        row, low, high, words = cells[variables[j]], limits[j, 0], limits[j, 1], reaching
        while words:
            word = np.uintp(trailing_zeros(words))
            inside = bits_within(row, (first + np.intp(word)) * WORD, low, high)
            marks[word] = inside & marks[word] if j else inside
            words &= words - 1
    return reaching


@helper
def list_members(boxes: Boxes, box: int, scratch: Integers) -> int:
    """Begin `scratch` with the events that lie in a box, and return their number."""
    marks, n_listed = scratch[-WORD:], 0
    for first in range(0, boxes.lowest.shape[1], WORD):
        words = _mark_members(boxes, box, first, marks)
        while words:
            word = trailing_zeros(words)
            n_listed = list_bits(marks[np.uintp(word)], (first + word) * WORD, scratch, n_listed)
            words &= words - 1
    return n_listed


@Kernel
def _count_members(boxes: Boxes, sizes: Integers) -> None:
    marks = np.empty(WORD, dtype=np.int64)
    for box in range(len(sizes)):
        size = 0
        for first in range(0, boxes.lowest.shape[1], WORD):
            words = _mark_members(boxes, box, first, marks)
            while words:
                size += count_ones(marks[np.uintp(trailing_zeros(words))])
                words &= words - 1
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


def window_sizes(cells: CellIndex, variables: Integers, limits: Integers) -> Integers:
    """The number of events whose `cells` lie within `limits` (windows, d, 2).

    Limits are inclusive and in order, and window w is in the `variables[w]`.
    """
    sizes = np.empty(len(variables), dtype=np.int64)
    _count_members(Boxes(*cells, variables, limits), out=(sizes,))
    return sizes


def gather_windows(
    cells: CellIndex,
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
    _gather(Boxes(*cells, variables, limits), scores, labels, labelling, out=(gathered,))
    return gathered
