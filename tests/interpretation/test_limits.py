"""Limits as users ask for them: at any level, along a mass, and blind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastpem import (
    Process,
    UpDown,
    fit_background,
    injection_scan,
    limit_scan,
    plot,
    search,
    upper_limit,
)


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    mass = 5 * rng.random(60_000)
    weights, dip = np.exp(-mass), 0.1 * (abs(mass - 2.5) < 0.3)
    simulation = {"m": mass, "w": weights, "up": weights * (1 + dip), "down": weights * (1 - dip)}
    data = {"m": np.append(stats.truncexpon.rvs(5, size=3000, random_state=rng), peak(1, 200)["m"])}
    options = {"weights": "w", "variations": {"dip": UpDown("up", "down")}}
    return search(simulation, data, **options, n_toys=0, rng=0), simulation, data, options


def peak(centre, size=3000):
    return {"m": np.random.default_rng(size).normal(centre, 0.05, size)}


def test_the_level_the_band_and_the_strength(case):
    signal = Process(peak(3.5), weights=np.full(3000, 2.0), scale=0.01)
    usual, loose = (upper_limit(*case[:3], signal, confidence=c, rng=0) for c in (0.95, 0.9))
    assert loose.n_signal < usual.n_signal
    assert loose.expected / usual.expected == pytest.approx(1.645 / 1.96, rel=0.05)
    assert usual.expected == usual.expected_band[2]
    assert np.all(np.diff(usual.expected_band) > 0)
    assert usual.strength == pytest.approx(usual.n_signal / 60)
    assert "at 90% confidence (CLs)" in str(loose)
    assert "where 1 is 60.0 events" in str(usual)


def test_a_scan_is_its_single_limits_and_finds_the_peak(case):
    signals = {centre: peak(centre) for centre in (3, 1, 2)}
    scan = limit_scan(*case[:3], signals, rng=0)
    assert scan.parameters.tolist() == [1, 2, 3]
    assert scan.limits[2] == upper_limit(*case[:3], signals[2], rng=0)
    assert scan.expected_band.shape == (3, 5)
    assert scan.n_signal[0] > 200 > scan.expected_band[0, -1]
    assert scan.local_significance[0] == pytest.approx(case[0].local_significance, rel=0.1)
    assert scan.local_p_value[1:].min() > 0.01
    assert len(str(scan).splitlines()) == 4


@pytest.mark.parametrize("has_variation", [False, True])
def test_a_blind_limit_is_the_expected_one_of_the_data(case, has_variation):
    _, simulation, data, options = case
    options, data = options if has_variation else {"weights": "w"}, {"m": data["m"][:3000]}
    result = search(simulation, data, **options, n_toys=0, rng=0)
    seen = upper_limit(result, simulation, data, peak(2.5), rng=0)
    blind = upper_limit(
        None,
        simulation,
        None,
        peak(2.5),
        variables=["m"],
        expected_background=(3000, np.inf),
        **options,
        rng=0,
    )
    assert_allclose(blind.expected_band, seen.expected_band, rtol=0.07)
    assert np.isnan([blind.n_signal, blind.strength, blind.local_significance]).all()
    assert "without data" in str(blind)


def test_a_blind_limit_without_background_is_three_events(rng):
    background = fit_background(rng.random(50_000), rng=0)
    signal = rng.random(5000)
    limit = upper_limit(None, background, None, signal, expected_background=0.01, rng=0)
    assert_allclose(limit.expected_band, 3, rtol=0.02)


def test_a_mask_is_blind_too(rng):
    given = None, rng.random(100_000), None, rng.normal(0.5, 0.02, 5000)
    whole, half = (
        upper_limit(*given, expected_background=5000, outside=mask, rng=0).expected
        for mask in (None, {0: (0.5, 1)})
    )
    assert half / whole == pytest.approx(np.sqrt(2), rel=0.07)


def test_a_blind_injection_scan(rng):
    given = None, rng.exponential(size=5000), rng.normal(2.5, 0.1, 1000), [0, 80]
    scan = injection_scan(*given, expected_background=500, n_experiments=10, rng=0)
    assert scan.power.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r, s, d: upper_limit(r, s, d, peak(1), confidence=95), "such as 0.95"),
        (lambda r, s, d: upper_limit(r, s, None, peak(1)), "None for both"),
        (lambda r, s, d: upper_limit(None, s, d, peak(1), expected_background=9), "None for both"),
        (lambda r, s, d: upper_limit(None, s, None, peak(1)), "`expected_background`"),
        (lambda r, s, d: upper_limit(None, s, None, d, expected_background=1e9), "at most 2e"),
        (lambda r, s, d: upper_limit(r, s, d, peak(1), expected_background=9), "brings its own"),
        (lambda r, s, d: upper_limit(r, s, d, Process(d, uncertainty=0.1)), "`uncertainty` out"),
        (lambda r, s, d: limit_scan(r, s, d, {"a": peak(1)}), "from numbers to samples"),
        (lambda r, s, d: upper_limit(r, s, d, {"m": np.ones(99)}), "Smear them"),
        (lambda r, s, d: limit_scan(r, s, d, {}), "from numbers to samples"),
        (lambda r, s, d: limit_scan(r, s, d, {7: peak(1, 9)}), "in the signal at 7"),
        (lambda r, s, d: limit_scan(r, s, d, {7: d}, signal_weights=d["m"]), "only name a column"),
    ],
)
def test_mistakes(case, call, message):
    with pytest.raises(ValueError, match=message):
        call(*case[:3])


def test_a_misspelled_option(case):
    with pytest.raises(TypeError, match="'confidense'"):
        upper_limit(*case[:3], peak(1), confidense=0.9)


@pytest.mark.parametrize("expected", [None, 2000])
def test_a_strong_peak_leaves_the_limit_at_another_mass_alone(expected, rng):
    simulation, signal = rng.exponential(60, 20_000), rng.normal(130, 2, 3000)
    data, limits = np.append(rng.exponential(60, 2000), signal[:40]), []
    for events in (data, np.append(data, rng.normal(70, 2, 1500))):
        result = search(simulation, events, expected_background=expected, n_toys=0, rng=0)
        limits.append(upper_limit(result, simulation, events, signal, rng=0).n_signal)
    assert limits[1] == pytest.approx(limits[0], rel=0.08)
    own = upper_limit(result, simulation, events, rng.normal(70, 2, 20_000), rng=0)
    assert 1500 < own.n_signal < 1650


def test_a_masked_mass_has_no_limit(rng):
    samples = rng.random(5000), rng.random(500)
    result = search(*samples, outside={0: (0.4, 0.6)}, n_toys=0, rng=0)
    scan = limit_scan(result, *samples, {m: rng.normal(m, 0.01, 500) for m in (0.2, 0.5)}, rng=0)
    assert np.isinf(scan.n_signal).tolist() == [False, True]
    assert "0.5  no limit: this signal lies in a mask" in str(scan)
    assert np.isnan(plot.limits(scan).lines[0].get_ydata()[1])
    ax, _ = plot.distribution(result, *samples, bins=[0, 0.4, 0.6, 1])
    assert np.isnan(ax.containers[0].lines[0].get_ydata().astype(float)).tolist() == [0, 1, 0]
