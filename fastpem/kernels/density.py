"""From a tile of events to log-densities and responsibilities.

A tile holds one variable in each row, so that events are the vector lanes. Each component whitens
the events itself: unlike a polynomial in x, that keeps its digits for a narrow, distant component.
"""

from fastpem.arrays import Floats, Integers
from fastpem.kernels.elementary import exp, log
from fastpem.kernels.jit import helper, inlined
from fastpem.kernels.lanes import (
    WIDE,
    Vector,
    fill_wide,
    fma,
    load_wide,
    store,
    where_greater,
)


@helper
def load_tile(
    values: Floats, columns: Integers, centre: Floats, scale: Floats, tile: Floats
) -> int:
    """Transpose and standardise events. Returns their number, rounded up to whole vectors."""
    n_events = len(values)
    size = (n_events + WIDE - 1) // WIDE * WIDE
    for j in range(len(columns)):
        column, origin, factor = values[:, columns[j]], centre[j], 1.0 / scale[j]
        for event in range(n_events):
            tile[j, event] = column[event]
        for event in range(n_events, size):
            tile[j, event] = origin
        for at in range(0, size, WIDE):
            store(tile, (j, at), (load_wide(tile, (j, at)) - origin) * factor)
    return size


@helper
def load_row(source: Floats, sign: float, n_events: int, size: int, row: Floats) -> None:
    """Fill a row with one signed number per event (1 if `source` is empty), and pad it with 0."""
    if len(source):
        for event in range(n_events):
            row[event] = sign * source[event]
    else:
        for event in range(n_events):
            row[event] = sign
    for event in range(n_events, size):
        row[event] = 0.0


@helper
def copy_row(row: Floats, out: Floats) -> None:
    for event in range(len(out)):
        out[event] = row[event]


@inlined
def _whiten_two_rows(
    tile: Floats, at: int, whitener: Floats, i: int, upper: Vector, lower: Vector
) -> tuple[Vector, Vector]:
    """Add rows i and i + 1 of a lower triangular matrix, times the events, to two vectors."""
    for j in range(i + 2):
        x = load_wide(tile, (j, at))
        upper = fma(whitener[i, j], x, upper)
        lower = fma(whitener[i + 1, j], x, lower)
    return upper, lower


@helper
def _full_half_distances(
    tile: Floats, size: int, whitener: Floats, shift: Floats, out: Floats
) -> None:
    for at in range(0, size, WIDE):
        distance = fill_wide(0.0)
        for pair in range(len(shift) // 2):
            i = 2 * pair
            upper, lower = _whiten_two_rows(
                tile, at, whitener, i, fill_wide(shift[i]), fill_wide(shift[i + 1])
            )
            distance = fma(upper, upper, fma(lower, lower, distance))
        store(out, (at,), distance)


@helper
def _diagonal_half_distances(
    tile: Floats, size: int, factors: Floats, shift: Floats, out: Floats
) -> None:
    for at in range(0, size, WIDE):
        distance = fill_wide(0.0)
        for j in range(len(shift)):
            z = fma(load_wide(tile, (j, at)), factors[j], shift[j])
            distance = fma(z, z, distance)
        store(out, (at,), distance)


@helper
def half_distances(
    tile: Floats, size: int, whiteners: Floats, shifts: Floats, whitened: Floats, out: Floats
) -> None:
    """Half of each event's squared Mahalanobis distance from each component, in `out`'s rows."""
    n_components, padded = shifts.shape
    if whiteners.shape[1] == 1:
        for k in range(n_components):
            _diagonal_half_distances(tile, size, whiteners[k, 0], shifts[k], out[k])
    elif len(whiteners) == n_components:
        for k in range(n_components):
            _full_half_distances(tile, size, whiteners[k], shifts[k], out[k])
    else:  # Tied: whiten once, and the components are spheres.
        zero = fill_wide(0.0)
        for at in range(0, size, WIDE):
            for pair in range(padded // 2):
                upper, lower = _whiten_two_rows(tile, at, whiteners[0], 2 * pair, zero, zero)
                store(whitened, (2 * pair, at), upper)
                store(whitened, (2 * pair + 1, at), lower)
        for k in range(n_components):
            for at in range(0, size, WIDE):
                distance = zero
                for j in range(padded):
                    z = load_wide(whitened, (j, at)) + shifts[k, j]
                    distance = fma(z, z, distance)
                store(out, (k, at), distance)


@helper
def share_out(
    terms: Floats, size: int, log_heights: Floats, weights: Floats, log_density: Floats
) -> None:
    """Turn `terms` from half distances into weighted responsibilities, and write the log-density.

    `log_heights` holds the log of each component's proportion times its density at its mean.
    """
    n_terms = len(log_heights)
    for at in range(0, size, WIDE):
        largest = log_heights[0] - load_wide(terms, (0, at))
        for k in range(1, n_terms):
            term = log_heights[k] - load_wide(terms, (k, at))
            largest = where_greater(term, largest, term, largest)
        store(log_density, (at,), largest)
    # Short loops, one after another, let the CPU overlap the long chains of exp and log.
    for k in range(n_terms):
        for at in range(0, size, WIDE):
            term = log_heights[k] - load_wide(terms, (k, at))
            store(terms, (k, at), exp(term - load_wide(log_density, (at,))))
    for at in range(0, size, WIDE):
        density = load_wide(terms, (0, at))
        for k in range(1, n_terms):
            density += load_wide(terms, (k, at))
        factor = load_wide(weights, (at,)) / density
        for k in range(n_terms):
            store(terms, (k, at), load_wide(terms, (k, at)) * factor)
        store(log_density, (at,), load_wide(log_density, (at,)) + log(density))
