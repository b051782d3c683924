"""A simulation of several processes, and a binned problem beside pyhf."""

import numpy as np
import pytest

import fastpem
from benchmarks.studies import binned
from fastpem import Process, UpDown, search


@pytest.fixture
def parts(rng):
    peak = {"m": rng.normal(91, 3, 8000), "w": rng.uniform(0.5, 1.5, 8000)}
    data = {"m": np.append(rng.normal(91, 3, 1500), rng.uniform(50, 150, 3000))}
    return peak, {"m": rng.uniform(50, 150, 12_000)}, data


def simulation_of(parts, uncertainty):
    return {
        "peak": Process(parts[0], weights="w", scale=1 / 8, uncertainty=uncertainty),
        "flat": Process(parts[1], scale=1 / 4),
    }


def test_fixed_processes_are_one_weighted_sample(parts):
    peak, flat, data = parts
    weights = np.append(peak["w"] / 8, np.full(12_000, 1 / 4))
    options = {"mismodelling": None, "n_toys": 0, "rng": 0}
    whole = search({"m": np.append(peak["m"], flat["m"])}, data, weights=weights, **options)
    result = search(simulation_of(parts, 0), data, **options)
    assert result.statistic == pytest.approx(whole.statistic)
    assert result.background.simulation.origin[:2] == pytest.approx(
        whole.background.simulation.origin[:2]
    )
    assert result.nuisances["peak"].error == 0


@pytest.mark.parametrize(("uncertainty", "pull"), [(np.inf, 0.5), (0.5, 1.0)])
def test_the_size_of_a_process_is_fitted(parts, uncertainty, pull):
    result = search(simulation_of(parts, uncertainty), parts[2], n_toys=40, rng=0)
    nuisance = result.nuisances["peak"]
    assert abs(nuisance.pull - pull) < 3 * nuisance.error < 0.8 * pull
    assert min(result.p_value, result.agreement.p_value) > 0.03
    assert not result.correction.terms


def test_a_variation_of_one_process(parts, tmp_path):
    peak, _, data = parts
    data = {"m": np.append(data["m"][:1000] + 1, data["m"][1500:])}
    sides = ({"peak": {**peak, "m": peak["m"] + shift}} for shift in (2, -2))
    simulation = simulation_of(parts, 0.1)
    result = search(simulation, data, variations={"scale": UpDown(*sides)}, n_toys=0, rng=0)
    assert result.nuisances["scale"].pull == pytest.approx(0.5, abs=0.2)
    assert list(result.variations) == ["scale"]
    fastpem.save(result, tmp_path / "x.json")
    assert fastpem.load(tmp_path / "x.json").nuisances == result.nuisances


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"other": {"m": [1, 2]}}, {}, "'other' has a dict"),
        ({}, {"weights": np.ones(3)}, "can only name a column"),
        ({}, {"variations": {"a": "missing"}}, "a column that some of them have"),
        ({}, {"variations": {"a": {"m": [1, 2]}}}, r"\['peak', 'flat'\]"),
        ({}, {"variations": {"flat": {"flat": np.ones(12_000)}}}, "a process and a variation"),
        ({"other": Process({"x": [1, 2]})}, {"variables": ["m"]}, "in the process 'other'"),
    ],
)
def test_bad_processes(parts, change, options, message):
    with pytest.raises(ValueError, match=message):
        search(simulation_of(parts, 0) | change, parts[2], **options)


@pytest.mark.parametrize("bad", [{"scale": 0}, {"scale": "1"}, {"uncertainty": np.nan}])
def test_a_bad_process(bad):
    with pytest.raises(ValueError, match=f"process's `{next(iter(bad))}` must be"):
        Process([1, 2], **bad)


def test_pulls_errors_and_limits_are_those_of_pyhf():
    """Unlike pyhf's, these pulls have the simulation's noise, and the largest bump beside them."""
    ours, theirs = binned.both(0)
    assert np.std((ours.pulls - theirs.pulls) / theirs.errors, mean=0) < 0.6
    assert ours.errors == pytest.approx(theirs.errors, rel=0.25)
    assert ours.limits == pytest.approx(theirs.limits, rel=0.15)
