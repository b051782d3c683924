"""The known rate, the tail, and shards."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import optimize, stats

from fastpem import fit_background, merge, search
from fastpem.counting.tail import extrapolate, fit_tail
from fastpem.em.expected_count import Rate, WithRate
from fastpem.kernels.layout import Parameters


@given(st.integers(2, 10_000), st.floats(1, 1e4), st.floats(0.5, 1e5), st.floats(0, 0.9))
def test_the_rate_terms_are_the_profiled_poisson_likelihood(n, expected, n_counted, fraction):
    def profiled(share):
        def cost(log_total):
            total = np.exp(log_total)
            counted = total * (1 - share) * n_counted / expected
            return total - n * log_total + counted - n_counted * np.log(counted)

        return -optimize.minimize_scalar(cost, (0, 1), tol=1e-12).fun

    class Flat:
        def value(self, parameters, fits):
            return 0.0

    likelihood = WithRate(Flat(), np.array([n]), np.array([expected]), n_counted)
    found = likelihood.value(Parameters(np.array([[fraction]]), None, None), np.array([0]))
    assert found[0] == pytest.approx(profiled(fraction) - profiled(0), rel=1e-6, abs=1e-4)


def test_the_pull_of_a_count_is_the_mid_p_of_poisson():
    for n in (10, 16, 22):
        mid_p = stats.poisson.sf(n, 10) + stats.poisson.pmf(n, 10) / 2
        assert Rate(10, 1e9).pull(n) == pytest.approx(stats.norm.isf(mid_p), abs=0.08)


def test_an_excess_in_the_rate_alone_needs_the_rate(rng):
    samples = rng.exponential(size=20_000), rng.exponential(size=1300)
    known = search(*samples, expected_background=1000, mismodelling=None, n_toys=100, rng=0)
    assert known.is_bound
    assert known.signal.n_signal == pytest.approx(300, abs=25)
    assert np.diff(known.signal.n_signal_interval) / 2 == pytest.approx(1300**0.5, rel=0.2)
    for expectation in (None, (1000, 300), 1300, 2000):
        options = {"expected_background": expectation, "mismodelling": None}
        assert search(*samples, **options, rng=0).p_value > 0.03


@pytest.mark.parametrize("bad", [0, -3, (10, -1), (1, 2, 3), "10", np.nan, (5, np.inf), True])
def test_a_bad_expectation(bad):
    with pytest.raises(ValueError, match="`expected_background` must be"):
        search(np.arange(50), np.arange(50), expected_background=bad)


def test_the_extrapolation_of_a_known_tail(rng):
    """The largest of 30 chi-squares has an analytic tail."""
    statistic = stats.chi2.isf(stats.norm.sf(4) / 30, 2)
    runs = rng.chisquare(2, (100, 1000, 30)).max(axis=2)
    found = [tail.significance(statistic) for tail in map(fit_tail, runs) if tail]
    z, error = np.transpose(found)
    assert len(z) > 90
    assert -0.2 < z.mean() - 4 < 0.1
    assert z.std() < min(0.25, error.mean())


def test_an_extrapolation_is_withheld(rng):
    toys = rng.exponential(size=1000)
    found = extrapolate(fit_tail(toys), 8).significance
    assert found == pytest.approx(stats.norm.isf(np.exp(-8)), abs=0.4)
    for poor in (toys[:100], toys.round(), np.exp(toys), np.append(toys, np.nan), toys + 20):
        assert np.isnan(extrapolate(fit_tail(poor), 8)).all()


def test_an_extrapolation_is_marked(rng):
    data = np.append(rng.exponential(size=500), rng.normal(2, 0.05, 50))
    result = search(rng.exponential(size=5000), data, n_toys=300, rng=0)
    assert result.extrapolated_bound > result.significance
    assert f"Z >= {result.extrapolated_bound:.1f}, as far as" in str(result)
    result = replace(result, statistic=result.tail.end - result.tail.scale)
    assert result.extrapolated_significance > 3
    assert f"  Z = {result.extrapolated_significance:.1f} +- " in str(result)


def test_shards_never_stop_early_and_merge_into_one_run(rng):
    samples = rng.normal(size=1000), rng.normal(size=300)
    whole, *shards = (
        search(*samples, first_toy=first, n_toys=n, rng=5)
        for first, n in ((0, 300), (200, 100), (0, 120), (100, 100))
    )
    merged = merge([*shards, shards[0]])
    assert_array_equal(merged.toys, whole.toys)
    assert_array_equal(merged.toy_numbers, np.arange(300))
    assert len(search(*samples, n_toys=300, rng=5).toys) < 300
    with pytest.raises(ValueError, match=r"Result 1, .* its seed is 6"):
        merge([whole, search(*samples, n_toys=1, rng=6)])
    with pytest.raises(ValueError, match="the events, the settings"):
        merge([whole, search(samples[0], samples[1][1:], n_toys=1, rng=5)])


def test_a_poor_mixture_is_reported_and_costs_little_power(rng):
    def ring(n):
        angles = 2 * np.pi * rng.random(n)
        return np.column_stack([np.cos(angles), np.sin(angles)]) * rng.normal(1, 0.1, (n, 1))

    simulation, data = ring(10_000), np.vstack([ring(2000), rng.normal(0.7, 0.03, (60, 2))])
    poor, good = (
        search(fit_background(simulation, k, rng=0), data, n_toys=40, rng=0) for k in (1, None)
    )
    assert poor.goodness_of_fit.p_value < 1e-9
    assert poor.goodness_of_fit.misfit > 0.5 > 3 * good.goodness_of_fit.misfit
    assert "off by" in str(poor)
    assert poor.is_bound
    assert poor.statistic > 0.7 * good.statistic


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_right_model_passes_the_goodness_of_fit(rng, is_weighted):
    options = {"weights": rng.lognormal(0, 0.7, 4000)} if is_weighted else {}
    checks = [
        fit_background(rng.normal(size=(4000, 2)), 1, **options, transform="standardize", rng=seed)
        for seed in range(40)
    ]
    p_values = np.array([check.goodness_of_fit.p_value for check in checks])
    assert np.sum(p_values < 0.05) <= 5
    assert 0.3 < p_values.mean() < 0.85
