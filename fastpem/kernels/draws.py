"""From standard random numbers to a mixture's events."""

from fastpem.arrays import Floats
from fastpem.kernels.jit import helper
from fastpem.kernels.threads import Queue, ThreadedKernel, spread

_BLOCK_EVENTS = 4096


@helper
def _draw_share(
    queue: Queue, ends: Floats, means: Floats, factors: Floats, uniforms: Floats, events: Floats
) -> None:
    n_matrices, n_rows, p = factors.shape
    for block in queue:
        start = block * _BLOCK_EVENTS
        for row in range(start, min(start + _BLOCK_EVENTS, len(events))):
            k = 0
            for end in ends[:-1]:  # No branch to miss.
                k += end <= uniforms[row]
            event, mean, factor = events[row], means[k], factors[min(k, n_matrices - 1)]
            if n_rows == 1:
                for j in range(p):
                    event[j] = mean[j] + factor[0, j] * event[j]
                continue
            for j in range(p - 1, -1, -1):  # From the last, so that each normal is still there.
                normal, event[j] = event[j], mean[j]
                later, column = event[j:], factor[j, j:]
                for i in range(p - j):
                    later[i] += normal * column[i]


@ThreadedKernel
def shape_events(
    n_threads: int, ends: Floats, means: Floats, factors: Floats, uniforms: Floats, events: Floats
) -> None:
    """Turn standard normal `events` into a mixture's, in place.

    `ends` are the cumulative proportions, and `factors` the upper Cholesky factors of the
    covariances, or their roots if they are diagonal.
    """
    cycles = len(events) * (len(ends) + factors[0].size)
    arguments = ends, means, factors, uniforms, events
    spread(_draw_share, n_threads, 1 + len(events) // _BLOCK_EVENTS, cycles, arguments)
