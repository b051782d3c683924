"""Files of version 1, made here by taking the later fields out of today's."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fastpem
from fastpem.report.saving import _checksum


def through_version_1(record, path):
    fastpem.save(record, path)
    document = json.loads(path.read_text(), parse_int=float)
    content = document["content"]
    signal = content.get("signal", content)
    if "proportion" in signal:
        signal["fraction"] = signal.pop("proportion")
    for field in ("stopped_early", "ceiling"):
        content.pop(field, None)
    path.write_text(json.dumps(document | {"version": 1, "checksum": _checksum(content)}))
    return fastpem.load(path)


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
    result = fastpem.search(rng.normal(size=(2000, 1)), rng.normal(size=300), **options, rng=0)
    old = through_version_1(result, tmp_path / "x.json")
    assert (str(old), old.stopped_early) == (str(result), result.stopped_early)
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
