import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from fastpem import Penalty, datasets, fit_background, search
from fastpem.bumps import local_fit


@pytest.fixture(scope="module")
def dijets():
    return datasets.dijets(20_000, 3000, 60, rng=0)


def bump(rng, n_signal, n_simulated=4000, n_observed=1000):
    data = np.append(rng.exponential(size=n_observed - n_signal), rng.normal(2, 0.1, n_signal))
    return rng.exponential(size=n_simulated), data


def test_a_planted_signal_is_found(dijets):
    result = search(dijets.simulation, dijets.data, n_toys=60, rng=0)
    assert (result.p_value, result.is_bound) == (1 / 61, True)
    assert result.significance == pytest.approx(stats.norm.isf(1 / 61))
    assert result.signal.n_signal == pytest.approx(60, abs=25)
    assert {"mass", "jet_mass"} <= set(result.signal.selected_variables)
    assert "delta_eta" not in result.signal.selected_variables
    assert result.signal.components[0].location["mass"] == pytest.approx(2500, abs=70)
    scores = result.signal.log_ratio(dijets.data)
    assert np.median(scores[dijets.is_signal]) > np.quantile(scores[~dijets.is_signal], 0.98)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": None},
        {"penalty": Penalty(means=2, eigenvalues=1)},
        {"penalty": Penalty(means=2, variances=1), "covariance": "diag"},
        {"covariance": "diag"},
        {"covariance": "tied"},
        {"transform": "standardize"},
    ],
)
def test_other_settings_find_it_too(dijets, options):
    result = search(dijets.simulation[:8000], dijets.data, n_toys=20, rng=0, **options)
    assert result.is_bound
    assert result.signal.components[0].location["jet_mass"] == pytest.approx(170, abs=15)


@pytest.mark.parametrize("kinds", [(np.float32, float), (float, np.float32)])
def test_float32_on_one_side_is_no_signal(rng, kinds):
    simulation, data = (rng.exponential(size=5000).round(1).astype(kind) for kind in kinds)
    assert search(simulation, data, n_toys=100, rng=0).p_value > 0.02
    data[:300] = rng.normal(2, 0.2, 300).round(1)
    assert search(simulation, data, n_toys=0, rng=0).signal.n_signal == pytest.approx(300, abs=90)


@pytest.mark.parametrize("penalty", ["auto", Penalty(variances=5)])
def test_diagonal_search_in_one_variable(rng, penalty):
    result = search(*bump(rng, 100), covariance="diag", penalty=penalty, n_toys=40, rng=0)
    assert result.is_bound


def test_a_weight_column_passed_by_value_is_no_variable(rng):
    simulation = pd.DataFrame({"x": rng.random(2000), "w": rng.random(2000)})
    data = pd.DataFrame({"x": rng.random(500), "w": 1.0})
    result = search(simulation, data, weights=simulation["w"], n_toys=0)
    assert result.background.variables == ("x",)


def test_run_and_event_numbers_are_no_default_variables(rng):
    simulation, data = (
        pd.DataFrame(
            {"runNumber": run, "Event": np.arange(n), "m": rng.random(n), "ls": rng.random(n)}
        )
        for run, n in ((1, 3000), (284500, 500))
    )
    result = search(simulation, data, rng=0)
    assert result.background.variables == ("m", "ls")
    assert result.adjustments.identifiers == ("runNumber", "Event")
    assert "runNumber, Event, taken for identifiers" in str(result)
    assert search(simulation, data, variables=["runNumber", "m"], n_toys=20, rng=0).is_bound


def test_one_heavy_negative_weight_is_no_signal(rng):
    weights = np.where(np.arange(40_000) < 8000, -1.0, 1.0)
    weights[0] = -15
    simulation, data = rng.normal(size=(40_000, 2)), rng.normal(size=(20_000, 2))
    assert search(simulation, data, weights=weights, n_toys=50, rng=0).p_value > 0.02


def test_toys_stop_early_and_depend_on_their_number_alone(rng):
    samples = bump(rng, 0)
    long, short = search(*samples, rng=3), search(*samples, n_toys=5, rng=3)
    assert (long.toys >= long.statistic).sum() == 10
    assert long.toys[-1] >= long.statistic
    assert long.p_value == 10 / len(long.toys)
    assert_array_equal(long.toys[:5], short.toys)


def test_the_seed_repeats_a_search(rng):
    samples = bump(rng, 20)
    first = search(*samples, n_toys=20, rng=rng)
    again = search(*samples, n_toys=20, rng=first.seed)
    assert_array_equal(first.toys, again.toys)
    assert first.signal.n_signal == again.signal.n_signal


def test_weights_units_order_and_preparation_change_nothing(dijets):
    simulation, data = pd.DataFrame(dijets.simulation[:4000]), pd.DataFrame(dijets.data[:600])
    expected = search(simulation, data, n_toys=30, rng=1)
    for same in (
        search(simulation.assign(w=1.0), data, weights="w", n_toys=30, rng=1),
        search(simulation, data, weights=np.full(4000, 1e-4), n_toys=30, rng=1),
        search(simulation, data.iloc[:, ::-1].assign(run="B"), n_toys=30, rng=1),
        search(fit_background(simulation, rng=5), data, n_toys=30, rng=1),
    ):
        assert same.statistic == expected.statistic
        assert_array_equal(same.toys, expected.toys)
    for factor in (1000, 1e-5):
        scaled = (table.assign(mass=table["mass"] * factor) for table in (simulation, data))
        result = search(*scaled, n_toys=30, rng=1)
        assert result.p_value == expected.p_value
        assert result.statistic == pytest.approx(expected.statistic, abs=1e-6)
        location = expected.signal.components[0].location["mass"]
        assert result.signal.components[0].location["mass"] == pytest.approx(location * factor)


def test_a_signal_among_noise_variables_and_in_a_removed_one(rng):
    simulation, data = rng.exponential(size=(10_000, 12)), rng.exponential(size=(5000, 12))
    data[:80, [3, 7]] = rng.normal([2.0, 1.0], 0.08, (80, 2))
    result = search(simulation, data, n_toys=30, rng=0)
    assert result.background.fit.selected_variables == ()
    assert result.is_bound
    assert result.signal.selected_variables == (3, 7)


@pytest.mark.parametrize("place", [1.5, 1e6, -3.0])
def test_a_cluster_beyond_the_simulation_is_seen(rng, place):
    data = np.append(rng.random(1000), rng.normal(place, 0.01, 15))
    result = search(rng.random(20_000), data, n_toys=100, rng=0)
    assert result.is_bound
    assert result.signal.n_signal == pytest.approx(15, abs=1.5)
    assert result.signal.components[0].location[0] == pytest.approx(place, abs=0.02)


def test_a_failed_toy_is_reported_and_counts_against_the_discovery(rng, monkeypatch):
    samples, original, calls = bump(rng, 80), local_fit._fit_in_windows, []

    def break_one_toy(bump_search, bumps, windows, labellings, is_shaped):
        if len(labellings.labels) > 1 and not calls:
            calls.append(1)
            bumps.covariances[bumps.labelling == 2] *= 0
        with np.errstate(all="ignore"):
            return original(bump_search, bumps, windows, labellings, is_shaped)

    monkeypatch.setattr(local_fit, "_fit_in_windows", break_one_toy)
    result = search(*samples, n_toys=30, rng=0)
    assert (result.n_failed_toys, result.p_value, result.is_bound) == (1, 2 / 31, False)
    assert "FAILED TOYS" in str(result)


def test_no_toys_means_no_p_value(rng):
    result = search(*bump(rng, 80), n_toys=0, rng=0)
    assert np.isnan(result.p_value)
    assert np.isnan(result.significance)
    assert not result.is_bound
    assert result.signal.n_signal == pytest.approx(80, abs=30)


@pytest.mark.parametrize("sizes", [(10, 2), (12, 3000), (5000, 2), (40, 40)])
@pytest.mark.parametrize("p", [1, 4])
def test_tiny_samples_give_a_result(rng, sizes, p):
    result = search(*(rng.normal(size=(n, p)) for n in sizes), rng=0)
    assert result.p_value > 0.005
    assert "p = " in str(result)


def test_identical_samples_show_nothing(dijets):
    assert search(dijets.data, dijets.data, rng=0).p_value > 0.5


def test_bad_options_are_refused(rng):
    simulation, data = bump(rng, 0)
    with pytest.raises(ValueError, match="n_toys"):
        search(simulation, data, n_toys=-1)
    with pytest.raises(ValueError, match="already has"):
        search(fit_background(simulation), data, weights="w")
    with pytest.raises(ValueError, match="at most 128"):
        search(np.zeros((5, 4000)), np.zeros((5, 4000)))


def test_toys_do_not_depend_on_how_many_windows_are_held_at_once(monkeypatch):
    samples = datasets.dijets(2000, 500, 0, rng=0)[:2]
    together = search(*samples, n_toys=8, first_toy=0, rng=0)
    monkeypatch.setattr(local_fit, "_VALUES_AT_ONCE", 500)
    assert_array_equal(search(*samples, n_toys=8, first_toy=0, rng=0).toys, together.toys)
