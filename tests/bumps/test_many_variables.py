"""Small samples in many variables, with a signal that stands out along none."""

import numpy as np
import pytest

import fastpem
from benchmarks.studies import valley
from fastpem.model.transform import NormalScores, Standardization


def true_yield(simulation, data):
    """The events that lie nearer to the middle than to a cluster."""
    axis = np.linalg.svd(simulation[:, :8], full_matrices=False)[2][0]
    return np.sum(np.abs(data[:, :8] @ axis) < np.abs(simulation[:, :8] @ axis).mean() / 2)


@pytest.mark.parametrize("name", ["plain-500", "rotated-narrow-500"])
def test_the_valley(name):
    samples = valley.samples(name, 3)
    result = fastpem.search(*samples, n_toys=40, rng=0)
    assert result.statistic > result.toys.max() + 15
    for signal in (result.signal, fastpem.fit_joint(*samples, rng=0)):
        assert signal.n_signal == pytest.approx(true_yield(*samples), rel=0.1)
        assert max(signal.selected_variables) < valley.N_TELLING


def test_a_joint_fit_does_not_depend_on_its_seed():
    samples = valley.samples("plain-500", 4)
    yields = [fastpem.fit_joint(*samples, rng=seed).n_signal for seed in range(4)]
    assert np.ptp(yields) < 0.05 * np.mean(yields)


def test_a_signal_that_is_narrow_in_many_variables(rng):
    simulation, data = rng.normal(size=(2000, 16)), rng.normal(size=(500, 16))
    data[:70, :8] *= 0.4
    result = fastpem.search(simulation, data, n_toys=40, rng=0)
    assert result.is_bound
    assert len(set(result.signal.selected_variables) & set(range(8))) >= 6


def test_the_transform_suits_each_variable(rng):
    clusters = rng.normal(size=(2000, 3)) + 2.5 * rng.choice([-1, 1], (2000, 1))
    events = np.column_stack([clusters, rng.exponential(size=2000), rng.poisson(3, 2000)])
    kinds = [type(own) for own in fastpem.fit_background(events, rng=0).transform.maps]
    assert kinds == [Standardization] * 3 + [NormalScores] * 2
    skewed = np.exp(0.5 * rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 2000))
    maps = fastpem.fit_background(skewed, rng=0).transform.maps
    assert all(isinstance(own, NormalScores) for own in maps)
