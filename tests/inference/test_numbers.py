"""The stopping rule, the fingerprint, the end of the extrapolation, and shares of the data."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastpem
from fastpem import fit_background, injection_scan, merge, search, upper_limit
from fastpem.counting import running
from fastpem.counting.tail import extrapolate, fit_tail, greatest_significance, log_labellings
from fastpem.counting.toys import Toys, p_value
from fastpem.interpretation import injection


@pytest.fixture
def samples(rng):
    return rng.exponential(size=(2000, 1)), rng.exponential(size=(300, 1))


def test_a_run_that_stopped_has_the_p_value_of_besag_and_clifford(samples):
    result = search(*samples, rng=0)
    n_toys = len(result.toys)
    assert (result.stopped_early, result.n_reached, result.p_value) == (True, 10, 10 / n_toys)
    assert result.without_variations.p_value == result.p_value
    assert f": 10 of {n_toys} toys had" in str(result)
    assert search(*samples, n_toys=n_toys, rng=0).p_value == 10 / n_toys
    assert search(*samples, n_toys=n_toys - 1, rng=0).p_value == 10 / n_toys
    assert search(*samples, n_toys=n_toys, first_toy=0, rng=0).p_value == 11 / (n_toys + 1)


def test_a_stopped_run_merged_with_other_toys(samples):
    stopped = search(*samples, rng=0)
    inside, later = (search(*samples, n_toys=5, first_toy=first, rng=0) for first in (2, 5000))
    for shards in ([stopped], [stopped, inside], [inside, stopped]):
        assert merge(shards).p_value == stopped.p_value
    for shards in ([stopped, later], [later, stopped]):
        assert merge(shards).p_value == (10 + later.n_reached + 1) / (len(stopped.toys) + 5 + 1)


@pytest.mark.parametrize("stopping_level", [0.0, 0.7, 0.9])
def test_p_is_uniform_though_a_larger_statistic_stops_the_toys(stopping_level, rng, monkeypatch):
    """As the nominal statistic does for those of the variations. The toys are uniform here."""
    monkeypatch.setattr(
        running, "make_toys", lambda _, n, seed: Toys(rng.random(len(n)), np.array(n))
    )
    finder, p_values = SimpleNamespace(pool=SimpleNamespace(is_data=[0])), []
    for statistic in (np.arange(2000) + 0.5) / 2000:
        run = running.ToyRun(finder, None)
        toys = run.run(range(199), max(statistic, stopping_level), None, False)
        p_values.append(p_value(toys.statistics, statistic, toys.stopped_early))
    for level in (0.05, 0.2, 0.5):  # A short run has few values of p, so it may fall short.
        assert 0.95 * level - 0.015 < np.mean(np.array(p_values) <= level) < level + 0.015


def test_a_variations_p_value_counts_the_same_toys(samples):
    variations = {"slope": np.exp(0.2 * samples[0][:, 0])}
    result = search(*samples, variations=variations, rng=0)
    assert result.stopped_early
    reached = np.mean(result.toys >= result.varied_outcomes["slope"].statistic)
    assert result.variations["slope"].p_value == pytest.approx(reached)
    assert result.p_value == reached


def test_shards_agree_in_all_that_decides_the_result(samples, rng):
    (simulation, data), ones, weights = samples, np.ones(2000), 1 + rng.random(2000)
    swapped = weights.copy()
    swapped[[0, 61]] = weights[[61, 0]]
    other = simulation * 1.01
    ways = [
        {"variations": {"rate": 1.01 * ones}},
        {"variations": {"rate": 1.4 * ones}},
        {"variations": {"rate": (other, ones)}},
        {"variations": {"rate": (other, 1.4 * ones)}},
        {"variations": {"rate": 1.4 * ones}, "weights": 1.2 * ones},
        {"weights": weights},
        {"weights": swapped},
        {},
        {"simulation": fit_background(simulation, 2, rng=0)},
        {"simulation": fit_background(simulation, 2, rng=1)},
    ]
    common = {"simulation": simulation, "data": data, "expected_background": 250, "n_toys": 1}
    shards = [search(**common | way, rng=0) for way in ways]
    assert len({shard.fingerprint for shard in shards}) == len(ways)
    with pytest.raises(ValueError, match="of another search"):
        merge(shards[:2])
    assert search(**common, weights=3 * weights, rng=0).fingerprint == shards[5].fingerprint


def test_the_order_of_shards_from_unlike_cpus_does_not_count(samples):
    here = search(*samples, n_toys=20, first_toy=0, rng=0)
    there = replace(here, statistic=here.statistic + 1, toys=here.toys + 1)
    assert str(merge([here, there])) == str(merge([there, here]))


def test_the_yield_is_a_share_of_the_observed_events(rng):
    data = np.append(rng.exponential(size=128), rng.normal(3, 0.05, 14))
    options = {"expected_background": 100, "mismodelling": None}
    result = search(rng.exponential(size=20_000), data, **options, n_toys=0, rng=0)
    signal = result.signal
    assert signal.fraction == signal.n_signal / 142 < 0.9 * signal.proportion
    assert signal.signal_probability(data).mean() == pytest.approx(signal.fraction, rel=0.01)
    assert f"{100 * signal.n_signal / 142:.2g}% of the data" in str(result)


@pytest.mark.parametrize(("n_toys", "end"), [(200, 3.6), (1000, 4.0), (10_000, 4.51)])
def test_the_extrapolation_ends_where_its_validation_does(n_toys, end):
    tail = fit_tail(stats.expon.ppf((np.arange(n_toys) + 0.5) / n_toys))
    assert greatest_significance(n_toys) == pytest.approx(end, abs=0.01)
    short = extrapolate(tail, -stats.norm.logsf(end - 0.1))
    assert short.significance == pytest.approx(end - 0.1, abs=0.05)
    assert math.isnan(short.bound)
    for beyond in (-stats.norm.logsf(end + 0.1), 300, math.inf):
        assert_allclose(extrapolate(tail, beyond), (math.nan, math.nan, end), atol=0.01)
    assert np.isnan(extrapolate(tail._replace(largest_toy=301), 300)).all()


def test_no_extrapolation_passes_what_relabelling_allows(rng):
    assert log_labellings(1000, 2) == pytest.approx(math.log(math.comb(1002, 2)))
    smooth = stats.expon.ppf((np.arange(1000) + 0.5) / 1000)
    for n_simulated in (100, 1000):
        result = search(rng.normal(size=n_simulated), [8.0, 8.01], n_toys=1000, rng=0)
        possible = stats.norm.isf(1 / math.comb(n_simulated + 2, 2))
        for found in (result, replace(result, toys=smooth, statistic=10.0)):
            assert not found.extrapolated_significance > possible
            assert not found.extrapolated_bound > possible


def test_the_figure_of_the_toys_ends_with_the_extrapolation(samples):
    toys = stats.expon.ppf((np.arange(1000) + 0.5) / 1000)
    result = replace(search(*samples, n_toys=0, rng=0), toys=toys, statistic=300.0)
    (fitted,) = (line for line in fastpem.plot.toys(result).lines if "tail" in line.get_label())
    assert fitted.get_ydata().min() == pytest.approx(stats.norm.sf(4))


@pytest.mark.parametrize("has_tail", [False, True])
def test_a_scan_shows_a_bound_beyond_its_toys(samples, has_tail, rng, monkeypatch):
    # Whether the tail of real toys passes its test of fit is a matter of chance.
    tail = injection.fit_tail(stats.gumbel_r.ppf((np.arange(1000) + 0.5) / 1000, 4, 2), np.inf)
    monkeypatch.setattr(injection, "fit_tail", lambda *arguments: tail if has_tail else None)
    result, signal = search(*samples, n_toys=0, rng=0), rng.normal(2.5, 0.1, 2000)
    scan = injection_scan(result, samples[0], signal, [0, 80, 1000], n_experiments=4, rng=0)
    ceiling = 4.0 if has_tail else stats.norm.isf(1 / 1001)
    assert scan.is_bound.tolist() == [False, True, True]
    assert_allclose(scan.significances[1:], ceiling)
    assert str(scan).count(f"power 100%, median Z >= {ceiling:.1f}") == 2
    assert "Median (lower bound)" in fastpem.plot.injection(scan).get_legend_handles_labels()[1]


@pytest.mark.parametrize("n_simulated", [100, 300])
def test_limits_with_a_small_simulation_are_as_expected(n_simulated, rng):
    limits = []
    for seed in range(20):
        simulation, data = rng.exponential(size=n_simulated), rng.exponential(size=1000)
        result = search(simulation, data, n_toys=0, rng=seed)
        limit = upper_limit(result, simulation, data, rng.normal(3, 0.1, 2000), rng=seed)
        limits.append((limit.n_signal, limit.expected))
    observed, expected = np.median(limits, axis=0)
    assert observed == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize("covariance", ["full", "diag", "tied"])
@pytest.mark.parametrize("penalty", [None, "auto"])
def test_a_joint_fits_background_has_its_own_figures(covariance, penalty):
    simulation, data, _ = fastpem.datasets.poster_anomaly(3000, 1000, 0.1, rng=0)
    options = {"covariance": covariance, "penalty": penalty, "transform": "standardize"}
    background = fastpem.fit_joint(simulation, data, 3, 1, **options, rng=0).background
    fit, scores = background.fit, background.transform.forward(background.simulation.values)
    components = zip(
        fit.mixture.proportions, fit.mixture.means, fit.mixture.covariances, strict=True
    )
    density = sum(w * stats.multivariate_normal(m, c).pdf(scores) for w, m, c in components)
    assert fit.log_likelihood == pytest.approx(np.log(density).sum())
    assert fit.bic == pytest.approx(fit.n_parameters * np.log(3000) - 2 * fit.log_likelihood)
    free = {"full": 17, "diag": 14, "tied": 11}[covariance]
    assert fit.n_parameters <= free if penalty else fit.n_parameters == free
    assert len(fit.ranks) == fit.candidates[0].n_components == 3
