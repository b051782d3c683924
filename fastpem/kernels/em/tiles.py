"""From rows of events to a tile: one standardised variable in each row, and events as lanes."""

from typing import NamedTuple

from fastpem.arrays import Floats
from fastpem.kernels.compiler import lanes
from fastpem.kernels.compiler.jit import allocating, helper, inlined
from fastpem.kernels.compiler.lanes import LINE, WIDE, prefetch, store
from fastpem.kernels.layout import Events, scratch_rows

TILE_EVENTS = 384  # Long rows spread the cost of summing lanes, which matters more than the cache.
_LOOK_AHEAD = 256  # Numbers. The CPU does not foresee reads down a column.


class Tile(NamedTuple):
    """A thread's scratch rows, with an event in each column. The passes take variables in pairs."""

    values: Floats  # The standardised variables, and a row of zeros if their number is odd.
    terms: Floats  # A row for each component, and one for a frozen background if there is one.
    weights: Floats
    largest: Floats  # The log of each event's largest term.
    sums: Floats  # Of each event's terms, over its largest.
    offsets: Floats  # Two rows for the moments.
    spare: Floats  # Two more rows than `values`, for whitened or gathered events.


@allocating
def scratch_for_tiles(n_threads: int, n_events: int, n_components: int, p: int) -> Floats:
    length = min(TILE_EVENTS, (n_events // WIDE + 1) * WIDE)
    return scratch_rows(n_threads, 2 * (p + p % 2) + n_components + 8, length)


@inlined
def tile_in(scratch: Floats, events: Events, n_components: int) -> Tile:
    p, n_terms = len(events.columns), n_components + (len(events.log_background) > 0)
    values, rest = scratch[: p + p % 2], scratch[p + p % 2 :]
    if p % 2:
        values[p].fill(0.0)
    terms, rest = rest[:n_terms], rest[n_components + 1 :]
    return Tile(values, terms, rest[0], rest[1], rest[2], rest[3:5], rest[5:])


@helper
def load_events(events: Events, start: int, stop: int, tile: Floats) -> int:
    """Transpose and standardise events. Returns their number, rounded up to whole vectors."""
    values, columns, centre = events.values[start:stop], events.columns, events.centre
    n_events, p = len(values), len(columns)
    inverses = tile[:, -1]  # Of the scales, kept in the padding of the rows.
    whole, size = n_events // WIDE * WIDE, (n_events + WIDE - 1) // WIDE * WIDE
    n_pairs = 0  # Of leading variables that are neighbours in memory.
    for j in range(p):
        inverses[j] = 1.0 / events.scale[j]
        n_pairs += j == 2 * n_pairs + 1 and columns[j] == columns[j - 1] + 1
        for event in range(whole, size):
            x = values[event, columns[j]] if event < n_events else centre[j]
            tile[j, event] = (x - centre[j]) * inverses[j]
    if values.shape[1] == p == 1:
        for at in range(0, whole, WIDE):
            store(tile, (0, at), (lanes.load_wide(values, (at, 0)) - centre[0]) * inverses[0])
        return size
    for at in range(0, whole if n_pairs else 0, LINE):
        for pair in range(n_pairs):
            j = 2 * pair
            x, y = lanes.load_two_columns(values, (at, columns[j]))
            store(tile, (j, at), (x - centre[j]) * inverses[j])
            store(tile, (j + 1, at), (y - centre[j + 1]) * inverses[j + 1])
            prefetch(values, (at + WIDE, _LOOK_AHEAD + LINE * j))
            prefetch(values, (at + WIDE, _LOOK_AHEAD + LINE * (j + 1)))
    for j in range(2 * n_pairs, p):
        column, origin, inverse = columns[j], centre[j], inverses[j]
        for at in range(0, whole, LINE):
            (x,) = lanes.load_column(values, (at, column))
            store(tile, (j, at), (x - origin) * inverse)
    return size


@helper
def load_weights(events: Events, start: int, stop: int, size: int, tile: Tile) -> None:
    """The columns that only round the tile up to whole vectors get a weight of 0."""
    weights = events.weights[start:stop]
    for event in range(stop - start):
        tile.weights[event] = weights[event] if len(weights) else 1.0
    tile.weights[stop - start : size].fill(0.0)
