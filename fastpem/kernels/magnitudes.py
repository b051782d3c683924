"""How far from 0 the events reach in each variable, in one read of them."""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import cold_allocating
from fastpem.kernels.compiler.lanes import WIDE, fill_wide, fma, load_wide, store, where_greater
from fastpem.kernels.compiler.threads import Queue, ThreadedKernel, spread
from fastpem.kernels.em.tiles import load_tile
from fastpem.kernels.layout import Events, aligned_rows

_N_BLOCKS = 16
_TILE_VALUES = 2048


@cold_allocating
def _magnitudes_share(
    queue: Queue, values: Floats, columns: Integers, centre: Floats, scale: Floats, reach: Floats
) -> None:
    n_blocks, n_events = len(reach), len(values)
    length = max(4, _TILE_VALUES // WIDE // len(columns)) * WIDE
    tile, own = aligned_rows(len(columns), length), np.zeros((len(columns), WIDE))
    for block in queue:
        end = (block + 1) * n_events // n_blocks
        for start in range(block * n_events // n_blocks, end, length):
            rows = values[start : min(start + length, end)]
            size = load_tile(rows, columns, centre, scale, tile)
            for j in range(len(columns)):
                largest, flaws = load_wide(own, (j, 0)), fill_wide(0.0)
                for at in range(0, size, WIDE):
                    x = load_wide(tile, (j, at))
                    square, flaws = x * x, fma(x, 0.0, flaws)
                    largest = where_greater(square, largest, square, largest)
                store(own, (j, 0), largest + flaws)
        for j in range(len(columns)):  # Only now, as other cores write to these cache lines.
            store(reach, (block, j, 0), load_wide(own, (j, 0)))
            store(own, (j, 0), fill_wide(0.0))


@ThreadedKernel
def _magnitudes(
    n_threads: int, values: Floats, columns: Integers, centre: Floats, scale: Floats
) -> Floats:
    n_values = len(values) * len(columns)
    reach = np.zeros((min(_N_BLOCKS, 1 + n_values // 2**16), len(columns), WIDE))
    arguments = values, columns, centre, scale, reach
    spread(_magnitudes_share, n_threads, len(reach), n_values, arguments)
    return reach


def largest_squares(events: Events) -> Floats:
    """Of each standardised variable, or NaN if it has a value that is not finite."""
    return _magnitudes(*events[:4]).max(axis=(0, 2))
