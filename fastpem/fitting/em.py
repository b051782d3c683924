"""The one EM loop. Plain, penalised, fixed-background, joint and toy fits differ in its inputs."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers, rows_of
from fastpem.fitting.likelihood import Likelihood
from fastpem.fitting.maximise import Constraint
from fastpem.kernels.course import Course
from fastpem.kernels.estimates import plain_estimates
from fastpem.kernels.layout import Parameters
from fastpem.progress import OnPass

TOLERANCE = 0.01  # In total log-likelihood, where one standard error is worth 0.5.
MOST_PASSES = 2000


class Solutions(NamedTuple):
    """A batch of fits. One that broke down has an objective of minus infinity."""

    parameters: Parameters
    log_likelihood: Floats  # Of these very parameters.
    objective: Floats  # The log-likelihood less the penalty.
    n_passes: Integers
    converged: Flags

    def take(self, fits: np.ndarray | list[int]) -> "Solutions":
        return Solutions(self.parameters.take(fits), *rows_of(self[1:], fits))


def run_em(
    likelihood: Likelihood,
    constraint: Constraint,
    start: Parameters,
    *,
    max_iter: int = MOST_PASSES,
    tol: float = TOLERANCE,
    on_pass: OnPass = lambda: None,
) -> Solutions:
    """Improve each fit until it converges. Fits do not affect one another.

    A fit has converged when the last quarter of its passes gained less than `tol` in total. The
    window grows with the run because a slow fit gains little per pass while far from its optimum.
    Steps gather momentum, and one that loses ground is taken again without it. With `tol=0`
    there are exactly `max_iter` plain steps.
    """
    course, fits, trial = Course(start, tol), np.arange(start.n_fits), start
    for n_passes in range(max_iter):
        sums = likelihood.statistics(trial, fits)
        on_pass()
        if not n_passes:
            sizes = sums.counts.sum(axis=1)
        objective = sums.log_likelihood - constraint.penalty(trial, fits)
        estimates = plain_estimates(sums, trial)
        going, target = course.review(fits, trial, sums.log_likelihood, objective, estimates)
        fits = fits[going]
        if not len(fits):
            break
        trial = constraint.apply(target, partial(course.best, fits), sizes[fits], fits)
    else:
        values = likelihood.value(trial, fits)
        course.review(fits, trial, values, values - constraint.penalty(trial, fits), None)
    state, best = course.state, course.best(np.arange(start.n_fits))
    return Solutions(best, state.log_likelihood, state.objective, state.n_passes, state.converged)
