"""The smooth correction: flaws are reported and closed, and signals survive."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import LogisticRegression

import fastpem
from fastpem import search
from fastpem.em.expected_count import UNKNOWN_RATE
from fastpem.events.samples import Sample
from fastpem.permutation.pool import pool_events
from fastpem.systematics.adjustment import corrected_pool
from fastpem.systematics.basis.cells import CellGrid
from fastpem.systematics.basis.terms import TREND, Candidates
from fastpem.systematics.likelihood import fit_labels


def tilted(rng, size, slope):
    return {"mass": rng.exponential(1 / (1 - slope), size), "angle": rng.uniform(-1, 1, size)}


def with_peak(events, rng, size):
    peak = {"mass": rng.normal(2.5, 0.04, size), "angle": rng.uniform(-1, 1, size)}
    return {name: np.append(events[name], peak[name]) for name in events}


def resonance(rng, size, scale=1.0, resolution=1.0):
    is_peak = rng.random(size) < 0.2
    peak = rng.normal(91, resolution, size)
    return scale * np.where(is_peak, peak, 20 + rng.exponential(50, size))


def is_closed(result):
    return result.statistic < result.toys.max() + 6


@pytest.fixture(scope="module")
def flawed():
    rng = np.random.default_rng(1)
    simulation, data = tilted(rng, 30_000, 0), with_peak(tilted(rng, 10_000, 0.15), rng, 150)
    return search(simulation, data, n_toys=60, rng=0), simulation, data


def test_a_signal_is_found_beside_a_flaw_and_both_are_reported(flawed):
    result, simulation, data = flawed
    assert result.is_bound
    assert result.signal.n_signal == pytest.approx(150, abs=45)
    assert result.agreement.is_bound
    excess, broad = result.agreement.differences
    assert (excess.kind, broad.kind, broad.variables) == ("excess", "broad", ("mass",))
    assert broad.size == pytest.approx(0.16, abs=0.04)
    assert "broad difference" in str(result)
    trusting = search(simulation, data, mismodelling=None, n_toys=0, rng=0)
    assert trusting.signal.n_signal > 500
    assert trusting.correction.size == 0
    assert "p <= 0.091: too few toys to tell" in str(search(simulation, data, n_toys=10, rng=0))


def test_the_weights_are_the_ratio_of_the_densities(flawed):
    result, simulation, _ = flawed
    weights, mass = result.correction.weights(simulation), simulation["mass"]
    assert weights.mean() == pytest.approx(1, abs=1e-6)
    assert np.std(np.log(weights) - 0.15 * mass) < 0.04
    assert result.correction.size == pytest.approx(np.std(0.15 * mass), rel=0.3)
    assert_array_equal(result.correction.moved(simulation)[:, 0], mass)


def test_weights_go_no_further_than_in_the_pool(rng):
    """The events lie on a ridge, so a term in both variables is unchecked in the far corners."""
    simulation, data = (
        rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], size)
        for rho, size in ((0.9, 4000), (0.8, 4000))
    )
    correction = search(simulation, data, n_toys=0, rng=0).correction
    pooled = correction.weights(np.vstack([simulation, data]))
    anywhere = correction.weights(rng.uniform(-4, 4, (2000, 2)))
    assert 0.999 * pooled.min() <= anywhere.min() < 1 < anywhere.max() <= 1.001 * pooled.max()


def test_a_saved_result_keeps_the_correction(flawed, tmp_path):
    result, simulation, _ = flawed
    fastpem.save(result, tmp_path / "x.json")
    loaded = fastpem.load(tmp_path / "x.json")
    assert (str(loaded), loaded.agreement) == (str(result), result.agreement)
    assert_array_equal(loaded.correction.weights(simulation), result.correction.weights(simulation))


def test_shards_and_executors_make_the_same_toys(flawed):
    result, *samples = flawed
    with ThreadPoolExecutor(2) as executor:
        shards = [
            search(*samples, n_toys=30, first_toy=first, executor=executor, rng=0)
            for first in (0, 30)
        ]
    assert_array_equal(fastpem.merge(shards).toys, result.toys)


def test_the_limit_and_the_scan_use_the_correction(flawed, rng):
    result, simulation, data = flawed
    signal = {"mass": rng.normal(4, 0.15, 4000), "angle": rng.uniform(-1, 1, 4000)}
    limit = fastpem.upper_limit(result, simulation, data, signal, rng=0)
    trusting = search(simulation, data, mismodelling=None, n_toys=0, rng=0)
    biased = fastpem.upper_limit(trusting, simulation, data, signal, rng=0)
    assert limit.n_signal < 1.8 * limit.expected < biased.n_signal
    scan = fastpem.injection_scan(result, simulation, signal, [0, 300], n_experiments=6, rng=0)
    assert scan.power.tolist() == [0, 1]


def test_a_right_simulation_is_left_alone(rng):
    samples = tilted(rng, 20_000, 0), with_peak(tilted(rng, 3000, 0), rng, 200)
    smooth, trusting = (
        search(*samples, mismodelling=m, n_toys=20, rng=0) for m in ("smooth", None)
    )
    assert not smooth.correction.terms
    assert_array_equal(smooth.toys, trusting.toys)
    assert smooth.signal.n_signal == trusting.signal.n_signal


@pytest.mark.parametrize("flaw", [{"scale": 1.015}, {"resolution": 1.3}, {"resolution": 0.75}])
def test_a_sharp_peak_that_is_a_little_off_is_no_signal(flaw, rng):
    samples = resonance(rng, 60_000), resonance(rng, 20_000, **flaw)
    result = search(*samples, n_toys=40, rng=0)
    assert is_closed(result)
    assert result.agreement.p_value < 0.05
    assert search(*samples, mismodelling=None, n_toys=0, rng=0).statistic > 3 * result.toys.max()
    if "scale" in flaw:
        assert result.correction.moved([91.0, 91.0])[0, 0] == pytest.approx(91 * 1.015, abs=0.25)


def test_ordered_variables_move_together(rng):
    """Moving one alone would open a gap along the edge where they are equal."""

    def draw(size, scale):
        first = resonance(rng, size, scale)
        events = np.column_stack([first, first * (1 - rng.exponential(0.01, size))])
        return events[events[:, 1] > 25]

    result = search(draw(20_000, 1), draw(10_000, 1.02), n_toys=30, rng=0)
    assert is_closed(result)
    assert_allclose(result.correction.moved([[91.0, 91.0]]), 91 * 1.02, atol=0.2)


def test_an_end_that_has_moved_is_a_flaw_but_a_cluster_beyond_it_is_a_signal(rng):
    simulation = rng.random(20_000)
    assert is_closed(search(simulation, 1.02 * rng.random(3000), n_toys=40, rng=0))
    data = np.append(rng.random(3000), rng.normal(1.05, 0.002, 10))
    assert search(simulation, data, n_toys=40, rng=0).is_bound


@pytest.mark.slow
def test_ten_events_where_one_is_expected_stay_an_excess(rng):
    """A dozen events are simulated that far out, so one draw in five may hide the signal."""
    p_values = []
    for _ in range(7):
        data = np.append(rng.exponential(1.2, 3000), rng.normal(9, 0.3, 10))
        result = search(rng.exponential(size=100_000), data, n_toys=50, rng=0)
        assert result.correction.terms
        p_values.append(result.p_value)
    assert np.median(p_values) <= 0.02


def test_a_wrong_total_is_a_broad_difference(rng):
    samples = rng.exponential(size=20_000), rng.exponential(size=2400)
    result = search(*samples, expected_background=2000, n_toys=100, rng=0)
    assert is_closed(result)
    assert result.agreement.is_bound
    (total,) = result.agreement.differences[-1:]
    assert (total.kind, total.variables) == ("broad", ())
    assert total.size == pytest.approx(0.2, abs=0.04)


def test_weights_and_many_variables(rng):
    simulation, data = rng.normal(size=(6000, 40)), rng.normal(size=(3000, 40))
    data[:, 7] += 0.3
    data[:, 20] = (data[:, 20] + 0.3 * data[:, 30]) / np.hypot(1, 0.3)
    result = search(simulation, data, weights=rng.lognormal(0, 0.3, 6000), n_toys=20, rng=0)
    assert is_closed(result)
    assert {(7,), (20, 30)} <= {d.variables for d in result.agreement.differences}


def test_toys_lose_the_fluctuations_that_a_fit_would_take(rng):
    """Along a fitted term a toy's score is nearly 0, and across it a toy varies as ever."""

    simulation = Sample(rng.normal(size=(8000, 1)), np.empty(0), (0,), True)
    pool = pool_events(simulation, rng.normal(0.3, 1, (4000, 1)), UNKNOWN_RATE, rng)
    grid = CellGrid.of(pool)
    fit = fit_labels(pool, grid, [Candidates(grid).group(TREND, (0,))._replace(width=0.4)])
    oracle = LogisticRegression(alpha=0.4**-2, tol=1e-8).fit(fit.columns[:, 1:], pool.is_data)
    assert_allclose(fit.coefficients[1:], oracle.coef_[0], atol=3e-3)

    pool, x = corrected_pool(fit, UNKNOWN_RATE), pool.events.values[:, 0]
    residuals = np.vstack([pool.toy(rng).labels for _ in range(300)]) - pool.chances
    directions = np.array([x, np.sin(20 * x)])
    pulls = residuals @ directions.T / np.sqrt(directions**2 @ (pool.chances * (1 - pool.chances)))
    assert pulls[:, 0].std() < 0.25
    assert stats.kstest(pulls[:, 1], "norm").pvalue > 0.001


def test_a_bad_option():
    with pytest.raises(ValueError, match='`mismodelling` must be "smooth" or None'):
        search(np.arange(50), np.arange(50), mismodelling=False)
