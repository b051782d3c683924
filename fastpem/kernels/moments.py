"""From a tile's responsibilities to sufficient statistics.

With r a responsibility and d = x - mean, the sums are of r d and r d x'. Centring one factor is
enough to keep the digits of a narrow, distant component, and the other needs no preparation.
Variables go in pairs, i and i + 1, whose r d are the two rows of `offsets`.
"""

from fastpem.arrays import Floats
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
def row_product(first: Floats, second: Floats, size: int) -> float:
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
        second[i + 1, i] += row_product(offsets[1], tile[i], size)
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
def add_moments(
    tile: Floats,
    size: int,
    shares: Floats,
    means: Floats,
    offsets: Floats,
    first: Floats,
    second: Floats,
) -> None:
    """Add a tile's r d to `first`, and the lower triangle or diagonal of r d x' to `second`."""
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
