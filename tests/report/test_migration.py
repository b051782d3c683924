"""Files of version 1, made here by taking the later fields out of today's."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fastpem
from fastpem.printing import page_of
from fastpem.report.saving import _checksum


def through_version_1(record, path):
    fastpem.save(record, path)
    document = json.loads(path.read_text(), parse_int=float)
    content = document["content"]
    signal = content.get("signal", content)
    if "proportion" in signal:
        signal["fraction"] = signal.pop("proportion")
    for field in ("stopped_early", "ceiling", "nuisances", "correction", "departure"):
        content.pop(field, None)
    content.get("settings", {}).pop("mismodelling", None)
    path.write_text(json.dumps(document | {"version": 1, "checksum": _checksum(content)}))
    return fastpem.load(path)


def shared_rows(result):
    title, rows = page_of(result)
    return title, [row for row in rows if row[0] not in ("agreement", "local", *result.nuisances)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_toys": 0},
        {"n_toys": 8},
        {"n_toys": 200, "first_toy": 0},
        {"expected_background": 280},
        {"variations": {"rate": np.linspace(1, 1.2, 2000)}},
    ],
)
def test_a_search_reads_as_it_does_today(options, rng, tmp_path):
    samples = rng.normal(size=(2000, 1)), rng.normal(size=300)
    result = fastpem.search(*samples, **options, mismodelling=None, rng=0)
    old = through_version_1(result, tmp_path / "x.json")
    assert (shared_rows(old), old.stopped_early) == (shared_rows(result), result.stopped_early)
    assert old.variations == result.variations or not len(result.toys)
    assert [n.pull for n in old.nuisances.values()] == [n.pull for n in result.nuisances.values()]
    assert np.isnan(old.agreement.p_value)
    assert old.correction.weights(samples[0]).tolist() == [1] * 2000
    assert old.signal.fraction == pytest.approx(result.signal.fraction)
    signal = through_version_1(result.signal, tmp_path / "x.json")
    assert signal.proportion == old.signal.proportion == result.signal.proportion


@pytest.mark.parametrize(
    ("far", "shown"),
    [([stats.norm.isf(1 / 1001)] * 2, ">= 3.1"), ([9.0, 25.0], ">= 4.0"), ([3.4, 3.6], "3.5")],
)
def test_a_scan_keeps_its_experiments_and_shows_bounds(far, shown, tmp_path):
    scan = fastpem.InjectionScan(np.array([0, 80]), np.array([[0, 0], far]), np.zeros(2, bool))
    old = through_version_1(scan, tmp_path / "x.json")
    assert old.significances.tolist() == scan.significances.tolist()
    assert str(old).endswith(f"median Z {shown}")


@pytest.mark.parametrize("name", ["result", "background", "scan", "limit"])
def test_an_old_file_can_be_saved_anew(name, tmp_path):
    old = fastpem.load(Path(__file__).parent / "version_1" / f"{name}.json")
    fastpem.save(old, tmp_path / "x.json")
    assert json.loads((tmp_path / "x.json").read_text())["version"] == 2
    assert str(fastpem.load(tmp_path / "x.json")) == str(old)
