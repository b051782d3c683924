"""Histograms against NumPy's, and workspaces through pyhf's own fit."""

import json

import numpy as np
import pyhf
import pytest
import uproot
from numpy.testing import assert_allclose

import fastpem
from fastpem import Process, UpDown, search, to_hist, to_pyhf

EDGES = np.array([60, 80, 86, 90, 94, 100, 115, 120, 125, 130, 160])


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    z, flat = {"m": rng.normal(91, 3, 20_000)}, {"m": rng.uniform(50, 170, 40_000)}
    flat |= {"w": rng.uniform(0.5, 1.5, 40_000)}
    flat["tilt"] = flat["w"] * (1 + (flat["m"] - 100) / 500)
    simulation = {
        "Z": Process(z, scale=0.05, uncertainty=np.inf),
        "flat": Process(flat, weights="w", scale=0.05, uncertainty=0.1),
    }
    scale = UpDown({"Z": {"m": z["m"] * 1.01}}, {"Z": {"m": z["m"] * 0.99}})
    variations = {"scale": scale, "tilt": "tilt"}
    parts = rng.normal(91, 3, 1000), rng.uniform(50, 170, 2000), rng.normal(122, 2, 120)
    data, signal = {"m": np.concatenate(parts)}, {"m": rng.normal(122, 2, 5000)}
    options = {"variations": variations, "expected_background": (3000, 60)}
    result = search(simulation, data, **options, n_toys=0, rng=0)
    return (result, simulation, data), Process(signal, scale=0.02), variations


def strength(workspace):
    model = workspace.model()
    return pyhf.infer.mle.fit(workspace.data(model), model)[model.config.poi_index]


def test_histograms_are_those_of_the_events(case, tmp_path):
    (_, simulation, data), signal, variations = case
    found = to_hist(*case[0], signal, variable="m", bins=EDGES, variations=variations, rng=0)
    z, flat = (process.events for process in simulation.values())
    unit = 3000 / (20_000 + flat["w"].sum())
    expected = {
        "data": (data["m"], 1),
        "signal": (signal.events["m"], 0.02),
        "Z": (z["m"], unit),
        "Z_scale_up": (1.01 * z["m"], unit),
        "Z_scale_down": (0.99 * z["m"], unit),
        "flat": (flat["m"], unit * flat["w"]),
        "flat_tilt_up": (flat["m"], unit * flat["tilt"]),
    }
    assert list(found) == list(expected)
    for name, (values, weights) in expected.items():
        weights, edges = np.broadcast_to(weights, len(values)), np.r_[-np.inf, EDGES, np.inf]
        for own, power in ((found[name].values, 1), (found[name].variances, 2)):
            reference = np.histogram(values, edges, weights=weights**power)[0]
            assert_allclose(own(flow=True), reference, atol=1e-6)
    with uproot.recreate(tmp_path / "shapes.root") as file:
        file.update(found)
    with uproot.open(tmp_path / "shapes.root") as file:
        assert_allclose(file["Z_scale_up"].values(), found["Z_scale_up"].values())


@pytest.mark.parametrize("is_simulated", [False, True])
@pytest.mark.parametrize("variable", [None, "m"])
def test_pyhf_finds_the_same_signal(case, is_simulated, variable):
    given, signal, variations = case
    signal, fitted = signal if is_simulated else None, given[0].signal
    workspace = to_pyhf(*given, signal, variable=variable, variations=variations, rng=0)
    pyhf.schema.validate(json.loads(json.dumps(workspace, allow_nan=False)), "workspace.json")
    assert dict(workspace.modifiers) == {
        "mu": "normfactor",
        "Z": "normfactor",
        "flat": "normsys",
        "background total": "normsys",
        "scale": "histosys",
        "tilt": "histosys",
        "simulation noise": "staterror",
    }
    n_signal = strength(workspace) * (100 if is_simulated else fitted.n_signal)
    assert n_signal == pytest.approx(fitted.n_signal, abs=np.ptp(fitted.n_signal_interval) / 2)


def test_a_flaw_does_not_become_a_signal_in_the_workspace(rng):
    samples = rng.exponential(size=100_000), rng.exponential(1.1, 20_000)
    result, signal = search(*samples, n_toys=0, rng=0), rng.normal(3.5, 0.2, 1000)
    workspace = to_pyhf(result, *samples, Process(signal, scale=0.1), rng=0)
    assert ("correction", "histosys") in workspace.modifiers
    assert strength(workspace) < 0.7  # The flaw alone puts 110 events under the peak.


def test_a_wrong_total_does_not_become_a_signal_in_the_workspace(rng):
    samples = rng.exponential(size=30_000), rng.exponential(size=3900)
    result = search(*samples, expected_background=(3000, 30), n_toys=0, rng=0)
    workspace = to_pyhf(result, *samples, Process(rng.normal(1, 0.1, 1000), scale=0.1), rng=0)
    assert ("background total", "normfactor") in workspace.modifiers
    assert strength(workspace) < 0.7  # The wrong total alone puts 110 events under the peak.


def test_processes_keep_their_weights_where_only_some_bring_their_own(rng):
    first, second = ({"m": rng.random(2000), "w": np.full(2000, 0.2)} for _ in range(2))
    simulation = {"A": Process(first), "B": Process(second, weights=np.full(2000, 0.1))}
    samples = simulation, {"m": rng.random(600)}
    result = search(*samples, weights="w", expected_background=600, n_toys=0, rng=0)
    found = to_hist(result, *samples, {"m": rng.normal(0.5, 0.02, 500)}, rng=0)
    assert [found[name].sum().value for name in simulation] == pytest.approx([400, 200])


def test_an_empty_bin_may_hold_background(rng):
    samples = rng.random(1000), np.append(rng.random(100), 2.0)
    result, signal = search(*samples, n_toys=0, rng=0), rng.normal(2, 0.01, 100)
    workspace = to_pyhf(result, *samples, signal, variable=0, bins=[0, 1, 1.5, 3])
    background, _ = workspace["channels"][0]["samples"]
    assert background["data"] == pytest.approx([100, 0.1], rel=0.1)


def test_sidebands_and_masks():
    _, data, _ = fastpem.datasets.dijets(2, 5000, 100, rng=0)
    result = fastpem.search_sidebands(data, "mass", outside={"mass": (3000, 3100)}, n_toys=0, rng=0)
    found = to_hist(result, None, data, variable="jet_mass")
    totals = [found[name].sum(flow=True).value for name in ("data", "signal", "background")]
    assert totals[0] == result.n_observed == pytest.approx(totals[1] + totals[2])
    assert strength(to_pyhf(result, None, data)) == pytest.approx(1, abs=0.2)


def test_mistakes(case, rng):
    given, _, variations = case
    with pytest.raises(ValueError, match="`variations=`"):
        to_hist(*given)
    with pytest.raises(ValueError, match="no column 'w'"):
        to_hist(*given, variable="w", variations=variations)
    with pytest.raises(ValueError, match="`bins` must be"):
        to_hist(*given, variable="m", bins=[3, 2], variations=variations)
    with pytest.raises(ValueError, match="Check their units"):
        to_pyhf(*given, variable="m", bins=[3e3, 4e3], variations=variations)
    samples = {"data": Process(rng.random(500))}, rng.random(100)
    with pytest.raises(ValueError, match="two entries named 'data'"):
        to_hist(search(*samples, n_toys=0, rng=0), *samples)


def test_a_free_process_may_be_far_from_its_given_size(rng):
    simulation = {
        "flat": Process(rng.uniform(50, 150, 20_000), scale=0.04),
        "Z": Process(rng.normal(91, 3, 10_000), scale=0.001, uncertainty=np.inf),
    }
    data = np.append(rng.uniform(50, 150, 800), rng.normal(91, 3, 300))
    result = search(simulation, data, expected_background=810, n_toys=0, rng=0)
    signal = Process(rng.normal(93, 1, 3000), scale=0.01)
    assert strength(to_pyhf(result, simulation, data, signal, rng=0)) < 1


@pytest.mark.parametrize("n_observed", [1000, 300_001])
def test_default_bins_reach_a_signal_beyond_the_data(rng, n_observed):
    samples = rng.exponential(60, 5000), rng.exponential(60, n_observed)
    result = search(*samples, n_toys=0, rng=0)
    found = to_hist(result, *samples, rng.normal(1500, 20, 1000), variable=0)
    assert found["signal"].sum().value > 990


def test_a_broad_signal_leaks_into_the_sidebands_of_a_workspace_too(rng):
    data, signal = {"m": 70 + rng.exponential(60, 3000)}, {"m": rng.normal(180, 30, 4000)}
    result = fastpem.search_sidebands(data, "m", n_toys=0, rng=0)
    expected = fastpem.upper_limit(result, None, data, signal, rng=0).expected
    workspace = to_pyhf(result, None, data, Process(signal, scale=expected / 4000), rng=0)
    model = workspace.model()
    _, cls = pyhf.infer.hypotest(1, workspace.data(model), model, return_expected=True)
    assert 0.01 < cls < 0.15
