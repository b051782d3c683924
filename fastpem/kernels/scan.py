"""Boxes in one or two variables that hold more data than the pooled events lead one to expect."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.contrast import evidence
from fastpem.kernels.jit import allocating, cold, helper
from fastpem.kernels.layout import copy_row
from fastpem.kernels.threads import Queue, ThreadedKernel, spread

_MOST_OVERLAP = 0.3  # Of two boxes that both count, as a share of their union.


class Grid(NamedTuple):
    """Views of the pooled events on one grid. A view of one variable has one column of cells."""

    cells: Integers  # (p, events): the cell of each event along each variable
    views: Integers  # (views, 2): the variables along the rows and the columns
    row_spans: Integers  # (spans, 2): the first and the end cell of a box's side
    column_spans: Integers
    expected: Floats  # (views, rows + 1, columns + 1): summed-area tables of the data's mean...
    variances: Floats  # ...of its variance, when events are labelled at random...
    modelled: Floats  # ...and of its mean according to the background model


@helper
def _box_sum(table: Floats, top: int, bottom: int, left: int, right: int) -> float:
    return table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]


@helper
def _summed_areas(row_cells: Integers, column_cells: Integers, table: Floats) -> None:
    n_rows, n_columns = table.shape[0] - 1, table.shape[1] - 1
    for row in range(n_rows + 1):
        for column in range(n_columns + 1):
            table[row, column] = 0.0
    if n_columns == 1:
        for cell in row_cells:
            table[cell + 1, 1] += 1.0
    else:
        for event in range(len(row_cells)):
            table[row_cells[event] + 1, column_cells[event] + 1] += 1.0
    for row in range(1, n_rows + 1):
        running = 0.0
        for column in range(1, n_columns + 1):
            running += table[row, column]
            table[row, column] = table[row - 1, column] + running


@helper
def _box_evidence(count: float, expected: float, variance: float, modelled: float) -> float:
    chance = max(1.0 - variance / expected, 1e-9)
    trials = expected / chance
    misses = trials - count
    rest = misses * math.log(misses / (trials - expected)) if misses > 1e-9 else 0.0
    over_events = 2 * (count * math.log(count / expected) + rest)
    over_model = 0.0
    if count > modelled:
        over_model = 2 * (count * math.log(count / max(modelled, 1e-9)) - count + modelled)
    return evidence(over_events, over_model, chance)


@cold
def _are_alike(box: Floats, other: Floats) -> bool:
    height = max(min(box[3], other[3]) - max(box[2], other[2]), 0.0)
    width = max(min(box[5], other[5]) - max(box[4], other[4]), 0.0)
    areas = (box[3] - box[2]) * (box[5] - box[4]) + (other[3] - other[2]) * (other[5] - other[4])
    return height * width > _MOST_OVERLAP * (areas - height * width)


@cold
def _keep_distinct(found: Floats, best: Floats) -> None:
    """Copy the best boxes (merit, excess, top, bottom, left, right) that differ from each other."""
    n_kept = 0
    for _ in range(len(found)):
        leader = 0
        for box in range(len(found)):
            if found[box, 0] > found[leader, 0]:
                leader = box
        for kept in range(n_kept):
            if _are_alike(found[leader], best[kept]):
                break
        else:
            copy_row(found[leader], best[n_kept])
            n_kept += 1
            if n_kept == len(best):
                return
        found[leader, 0] = -math.inf


@allocating
def _scan_share(
    queue: Queue,
    labels: Flags,
    scales: Floats,
    cells: Integers,
    views: Integers,
    row_spans: Integers,
    column_spans: Integers,
    expected: Floats,
    variances: Floats,
    modelled: Floats,
    narrowness_cost: float,
    best: Floats,
) -> None:
    counts = np.empty(expected.shape[1:])
    found = np.empty((len(row_spans) * len(column_spans), 6))
    n_cells = (expected.shape[1] - 1) * (expected.shape[2] - 1)
    least_square = 1.0 + math.log(len(views)) / 2  # Smaller pulls are never among the best.
    data_rows = np.empty(labels.shape[1] + 1, dtype=np.int64)
    for split in queue:
        n_data = 0
        for event in range(labels.shape[1]):
            data_rows[n_data] = event
            n_data += labels[split, event]
        data_cells = np.empty((len(cells), n_data), dtype=cells.dtype)
        for variable in range(len(cells)):
            for event in range(n_data):
                data_cells[variable, event] = cells[variable, data_rows[event]]

        for view in range(len(views)):
            _summed_areas(data_cells[views[view, 0]], data_cells[views[view, 1]], counts)
            means, spreads, n_found = expected[view], variances[view], 0
            for row_span in range(len(row_spans)):
                top, bottom = row_spans[row_span, 0], row_spans[row_span, 1]
                for column_span in range(len(column_spans)):
                    left, right = column_spans[column_span, 0], column_spans[column_span, 1]
                    count = _box_sum(counts, top, bottom, left, right)
                    mean = scales[split] * _box_sum(means, top, bottom, left, right)
                    variance = scales[split] * _box_sum(spreads, top, bottom, left, right)
                    excess = count - mean
                    if excess * abs(excess) > least_square * variance + 1e-6 and mean > 0.0:
                        narrowness = math.log(n_cells / ((bottom - top) * (right - left)))
                        box = found[n_found]
                        smooth = scales[split] * _box_sum(modelled[view], top, bottom, left, right)
                        box[0] = _box_evidence(count, mean, variance, smooth)
                        box[0] -= narrowness_cost * narrowness
                        box[1], box[2], box[3], box[4], box[5] = excess, top, bottom, left, right
                        n_found += 1
            _keep_distinct(found[:n_found], best[split, view])


@ThreadedKernel
def _scan(n_threads: int, n_tasks: int, cycles: int, *arguments: Any) -> None:
    spread(_scan_share, n_threads, n_tasks, cycles, arguments)


def best_boxes(
    grid: Grid, labels: Flags, scales: Floats, n_boxes: int, narrowness_cost: float
) -> Floats:
    """The best distinct boxes of each view, for each split of the events into data and the rest.

    `labels` is (splits, events), and `scales` multiplies each split's expectation. The result is
    (splits, views, n_boxes, 6): a merit, which is minus infinity where there is no such box, the
    excess, and the first and end cell along the rows and along the columns.
    """
    best = np.full((len(labels), len(grid.views), n_boxes, 6), -np.inf)
    inputs = (labels, scales, *grid, float(narrowness_cost))
    per_view = len(labels[0]) + 10 * len(grid.row_spans) * len(grid.column_spans)
    _scan(len(labels), len(labels) * len(grid.views) * per_view, *inputs, out=(best,))
    return best
