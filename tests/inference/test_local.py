"""The local significance, against direct fits with the signal's shape."""

import numpy as np
import pytest
from scipy import optimize, stats

from fastpem import search


def beside_a_direct_fit(rng):
    simulation = rng.exponential(size=200_000)
    data = np.append(rng.exponential(size=2000), rng.normal(3, 0.05, 25))
    result = search(simulation, data, n_toys=0, rng=0)
    (found,) = result.signal.components
    ratios = stats.norm.pdf(data, found.location[0], found.width[0]) / stats.expon.pdf(data)
    best = optimize.minimize_scalar(lambda f: -np.log1p(f * (ratios - 1)).sum(), bounds=(0, 0.1))
    assert f"Z = {result.local_significance:.1f} if this place" in str(result)
    return result.local_significance - np.sqrt(-2 * best.fun)


def test_it_is_the_likelihood_ratio_with_the_fitted_shape(rng):
    """The direct fit knows the background, which the simulation gives only to about 0.2 in Z."""
    assert np.mean([beside_a_direct_fit(rng) for _ in range(8)]) == pytest.approx(0, abs=0.2)


def test_a_small_simulation_lowers_it_as_li_and_ma_say(rng):
    simulation, data = rng.random(1000), np.append(rng.random(1000), rng.normal(2, 0.01, 12))
    result = search(simulation, data, n_toys=0, rng=0)
    assert result.local_significance == pytest.approx(np.sqrt(2 * 12 * np.log(2)), abs=0.1)


def test_the_trials_factor_needs_a_counted_p_value(rng):
    simulation, data = rng.random(5000), rng.random(500)
    result = search(simulation, data, rng=0)
    assert result.trials_factor == pytest.approx(result.p_value / result.local_p_value)
    assert 3 < result.trials_factor < 1e4
    assert "trials factor" in str(result)
    bound = search(simulation, np.append(data, rng.normal(0.5, 0.001, 50)), n_toys=20, rng=0)
    assert np.isnan(bound.trials_factor)
    assert "trials factor" not in str(bound)
