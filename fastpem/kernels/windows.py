"""The events near each bump. A local fit reads only these, which are few."""

from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.jit import allocating, helper
from fastpem.kernels.lanes import flags_as_bits, trailing_zeros
from fastpem.kernels.threads import Queue, ThreadedKernel, spread

CHUNK = 2048


class Gathered(NamedTuple):
    """Each window's events, one window after another, with the data first in each."""

    bounds: Integers  # (windows, 3): the first place, the end of the data, the end
    rows: Integers  # (places,): the event at each place
    values: Floats  # (places, d): its scores in the window's variables


@helper
def mark_within(
    cells: Integers, start: int, variables: Integers, limits: Integers, inside: Flags
) -> int:
    """Flag the events of the chunk at `start` that lie in a box. Returns the chunk's size."""
    size = min(CHUNK, cells.shape[1] - start)
    for event in range(CHUNK):
        inside[event] = event < size
    for j in range(len(variables)):
        chunk = cells[variables[j], start : start + size]
        low, width = np.uint16(limits[j, 0]), np.uint16(limits[j, 1] - limits[j, 0])
        for event in range(size):
            # Cells below `low` wrap round to large numbers, so that one comparison does.
            inside[event] &= np.uint16(chunk[event] - low) <= width
    return size


@helper
def list_marked(inside: Flags, size: int, start: int, rows: Integers) -> int:
    """Write the rows of a chunk's flagged events. Returns their number."""
    n_rows = 0
    for first in range(0, size, 64):
        bits = flags_as_bits(inside, first)
        while bits:
            rows[n_rows] = start + first + trailing_zeros(bits)
            n_rows += 1
            bits &= bits - 1
    return n_rows


@allocating
def _gather_share(
    queue: Queue,
    cells: Integers,
    scores: Floats,
    labels: Flags,
    splits: Integers,
    variables: Integers,
    limits: Integers,
    bounds: Integers,
    rows: Integers,
    values: Floats,
) -> None:
    """Count each window's data and other events into `bounds`, or, given room, copy them."""
    n_events, d = cells.shape[1], variables.shape[1]
    inside, hits = np.empty(CHUNK, dtype=np.bool_), np.empty(CHUNK, dtype=np.int64)
    for window in queue:
        is_data = labels[splits[window]]
        next_data, next_other = bounds[window, 0], bounds[window, 1]
        for start in range(0, n_events, CHUNK):
            size = mark_within(cells, start, variables[window], limits[window], inside)
            if not len(rows):
                chunk_is_data = is_data[start : start + size]
                n_inside = n_data = 0
                for event in range(size):
                    n_inside += inside[event]
                    n_data += inside[event] & chunk_is_data[event]
                bounds[window, 1] += n_data
                bounds[window, 2] += n_inside
                continue
            for event in hits[: list_marked(inside, size, start, hits)]:
                place = next_other + is_data[event] * (next_data - next_other)  # No branch to miss.
                next_data += is_data[event]
                next_other += not is_data[event]
                rows[place] = event
                for j in range(d):
                    values[place, j] = scores[event, variables[window, j]]


@ThreadedKernel
def _gather(n_threads: int, n_tasks: int, cycles: int, *arguments: Any) -> None:
    spread(_gather_share, n_threads, n_tasks, cycles, arguments)


def gather_windows(
    cells: Integers,
    scores: Floats,
    labels: Flags,
    splits: Integers,
    variables: Integers,
    limits: Integers,
) -> Gathered:
    """Gather the events whose `cells` (p, events) lie within `limits` (windows, d, 2), inclusive.

    Window w is in the `variables[w]`, and `labels[splits[w]]` says which events are data.
    """
    n_windows, d = variables.shape
    inputs = (cells, scores, labels, splits, variables, limits)

    def pass_into(bounds: Integers, n_places: int) -> Gathered:
        gathered = Gathered(bounds, np.empty(n_places, dtype=np.int64), np.empty((n_places, d)))
        _gather(n_windows, n_windows * len(scores), *inputs, out=gathered)
        return gathered

    counts = pass_into(np.zeros((n_windows, 3), dtype=np.int64), 0).bounds
    ends = counts[:, 2].cumsum()
    return pass_into(counts + (ends - counts[:, 2])[:, None], int(ends[-1]))
