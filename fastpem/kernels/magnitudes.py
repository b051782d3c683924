"""How far from 0 the events reach in each variable, in one read of them."""

import numpy as np
from numba import get_thread_id, prange

from fastpem.arrays import Floats
from fastpem.kernels.compiler.jit import helper
from fastpem.kernels.compiler.lanes import (
    LINE,
    WIDE,
    fill_wide,
    fma,
    load_wide,
    store,
    where_greater,
)
from fastpem.kernels.compiler.threads import ParallelKernel, signed, threads_for
from fastpem.kernels.compiler.tuning import optimise_for_size
from fastpem.kernels.em.tiles import load_events
from fastpem.kernels.layout import Events, scratch_rows

_N_BLOCKS = 16
_TILE_VALUES = 2048


@helper
def _block_squares(events: Events, block: int, tile: Floats, squares: Floats) -> None:
    n_blocks, n_events, length = len(squares), len(events.values), tile.shape[1] - LINE
    end = (block + 1) * n_events // n_blocks
    for start in range(block * n_events // n_blocks, end, length):
        size = load_events(events, start, min(start + length, end), tile)
        for j in range(len(tile)):
            largest, flaws = load_wide(squares, (block, j, 0)), fill_wide(0.0)
            for at in range(0, size, WIDE):
                x = load_wide(tile, (j, at))
                square, flaws = x * x, fma(x, 0.0, flaws)
                largest = where_greater(square, largest, square, largest)
            store(squares, (block, j, 0), largest + flaws)


@ParallelKernel
def _largest_squares(n_threads: int, events: Events, out: Floats) -> None:
    optimise_for_size()
    n_events, p = len(events.values), len(events.columns)
    n_blocks = min(_N_BLOCKS, 1 + n_events * p // 2**16)
    n_blocks += n_blocks % 2 * (n_blocks > 1)  # An even number suits two threads.
    squares = np.zeros((n_blocks, p + 1, WIDE))  # The gap keeps cores off each other's lines.
    n_threads = threads_for(n_threads, n_blocks, float(n_events * p))
    tiles = scratch_rows(n_threads, p, max(4, _TILE_VALUES // WIDE // p) * WIDE)
    if n_threads > 1:
        for block in prange(n_blocks):
            _block_squares(events, signed(block), tiles[get_thread_id()], squares)
    else:
        for block in range(n_blocks):
            _block_squares(events, block, tiles[0], squares)
    for block in range(n_blocks):
        for j in range(p):
            for square in squares[block, j]:
                out[j] = np.maximum(out[j], square)  # Unlike `max`, this keeps a NaN.


def largest_squares(events: Events) -> Floats:
    """Of each standardised variable, or NaN if it has a value that is not finite."""
    result = np.zeros(len(events.columns))
    _largest_squares(events, out=(result,))
    return result
