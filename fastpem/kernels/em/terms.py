"""From a tile of events to log-densities and responsibilities.

A term is a component's proportion times its density. Each component whitens the events itself:
unlike a polynomial in x, that keeps its digits for a narrow, distant component.
"""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler import lanes
from fastpem.kernels.compiler.elementary import exp, log
from fastpem.kernels.compiler.jit import helper, inlined
from fastpem.kernels.compiler.lanes import WIDE, Vector, fill_wide, fma, load_wide, store
from fastpem.kernels.em.matrices import Factors
from fastpem.kernels.em.tiles import Tile, load_events
from fastpem.kernels.layout import Events, copy_row


@inlined
def _whiten_two_rows(
    values: Floats, at: int, whitener: Floats, i: int, upper: Vector, lower: Vector
) -> tuple[Vector, Vector]:
    """Add rows i and i + 1 of a lower triangular matrix, times the events, to two vectors."""
    for j in range(i + 1):
        x = load_wide(values, (j, at))
        upper = fma(whitener[i, j], x, upper)
        lower = fma(whitener[i + 1, j], x, lower)
    return upper, fma(whitener[i + 1, i + 1], load_wide(values, (i + 1, at)), lower)


@inlined
def _full_term(values: Floats, at: int, whitener: Floats, shift: Floats, term: Vector) -> Vector:
    for pair in range(len(shift) // 2):
        i = 2 * pair
        upper, lower = _whiten_two_rows(
            values, at, whitener, i, fill_wide(shift[i]), fill_wide(shift[i + 1])
        )
        term = fma(-upper, upper, fma(-lower, lower, term))
    return term


@inlined
def _diagonal_term(values: Floats, at: int, scales: Floats, shift: Floats, term: Vector) -> Vector:
    for pair in range(len(shift) // 2):  # A second chain of sums would spill from the registers.
        for i in range(2 * pair, 2 * pair + 2):
            z = fma(load_wide(values, (i, at)), scales[i], shift[i])
            term = fma(-z, z, term)
    return term


@inlined
def _tied_term(whitened: Floats, shift: Floats, term: Vector) -> Vector:
    odd = fill_wide(0.0)
    for pair in range(len(shift) // 2):
        i = 2 * pair
        upper = load_wide(whitened, (i, 0)) + shift[i]
        lower = load_wide(whitened, (i + 1, 0)) + shift[i + 1]
        term, odd = fma(-upper, upper, term), fma(lower, lower, odd)
    return term - odd


@helper
def _gaussian_log_terms(factors: Factors, fit: int, tile: Tile, size: int) -> None:
    whiteners, shifts = factors.whiteners[fit], factors.shifts[fit]
    log_heights, values, terms = factors.log_heights[fit], tile.values, tile.terms
    n_components, padded = shifts.shape
    if whiteners.shape[1] == 1:
        for at in range(0, size, WIDE):
            for k in range(n_components):
                row, height = whiteners[min(k, len(whiteners) - 1), 0], fill_wide(log_heights[k])
                store(terms, (k, at), _diagonal_term(values, at, row, shifts[k], height))
    elif len(whiteners) == n_components:
        for at in range(0, size, WIDE):
            for k in range(n_components):
                height = fill_wide(log_heights[k])
                store(terms, (k, at), _full_term(values, at, whiteners[k], shifts[k], height))
    else:  # Tied: whiten once, and the components are spheres.
        zero = fill_wide(0.0)
        for at in range(0, size, WIDE):
            for pair in range(padded // 2):
                upper, lower = _whiten_two_rows(values, at, whiteners[0], 2 * pair, zero, zero)
                store(tile.spare, (2 * pair, 0), upper)
                store(tile.spare, (2 * pair + 1, 0), lower)
            for k in range(n_components):
                store(terms, (k, at), _tied_term(tile.spare, shifts[k], fill_wide(log_heights[k])))


@helper
def log_terms(events: Events, start: int, stop: int, factors: Factors, fit: int, tile: Tile) -> int:
    """Load events into a tile, with the logs of their terms and the largest of those.

    Returns the number of events, rounded up to whole vectors.
    """
    size, n_components = load_events(events, start, stop, tile.values), factors.shifts.shape[1]
    _gaussian_log_terms(factors, fit, tile, size)
    if len(events.log_background):
        row, logs = tile.terms[n_components], events.log_background[start:stop]
        height = factors.log_heights[fit, n_components]
        for event in range(len(logs)):
            row[event] = logs[event] + height
        row[len(logs) : size].fill(0.0)
    for at in range(0, size, WIDE):
        best = load_wide(tile.terms, (0, at))
        for k in range(1, len(tile.terms)):
            term = load_wide(tile.terms, (k, at))
            best = lanes.where_greater(term, best, term, best)
        store(tile.largest, (at,), best)
    return size


@helper
def label_largest(tile: Tile, size: int, labels: Integers) -> None:
    """Write the first row that holds each event's largest log-term. Overwrites `tile.sums`."""
    for at in range(0, size, WIDE):
        best, label = load_wide(tile.largest, (at,)), fill_wide(0.0)
        for k in range(len(tile.terms) - 1, -1, -1):
            label = lanes.where_greater(best, load_wide(tile.terms, (k, at)), label, k)
        store(tile.sums, (at,), label)
    for event in range(len(labels)):
        labels[event] = np.int32(tile.sums[event])


@helper
def exponentiate(tile: Tile, size: int, lowest: float) -> None:
    """Turn log-terms into terms over each event's largest, and write their sums."""
    terms = tile.terms
    # Short loops, one after another, let the CPU overlap the long chains of exp.
    for k in range(len(terms)):
        for at in range(0, size, WIDE):
            log_ratio = load_wide(terms, (k, at)) - load_wide(tile.largest, (at,))
            store(terms, (k, at), exp(log_ratio, lowest))
    for at in range(0, size, WIDE):
        density = load_wide(terms, (0, at))
        for k in range(1, len(terms)):
            density += load_wide(terms, (k, at))
        store(tile.sums, (at,), density)


@inlined
def _log_density(tile: Tile, at: int) -> Vector:
    return load_wide(tile.largest, (at,)) + log(load_wide(tile.sums, (at,)))


@helper
def write_log_densities(tile: Tile, size: int, out: Floats) -> None:
    for at in range(0, size, WIDE):
        store(tile.largest, (at,), _log_density(tile, at))
    copy_row(tile.largest, out)


@helper
def log_likelihood(tile: Tile, size: int, is_weighted: bool) -> float:
    """The weighted sum of log-densities. With weights of 1 or 0, one logarithm serves for many."""
    value, product = fill_wide(0.0), fill_wide(1.0)
    for at in range(0, size, WIDE):
        weight = load_wide(tile.weights, (at,))
        if is_weighted:
            value = fma(weight, _log_density(tile, at), value)
        else:
            value = fma(weight, load_wide(tile.largest, (at,)), value)
            product *= lanes.where_greater(weight, 0.0, load_wide(tile.sums, (at,)), 1.0)
    return lanes.total(value + log(product))


@helper
def normalise(tile: Tile, size: int, counts: Floats) -> None:
    """Turn terms into weighted responsibilities, and add the first rows' sums to `counts`."""
    terms, sums = tile.terms, tile.sums
    for at in range(0, size, WIDE):
        store(sums, (at,), load_wide(tile.weights, (at,)) / load_wide(sums, (at,)))
    for k in range(len(terms)):
        count = fill_wide(0.0)
        for at in range(0, size, WIDE):
            responsibility = load_wide(terms, (k, at)) * load_wide(sums, (at,))
            store(terms, (k, at), responsibility)
            count += responsibility
        if k < len(counts):
            counts[k] += lanes.total(count)
