"""The convergence test of EM, on a fit's `history`: its objective after each pass so far."""

import math
from typing import NamedTuple

from fastpem.arrays import Floats
from fastpem.kernels.compiler.jit import helper

TOLERANCE = 0.01  # In total log-likelihood, where one standard error is worth 0.5.
MOST_PASSES = 2000

_SHORTEST_WINDOW = 5
_ROUNDING = 1e-13


class Stopping(NamedTuple):
    """A fit has converged when the last quarter of its passes gained less than `tol` in total.

    The window grows with the run because a slow fit gains little per pass while far from its
    optimum. With `tol=0` there are exactly `max_iter` plain steps. A fit also stops once its
    objective is further from a `rival` one than the remaining passes would take it at its pace.
    """

    max_iter: int = MOST_PASSES
    tol: float = TOLERANCE
    rival: float = math.nan


@helper
def has_converged(history: Floats, accepted: bool, tol: float) -> bool:
    n, now = len(history), history[-1]
    if n > 1 and accepted and abs(now - history[-2]) <= _ROUNDING * abs(now):
        return tol > 0.0  # The fit is at a fixed point, and need not wait for a full window.
    return n > _SHORTEST_WINDOW and abs(now - history[-1 - max(_SHORTEST_WINDOW, n // 4)]) < tol


@helper
def headroom_of(history: Floats, max_iter: int) -> float:
    """What the remaining passes would gain at the present pace."""
    n = len(history)
    window = max(1, n // 4)
    return math.inf if n < 3 else abs(history[-1] - history[-1 - window]) / window * (max_iter - n)
