"""What happens to each fit between two passes: its trial is kept or not, and the next proposed."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.compiler.jit import Kernel, helper
from fastpem.kernels.compiler.lanes import LINE
from fastpem.kernels.compiler.threads import signed
from fastpem.kernels.compiler.tuning import optimise_for_size
from fastpem.kernels.em import acceleration
from fastpem.kernels.em.acceleration import MEMORY, anderson_jump, momentum_jump, take_jump
from fastpem.kernels.em.convergence import Stopping, has_converged, headroom_of
from fastpem.kernels.em.m_step import m_step
from fastpem.kernels.em.passes import Statistics
from fastpem.kernels.layout import Parameters, copy_row


class FitStates(NamedTuple):
    """The past of a batch of fits. One that broke down has an objective of minus infinity.

    A fit's parameters are one row here: its proportions, means and covariances, end to end.
    """

    best: Floats
    aims: Floats  # The last proposal, before the constraint.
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
    def blank(cls, n_fits: int, n_numbers: int, n_passes: int) -> FitStates:
        rows, rings = (n_fits, n_numbers), (n_fits, MEMORY, n_numbers)
        arrays: list[Any] = [np.zeros(shape) for shape in (rows, rows, rings, rings)]
        arrays += [np.zeros(n_fits, kind) for kind in (*[float] * 3, *[int] * 3, bool, bool)]
        return cls._make([*arrays, np.empty((n_fits, n_passes))])


@helper
def _arrays_of(parameters: Parameters, place: int) -> tuple[Floats, Floats, Floats]:
    proportions, means, covariances = parameters
    return proportions[place], means[place].reshape(-1), covariances[place].reshape(-1)


@helper
def _pack(parameters: Parameters, place: int, row: Floats) -> None:
    """Copy one fit of a batch to a row."""
    optimise_for_size()
    for array in _arrays_of(parameters, place):
        copy_row(array, row[: len(array)])
        row = row[len(array) :]


@helper
def _unpack(row: Floats, place: int, parameters: Parameters) -> None:
    optimise_for_size()
    for array in _arrays_of(parameters, place):
        copy_row(row, array)
        row = row[len(array) :]


@helper
def _accepts(states: FitStates, fit: int, log_likelihood: float, objective: float) -> bool:
    """Whether to accept a trial. With negative weights even a plain step may lose."""
    is_plain = not states.jumped[fit]
    if math.isfinite(objective) and (is_plain or objective >= states.objective[fit]):
        states.log_likelihood[fit], states.objective[fit] = log_likelihood, objective
        states.streaks[fit] += 1
        return True
    if is_plain:
        states.log_likelihood[fit] = states.objective[fit] = -math.inf
    states.streaks[fit] = 0
    return False


@helper
def _goes_on(states: FitStates, fit: int, stopping: Stopping) -> bool:
    states.n_passes[fit] += 1
    history, accepted = states.history[fit, : states.n_passes[fit]], states.streaks[fit] > 0
    history[-1] = states.objective[fit]
    if not math.isfinite(history[-1]):
        return False
    states.converged[fit] = has_converged(history, accepted, stopping.tol)
    if states.converged[fit]:
        return False
    headroom = headroom_of(history, stopping.max_iter)
    if accepted and headroom < abs(history[-1] - stopping.rival):
        states.headroom[fit] = headroom
        return False
    return True


@Kernel
def advance(
    stopping: Stopping,
    is_last: bool,
    fits: Integers,
    trial: Parameters,
    statistics: Statistics,
    penalties: Floats,
    states: FitStates,
) -> tuple[Integers, Parameters]:
    """Keep each trial that gained. Returns the fits that go on, and a proposal for each.

    The statistics are of a pass at the trials. After the last pass only its log-likelihood is read.
    """
    optimise_for_size()
    n_fits, n_components, p = trial.means.shape
    n_numbers, n_rows = states.best.shape[1], trial.covariances.shape[2]
    going = np.empty(n_fits, dtype=np.int64)
    n_going = signed(0)  # A literal would compile the helpers twice.
    proportions, means = np.empty(trial.proportions.shape), np.empty(trial.means.shape)
    covariances = np.empty(trial.covariances.shape)
    proposal = Parameters(proportions, means, covariances)
    scratch, jump = np.zeros((acceleration.SCRATCH_ROWS, n_numbers + LINE)), np.empty(n_numbers)
    matrices = np.empty((3, MEMORY, MEMORY))

    for place in range(n_fits):
        fit, log_likelihood = fits[place], statistics.log_likelihood[place]
        best, aim, estimates = states.best[fit], states.aims[fit], states.estimates[fit]
        objective = log_likelihood - (penalties[place] if len(penalties) else 0.0)
        accepted = _accepts(states, fit, log_likelihood, objective)
        if accepted or not states.n_passes[fit]:
            _pack(trial, place, best)
        if is_last or not _goes_on(states, fit, stopping):
            continue

        n_steps = states.n_accepted[fit] = states.n_accepted[fit] + accepted
        plain, step = estimates[(n_steps - 1) % MEMORY], states.steps[fit, (n_steps - 1) % MEMORY]
        if accepted:
            _unpack(best, n_going, proposal)
            sums = statistics.counts[place], statistics.first[place], statistics.second[place]
            m_step(*sums, proportions[n_going], means[n_going], covariances[n_going])
            acceleration.precisions_of(proportions[n_going], covariances[n_going], scratch[-1])
            _pack(proposal, n_going, plain)
            for at in range(n_numbers):
                step[at] = plain[at] - (aim[at] if n_steps > 1 else best[at])
        copy_row(plain, aim)
        states.jumped[fit] = (accepted and stopping.tol > 0) and (
            anderson_jump(estimates, states.steps[fit], n_steps, scratch, matrices, jump)
            or momentum_jump(estimates, n_steps, states.streaks[fit], jump)
        )
        if states.jumped[fit]:
            take_jump(jump, n_components, n_rows, p, aim)
        _unpack(aim, n_going, proposal)
        going[n_going] = fit
        n_going += 1
    kept = Parameters(proportions[:n_going], means[:n_going], covariances[:n_going])
    return going[:n_going], kept
