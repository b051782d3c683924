"""Binary search without branches, which NumPy's would mispredict."""

import numpy as np
from numba import prange

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import helper
from fastpem.kernels.compiler.threads import ParallelKernel, signed, threads_for
from fastpem.kernels.compiler.tuning import optimise_for_size

_BLOCK = 256


@helper
def _count_block(edges: Floats, values: Floats, block: int, counts: Integers) -> None:
    optimise_for_size()  # Otherwise LLVM would bring the branch back, or use slow gathers.
    own = slice(block * _BLOCK, (block + 1) * _BLOCK)
    some, found, n_open = values[own], counts[own], len(edges)
    while n_open:  # A whole block takes each step, so that the CPU overlaps its searches.
        step = (n_open + 1) // 2
        for at in range(len(some)):
            found[at] += step * (edges[np.uintp(found[at] + step - 1)] <= some[at])
        n_open -= step


@ParallelKernel
def _count(n_threads: int, edges: Floats, values: Floats, counts: Integers) -> None:
    n_blocks = 1 + len(values) // _BLOCK
    if threads_for(n_threads, n_blocks, 10.0 * len(values)) > 1:
        for block in prange(n_blocks):
            _count_block(edges, values, signed(block), counts)
    else:
        for block in range(n_blocks):
            _count_block(edges, values, block, counts)


def count_up_to(edges: Floats, values: Floats) -> Integers:
    """How many of the sorted `edges` are at most each value. For NaN, none."""
    counts = np.zeros(values.shape, dtype=np.intp)
    _count(edges, values.ravel(), out=(counts.reshape(-1),))
    return counts
