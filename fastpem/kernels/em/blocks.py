"""How a pass cuts each fit's rows into blocks, which are the tasks of its threads.

The cuts follow from the number of rows and the model's shape alone, and the blocks' sums are added
in order. So a result depends neither on the threads nor on the other fits of a batch.
"""

import math

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import allocating, helper
from fastpem.kernels.compiler.threads import threads_for
from fastpem.kernels.compiler.tuning import optimise_for_size
from fastpem.kernels.em.tiles import TILE_EVENTS, scratch_for_tiles
from fastpem.kernels.layout import Events, Parameters

ALL_ROWS = np.empty((0, 2), dtype=np.int64)  # In place of a range of rows for each fit.

_LEAST_BLOCK_SIZE = 2**14  # In events times components times variables.
_MOST_BLOCKS = 256
_MOST_PARTIAL_SUMS = 2**20  # Of one fit: 8 MB.


@helper
def pass_work(n_events: int, parameters: Parameters) -> float:
    """Roughly the operations of a pass. No result depends on this number."""
    n_fits, n_components, p = parameters.means.shape
    return n_events * (n_components * (12 + p) + parameters.covariances.size / max(n_fits, 1) / 4)


@helper
def _count_blocks(n_events: int, parameters: Parameters) -> int:
    _, n_components, p = parameters.means.shape
    n_entries = parameters.covariances[0].size
    n_possible = n_events / max(TILE_EVENTS, _LEAST_BLOCK_SIZE // (n_components * p))
    # Each block's sums travel between cores, so a longer range has longer blocks too.
    n_pairs = int(min(n_possible / 2, math.sqrt(n_possible)))  # An even number suits two threads.
    return max(1, min(2 * n_pairs, _MOST_BLOCKS, max(8, _MOST_PARTIAL_SUMS // n_entries)))


@allocating
def plan_pass(
    n_threads: int, events: Events, parameters: Parameters, ranges: Integers
) -> tuple[Integers, Floats]:
    """The blocks (fit, first row, end row), and scratch space for each thread that is to run."""
    optimise_for_size()
    n_fits, n_components, p = parameters.means.shape
    n_blocks = n_events = longest = 0
    for fit in range(n_fits):
        length = ranges[fit, 1] - ranges[fit, 0] if len(ranges) else len(events.values)
        n_blocks += _count_blocks(length, parameters)
        n_events, longest = n_events + length, max(longest, length)
    blocks, block = np.empty((n_blocks, 3), dtype=np.int64), 0
    for fit in range(n_fits):
        start, end = (ranges[fit, 0], ranges[fit, 1]) if len(ranges) else (0, len(events.values))
        n_tiles, n_cuts = -((start - end) // TILE_EVENTS), _count_blocks(end - start, parameters)
        for cut in range(n_cuts):
            blocks[block, 0], blocks[block, 1] = fit, start + cut * n_tiles // n_cuts * TILE_EVENTS
            blocks[block, 2] = min(end, start + (cut + 1) * n_tiles // n_cuts * TILE_EVENTS)
            block += 1
    n_threads = threads_for(n_threads, n_blocks, pass_work(n_events, parameters))
    return blocks, scratch_for_tiles(n_threads, longest, n_components, p)
