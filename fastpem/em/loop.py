"""The one EM loop. Plain, penalised, fixed-background, joint and toy fits differ in its inputs."""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers, rows_of
from fastpem.em.constraints import Constraint, Floor
from fastpem.em.likelihood import Likelihood, OneSample
from fastpem.kernels.em.compiled_loop import iterate
from fastpem.kernels.em.convergence import MOST_PASSES, TOLERANCE, Stopping
from fastpem.kernels.em.iteration import FitStates, advance
from fastpem.kernels.em.passes import Statistics
from fastpem.kernels.layout import Parameters
from fastpem.progress import OnPass, unwatched

__all__ = ["MOST_PASSES", "TOLERANCE", "Solutions", "Stopping", "run_em"]

_NO_MOMENTS = np.empty((0, 0)), np.empty((0, 0, 0)), np.empty((0, 0, 0, 0))


class Solutions(NamedTuple):
    """A batch of fits. One that broke down has an objective of minus infinity."""

    parameters: Parameters
    log_likelihood: Floats  # Of these very parameters.
    objective: Floats  # The log-likelihood less the penalty.
    headroom: Floats  # What a fit that stopped for a rival might still gain.
    n_passes: Integers
    converged: Flags

    def take(self, fits: np.ndarray | slice | list[int]) -> Solutions:
        return Solutions(self.parameters.take(fits), *rows_of(self[1:], fits))

    @staticmethod
    def join(batches: list[Solutions]) -> Solutions:
        parameters, *rest = zip(*batches, strict=True)
        return Solutions(Parameters.join(list(parameters)), *map(np.concatenate, rest))


def run_em(
    likelihood: Likelihood,
    constraint: Constraint,
    start: Parameters,
    stopping: Stopping,
    on_pass: OnPass = unwatched,
) -> Solutions:
    """Improve each fit until it stops. Fits do not affect one another.

    Steps are accelerated, and one that loses ground is taken again as a plain one. Unpenalised fits
    of events in memory take the very same steps in a compiled loop.
    """
    stopping = Stopping(max(int(stopping.max_iter), 0), float(stopping.tol), float(stopping.rival))
    n_numbers = sum(array.size for array in start) // start.n_fits
    states = FitStates.blank(start.n_fits, n_numbers, 128)
    fits, trial, n_done = np.arange(start.n_fits), start, 0
    sizes = np.empty(start.n_fits)  # Only a floor, which needs none, runs in the compiled loop.
    while len(fits):
        if n_done == states.history.shape[1]:
            states = states._replace(history=np.hstack([states.history] * 2))
        n_before = n_done
        if isinstance(likelihood, OneSample) and isinstance(constraint, Floor):
            inputs = likelihood.events, constraint.variances[None], fits, trial
            n_done, fits, trial = iterate(n_done, stopping, *inputs, out=(states,))
        elif n_done == stopping.max_iter:  # The last trial needs only its log-likelihood.
            sums = Statistics(likelihood.value(trial, fits), *_NO_MOMENTS)
            penalties = constraint.penalty(trial, fits)
            fits, _ = advance(stopping, True, fits, trial, sums, penalties, out=(states,))
        else:
            sums, penalties = likelihood.statistics(trial, fits), constraint.penalty(trial, fits)
            if not n_done:
                sizes[:] = sums.counts.sum(axis=1)
            fits, proposal = advance(stopping, False, fits, trial, sums, penalties, out=(states,))
            if len(fits):
                current = start.from_rows(states.best.take(fits, axis=0))
                trial = constraint.apply(proposal, current, sizes[fits], fits)
            n_done += 1
        if n_done > n_before:
            on_pass(n_done - n_before)
    figures = states.log_likelihood, states.objective, states.headroom
    return Solutions(start.from_rows(states.best), *figures, states.n_passes, states.converged)
