"""`within`, `outside` and `min_width`."""

import numpy as np
import pytest

import fastpem
from fastpem import search


@pytest.fixture
def samples(rng):
    """A strong peak at 20 and a weaker, narrower one at 60."""
    simulation, data = (
        {"m": rng.uniform(0, 100, n), "x": rng.normal(size=n)} for n in (20_000, 3000)
    )
    data["m"][:250], data["m"][250:330] = rng.normal(20, 1, 250), rng.normal(60, 0.3, 80)
    return simulation, data


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_the_signal_lies_within_the_range(samples, covariance):
    result = search(*samples, within={"m": (40, np.inf)}, covariance=covariance, n_toys=19, rng=0)
    assert result.is_bound
    assert [c.location["m"] for c in result.signal.components] == pytest.approx([60], abs=0.2)


def test_a_narrower_search_has_smaller_toys(samples):
    wide, narrow = (
        search(*samples, **options, n_toys=40, first_toy=0, rng=0).toys
        for options in ({}, {"within": {"m": (55, 65)}, "min_width": {"m": 0.3}})
    )
    assert np.median(narrow) < np.median(wide) - 2


def test_no_signal_is_narrower_than_the_resolution(samples):
    signal = search(*samples, within={"m": (40, 80)}, min_width={"m": 2}, n_toys=0, rng=0).signal
    drawn = signal.background.transform.on_columns(signal.columns).inverse(
        signal.mixture.sample(4000, rng=0)
    )
    assert drawn[:, 0].std() == pytest.approx(2, rel=0.15)


def test_a_mask_is_a_cut_on_both_samples(samples, tmp_path):
    simulation, data = samples
    tilt = fastpem.UpDown(*(np.exp(sign * simulation["m"] / 1000) for sign in (1, -1)))
    options = {"outside": {"m": [(15, 25), (58, 62)]}, "variations": {"tilt": tilt}}
    result = search(*samples, **options, expected_background=(2670, 50), n_toys=50, rng=0)
    assert result.n_observed == np.sum((np.abs(data["m"] - 20) > 5) & (np.abs(data["m"] - 60) > 2))
    assert result.settings.expected_background == pytest.approx((0.86 * 2670, 43), rel=0.02)
    assert not result.is_bound
    assert not result.agreement.is_bound
    fastpem.save(result, tmp_path / "result.json")
    loaded = fastpem.load(tmp_path / "result.json")
    assert loaded.settings == result.settings
    assert "m from 15 to 25, m from 58 to 62" in str(loaded)
    assert fastpem.plot.summary(loaded, *samples).axes


def test_a_limit_counts_the_masked_signal_too(samples, rng):
    result = search(*samples, outside={"m": (15, 40)}, n_toys=0, rng=0)
    peak = {"m": rng.normal(80, 1, 2000), "x": rng.normal(size=2000)}
    half = {"m": np.append(peak["m"], peak["m"] - 50), "x": np.tile(peak["x"], 2)}
    one, two = (fastpem.upper_limit(result, *samples, s, rng=0).expected for s in (peak, half))
    assert two == pytest.approx(2 * one, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": (1, 2)}, "must be a dict"),
        ({"within": {"m": (2, 1)}}, "two rising numbers"),
        ({"outside": {"m": "peak"}}, "two rising numbers"),
        ({"min_width": {"m": -1}}, "at least 0"),
        ({"within": {"mass": (1, 2)}}, r"names \['mass'\]"),
        ({"within": {"m": (1e5, 2e5)}}, "Check the units"),
        ({"outside": {"m": (-1, 101)}}, "Found 0 events"),
    ],
)
def test_bad_options(samples, options, message):
    with pytest.raises(ValueError, match=message):
        search(*samples, **options)
