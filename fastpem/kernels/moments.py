"""From a tile's responsibilities to sufficient statistics.

With r a responsibility and d = x - mean, the sums are of r d and r d x'. Centring one factor is
enough to keep the digits of a narrow, distant component, and the other needs no preparation.
Variables go in pairs, i and i + 1, whose r d are the two rows of `offsets`.
"""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.jit import helper, inlined
from fastpem.kernels.lanes import (
    DOUBLE,
    LANES,
    WIDE,
    Vector,
    fill,
    fill_double,
    fill_wide,
    fma,
    folded,
    four_totals,
    load,
    load_double,
    load_four,
    load_wide,
    store,
    total,
)


@inlined
def _weigh_offsets(
    x: Floats, size: int, mean: float, r: Floats, keep: bool, add: bool, offsets: Floats
) -> tuple[float, float]:
    """One variable's sums of r d and r d x. If `keep`, r d is written or added to `offsets`."""
    first, second = fill(0.0), fill_wide(0.0)
    for at in range(0, size, WIDE):
        values = load_wide(x, (at,))
        offset = (values - mean) * load_wide(r, (at,))
        first, second = first + folded(offset), fma(offset, values, second)
        if keep:
            store(offsets, (at,), offset + load_wide(offsets, (at,)) if add else offset)
    return total(first), total(second)


@inlined
def _row_product(first: Floats, second: Floats, size: int) -> float:
    value = fill_wide(0.0)
    for at in range(0, size, WIDE):
        value = fma(load_wide(first, (at,)), load_wide(second, (at,)), value)
    return total(value)


@inlined
def _add_four(second: Floats, i: int, j: int, a: Vector, b: Vector, c: Vector, d: Vector) -> None:
    if i < len(second):
        store(second, (i, j), load_four(second, (i, j)) + four_totals(a, b, c, d))


@helper
def _add_off_diagonal(tile: Floats, size: int, i: int, offsets: Floats, second: Floats) -> None:
    """Add r d x' of a pair below the diagonal, in register blocks of 2 by 4 and 2 by 2."""
    if i + 1 < len(second):
        second[i + 1, i] += _row_product(offsets[1], tile[i], size)
    for j in range(0, i - 2, 4):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = fill(0.0)
        for at in range(0, size, LANES):
            a, b = load(offsets, (0, at)), load(offsets, (1, at))
            x0, x1 = load(tile, (j, at)), load(tile, (j + 1, at))
            x2, x3 = load(tile, (j + 2, at)), load(tile, (j + 3, at))
            a0, a1, a2, a3 = fma(a, x0, a0), fma(a, x1, a1), fma(a, x2, a2), fma(a, x3, a3)
            b0, b1, b2, b3 = fma(b, x0, b0), fma(b, x1, b1), fma(b, x2, b2), fma(b, x3, b3)
        _add_four(second, i, j, a0, a1, a2, a3)
        _add_four(second, i + 1, j, b0, b1, b2, b3)
    if i % 4:
        c0 = c1 = d0 = d1 = fill_double(0.0)
        for at in range(0, size, DOUBLE):
            c, d = load_double(offsets, (0, at)), load_double(offsets, (1, at))
            y0, y1 = load_double(tile, (i - 2, at)), load_double(tile, (i - 1, at))
            c0, c1, d0, d1 = fma(c, y0, c0), fma(c, y1, c1), fma(d, y0, d0), fma(d, y1, d1)
        second[i, i - 2] += total(c0)
        second[i, i - 1] += total(c1)
        if i + 1 < len(second):
            second[i + 1, i - 2] += total(d0)
            second[i + 1, i - 1] += total(d1)


@helper
def _add_components(
    tile: Floats,
    size: int,
    shares: Floats,
    means: Floats,
    offsets: Floats,
    first: Floats,
    second: Floats,
) -> None:
    n_components, p = means.shape
    is_diagonal, is_tied = second.shape[1] == 1, len(second) < n_components
    for i in range(0, p, 2):
        for k in range(n_components):
            matrix, add = second[0 if is_tied else k], is_tied and k > 0
            for j in range(i, min(i + 2, p)):
                r_d, r_d_x = _weigh_offsets(
                    tile[j], size, means[k, j], shares[k], not is_diagonal, add, offsets[j - i]
                )
                first[k, j] += r_d
                matrix[0 if is_diagonal else j, j] += r_d_x
            if not is_diagonal and (not is_tied or k == n_components - 1):
                _add_off_diagonal(tile, size, i, offsets, matrix)


@helper
def _gather_members(
    tile: Floats, size: int, shares: Floats, most: float, members: Floats, places: Integers
) -> int:
    """Copy the events whose share is not 0, with those shares in the last row.

    Returns their number, rounded up to whole vectors, or -1 if they are over a fraction `most`.
    """
    n_members = 0
    for start in range(0, size, WIDE):
        for event in range(start, start + WIDE):
            places[np.uintp(n_members)] = event  # Unsigned indices need no test of their sign.
            n_members += shares[np.uintp(event)] != 0.0
        if n_members > most * (start + 2 * WIDE):
            return -1
    for j in range(len(members)):
        source = tile[j] if j < len(members) - 1 else shares
        for member in range(n_members):
            members[j, member] = source[np.uintp(places[member])]
    padded = (n_members + WIDE - 1) // WIDE * WIDE
    for member in range(n_members, padded):
        members[-1, member] = 0.0
    return padded


@helper
def add_moments(
    tile: Floats,
    size: int,
    shares: Floats,
    means: Floats,
    offsets: Floats,
    members: Floats,
    places: Integers,
    first: Floats,
    second: Floats,
) -> None:
    """Add a tile's r d to `first`, and the lower triangle or diagonal of r d x' to `second`.

    A component that stands apart has no share in most events, and reads only the others.
    """
    n_components, p = means.shape
    cycles = 0.4 * p + 0.08 * p * (second.shape[1] - 1)  # For one event and one component.
    if len(second) < n_components or cycles < 3:
        _add_components(tile, size, shares, means, offsets, first, second)
        return
    worth_gathering = (cycles - 1.5) / (1.3 * cycles + p)
    for k in range(n_components):
        own = slice(k, k + 1)
        n_members = _gather_members(tile, size, shares[k], worth_gathering, members, places)
        events = (tile, size, shares[own]) if n_members < 0 else (members, n_members, members[-1:])
        if n_members:
            _add_components(*events, means[own], offsets, first[own], second[own])
