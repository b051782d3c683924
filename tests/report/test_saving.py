import dataclasses
import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastpem
from fastpem import Penalty, load, save

NAMES = ["<b>", 'a"b μ']


def table(values):
    return dict(zip(NAMES, values.T, strict=True))


@pytest.fixture(scope="module")
def records():
    rng = np.random.default_rng(0)
    simulation = table(rng.exponential(size=(1500, 2)).round(2)) | {"w": 1 + rng.random(1500)}
    simulation["up"] = simulation["w"] * (1 + simulation["<b>"] / 10)
    signal = rng.normal(2, 0.1, (200, 2))
    data = table(np.vstack([rng.exponential(size=(400, 2)), signal[:40]]).round(2))
    options = {"weights": "w", "variations": {"$x_{": "up"}, "expected_background": (400, 20)}
    result = fastpem.search(simulation, data, **options, n_toys=20, first_toy=5, rng=2**62 + 1)
    plain = {"transform": "standardize", "covariance": "diag", "penalty": Penalty(1, 2)}
    fit = fastpem.fit_mixture(signal, 2, rng=0)
    return data, {
        "result": result,
        "other settings": fastpem.search(signal, signal[::2] + 0.01, **plain, n_toys=0, rng=0),
        "signal": result.signal,
        "background": fastpem.fit_background(simulation, 2, variables=NAMES, weights="w", rng=0),
        "fit": fit,
        "mixture": fit.mixture,
        "limit": fastpem.UpperLimit(3.0, np.inf),
        "limits": fastpem.limit_scan(result, simulation, data, {2.5: table(signal)}, rng=0),
        "scan": fastpem.InjectionScan(np.ones(1), np.array([[np.nan, 2]]), np.array([True])),
    }


def assert_same(loaded, original, has_events):
    """Walks the records' own fields, so that one which the format lacks is noticed."""
    if dataclasses.is_dataclass(original):
        assert type(loaded) is type(original)
        for field in dataclasses.fields(original):
            if has_events or field.name not in ("values", "weights"):
                assert_same(*(getattr(r, field.name) for r in (loaded, original)), has_events)
    elif isinstance(original, dict):
        assert_same(list(loaded.items()), list(original.items()), has_events)
    elif isinstance(original, tuple | list):
        assert type(loaded) is type(original)
        for pair in zip(loaded, original, strict=True):
            assert_same(*pair, has_events)
    else:
        assert_array_equal(loaded, original)
        assert isinstance(loaded, int | str) == isinstance(original, int | str)


@pytest.mark.parametrize(
    "name", ["result", "other settings", "signal", "background", "fit", "mixture", "limit", "scan"]
)
def test_a_record_comes_back_the_same(records, name, tmp_path):
    original = records[1][name]
    save(original, tmp_path / "x.json")
    json.loads((tmp_path / "x.json").read_text(), parse_constant=pytest.fail)
    assert_same(load(tmp_path / "x.json"), original, name == "background")


def test_loaded_records_score_and_search_identically(records, tmp_path):
    data, result, background = records[0], records[1]["result"], records[1]["background"]
    save(result, tmp_path / "result.json")
    loaded = load(tmp_path / "result.json")
    assert_array_equal(loaded.signal.log_ratio(data), result.signal.log_ratio(data))
    assert_array_equal(loaded.background.logpdf(data), result.background.logpdf(data))
    assert str(loaded) == str(result)
    with pytest.raises(ValueError, match="without its events"):
        fastpem.search(loaded.background, data)
    save(background, tmp_path / "background.json")
    again, first = (
        fastpem.search(b, data, n_toys=3, rng=0)
        for b in (load(tmp_path / "background.json"), background)
    )
    assert_array_equal(again.toys, first.toys)
    assert again.fingerprint == first.fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "is empty"),
        (lambda text: "m,x\n1,2\n", "not written by fastpem"),
        (lambda text: "[1, 2]", "not written by fastpem"),
        (lambda text: '{"version": 1}', "not written by fastpem"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3.* Upgrade"),
        (lambda text: text.replace('"version": 2', '"version": "x"'), "changed or damaged"),
        (lambda text: text.replace('"n_observed": 440', '"n_observed": 44'), "checksum"),
        (lambda text: text.replace('"SearchResult"', '"Mixture"'), "changed or damaged"),
    ],
)
def test_a_bad_file_gets_a_clear_error(records, tmp_path, change, message):
    path = tmp_path / "x.json"
    save(records[1]["result"], path)
    path.write_text(change(path.read_text()))
    with pytest.raises(ValueError, match=f"x.json' .*{message}"):
        load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_a_tool_has_laid_out_anew(records, tmp_path, encoding):
    path = tmp_path / "x.json"
    save(records[1]["result"], path)
    text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True, ensure_ascii=False)
    path.write_text(text.replace(".0,", ","), encoding=encoding, newline="\r\n")
    assert_same(load(path), records[1]["result"], False)


def test_an_interrupted_save_leaves_the_old_file(records, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    path = tmp_path / "x.json"
    save(records[1]["mixture"], path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(records[1]["result"], path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_saving_keeps_links_and_permissions(records, tmp_path):
    (tmp_path / "private.json").touch(0o600)
    (tmp_path / "link.json").symlink_to("private.json")
    save(records[1]["mixture"], tmp_path / "link.json")
    assert (tmp_path / "private.json").stat().st_mode & 0o777 == 0o600
    assert load(tmp_path / "private.json").n_components == 2
    with pytest.raises(ValueError, match=r"save\(result, path\)"):
        save("x.json", records[1]["mixture"])


def test_files_of_version_1_still_open():
    """Never write these files again."""
    folder = Path(__file__).parent / "version_1"
    expected = json.loads((folder / "expected.json").read_text())
    events = table(np.array(expected["events"]))
    result, background = load(folder / "result.json"), load(folder / "background.json")
    assert (result.p_value, result.seed, list(result.variations)) == (1 / 21, 2**62 + 1, ["$x_{"])
    assert result.settings.expected_background == (400, 20)
    assert_allclose(result.signal.log_ratio(events), expected["log_ratio"], rtol=1e-10)
    assert_allclose(background.logpdf(events), expected["logpdf"], rtol=1e-10)
    drawn = table(background.sample(50, rng=0))
    assert fastpem.fit_signal(drawn, background, rng=0).background is background
    assert load(folder / "scan.json").power.tolist() == [0.0, 1.0]
    limit = load(folder / "limit.json")
    assert (limit.expected, limit.expected_band[2], limit.confidence) == (4.5, 4.5, 0.95)
    assert np.isnan([limit.strength, result.local_significance, result.trials_factor]).all()


def test_files_of_version_2_still_open():
    """Once this format is released, never write these files again."""
    folder = Path(__file__).parent / "version_2"
    expected = json.loads((folder / "expected.json").read_text())
    result, events = load(folder / "result.json"), expected["events"]
    assert (result.p_value, result.agreement.p_value) == tuple(expected["p_values"])
    assert [[name, n.pull] for name, n in result.nuisances.items()] == expected["pulls"]
    assert_allclose(result.signal.log_ratio(events), expected["log_ratio"], rtol=1e-10)
    assert_allclose(result.correction.weights(events), expected["weights"], rtol=1e-10)
    assert_allclose(result.correction.moved(events), expected["moved"], rtol=1e-10)
