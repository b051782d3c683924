"""Boxes in one or two variables that hold more data than the pooled events lead one to expect."""

import heapq
import math
from typing import NamedTuple

import numpy as np
from numba import prange

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.bumps.deviance import combined_deviance
from fastpem.kernels.compiler.jit import allocating, helper
from fastpem.kernels.compiler.threads import ParallelKernel, check_finished, signed, threads_for
from fastpem.kernels.compiler.tuning import optimise_for_size
from fastpem.kernels.layout import copy_row

_MOST_OVERLAP = 0.3  # Of two boxes that both count, as a fraction of their union.


class Views(NamedTuple):
    """Views of the pooled events on one grid. A view of one variable has one column of cells."""

    shift: int  # A cell of this grid is a fine cell without so many of its lowest bits.
    views: Integers  # (views, 2): the variables along the rows and the columns
    row_spans: Integers  # (spans, 2): the first and the end cell of a box's side
    column_spans: Integers
    allowed_rows: Flags  # (views, spans): the sides that a box may have
    allowed_columns: Flags
    expected: Floats  # (views, rows + 1, columns + 1): summed-area tables of the data's mean...
    variances: Floats  # ...of its variance, when events are labelled at random...
    modelled: Floats  # ...and of its mean according to the background model


class DataCells(NamedTuple):
    """The data of one labelling after another."""

    cells: Integers  # (p, events): the fine cell of each event along each variable
    bounds: Integers  # (labellings + 1,)

    @classmethod
    def join(cls, each: list[Integers]) -> DataCells:
        bounds = np.cumsum([0, *(own.shape[1] for own in each)])
        return cls(np.hstack(each) if len(each) > 1 else each[0], bounds)


@helper
def _box_sum(table: Floats, box: Floats) -> float:
    top, bottom, left, right = int(box[2]), int(box[3]), int(box[4]), int(box[5])
    return table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]


@helper
def _summed_areas(row_cells: Integers, column_cells: Integers, shift: int, table: Floats) -> None:
    n_rows, n_columns = table.shape[0] - 1, table.shape[1] - 1
    table.fill(0.0)
    if n_columns == 1:
        for cell in row_cells:
            table[np.uintp((cell >> shift) + 1), 1] += 1.0
    else:
        for event in range(len(row_cells)):
            top, left = row_cells[event] >> shift, column_cells[event] >> shift
            table[np.uintp(top + 1), np.uintp(left + 1)] += 1.0
    for row in range(1, n_rows + 1):
        running = 0.0
        for column in range(1, n_columns + 1):
            running += table[row, column]
            table[row, column] = table[row - 1, column] + running


@helper
def _box_deviance(count: float, expected: float, variance: float, modelled: float) -> float:
    chance = max(1.0 - variance / expected, 1e-9)
    trials = expected / chance
    misses = trials - count
    rest = misses * math.log(misses / (trials - expected)) if misses > 1e-9 else 0.0
    over_events = 2 * (count * math.log(count / expected) + rest)
    over_model = 0.0
    if count > modelled:
        over_model = 2 * (count * math.log(count / max(modelled, 1e-9)) - count + modelled)
    return combined_deviance(over_events, over_model, chance)


@helper
def _are_alike(box: Floats, other: Floats) -> bool:
    height = max(min(box[3], other[3]) - max(box[2], other[2]), 0.0)
    width = max(min(box[5], other[5]) - max(box[4], other[4]), 0.0)
    areas = (box[3] - box[2]) * (box[5] - box[4]) + (other[3] - other[2]) * (other[5] - other[4])
    return height * width > _MOST_OVERLAP * (areas - height * width)


@allocating
def _keep_distinct(found: Floats, best: Floats) -> None:
    """Copy the best boxes (merit, excess, top, bottom, left, right) that differ from each other."""
    optimise_for_size()
    heap, n_kept = [(-found[box, 0], box) for box in range(len(found))], 0
    heapq.heapify(heap)
    while len(heap) and n_kept < len(best):
        leader = found[heapq.heappop(heap)[1]]
        for kept in range(n_kept):
            if _are_alike(leader, best[kept]):
                break
        else:
            copy_row(leader, best[n_kept])
            n_kept += 1


@helper
def _list_promising(
    grid: Views, view: int, counts: Floats, scale: float, strip: Floats, found: Floats
) -> int:
    """Write the sides of the boxes whose squared pull is large enough. Returns their number."""
    means, variances = grid.expected[view], grid.variances[view]
    row_spans, column_spans, n_found = grid.row_spans, grid.column_spans, 0
    least_square = 1.0 + math.log(len(grid.views)) / 2  # Smaller pulls are never among the best.
    for row_span in range(len(row_spans)):
        if not grid.allowed_rows[view, row_span]:
            continue
        top, bottom = np.uintp(row_spans[row_span, 0]), np.uintp(row_spans[row_span, 1])
        for at in range(len(strip)):
            mean = scale * (means[bottom, at] - means[top, at])
            strip[at, 0] = counts[bottom, at] - counts[top, at] - mean
            strip[at, 1] = least_square * scale * (variances[bottom, at] - variances[top, at])
        for column_span in range(len(column_spans)):
            sides = column_spans[column_span]
            left, right = np.uintp(sides[0]), np.uintp(sides[1])
            excess = strip[right, 0] - strip[left, 0]
            is_large = excess * abs(excess) > strip[right, 1] - strip[left, 1] + 1e-6
            if is_large and grid.allowed_columns[view, column_span]:
                box = found[n_found]
                box[1], box[2], box[3], box[4], box[5] = excess, top, bottom, left, right
                n_found += 1
    return n_found


@helper
def _write_merits(
    grid: Views, view: int, counts: Floats, scale: float, narrowness_cost: float, boxes: Floats
) -> int:
    """Write the merits, and move the boxes that have one to the front. Returns their number."""
    means, variances, modelled = grid.expected[view], grid.variances[view], grid.modelled[view]
    n_cells, n_kept = (counts.shape[0] - 1) * (counts.shape[1] - 1), 0
    for box in boxes:
        mean, variance = scale * _box_sum(means, box), scale * _box_sum(variances, box)
        if mean > 0.0:
            smooth = scale * _box_sum(modelled, box)
            narrowness = math.log(n_cells / ((box[3] - box[2]) * (box[5] - box[4])))
            box[0] = _box_deviance(_box_sum(counts, box), mean, variance, smooth)
            box[0] -= narrowness_cost * narrowness
            copy_row(box, boxes[n_kept])
            n_kept += 1
    return n_kept


@allocating
def _scan_labelling(
    grid: Views, data: DataCells, labelling: int, scale: float, narrowness_cost: float, best: Floats
) -> None:
    optimise_for_size()
    own = slice(data.bounds[labelling], data.bounds[labelling + 1])
    counts, strip = np.empty(grid.expected.shape[1:]), np.empty((grid.expected.shape[2], 2))
    found = np.empty((len(grid.row_spans) * len(grid.column_spans), 6))
    for view in range(len(grid.views)):
        rows, columns = data.cells[grid.views[view, 0]], data.cells[grid.views[view, 1]]
        _summed_areas(rows[own], columns[own], grid.shift, counts)
        n_found = _list_promising(grid, view, counts, scale, strip, found)
        n_found = _write_merits(grid, view, counts, scale, narrowness_cost, found[:n_found])
        _keep_distinct(found[:n_found], best[view])


@ParallelKernel
def _scan(
    n_threads: int,
    grid: Views,
    data: DataCells,
    scales: Floats,
    narrowness_cost: float,
    best: Floats,
) -> None:
    n_labellings, n_finished = len(scales), 0
    per_view = 2 * data.bounds[1] + 10.0 * len(grid.row_spans) * len(grid.column_spans)
    if threads_for(n_threads, n_labellings, n_labellings * len(grid.views) * per_view) > 1:
        for labelling in prange(n_labellings):
            _scan_labelling(
                grid, data, signed(labelling), scales[labelling], narrowness_cost, best[labelling]
            )
            n_finished += 1
        check_finished(n_finished, n_labellings)
    else:
        for labelling in range(n_labellings):
            _scan_labelling(
                grid, data, labelling, scales[labelling], narrowness_cost, best[labelling]
            )


def best_boxes(
    grid: Views, data: DataCells, scales: Floats, n_boxes: int, narrowness_cost: float
) -> Floats:
    """The best distinct boxes of each view, for each labelling of the pool.

    `scales` multiplies each labelling's expectation.
    The result is (labellings, views, n_boxes, 6): a merit, which is minus infinity where there is
    no such box, the excess, and the first and end cell along the rows and along the columns.
    """
    best = np.full((len(scales), len(grid.views), n_boxes, 6), -np.inf)
    _scan(grid, data, scales, float(narrowness_cost), out=(best,))
    return best
