import numba
import numpy as np
import pytest

from fastpem.kernels.em.convergence import has_converged


@numba.njit
def converged(history, accepted, tol):
    return has_converged(history, accepted, tol)


@pytest.mark.parametrize("tol", [0.0, 0.01, 1.0])
def test_a_fit_converges_when_its_last_quarter_gains_less_than_tol(tol):
    history = -1000 / np.arange(1.0, 400) ** 2
    for n in range(1, len(history)):
        expected = n > 5 and np.diff(history[:n])[-max(5, n // 4) :].sum() < tol
        assert converged(history[:n], True, tol) == expected


def test_a_fixed_point_converges_at_once_but_a_rejected_trial_does_not():
    history = np.array([-9.0, -3.0, -3.0])
    assert converged(history, True, 0.01)
    assert not converged(history, False, 0.01)
    assert not converged(history, True, 0.0)
