import numpy as np
import pytest
from scipy import stats

from fastpem.em.expected_count import UNKNOWN_RATE
from fastpem.events.samples import Sample, effective_weights
from fastpem.permutation.pool import pool_events


def weighted_uniform(rng, kind, n):
    """Events and weights that together are uniform in the first variable."""
    x = rng.random((n, 2))
    if kind == "steep":  # Weights over three decades.
        x[:, 0] = np.log1p(999 * x[:, 0]) / np.log(1000)
        return x, 1000.0 ** -x[:, 0]
    if kind == "negative":  # A surplus at small x, and negative weights that take it back.
        x[n * 3 // 5 :, 0] **= 3
        return x, np.where(np.arange(n) < n * 4 // 5, 1.0, -1.0)
    return x, rng.lognormal(size=n) if kind == "scattered" else np.ones(n)


@pytest.mark.parametrize("kind", ["equal", "steep", "negative", "scattered"])
@pytest.mark.parametrize("n_simulated", [2000, 20_000])
def test_without_a_signal_the_data_look_like_toys(rng, kind, n_simulated):
    ranks = []
    for _ in range(100):
        values, weights = weighted_uniform(rng, kind, n_simulated)
        sample = Sample(values, effective_weights(weights), (0, 1), True)
        pool = pool_events(sample, rng.random((1000, 2)), UNKNOWN_RATE, rng)
        x = pool.sample.values[:, 0]
        toys = np.array([x[pool.toy(rng).labels[0]].mean() for _ in range(30)])
        ranks.append(((toys < x[pool.is_data].mean()).sum() + rng.random()) / 31)
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3


def test_weights_that_follow_a_variable_waste_few_events(rng):
    values, weights = weighted_uniform(rng, "steep", 20_000)
    sample = Sample(values, effective_weights(weights), (0, 1), True)
    pool = pool_events(sample, rng.random((5000, 2)), UNKNOWN_RATE, rng)
    assert (~pool.is_data).sum() > 5 * weights.sum() / weights.max()
    assert pool.toy(rng).labels[0].sum() == pool.is_data.sum() == 5000


def test_no_event_is_repeated_among_the_data(rng):
    weights = np.where(rng.random(50_000) < 0.2, -rng.pareto(2.5, 50_000), 1.0)
    sample = Sample(rng.random((50_000, 1)), effective_weights(weights), (0,), True)
    pool = pool_events(sample, rng.random((50_000, 1)), UNKNOWN_RATE, rng)
    assert len(np.unique(pool.sample.values[pool.is_data])) == pool.n_data


def test_a_simulation_too_thin_is_refused(rng):
    weights = np.append(np.zeros(995), np.ones(5))
    sample = Sample(rng.random((1000, 1)), effective_weights(weights), (0,), True)
    with pytest.raises(ValueError, match="too thin"):
        pool_events(sample, rng.random((100, 1)), UNKNOWN_RATE, rng)


def evened_pool(rng, values, weights, n_observed=500):
    sample = Sample(values, effective_weights(weights), tuple(range(values.shape[1])), True)
    return pool_events(sample, rng.random((n_observed, values.shape[1])), UNKNOWN_RATE, rng)


def test_negative_weights_cancel_and_leave_their_noise(rng):
    """Toys take the pooled simulation's count in a region as binomial, so it must not vary more."""
    pulls = []
    for _ in range(60):
        pool = evened_pool(rng, rng.random((6000, 2)), np.where(rng.random(6000) < 0.2, -1.0, 1.0))
        assert pool.n_negative < 25  # Of 167.
        x = pool.events.values[~pool.is_data, 0]
        assert 1400 < len(x) < 2300  # The effective size is 2,160.
        pulls.append((np.mean(x < 0.3) - 0.3) / np.sqrt(0.21 / len(x)))
    assert abs(np.mean(pulls)) < 0.4
    assert 0.6 < np.std(pulls) < 1.2


def test_weights_stay_apart_where_no_neighbour_is_near(rng):
    values = rng.random((4000, 12))
    weights = np.where(rng.random(4000) < 0.4 * (values.mean(axis=1) > 0.5), -1.0, 1.0)
    pool = evened_pool(rng, values, weights, 1500)
    assert pool.n_negative == pytest.approx(1500 * np.sum(weights < 0) / weights.sum())
