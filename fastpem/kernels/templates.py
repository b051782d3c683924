"""Sums of events under shifted copies of one shape, and the likelihood ratios that they give.

A view is a histogram in one or two variables, along any direction. A template weighs its cells by
a function of the row times a function of the column.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import get_thread_id, prange

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.elementary import NEAR_UNDERFLOW, exp, log
from fastpem.kernels.compiler.jit import helper
from fastpem.kernels.compiler.lanes import LANES, fill, fma, load, store, total, where_greater
from fastpem.kernels.compiler.threads import ParallelKernel, signed, threads_for
from fastpem.kernels.layout import copy_row, scratch_rows

_EVENTS_AT_ONCE = 512
_LARGEST_LOG_RATIO = 600.0


class Views(NamedTuple):
    variables: Integers  # (views, 2): the same twice, for a view of one variable
    axes: (
        np.ndarray
    )  # (views, 2, 2): from the two scores to the row and column, counted from the middle
    n_rows: int
    n_columns: int  # A multiple of LANES.


class Factors(NamedTuple):
    """Functions of a view's rows or columns."""

    tables: Floats  # (cells, templates)
    bands: Integers  # (templates, 2): the first and the end cell in which each is not 0


class Departures(NamedTuple):
    """Under a template with the sum S, each has the likelihood ratio exp(slope S - offset)."""

    slopes: Floats  # (views, row templates, signs, column templates)
    offsets: Floats
    share: float  # The probability that a template holds one, if many do.


class Labelled(NamedTuple):
    """The data of one labelling after another."""

    scores: np.ndarray  # (p, events), in single precision
    # A view reads its first variable's row, or the only one. Empty rows stand for weights of 1.
    weights: Floats
    bounds: Integers  # (labellings + 1,)

    @classmethod
    def of(cls, scores: np.ndarray, weights: Floats) -> Labelled:
        return cls(scores, weights, np.array([0, scores.shape[1]]))

    @staticmethod
    def join(parts: list[Labelled]) -> Labelled:
        if len(parts) == 1:
            return parts[0]
        scores, weights, bounds = zip(*parts, strict=True)
        ends = np.cumsum([0, *(own[1] for own in bounds)])
        return Labelled(np.hstack(scores), np.hstack(weights), ends)


@helper
def _count(views: Views, view: int, data: Labelled, own: slice, scratch: Floats) -> None:
    """Fill `scratch[0]` with a histogram, row after row."""
    scores, weights = data.scores, data.weights[views.variables[view, 0] % len(data.weights)]
    counts, places = scratch[0][: views.n_rows * views.n_columns], scratch[1].view(np.int32)
    counts.fill(0.0)
    (a, b), (c, d) = views.axes[view]
    n_rows, n_columns = np.int32(views.n_rows), np.int32(views.n_columns)
    zero, last_row, last_column = np.int32(0), np.int32(n_rows - 1), np.int32(n_columns - 1)
    middle_row, middle_column = np.float32(n_rows / 2), np.float32(n_columns / 2)
    for start in range(own.start, own.stop, _EVENTS_AT_ONCE):
        some = slice(start, min(start + _EVENTS_AT_ONCE, own.stop))
        x, y = scores[views.variables[view, 0]][some], scores[views.variables[view, 1]][some]
        for event in range(len(x)):
            row = np.int32(a * x[event] + b * y[event] + middle_row)
            column = np.int32(c * x[event] + d * y[event] + middle_column)
            row, column = min(max(row, zero), last_row), min(max(column, zero), last_column)
            places[event] = row * n_columns + column
        for event in range(len(x)):
            counts[np.uintp(places[event])] += weights[start + event] if len(weights) else 1.0


@helper
def _weigh_rows(counts: Floats, rows: Factors, template: int, strip: Floats) -> None:
    first, end = rows.bands[template]
    for at in range(0, len(strip), LANES):
        sums = fill(0.0)
        for row in range(first, end):
            sums = fma(rows.tables[row, template], load(counts, (row * len(strip) + at,)), sums)
        store(strip, (at,), sums)


@helper
def _judge_view(
    counts: Floats,
    rows: Factors,
    columns: Factors,
    departures: Departures,
    view: int,
    strip: Floats,
    out: Floats,
) -> None:
    """Write the log Bayes factors for one departure under any template, and for many."""
    slopes, offsets = departures.slopes[view], departures.offsets[view]
    n_signs, share = slopes.shape[1], departures.share
    of_one = of_many = fill(0.0)
    for template in range(len(slopes)):
        _weigh_rows(counts, rows, template, strip)
        for at in range(0, slopes.shape[2], LANES):
            sums = ratio = fill(0.0)
            for column in range(columns.bands[at, 0], columns.bands[at + LANES - 1, 1]):
                sums = fma(strip[column], load(columns.tables, (column, at)), sums)
            for sign in range(n_signs):
                place = (template, sign, at)
                logs = load(slopes, place) * sums - load(offsets, place)
                logs = where_greater(logs, _LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO, logs)
                ratio = fma(exp(logs, NEAR_UNDERFLOW), 1 / n_signs, ratio)
            of_one += ratio
            of_many += log(fma(ratio, share, 1.0 - share))
    out[0], out[1] = math.log(total(of_one) * n_signs / slopes.size + 1e-300), total(of_many)


@helper
def _judge_labelling(
    views: Views,
    data: Labelled,
    rows: Factors,
    columns: Factors,
    departures: Departures,
    labelling: int,
    scratch: Floats,
    out: Floats,
) -> None:
    own = slice(data.bounds[labelling], data.bounds[labelling + 1])
    strip = scratch[2][: views.n_columns]
    for view in range(len(views.variables)):
        _count(views, view, data, own, scratch)
        _judge_view(scratch[0], rows, columns, departures, view, strip, out[labelling, view])


@ParallelKernel
def _judge(
    n_threads: int,
    views: Views,
    data: Labelled,
    rows: Factors,
    columns: Factors,
    departures: Departures,
    out: Floats,
) -> None:
    work = (
        4.0 * len(views.variables) * data.scores.shape[1] + 10 * len(out) * departures.slopes.size
    )
    n_threads = threads_for(n_threads, len(out), work)
    length = max(views.n_rows * views.n_columns, _EVENTS_AT_ONCE)
    scratch = scratch_rows(n_threads, np.intp(3), length)
    if n_threads > 1:
        for index in prange(len(out)):
            own = scratch[get_thread_id()]
            _judge_labelling(views, data, rows, columns, departures, signed(index), own, out)
    else:
        for index in range(len(out)):
            _judge_labelling(views, data, rows, columns, departures, index, scratch[0], out)


def log_bayes_factors(
    views: Views,
    data: Labelled,
    rows: Factors,
    columns: Factors,
    departures: Departures,
) -> Floats:
    """For one departure, and for many as if the templates were independent: (labellings, views, 2).

    The number of column templates is a multiple of LANES, and their bands come in rising order.
    """
    out = np.empty((len(data.bounds) - 1, len(views.variables), 2))
    _judge(views, data, rows, columns, departures, out=(out,))
    return out


@helper
def _fill_view(views: Views, view: int, data: Labelled, scratch: Floats, out: Floats) -> None:
    _count(views, view, data, slice(0, data.bounds[-1]), scratch)
    copy_row(scratch[0], out[view])


@ParallelKernel
def _fill_views(n_threads: int, views: Views, data: Labelled, out: Floats) -> None:
    n_threads = threads_for(n_threads, len(out), 4.0 * len(out) * data.bounds[-1])
    scratch = scratch_rows(n_threads, np.intp(3), max(out.shape[1], _EVENTS_AT_ONCE))
    if n_threads > 1:
        for view in prange(len(out)):
            _fill_view(views, signed(view), data, scratch[get_thread_id()], out)
    else:
        for view in range(len(out)):
            _fill_view(views, view, data, scratch[0], out)


def view_histograms(views: Views, data: Labelled) -> Floats:
    """Of all the events: (views, rows, columns)."""
    out = np.empty((len(views.variables), views.n_rows, views.n_columns))
    _fill_views(views, data, out=(out.reshape(len(out), -1),))
    return out
