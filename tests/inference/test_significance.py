"""The known rate, variations, the tail, and shards."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import optimize, stats

from fastpem import fit_background, merge, search
from fastpem.em.expected_count import Rate, WithRate
from fastpem.inference.tail import extrapolate, fit_tail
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
    known = search(*samples, expected_background=1000, n_toys=100, rng=0)
    assert known.is_bound
    assert known.signal.n_signal == pytest.approx(300, abs=25)
    assert np.diff(known.signal.n_signal_interval) / 2 == pytest.approx(1300**0.5, rel=0.2)
    for expectation in (None, (1000, 300), 1300, 2000):
        assert search(*samples, expected_background=expectation, rng=0).p_value > 0.03


@pytest.mark.parametrize("bad", [0, -3, (10, -1), (1, 2, 3), "10", np.nan, (5, np.inf), True])
def test_a_bad_expectation(bad):
    with pytest.raises(ValueError, match="`expected_background` must be"):
        search(np.arange(50), np.arange(50), expected_background=bad)


@pytest.fixture
def spectrum(rng):
    mass = rng.exponential(size=10_000)
    return {"m": mass, "up": np.exp(0.25 * mass), "down": np.exp(-0.25 * mass)}


@pytest.mark.parametrize("way", [0.5, 1])
@pytest.mark.parametrize("kind", ["column", "array", "sample", "pair", "file"])
def test_what_a_variation_explains_is_no_excess(spectrum, kind, way, rng, tmp_path):
    data = {"m": rng.exponential(1 / (1 - 0.25 * way), 4000)}
    harder = {"m": spectrum["m"] / 0.75}
    np.savez(tmp_path / "harder.npz", **harder)
    variation = {
        "column": "up",
        "array": spectrum["up"],
        "sample": harder,
        "pair": (spectrum, "up"),
        "file": str(tmp_path / "harder.npz"),
    }[kind]
    result = search(spectrum, data, variations={"slope": variation}, n_toys=60, rng=0)
    assert result.without_variations.is_bound
    assert result.p_value == result.variations["slope"].p_value > 0.02
    fitted_way = (data["m"].mean() / spectrum["m"].mean() - 1) * 3
    assert result.variations["slope"].strength == pytest.approx(fitted_way, abs=0.15)


def test_a_bump_on_top_is_found_and_each_variation_is_reported(spectrum, rng):
    data = {"m": np.append(rng.exponential(1.15, 4000), rng.normal(3, 0.05, 120))}
    result = search(spectrum, data, variations={"a": "up", "b": "down"}, n_toys=60, rng=0)
    assert result.is_bound
    assert result.signal.n_signal == pytest.approx(120, abs=40)
    assert result.variations["b"].n_signal == result.without_variations.n_signal
    assert result.variations["a"].strength > 0.3 > result.variations["b"].strength
    assert "b alone" in str(result)


def test_two_variations_at_once(rng):
    simulation = rng.normal(size=(8000, 2))
    variations = {"shift": simulation + np.array([0.3, 0]), "tilt": np.exp(0.3 * simulation[:, 1])}
    data = rng.normal(0.28, 1, (3000, 2))
    result = search(simulation, data, variations=variations, n_toys=40, rng=0)
    assert all(effect.is_bound for effect in result.variations.values())
    assert result.p_value > 0.05


def test_a_variation_explains_no_more_than_its_size(spectrum, rng):
    data = {"m": rng.exponential(2, 2000)}
    result = search(spectrum, data, variations={"slope": "up"}, n_toys=40, rng=0)
    assert result.is_bound
    assert result.variations["slope"].strength > 0.95


def test_a_variation_of_the_rate(rng):
    simulation, data = rng.normal(size=(20_000, 1)), rng.normal(size=(1300, 1))
    variations = {"luminosity": np.full(20_000, 1.4)}
    background = fit_background(simulation, rng=0)
    result = search(
        background, data, expected_background=1000, variations=variations, n_toys=60, rng=0
    )
    assert result.without_variations.is_bound
    assert result.p_value > 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variations": ["up"]}, "must be a dict"),
        ({"variations": {"a": "upp"}}, "no column 'upp'"),
        ({"variations": {"a": np.ones(7)}}, r"variation 'a' has shape \(7,\)"),
        ({"variations": {"a": {"x": [1, 2]}}}, "no column 'm' in the variation 'a'"),
        ({"variations": {"a": {"m": [1, 2]}}, "weights": "up"}, "no column 'up' in the variation"),
        ({"variations": {"a": {"m": [1, 2]}}, "weights": np.ones(10_000)}, r"\(sample, weights\)"),
        ({"variations": {"a": "up"}, "variables": ["m", "up"]}, "'up' holds the weights"),
        ({"first_toy": -1}, "`first_toy` must be"),
        ({"executor": 4}, "`executor` must be"),
    ],
)
def test_bad_options(spectrum, options, message):
    with pytest.raises(ValueError, match=message):
        search(spectrum, {"m": spectrum["m"]}, **options)


def test_a_flat_array_could_be_weights_or_events(spectrum):
    with pytest.raises(ValueError, match="could be weights or events"):
        search(spectrum["m"], spectrum["m"], variations={"a": spectrum["up"]})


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
    assert f"extrapolation    Z >= {result.extrapolated_bound:.1f}, " in str(result)
    result = replace(result, statistic=result.tail.end - result.tail.scale)
    assert result.extrapolated_significance > 3
    assert f"extrapolation    Z = {result.extrapolated_significance:.1f} +- " in str(result)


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


def rounded_peak(rng, n, way):
    return rng.normal(91 * (1 + 0.03 * way), 2.5, (n, 1)).round(2)


def counts(rng, n, way):
    return rng.poisson(20 + 6 * way, (n, 1))


def peak_and_flag(rng, n, way):
    return np.column_stack([rng.normal(91 + 3 * way, 2.5, n), rng.random(n) < 0.3 + 0.2 * way])


def sentinel(rng, n, way):
    momentum = rng.gamma(9, 5 + way, (n, 1))
    return np.where(rng.random((n, 1)) < 0.4 - 0.15 * way, -999, momentum)


def resolution(rng, n, way):
    return rng.normal(size=(n, 1)) + [0, 0.1 + 0.3 * way] * rng.normal(size=(n, 1))


@pytest.mark.parametrize("is_paired", [False, True])
@pytest.mark.parametrize("draw", [rounded_peak, counts, peak_and_flag, sentinel, resolution])
def test_data_halfway_to_other_events(draw, is_paired):
    simulation, variation, data = (
        draw(np.random.default_rng(seed), n, way)
        for seed, n, way in ((0, 8000, 0), (0 if is_paired else 1, 8000, 1), (2, 3000, 0.5))
    )
    result = search(simulation, data, variations={"a": variation}, n_toys=30, rng=0)
    assert result.nominal_outcome.statistic > 2 * result.toys.max()
    assert result.statistic < result.toys.max() + 5
