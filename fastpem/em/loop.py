"""The one EM loop. Plain, penalised, fixed-background, joint and toy fits differ in its inputs."""

import math
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers, rows_of
from fastpem.em.constraints import Constraint, Floor
from fastpem.em.likelihood import Likelihood, OneSample
from fastpem.kernels.em.bursts import burst, parts
from fastpem.kernels.em.convergence import Record, review
from fastpem.kernels.em.passes import Statistics
from fastpem.kernels.layout import Parameters
from fastpem.progress import OnPass, unwatched

TOLERANCE = 0.01  # In total log-likelihood, where one standard error is worth 0.5.
MOST_PASSES = 2000

_NO_MOMENTS = np.empty((0, 0)), np.empty((0, 0, 0)), np.empty((0, 0, 0, 0))


class Stopping(NamedTuple):
    """A fit has converged when the last quarter of its passes gained less than `tol` in total.

    The window grows with the run because a slow fit gains little per pass while far from its
    optimum. With `tol=0` there are exactly `max_iter` plain steps. A fit also stops once its
    objective is further from a `rival` one than the remaining passes would take it at its pace.
    """

    max_iter: int = MOST_PASSES
    tol: float = TOLERANCE
    rival: float = math.nan


class Solutions(NamedTuple):
    """A batch of fits. One that broke down has an objective of minus infinity."""

    parameters: Parameters
    log_likelihood: Floats  # Of these very parameters.
    objective: Floats  # The log-likelihood less the penalty.
    headroom: Floats  # What a fit that stopped for a rival might still gain.
    n_passes: Integers
    converged: Flags

    def take(self, fits: np.ndarray | slice | list[int]) -> "Solutions":
        return Solutions(self.parameters.take(fits), *rows_of(self[1:], fits))

    @staticmethod
    def join(batches: "list[Solutions]") -> "Solutions":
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
    of events in memory take the very same steps in compiled bursts.
    """
    rules = int(stopping.max_iter), float(stopping.tol), float(stopping.rival)
    n_numbers = sum(array.size for array in start) // start.n_fits
    record = Record.blank(start.n_fits, n_numbers, 128)
    fits, trial, n_done = np.arange(start.n_fits), start, 0
    sizes = np.empty(start.n_fits)  # Only a floor, which needs none, runs in bursts.
    while len(fits) and n_done < stopping.max_iter:
        if n_done == record.history.shape[1]:
            record = record._replace(history=np.hstack([record.history] * 2))
        if isinstance(likelihood, OneSample) and isinstance(constraint, Floor) and all(parts()):
            room = min(rules[0], record.history.shape[1]) - n_done
            inputs = *likelihood.events, constraint.variances[None], fits, *trial
            n_steps, fits, *aims = burst(parts(), room, *rules, *inputs, out=(record,))
            trial = Parameters(*aims)
        else:
            n_steps, sums = 1, likelihood.statistics(trial, fits)
            if not n_done:
                sizes[:] = sums.counts.sum(axis=1)
            penalties = constraint.penalty(trial, fits)
            fits, *aims = review(*rules, fits, *trial, *sums, penalties, out=(record,))
            if len(fits):
                current = start.from_rows(record.best[fits])
                trial = constraint.apply(Parameters(*aims), current, sizes[fits], fits)
        n_done += n_steps
        on_pass(n_steps)
    if len(fits):
        sums = Statistics(likelihood.value(trial, fits), *_NO_MOMENTS)
        review(*rules, fits, *trial, *sums, constraint.penalty(trial, fits), out=(record,))
    figures = record.log_likelihood, record.objective, record.headroom
    return Solutions(start.from_rows(record.best), *figures, record.n_passes, record.converged)
