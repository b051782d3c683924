"""EM steps without Python in between, which would take longer than a small pass does."""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import call_at
from fastpem.kernels.compiler.threads import ThreadedKernel
from fastpem.kernels.em.convergence import Record, review
from fastpem.kernels.em.matrices import matrix_cycles, raise_to_floors
from fastpem.kernels.em.passes import ALL_ROWS, event_cycles, sweep
from fastpem.kernels.layout import ABSENT

_BURST_CYCLES = 2e8  # Ctrl-C and the progress bar wait for a burst.

_sweep, _review, _raise_to_floors = sweep.compiled, review.compiled, raise_to_floors.compiled


def parts() -> tuple[int, int, int]:
    """The `addresses` for a burst. One is 0 until its kernel has run."""
    return sweep.address, review.address, raise_to_floors.address


@ThreadedKernel
def burst(
    n_threads: int,
    addresses: tuple[int, int, int],
    n_steps: int,
    max_iter: int,
    tol: float,
    rival: float,
    values: Floats,
    columns: Integers,
    centre: Floats,
    scale: Floats,
    weights: Floats,
    log_background: Floats,
    floors: Floats,
    fits: Integers,
    proportions: Floats,
    means: Floats,
    covariances: Floats,
    record: Record,
) -> tuple[int, Integers, Floats, Floats, Floats]:
    """Up to `n_steps` unpenalised steps. Returns their number, and then what `review` does."""
    events = values, columns, centre, scale, weights, log_background
    no_scores = np.empty(0), np.empty((0, 0)), np.empty(0, dtype=np.intp)
    per_event = event_cycles(means.shape[1], *covariances.shape[1:])
    cycles = len(fits) * len(values) * per_event + 2 * matrix_cycles(covariances)
    n_done = 0
    while n_done < min(n_steps, _BURST_CYCLES / cycles) and len(fits):
        trials = proportions, means, covariances
        to_sweep = (n_threads, True, ALL_ROWS, *events, *trials, *no_scores)
        sums = call_at(addresses[0], _sweep, to_sweep)
        to_review = max_iter, tol, rival, fits, *trials, *sums, ABSENT, record
        aims = call_at(addresses[1], _review, to_review)
        call_at(addresses[2], _raise_to_floors, (n_threads, floors, aims[3]))
        fits, proportions, means, covariances = aims
        n_done += 1
    return n_done, fits, proportions, means, covariances
