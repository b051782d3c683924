"""From a tile's responsibilities to sufficient statistics.

With r a responsibility and d = x - mean, the sums are of r d and r d x'. Centring one factor is
enough to keep the digits of a narrow, distant component, and the other needs no preparation.
Variables go in pairs, i and i + 1, whose r d are the two rows of `offsets`.
"""

from collections.abc import Callable

import numpy as np

from fastpem.arrays import Floats
from fastpem.kernels.compiler import lanes
from fastpem.kernels.compiler.jit import helper, inlined
from fastpem.kernels.compiler.lanes import LANES, WIDE, Vector, fma, load, load_double, store, total
from fastpem.kernels.em.tiles import Tile

_GLANCE = 64  # Events, which show whether a component stands apart.


def _pair_summer(keeps: bool, adds: bool) -> Callable[..., tuple[Vector, float]]:
    """Compile a loop that `keeps` r d in `offsets` or not, and `adds` it to what is there or not.

    With branches in one loop, LLVM would hold so many vectors that they spill from the registers.
    """

    @inlined
    def sum_pair(
        values: Floats, size: int, i: int, means: Floats, responsibilities: Floats, offsets: Floats
    ) -> tuple[Vector, float]:
        """The sums of a and b, the pair's r d, and of a x and b y; and that of b x."""
        mean_x, mean_y = means[i], means[min(i + 1, len(means) - 1)]
        a_sum = b_sum = lanes.fill(0.0)
        a_x = b_y = b_x = lanes.fill_double(0.0)
        for at in range(0, size, lanes.DOUBLE):
            r, x = load_double(responsibilities, (at,)), load_double(values, (i, at))
            a = (x - mean_x) * r
            a_sum, a_x = a_sum + lanes.folded(a), fma(a, x, a_x)
            if keeps:
                store(offsets, (0, at), a + load_double(offsets, (0, at)) if adds else a)
            y = load_double(values, (i + 1, at))
            b = (y - mean_y) * r
            b_sum, b_y = b_sum + lanes.folded(b), fma(b, y, b_y)
            if keeps:
                b_x = fma(b, x, b_x)
                store(offsets, (1, at), b + load_double(offsets, (1, at)) if adds else b)
        return lanes.four_totals(a_sum, b_sum, a_x, b_y), total(b_x)

    return sum_pair


_sum_diagonal_pair = _pair_summer(keeps=False, adds=False)
_sum_pair = _pair_summer(keeps=True, adds=False)
_sum_further_tied_pair = _pair_summer(keeps=True, adds=True)


@inlined
def _add_four(second: Floats, i: int, j: int, a: Vector, b: Vector, c: Vector, d: Vector) -> None:
    if i < len(second):
        store(second, (i, j), lanes.load_four(second, (i, j)) + lanes.four_totals(a, b, c, d))


@helper
def _add_off_diagonal(values: Floats, size: int, i: int, offsets: Floats, second: Floats) -> None:
    """Add r d x' of a pair below the diagonal, in register blocks of 2 by 4 and 2 by 2."""
    for j in range(0, i - 2, 4):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = lanes.fill(0.0)
        for at in range(0, size, LANES):
            a, b = load(offsets, (0, at)), load(offsets, (1, at))
            x0, x1 = load(values, (j, at)), load(values, (j + 1, at))
            x2, x3 = load(values, (j + 2, at)), load(values, (j + 3, at))
            a0, a1, a2, a3 = fma(a, x0, a0), fma(a, x1, a1), fma(a, x2, a2), fma(a, x3, a3)
            b0, b1, b2, b3 = fma(b, x0, b0), fma(b, x1, b1), fma(b, x2, b2), fma(b, x3, b3)
        _add_four(second, i, j, a0, a1, a2, a3)
        _add_four(second, i + 1, j, b0, b1, b2, b3)
    if i % 4:
        c0 = c1 = d0 = d1 = lanes.fill_double(0.0)
        for at in range(0, size, lanes.DOUBLE):
            c, d = load_double(offsets, (0, at)), load_double(offsets, (1, at))
            y0, y1 = load_double(values, (i - 2, at)), load_double(values, (i - 1, at))
            c0, c1, d0, d1 = fma(c, y0, c0), fma(c, y1, c1), fma(d, y0, d0), fma(d, y1, d1)
        second[i, i - 2] += total(c0)
        second[i, i - 1] += total(c1)
        if i + 1 < len(second):
            second[i + 1, i - 2] += total(d0)
            second[i + 1, i - 1] += total(d1)


@helper
def _add_components(
    values: Floats,
    size: int,
    responsibilities: Floats,
    means: Floats,
    offsets: Floats,
    first: Floats,
    second: Floats,
) -> None:
    n_components, p = means.shape
    is_diagonal, is_tied = second.shape[1] == 1, len(second) < n_components
    for pair in range((p + 1) // 2):
        i = 2 * pair
        for k in range(n_components):
            matrix = second[0 if is_tied else k]
            inputs = values, size, i, means[k], responsibilities[k]
            if is_diagonal:
                sums, across = _sum_diagonal_pair(*inputs, offsets)
            elif is_tied and k > 0:
                sums, across = _sum_further_tied_pair(*inputs, offsets)
            else:
                sums, across = _sum_pair(*inputs, offsets)
            first[k, i] += lanes.lane(sums, 0)
            matrix[0 if is_diagonal else i, i] += lanes.lane(sums, 2)
            if i + 1 < p:
                first[k, i + 1] += lanes.lane(sums, 1)
                matrix[0 if is_diagonal else i + 1, i + 1] += lanes.lane(sums, 3)
                if not is_diagonal:
                    matrix[i + 1, i] += across
            if i and not is_diagonal and (not is_tied or k == n_components - 1):
                _add_off_diagonal(values, size, i, offsets, matrix)


@inlined
def _fraction_of_members(responsibilities: Floats, size: int) -> float:
    n_members, size = lanes.fill_wide(0.0), min(size, _GLANCE)
    for at in range(0, size, WIDE):
        r = lanes.load_wide(responsibilities, (at,))
        n_members += lanes.where_greater(r * r, 0.0, 1.0, 0.0)
    return total(n_members) / size


@helper
def _gather_members(tile: Tile, size: int, k: int) -> int:
    """Copy a component's responsibilities that are not 0, and below them their events, to `spare`.

    Returns their number, rounded up to whole vectors.
    """
    responsibilities, places, n_members = tile.terms[k], tile.spare[-1].view(np.int64), 0
    for event in range(size):
        places[np.uintp(n_members)] = event  # Unsigned indices need no test of their sign.
        n_members += responsibilities[event] != 0.0
    padded = (n_members + WIDE - 1) // WIDE * WIDE
    for j in range(len(tile.values) + 1):
        source, target = (tile.values[j - 1] if j else responsibilities), tile.spare[j]
        for member in range(n_members):
            target[member] = source[np.uintp(places[member])]
        target[n_members:padded].fill(0.0)
    return padded


@helper
def add_moments(tile: Tile, size: int, means: Floats, first: Floats, second: Floats) -> None:
    """Add a tile's r d to `first`, and the lower triangle or diagonal of r d x' to `second`.

    A component that stands apart is responsible for few events, its members, and reads only those.
    """
    n_components, p = means.shape
    # Gathering the members pays once each event has many sums, and the members are few enough.
    cost = 0.4 * p + 0.08 * p * (second.shape[1] - 1)
    may_gather, few = cost > 3 and len(second) == n_components, (cost - 1.5) / (1.3 * cost + p)
    start = 0
    for k in range(n_components + 1):
        is_last = k == n_components
        if is_last or (may_gather and _fraction_of_members(tile.terms[k], size) < few):
            run = slice(start, k)
            events = tile.values, size, tile.terms[run]
            _add_components(*events, means[run], tile.offsets, first[run], second[run])
            if not is_last:
                own, start = slice(k, k + 1), k + 1
                members = tile.spare[1:], _gather_members(tile, size, k), tile.spare[:1]
                _add_components(*members, means[own], tile.offsets, first[own], second[own])
