"""What happens to each fit between two passes: its step is judged, and the next one aimed."""

import math
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.density import copy_row
from fastpem.kernels.jit import helper, run_serially, serial
from fastpem.kernels.layout import Parameters

_SHORTEST_WINDOW = 5
_ROUNDING = 1e-13


class Course:
    """The state of a batch of fits. One that broke down has an objective of minus infinity.

    Each fit's parameters are one row: its proportions, means and covariances, end to end.
    """

    def __init__(self, start: Parameters, tol: float) -> None:
        _, n_components, p = start.means.shape
        self._shapes = [array.shape[1:] for array in start]
        self._ends = n_components, n_components * (p + 1)
        self._tol, self._n_reviews = float(tol), 0
        n_rows = start.covariances.shape[2]
        on_diagonal = np.broadcast_to(np.eye(p) if n_rows == p else 1, self._shapes[2])
        self._variances = self._ends[1] + np.flatnonzero(on_diagonal)
        self._history = np.empty((32, start.n_fits))
        rows = _as_rows(start)
        self.state = _State(
            rows,
            rows.copy(),
            np.full(start.n_fits, -np.inf),
            np.full(start.n_fits, -np.inf),
            np.zeros(start.n_fits, dtype=np.int64),
            np.zeros(start.n_fits, dtype=np.int64),
            np.zeros(start.n_fits, dtype=bool),
        )

    def best(self, fits: Integers) -> Parameters:
        return self._as_parameters(self.state.best[fits])

    def review(
        self,
        fits: Integers,
        trial: Parameters,
        log_likelihood: Floats,
        objective: Floats,
        estimates: Parameters | None,
    ) -> tuple[Flags, Parameters]:
        """Keep each `trial` that gained. Returns which fits go on, and where those should go next.

        Without `estimates`, which are the plain next steps, the trials are the last.
        """
        if self._n_reviews == len(self._history):
            self._history = np.vstack([self._history, self._history])
        self._n_reviews += 1
        going = np.zeros(len(fits), dtype=bool)
        targets = np.empty((0, 0)) if estimates is None else _as_rows(estimates)
        inputs = (fits, _as_rows(trial), log_likelihood, objective, self._tol)
        outputs = (*self.state, self._history[: self._n_reviews], going, targets)
        run_serially(_review, (*inputs, self._ends[0], self._variances), outputs)
        return going, trial if estimates is None else self._as_parameters(targets[going])

    def _as_parameters(self, rows: Floats) -> Parameters:
        (a, b), (_, means, covariances) = self._ends, self._shapes
        return Parameters(
            rows[:, :a].copy(),
            rows[:, a:b].reshape(len(rows), *means).copy(),
            rows[:, b:].reshape(len(rows), *covariances).copy(),
        )


class _State(NamedTuple):
    best: Floats  # Rows of parameters.
    earlier: Floats  # The plain estimates that the last accepted step led to.
    log_likelihood: Floats  # Of the best.
    objective: Floats
    streaks: Integers  # Steps accepted since the last setback.
    n_passes: Integers
    converged: Flags


def _as_rows(parameters: Parameters) -> Floats:
    return np.concatenate([array.reshape(len(array), -1) for array in parameters], axis=1)


@helper
def _recent_gain(history: Floats, accepted: bool) -> float:
    """The gain over the window: 0 at a fixed point, and infinite while the window is not full."""
    n, now = len(history), history[-1]
    if n > 1 and accepted and abs(now - history[-2]) <= _ROUNDING * abs(now):
        return 0.0
    if n > _SHORTEST_WINDOW:
        return abs(now - history[-1 - max(_SHORTEST_WINDOW, n // 4)])
    return math.inf


@helper
def _extrapolate(
    now: Floats, before: Floats, streak: int, n_components: int, variances: Integers
) -> None:
    """Add Nesterov's momentum to `now`, and move `before` on to what `now` was.

    The momentum is cut so that no proportion or variance falls by more than half.
    """
    # The offsets keep rounding errors about 0 from passing for steep falls.
    steepest_fall, rest_now, rest_before = 0.0, 1 + 1e-12, 1 + 1e-12
    for k in range(n_components):
        steepest_fall = max(steepest_fall, (before[k] - now[k]) / max(now[k], 1e-100))
        rest_now, rest_before = rest_now - now[k], rest_before - before[k]
    steepest_fall = max(steepest_fall, (rest_before - rest_now) / max(rest_now, 1e-100))
    for at in variances:
        steepest_fall = max(steepest_fall, (before[at] - now[at]) / max(now[at] + 1e-12, 1e-100))
    momentum = max(streak - 1, 0) / (streak + 2)
    momentum /= max(1.0, 2 * momentum * steepest_fall)
    for at in range(len(now)):
        step, before[at] = now[at] - before[at], now[at]
        if momentum:
            now[at] += momentum * step


@serial
def _review(
    fits: Integers,
    trials: Floats,
    trial_likelihoods: Floats,
    trial_objectives: Floats,
    tol: float,
    n_components: int,
    variances: Integers,
    best: Floats,
    earlier: Floats,
    log_likelihood: Floats,
    objective: Floats,
    streaks: Integers,
    n_passes: Integers,
    converged: Flags,
    history: Floats,
    going: Flags,
    targets: Floats,
) -> None:
    for place, fit in enumerate(fits):
        plain = streaks[fit] <= 1  # With negative weights even a plain step may lose.
        reached = trial_objectives[place]
        accepted = math.isfinite(reached) and (plain or reached >= objective[fit])
        if accepted:
            copy_row(trials[place], best[fit])
            log_likelihood[fit], objective[fit] = trial_likelihoods[place], reached
        elif plain:
            objective[fit] = -math.inf
        streaks[fit] = streaks[fit] + 1 if accepted and tol > 0 else 0
        if not len(targets):
            continue
        n_passes[fit], history[-1, fit] = len(history), objective[fit]
        if math.isfinite(objective[fit]):
            converged[fit] = _recent_gain(history[:, fit], accepted) < tol
            going[place] = not converged[fit]
        if accepted:
            _extrapolate(targets[place], earlier[fit], streaks[fit], n_components, variances)
        else:
            copy_row(earlier[fit], targets[place])
