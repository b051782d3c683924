"""The one EM loop. Plain, penalised, fixed-background, joint and toy fits differ in its inputs."""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers, rows_of
from fastpem.fitting.likelihood import Likelihood
from fastpem.fitting.maximise import Constraint, plain_estimates
from fastpem.kernels.layout import Parameters
from fastpem.progress import OnPass

TOLERANCE = 0.01  # In total log-likelihood, where one standard error is worth 0.5.
MOST_PASSES = 2000

_SHORTEST_WINDOW = 5
_ROUNDING = 1e-13


class Solutions(NamedTuple):
    """A batch of fits. One that broke down has an objective of minus infinity."""

    parameters: Parameters
    log_likelihood: Floats  # Of these very parameters.
    objective: Floats  # The log-likelihood less the penalty.
    recent_gain: Floats  # What the stopping rule last compared with the tolerance.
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
    n_fits = start.n_fits
    fits = np.arange(n_fits)
    best = Solutions(
        start.take(fits),
        np.full(n_fits, -np.inf),
        np.full(n_fits, -np.inf),
        np.full(n_fits, np.inf),
        np.zeros(n_fits, dtype=np.intp),
        np.zeros(n_fits, dtype=bool),
    )
    streaks = np.zeros(n_fits, dtype=np.intp)  # Steps accepted since the last setback.
    history: list[Floats] = []

    def accept(trial: Parameters, fits: Integers, log_likelihood: Floats) -> Flags:
        objective = log_likelihood - constraint.penalty(trial, fits)
        plain = streaks[fits] <= 1  # With negative weights even a plain step may lose.
        accepted = np.isfinite(objective) & (plain | (objective >= best.objective[fits]))
        improved = fits[accepted]
        best.parameters.put(improved, trial.take(accepted))
        best.log_likelihood[improved] = log_likelihood[accepted]
        best.objective[improved] = objective[accepted]
        best.objective[fits[plain & ~accepted]] = -np.inf
        streaks[fits] = (streaks[fits] + 1) * accepted * (tol > 0)
        return accepted

    trial = earlier = start
    for n_passes in range(1, max_iter + 1):
        statistics = likelihood.statistics(trial, fits)
        on_pass()
        best.n_passes[fits] = n_passes
        accepted = accept(trial, fits, statistics.log_likelihood)
        history.append(best.objective.copy())
        going = np.isfinite(best.objective[fits])
        best.recent_gain[fits[going]] = _recent_gain(history, fits[going], accepted[going])
        best.converged[fits] = going & (best.recent_gain[fits] < tol)
        going &= ~best.converged[fits]
        if not going.any():
            return best

        with np.errstate(all="ignore"):  # Only in fits that are about to be discarded.
            estimates = plain_estimates(statistics, trial)
        if not accepted.all():
            estimates.put(~accepted, earlier.take(~accepted))
        if n_passes == 1:
            sizes = statistics.counts.sum(axis=1)
        if not going.all():
            fits, sizes = fits[going], sizes[going]
            estimates, earlier = estimates.take(going), earlier.take(going)
        target = _extrapolate(estimates, earlier, streaks[fits])
        trial = constraint.apply(target, best.parameters.take(fits), sizes, fits)
        earlier = estimates
    accept(trial, fits, likelihood.value(trial, fits))
    return best


def _recent_gain(history: list[Floats], fits: Integers, accepted: Flags) -> Floats:
    """The gain over the window: 0 at a fixed point, and infinite while the window is not full."""
    now = history[-1][fits]
    gain = np.full(len(fits), np.inf)
    if len(history) > _SHORTEST_WINDOW:
        gain = np.abs(now - history[-1 - max(_SHORTEST_WINDOW, len(history) // 4)][fits])
    if len(history) > 1:
        gain[accepted & (np.abs(now - history[-2][fits]) <= _ROUNDING * np.abs(now))] = 0.0
    return gain


def _extrapolate(estimates: Parameters, earlier: Parameters, streaks: Integers) -> Parameters:
    """Nesterov's momentum, cut so that no proportion or variance falls by more than half."""
    if streaks.max() <= 1:
        return estimates
    momentum = np.maximum(streaks - 1, 0) / (streaks + 2)
    now, before = _positive_quantities(estimates), _positive_quantities(earlier)
    steepest_fall = ((before - now) / np.maximum(now, 1e-100)).max(axis=1)
    momentum /= np.maximum(1.0, 2 * momentum * steepest_fall)
    return Parameters(
        *(
            new + momentum.reshape(-1, *[1] * (new.ndim - 1)) * (new - old)
            for new, old in zip(estimates, earlier, strict=True)
        )
    )


def _positive_quantities(parameters: Parameters) -> Floats:
    """Proportions, the frozen background's among them, and variances: (fits, any)."""
    background = 1 - parameters.proportions.sum(axis=1, keepdims=True)
    variances = parameters.variances.reshape(parameters.n_fits, -1)
    # The offsets keep rounding errors about 0 from passing for steep falls.
    return np.hstack([parameters.proportions, background + 1e-12, variances + 1e-12])
