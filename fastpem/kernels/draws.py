"""From uniform random numbers to a mixture's events."""

from typing import NamedTuple

import numpy as np
from numba import get_thread_id, prange

from fastpem.arrays import Floats
from fastpem.kernels.compiler.elementary import log, sine_and_cosine
from fastpem.kernels.compiler.jit import helper
from fastpem.kernels.compiler.lanes import LANES, fma, load, load_four, sqrt, store
from fastpem.kernels.compiler.threads import ParallelKernel, signed, threads_for
from fastpem.kernels.layout import scratch_rows

_BLOCK_EVENTS = 1024
_PAIRS = 8  # Uniform numbers pair up with those this far on, whatever the CPU's vectors.


class _Components(NamedTuple):
    """Rows are padded with zeros to whole vectors of four."""

    ends: Floats  # (K - 1,): the cumulative proportions
    means: Floats
    roots: Floats


@helper
def _make_normal(numbers: Floats) -> None:
    """Box and Muller's method, in place."""
    for start in range(0, len(numbers), 2 * _PAIRS):
        for at in range(start, start + _PAIRS, LANES):
            radius = sqrt(-2.0 * log(1.0 - load(numbers, (at,))))
            sine, cosine = sine_and_cosine(load(numbers, (at + _PAIRS,)) - 0.5)
            store(numbers, (at,), radius * sine)
            store(numbers, (at + _PAIRS,), radius * cosine)


@helper
def _draw_block(
    p: int, components: _Components, picks: Floats, block: int, event: Floats, numbers: Floats
) -> None:
    (ends, means, roots), start = components, block * _BLOCK_EVENTS
    _make_normal(numbers[start * p : (start + _BLOCK_EVENTS) * p])
    for row in range(start, min(start + _BLOCK_EVENTS, len(picks))):
        k = 0
        for end in ends:  # No branch to miss.
            k += end <= picks[row]
        matrix, first = min(k, len(roots) - 1), row * p
        if roots.shape[1] == 1:
            for j in range(p):
                numbers[first + j] = means[k, j] + roots[matrix, 0, j] * numbers[first + j]
            continue
        for i in range(0, p, 4):
            values = load_four(means, (k, i))
            for j in range(min(i + 4, p)):
                values = fma(numbers[first + j], load_four(roots, (matrix, j, i)), values)
            store(event, (i,), values)
        for j in range(p):
            numbers[first + j] = event[j]


@ParallelKernel
def _draw(n_threads: int, p: int, components: _Components, picks: Floats, numbers: Floats) -> None:
    n_blocks = 1 + len(picks) // _BLOCK_EVENTS
    n_threads = threads_for(n_threads, n_blocks, 10.0 * len(numbers))
    scratch = scratch_rows(n_threads, np.intp(1), p)
    if n_threads > 1:
        for block in prange(n_blocks):
            _draw_block(p, components, picks, signed(block), scratch[get_thread_id(), 0], numbers)
    else:
        for block in range(n_blocks):
            _draw_block(p, components, picks, block, scratch[0, 0], numbers)


def draw_events(
    proportions: Floats, means: Floats, roots: Floats, n_events: int, rng: np.random.Generator
) -> Floats:
    """`roots` are the covariances' upper Cholesky factors, in the layout of their form."""
    p, ends = means.shape[1], proportions.cumsum() / proportions.sum()
    picks, numbers = rng.random(n_events), rng.random(n_events * p + -n_events * p % (2 * _PAIRS))
    padded = [np.concatenate([a, np.zeros((*a.shape[:-1], -p % 4))], -1) for a in (means, roots)]
    _draw(p, _Components(ends[:-1], *padded), picks, out=(numbers,))
    return numbers[: n_events * p].reshape(n_events, p)
