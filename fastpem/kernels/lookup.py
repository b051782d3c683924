"""Binary search without branches, which NumPy's would mispredict."""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import cold
from fastpem.kernels.compiler.threads import Queue, ThreadedKernel, spread

_BLOCK = 256


@cold  # Tuned for speed, LLVM would bring the branch back, or use slow gathers.
def _count_share(queue: Queue, edges: Floats, values: Floats, counts: Integers) -> None:
    for block in queue:
        own = slice(block * _BLOCK, (block + 1) * _BLOCK)
        some, found, n_open = values[own], counts[own], len(edges)
        while n_open:  # A whole block takes each step, so that the CPU overlaps its searches.
            step = (n_open + 1) // 2
            for at in range(len(some)):
                found[at] += step * (edges[np.uintp(found[at] + step - 1)] <= some[at])
            n_open -= step


@ThreadedKernel
def _count(n_threads: int, edges: Floats, values: Floats, counts: Integers) -> None:
    n_blocks = 1 + len(values) // _BLOCK
    spread(_count_share, n_threads, n_blocks, 10.0 * len(values), (edges, values, counts))


def count_up_to(edges: Floats, values: Floats) -> Integers:
    """How many of the sorted `edges` are at most each value. For NaN, none."""
    counts = np.zeros(values.shape, dtype=np.intp)
    _count(edges, values.ravel(), out=(counts.reshape(-1),))
    return counts
