"""What happens to each fit between two passes: its step is judged, and the next one aimed."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.compiler.jit import Kernel, cold
from fastpem.kernels.em.acceleration import (
    MEMORY,
    SCRATCH_ROWS,
    anderson_jump,
    momentum_jump,
    precisions_of,
    take_jump,
)
from fastpem.kernels.em.m_step import estimate
from fastpem.kernels.layout import aligned_rows, copy_row

_SHORTEST_WINDOW = 5
_ROUNDING = 1e-13


class Record(NamedTuple):
    """The past of a batch of fits. One that broke down has an objective of minus infinity.

    A fit's parameters are one row here: its proportions, means and covariances, end to end.
    """

    best: Floats
    aims: Floats  # Where the last step led, before the constraint.
    estimates: Floats  # (fits, MEMORY, row): the plain estimates from the last accepted trials.
    steps: Floats  # The same, less the aims that led to those trials.
    log_likelihood: Floats  # Of the best.
    objective: Floats
    headroom: Floats  # What the passes that were spared might have gained.
    n_passes: Integers
    n_accepted: Integers
    streaks: Integers  # Trials accepted since the last setback.
    jumped: Flags  # The last step was not a plain one.
    converged: Flags
    history: Floats  # (fits, passes): the objective after each.

    @classmethod
    def blank(cls, n_fits: int, n_numbers: int, n_passes: int) -> "Record":
        rows, rings = (n_fits, n_numbers), (n_fits, MEMORY, n_numbers)
        arrays: list[Any] = [np.zeros(shape) for shape in (rows, rows, rings, rings)]
        arrays += [np.zeros(n_fits, kind) for kind in (*[float] * 3, *[int] * 3, bool, bool)]
        return cls._make([*arrays, np.empty((n_fits, n_passes))])


@cold
def _recent_gain(history: Floats, accepted: bool) -> float:
    """The gain over the window: 0 at a fixed point, and infinite while the window is not full."""
    n, now = len(history), history[-1]
    if n > 1 and accepted and abs(now - history[-2]) <= _ROUNDING * abs(now):
        return 0.0
    if n > _SHORTEST_WINDOW:
        return abs(now - history[-1 - max(_SHORTEST_WINDOW, n // 4)])
    return math.inf


@cold
def _headroom(history: Floats, max_iter: int) -> float:
    """What the remaining passes would gain at the present pace."""
    n = len(history)
    window = max(1, n // 4)
    return math.inf if n < 3 else abs(history[-1] - history[-1 - window]) / window * (max_iter - n)


@cold
def _pack(parameters: tuple[Floats, ...], n_fits: int, fit: int, row: Floats) -> None:
    """From a batch's flattened arrays to one fit's row."""
    for array in parameters:
        size = len(array) // n_fits
        for at in range(size):
            row[at] = array[fit * size + at]
        row = row[size:]


@cold
def _unpack(row: Floats, n_fits: int, fit: int, parameters: tuple[Floats, ...]) -> None:
    for array in parameters:
        size = len(array) // n_fits
        copy_row(row, array[fit * size : (fit + 1) * size])
        row = row[size:]


@cold
def _judge(record: Record, fit: int, log_likelihood: float, objective: float) -> bool:
    """Whether to accept a trial. With negative weights even a plain step may lose."""
    is_plain = not record.jumped[fit]
    if math.isfinite(objective) and (is_plain or objective >= record.objective[fit]):
        record.log_likelihood[fit], record.objective[fit] = log_likelihood, objective
        record.streaks[fit] += 1
        return True
    if is_plain:
        record.log_likelihood[fit] = record.objective[fit] = -math.inf
    record.streaks[fit] = 0
    return False


@cold
def _goes_on(record: Record, fit: int, max_iter: int, tol: float, rival: float) -> bool:
    record.n_passes[fit] += 1
    history, accepted = record.history[fit, : record.n_passes[fit]], record.streaks[fit] > 0
    history[-1] = record.objective[fit]
    if not math.isfinite(history[-1]):
        return False
    record.converged[fit] = _recent_gain(history, accepted) < tol
    if record.converged[fit]:
        return False
    headroom = _headroom(history, max_iter)
    if accepted and headroom < abs(history[-1] - rival):
        record.headroom[fit] = headroom
        return False
    return True


@Kernel
def review(
    max_iter: int,
    tol: float,
    rival: float,
    fits: Integers,
    proportions: Floats,
    means: Floats,
    covariances: Floats,
    log_likelihood: Floats,
    counts: Floats,
    first: Floats,
    second: Floats,
    penalties: Floats,
    record: Record,
) -> tuple[Integers, Floats, Floats, Floats]:
    """Keep each trial that gained. Returns the fits that go on, and where they should go next.

    The sums are of a pass at the trials. If they are the log-likelihood alone, no fit goes on.
    """
    n_fits, n_components, p = means.shape
    n_numbers = record.best.shape[1]
    going, n_going = np.empty(n_fits, dtype=np.int64), 0
    trials = proportions.ravel(), means.ravel(), covariances.ravel()
    nexts = np.empty(proportions.shape), np.empty(means.shape), np.empty(covariances.shape)
    flat_nexts = nexts[0].ravel(), nexts[1].ravel(), nexts[2].ravel()
    scratch, matrices = aligned_rows(SCRATCH_ROWS + 1, n_numbers), np.empty((3, MEMORY, MEMORY))
    jump, scratch = scratch[0, :n_numbers], scratch[1:]

    for place in range(n_fits):
        fit = fits[place]
        best, aim, estimates = record.best[fit], record.aims[fit], record.estimates[fit]
        objective = log_likelihood[place] - (penalties[place] if len(penalties) else 0.0)
        accepted = _judge(record, fit, log_likelihood[place], objective)
        if accepted or not record.n_passes[fit]:
            _pack(trials, n_fits, place, best)
        if not len(counts) or not _goes_on(record, fit, max_iter, tol, rival):
            continue

        n_steps = record.n_accepted[fit] = record.n_accepted[fit] + accepted
        plain, step = estimates[(n_steps - 1) % MEMORY], record.steps[fit, (n_steps - 1) % MEMORY]
        if accepted:
            _unpack(best, n_fits, n_going, flat_nexts)
            own = nexts[0][n_going], nexts[1][n_going], nexts[2][n_going]
            estimate(counts[place], first[place], second[place], *own)
            precisions_of(own[0], own[2], scratch[-1])
            _pack(flat_nexts, n_fits, n_going, plain)
            for at in range(n_numbers):
                step[at] = plain[at] - (aim[at] if n_steps > 1 else best[at])
        copy_row(plain, aim)
        record.jumped[fit] = (accepted and tol > 0) and (
            anderson_jump(estimates, record.steps[fit], n_steps, scratch, matrices, jump)
            or momentum_jump(estimates, n_steps, record.streaks[fit], jump)
        )
        if record.jumped[fit]:
            take_jump(jump, n_components, covariances.shape[2], p, aim)
        _unpack(aim, n_fits, n_going, flat_nexts)
        going[n_going] = fit
        n_going += 1
    return going[:n_going], nexts[0][:n_going], nexts[1][:n_going], nexts[2][:n_going]
