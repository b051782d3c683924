"""Signals that are no Gaussians, and how they are described."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import fastpem
from benchmarks.studies import outlines


def test_a_tail_follows_scipys_exponentially_modified_gaussian(rng):
    truth = stats.exponnorm(4, 3, 0.1)
    data = np.append(rng.normal(3, 2, 20_000), truth.rvs(5000, rng))
    background = fastpem.fit_background(rng.normal(3, 2, 200_000), transform="standardize", rng=0)
    signal = fastpem.fit_signal(data, background, rng=0)
    low, high = signal.n_signal_interval
    assert len(signal.components) == 1
    assert abs(signal.n_signal - 5000) < 1.5 * (high - low) < 1000
    x = np.linspace(3, 4.2, 13)[:, None]
    assert signal.log_ratio(x) + background.logpdf(x) == pytest.approx(
        truth.logpdf(x[:, 0]), abs=0.15
    )


def test_the_yield_of_an_edge():
    yields = [outlines.experiment("edge", seed)[0] for seed in range(9)]
    assert np.median(yields) == pytest.approx(600, rel=0.3)


def test_a_ridge_prints_its_correlation(tmp_path):
    result = fastpem.search(*outlines.samples("ridge", 1), n_toys=0, rng=1)
    assert result.signal.components[0].correlation == pytest.approx({(0, 1): 0.99}, abs=0.007)
    assert re.search(
        r"column 0 with column 1 +correlation \+0.99\d: a ridge of width 0.1\d", str(result)
    )
    fastpem.save(result, tmp_path / "result.json")
    assert fastpem.load(tmp_path / "result.json").signal.components == result.signal.components


def test_a_ring_takes_many_components_or_is_called_a_core(rng):
    for n_signal in (170, 500):
        data = rng.normal(size=(2000 + n_signal, 2))
        data[:n_signal] *= (
            rng.normal(2, 0.05, (n_signal, 1)) / np.hypot(*data[:n_signal].T)[:, None]
        )
        signal = fastpem.search(rng.normal(size=(20_000, 2)), data, n_toys=0, rng=0).signal
        assert signal.n_signal < 1.4 * n_signal
        assert signal.n_signal > 0.7 * n_signal or "its core" in str(signal)
    assert len(signal.components) >= 4


def test_a_plain_peak_is_not_called_a_core():
    assert not outlines.experiment("peak", 0)[2]


@pytest.mark.parametrize(
    ("n_reached", "title", "label"),
    [
        (200, "No significant excess", "largest bump"),
        (22, "Mild excess", "largest bump"),
        (0, "Excess with", "signal"),
    ],
)
def test_words_follow_the_significance(n_reached, title, label, rng):
    result = fastpem.search(rng.normal(size=500), rng.normal(size=200), n_toys=0, rng=0)
    toys = result.statistic + n_reached - np.arange(1000) - 0.5
    lines = str(replace(result, toys=toys, toy_numbers=np.arange(1000))).splitlines()
    assert lines[0].startswith(title)
    assert any(line.startswith(f"  {label}  ") for line in lines)


def test_a_tail_among_many_events_is_fitted_as_if_they_were_not_binned(rng, monkeypatch):
    signal = rng.normal(0.5, 0.02, 3000) - rng.exponential(0.1, 3000)
    samples = rng.normal(size=200_000), np.append(rng.normal(size=50_000), signal)
    binned = fastpem.search(*samples, n_toys=0, rng=0).signal
    monkeypatch.setattr("fastpem.signal.tail._MOST_UNBINNED", np.inf)
    exact = fastpem.search(*samples, n_toys=0, rng=0).signal
    assert binned.mixture.n_components == exact.mixture.n_components > 3
    assert binned.n_signal_interval == pytest.approx(exact.n_signal_interval, rel=0.02)
