"""From a tile of events to log-densities and responsibilities.

Each component whitens the events itself: unlike a polynomial in x, that keeps its digits for a
narrow, distant component.
"""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.elementary import exp, log
from fastpem.kernels.compiler.jit import helper, inlined
from fastpem.kernels.compiler.lanes import (
    WIDE,
    Vector,
    fill_wide,
    fma,
    load_wide,
    store,
    total,
    where_greater,
)


@inlined
def _whiten_two_rows(
    tile: Floats, at: int, whitener: Floats, i: int, upper: Vector, lower: Vector
) -> tuple[Vector, Vector]:
    """Add rows i and i + 1 of a lower triangular matrix, times the events, to two vectors."""
    for j in range(i + 1):
        x = load_wide(tile, (j, at))
        upper = fma(whitener[i, j], x, upper)
        lower = fma(whitener[i + 1, j], x, lower)
    return upper, fma(whitener[i + 1, i + 1], load_wide(tile, (i + 1, at)), lower)


@inlined
def _full_term(tile: Floats, at: int, whitener: Floats, shift: Floats, term: Vector) -> Vector:
    for pair in range(len(shift) // 2):
        i = 2 * pair
        upper, lower = _whiten_two_rows(
            tile, at, whitener, i, fill_wide(shift[i]), fill_wide(shift[i + 1])
        )
        term = fma(-upper, upper, fma(-lower, lower, term))
    return term


@inlined
def _diagonal_term(tile: Floats, at: int, factors: Floats, shift: Floats, term: Vector) -> Vector:
    for pair in range(len(shift) // 2):  # A second chain of sums would spill from the registers.
        for i in range(2 * pair, 2 * pair + 2):
            z = fma(load_wide(tile, (i, at)), factors[i], shift[i])
            term = fma(-z, z, term)
    return term


@inlined
def _tied_term(whitened: Floats, shift: Floats, term: Vector) -> Vector:
    odd = fill_wide(0.0)
    for pair in range(len(shift) // 2):
        i = 2 * pair
        upper = load_wide(whitened, (0, i * WIDE)) + shift[i]
        lower = load_wide(whitened, (0, (i + 1) * WIDE)) + shift[i + 1]
        term, odd = fma(-upper, upper, term), fma(lower, lower, odd)
    return term - odd


@helper
def log_terms(
    tile: Floats,
    size: int,
    whiteners: Floats,
    shifts: Floats,
    log_heights: Floats,
    whitened: Floats,
    terms: Floats,
) -> None:
    """The log of each component's proportion times its density, in the rows of `terms`."""
    n_components, padded = shifts.shape
    if whiteners.shape[1] == 1:
        for at in range(0, size, WIDE):
            for k in range(n_components):
                row, height = whiteners[min(k, len(whiteners) - 1), 0], fill_wide(log_heights[k])
                store(terms, (k, at), _diagonal_term(tile, at, row, shifts[k], height))
    elif len(whiteners) == n_components:
        for at in range(0, size, WIDE):
            for k in range(n_components):
                height = fill_wide(log_heights[k])
                store(terms, (k, at), _full_term(tile, at, whiteners[k], shifts[k], height))
    else:  # Tied: whiten once, and the components are spheres.
        zero = fill_wide(0.0)
        for at in range(0, size, WIDE):
            for pair in range(padded // 2):
                upper, lower = _whiten_two_rows(tile, at, whiteners[0], 2 * pair, zero, zero)
                store(whitened, (0, 2 * pair * WIDE), upper)
                store(whitened, (0, (2 * pair + 1) * WIDE), lower)
            for k in range(n_components):
                store(terms, (k, at), _tied_term(whitened, shifts[k], fill_wide(log_heights[k])))


@helper
def find_largest(terms: Floats, size: int, largest: Floats) -> None:
    for at in range(0, size, WIDE):
        best = load_wide(terms, (0, at))
        for k in range(1, len(terms)):
            term = load_wide(terms, (k, at))
            best = where_greater(term, best, term, best)
        store(largest, (at,), best)


@helper
def name_largest(terms: Floats, size: int, largest: Floats, labels: Integers) -> None:
    """The first row that holds each event's largest term. Overwrites `largest`."""
    for at in range(0, size, WIDE):
        best, label = load_wide(largest, (at,)), fill_wide(0.0)
        for k in range(len(terms) - 1, -1, -1):
            label = where_greater(best, load_wide(terms, (k, at)), label, k)
        store(largest, (at,), label)
    for event in range(len(labels)):
        labels[event] = np.int32(largest[event])


@helper
def exponentiate(terms: Floats, size: int, lowest: float, largest: Floats, sums: Floats) -> None:
    """Turn log-terms into terms over each event's largest, and write their sums."""
    # Short loops, one after another, let the CPU overlap the long chains of exp.
    for k in range(len(terms)):
        for at in range(0, size, WIDE):
            log_ratio = load_wide(terms, (k, at)) - load_wide(largest, (at,))
            store(terms, (k, at), exp(log_ratio, lowest))
    for at in range(0, size, WIDE):
        density = load_wide(terms, (0, at))
        for k in range(1, len(terms)):
            density += load_wide(terms, (k, at))
        store(sums, (at,), density)


@helper
def log_likelihood_of(
    size: int, weights: Floats, sums: Floats, one_by_one: bool, largest: Floats
) -> float:
    """The weighted sum of log-densities. If `one_by_one`, they replace `largest`.

    Otherwise the weights must be 1 or 0, and one logarithm serves for the product of many sums.
    """
    value, product = fill_wide(0.0), fill_wide(1.0)
    for at in range(0, size, WIDE):
        weight, log_density = load_wide(weights, (at,)), load_wide(largest, (at,))
        if one_by_one:
            log_density += log(load_wide(sums, (at,)))
            store(largest, (at,), log_density)
        else:
            product *= where_greater(weight, 0.0, load_wide(sums, (at,)), 1.0)
        value = fma(weight, log_density, value)
    return total(value + log(product))


@helper
def share_out(terms: Floats, size: int, weights: Floats, sums: Floats, counts: Floats) -> None:
    """Turn terms into weighted responsibilities, and add those to `counts`. Overwrites `sums`."""
    for at in range(0, size, WIDE):
        store(sums, (at,), load_wide(weights, (at,)) / load_wide(sums, (at,)))
    for k in range(len(terms)):
        count = fill_wide(0.0)
        for at in range(0, size, WIDE):
            responsibility = load_wide(terms, (k, at)) * load_wide(sums, (at,))
            store(terms, (k, at), responsibility)
            count += responsibility
        counts[k] += total(count)
