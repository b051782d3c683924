"""Injection scans and upper limits."""

import numpy as np
import pytest
from scipy import stats

from fastpem import injection_scan, search, upper_limit


def peak(rng, n):
    return rng.normal(2.5, 0.1, n)


def test_the_scan_agrees_with_whole_searches(rng):
    simulation = rng.exponential(size=5000)
    result = search(simulation, rng.exponential(size=500), n_toys=0, rng=0)
    scan = injection_scan(result, simulation, peak(rng, 1000), [0, 20, 80], n_experiments=30, rng=0)
    assert (scan.power[0], scan.power[2]) == (0, 1)
    assert scan.is_extrapolated[[0, 2]].tolist() == [False, True]
    datasets = (np.append(rng.exponential(size=500), peak(rng, rng.poisson(20))) for _ in range(20))
    whole = [search(simulation, data, n_toys=200, rng=1).significance for data in datasets]
    assert scan.median_significance[1] == pytest.approx(np.median(whole), abs=0.8)
    assert "80 events  power 100%" in str(scan)


def test_the_limit_without_background_is_that_of_poisson(rng):
    simulation = rng.random(20_000)
    for n_seen in (0, 3):
        data = np.append(rng.random(500), peak(rng, n_seen))
        result = search(simulation, data, n_toys=0, rng=0)
        limit = upper_limit(result, simulation, data, peak(rng, 20_000), rng=0)
        assert limit.n_signal == pytest.approx(stats.gamma.ppf(0.95, n_seen + 1), rel=0.05)
        assert limit.expected == pytest.approx(3, rel=0.05)


def test_the_limit_on_a_rate_alone_is_the_gaussian_cls(rng):
    simulation, data = rng.random(200_000), rng.random(2500)
    result = search(simulation, data, expected_background=(2500, 120), n_toys=0, rng=0)
    limit = upper_limit(result, simulation, data, rng.random(100_000), rng=0)
    assert limit.expected == pytest.approx(1.96 * np.hypot(50, 120), rel=0.05)


def test_weights_and_variations_follow_from_the_search(rng):
    mass = 5 * rng.random(10_000)
    simulation = {
        "m": mass,
        "w": np.exp(-mass),
        "dip": np.exp(-mass) * (1 - (abs(mass - 2.5) < 0.2) / 2),
    }
    data, signal = {"m": rng.exponential(size=4000)}, {"m": peak(rng, 2000)}
    data["m"] = data["m"][data["m"] < 5]

    def limit(again=None, **options):
        result = search(simulation, data, **options, n_toys=0, rng=0)
        return upper_limit(result, simulation, data, signal, **again or {}, rng=0).expected

    plain = limit(weights="w")
    assert plain == pytest.approx(1.96 * np.sqrt(4000 * np.exp(-2.5) * 0.355), rel=0.25)
    assert limit(weights="w", variations={"dip": "dip"}) > 1.5 * plain
    assert limit({"variations": {"a": simulation["w"] / 1e4}}, weights="w") == pytest.approx(
        plain, rel=0.02
    )
    assert limit({"weights": simulation["w"]}, weights=simulation["w"]) == plain
    with pytest.raises(ValueError, match="`weights=`"):
        limit(weights=simulation["w"])
    with pytest.raises(ValueError, match="`variations=`"):
        limit(weights="w", variations={"dip": simulation["dip"]})


def test_too_few_signal_events(rng):
    events = rng.random(300)
    result = search(events, events[:100], n_toys=0, rng=0)
    with pytest.raises(ValueError, match="too few to inject 50"):
        injection_scan(result, events, events[:30], [10, 50])
    with pytest.raises(ValueError, match="`yields` must be"):
        injection_scan(result, events, events, [-1])
    with pytest.raises(ValueError, match="a limit needs at least"):
        upper_limit(result, events, events[:100], events[:30])
    with pytest.raises(ValueError, match="Pass the same data"):
        upper_limit(result, events, events, events)


def test_the_simulation_must_be_that_of_the_search(rng):
    simulation, data, signal = rng.random(3000), rng.random(500), rng.normal(0.5, 0.02, 400)
    result = search(simulation, data, weights=np.full(3000, 0.1), n_toys=0, rng=0)
    with pytest.raises(ValueError, match="had 3,000 simulated events, but `simulation` has 400"):
        upper_limit(result, signal, data, simulation, weights=np.ones(400))
    with pytest.raises(ValueError, match="summed to 300 in the search"):
        injection_scan(result, simulation, signal, [10], weights=rng.random(3000))
