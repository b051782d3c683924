"""Histograms of events whose cells are known."""

import numpy as np
from numba import prange

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import helper
from fastpem.kernels.compiler.threads import ParallelKernel, threads_for


@helper
def _fill(cells: Integers, pair: Integers, weights: Floats, out: Floats) -> None:
    rows, columns, is_line = cells[pair[0]], cells[pair[1]], out.shape[1] == 1
    for event in range(len(rows)):
        column = np.uintp(0) if is_line else np.uintp(columns[event])
        out[rows[event], column] += weights[event] if len(weights) else 1.0


@ParallelKernel
def _fill_all(
    n_threads: int, cells: Integers, pairs: Integers, weights: Floats, out: Floats
) -> None:
    if threads_for(n_threads, len(pairs), 2.0 * len(pairs) * cells.shape[1]) > 1:
        for pair in prange(len(pairs)):
            _fill(cells, pairs[pair], weights, out[pair])
    else:
        for pair in range(len(pairs)):
            _fill(cells, pairs[pair], weights, out[pair])


def pair_histograms(
    cells: Integers, pairs: Integers, weights: Floats, shape: tuple[int, int]
) -> Floats:
    """From `cells` (p, events) of one byte each. Events with empty `weights` weigh 1.

    A `shape` with one column leaves out the second variable of each pair.
    """
    out = np.zeros((len(pairs), *shape))
    _fill_all(cells, pairs, weights, out=(out,))
    return out
