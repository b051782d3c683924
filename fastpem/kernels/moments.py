"""From a tile's responsibilities to sufficient statistics.

With r a responsibility and d = x - mean, the sums are of r, r d and r d x'. Centring one factor
is enough to keep the digits of a narrow, distant component, and the other needs no preparation.
"""

from fastpem.arrays import Floats
from fastpem.kernels.jit import helper, inlined
from fastpem.kernels.lanes import (
    LANES,
    WIDE,
    fill,
    fill_wide,
    fma,
    four_totals,
    load,
    load_four,
    load_wide,
    store,
    total,
)


@inlined
def row_sum(row: Floats, size: int) -> float:
    value = fill_wide(0.0)
    for at in range(0, size, WIDE):
        value += load_wide(row, (at,))
    return total(value)


@inlined
def row_product(first: Floats, second: Floats, size: int) -> float:
    value = fill_wide(0.0)
    for at in range(0, size, WIDE):
        value = fma(load_wide(first, (at,)), load_wide(second, (at,)), value)
    return total(value)


@inlined
def _weigh_offsets(
    x: Floats, size: int, mean: float, responsibilities: Floats, offsets: Floats, add: bool
) -> float:
    """Write r d of one variable to `offsets`, or add it to them. Returns its sum."""
    value = fill_wide(0.0)
    for at in range(0, size, WIDE):
        offset = (load_wide(x, (at,)) - mean) * load_wide(responsibilities, (at,))
        value += offset
        store(offsets, (at,), offset + load_wide(offsets, (at,)) if add else offset)
    return total(value)


@helper
def _add_two_rows(tile: Floats, size: int, offsets: Floats, i: int, second: Floats) -> None:
    """Add rows i and i + 1 of r d x' up to the diagonal, in register blocks of 2 by 4."""
    for j in range(0, i + 2, 4):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = fill(0.0)
        for at in range(0, size, LANES):
            a, b = load(offsets, (0, at)), load(offsets, (1, at))
            x0, x1 = load(tile, (j, at)), load(tile, (j + 1, at))
            x2, x3 = load(tile, (j + 2, at)), load(tile, (j + 3, at))
            a0, a1, a2, a3 = fma(a, x0, a0), fma(a, x1, a1), fma(a, x2, a2), fma(a, x3, a3)
            b0, b1, b2, b3 = fma(b, x0, b0), fma(b, x1, b1), fma(b, x2, b2), fma(b, x3, b3)
        store(second, (i, j), load_four(second, (i, j)) + four_totals(a0, a1, a2, a3))
        store(second, (i + 1, j), load_four(second, (i + 1, j)) + four_totals(b0, b1, b2, b3))


@helper
def add_moments(
    tile: Floats,
    size: int,
    responsibilities: Floats,
    means: Floats,
    offsets: Floats,
    first: Floats,
    second: Floats,
) -> None:
    """Add a tile's r d to `first`, and the lower triangle or diagonal of r d x' to `second`."""
    n_components, p = means.shape
    diagonal = second.shape[1] == 1
    tied = len(second) < n_components
    for i in range(0, p, 2):
        for k in range(n_components):
            for j in range(i, min(i + 2, p)):
                row = offsets[j - i]
                first[k, j] += _weigh_offsets(
                    tile[j], size, means[k, j], responsibilities[k], row, tied and k > 0
                )
                if diagonal:
                    second[k, 0, j] += row_product(row, tile[j], size)
            if not diagonal and (not tied or k == n_components - 1):
                _add_two_rows(tile, size, offsets, i, second[0 if tied else k])
