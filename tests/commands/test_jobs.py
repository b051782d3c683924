import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastpem
from fastpem.__main__ import main

SEARCH = ["search", "sim.csv", "data.csv", "--variables", "m", "--seed", "3"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    mass = rng.exponential(size=2000)
    pd.DataFrame({"m": mass, "w": 1 + rng.random(2000), "up": 1 + mass / 9}).to_csv("sim.csv")
    data = np.append(rng.exponential(size=400), rng.normal(2, 0.05, 50))
    pd.DataFrame({"m": data}).to_csv("data.csv")


def test_a_search_prints_saves_and_draws(capsys):
    options = ["--weights", "w", "--expected-background", "400", "9", "--variation", "tilt=up"]
    main([*SEARCH, *options, "--toys", "30", "--save", "r.json", "--figure", "r.png"])
    result = fastpem.search(
        "sim.csv",
        "data.csv",
        variables=["m"],
        weights="w",
        expected_background=(400, 9),
        variations={"tilt": "up"},
        n_toys=30,
        rng=3,
    )
    assert capsys.readouterr().out == f"{result}\n"
    main(["show", "r.json"])
    assert capsys.readouterr().out == f"{result}\n"
    with open("r.png", "rb") as figure:
        assert figure.read(4) == b"\x89PNG"


def test_shards_merge_into_the_whole_run():
    for first in ("0", "20", "30"):
        main([*SEARCH, "--toys", "20", "--first-toy", first, "--save", f"shard{first}.json"])
    main(["merge", "shard*.json", "--save", "all.json"])
    whole = fastpem.search("sim.csv", "data.csv", variables=["m"], n_toys=50, rng=3)
    assert_array_equal(fastpem.load("all.json").toys, whole.toys)
    main([*SEARCH, "--weights", "w", "--toys", "1", "--save", "other.json"])
    with pytest.raises(SystemExit, match=r"'other\.json' is of another search"):
        main(["merge", "all.json", "other.json"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (SEARCH[:3], "--variables"),
        ([*SEARCH, "--toys", "-1"], "whole number"),
        ([*SEARCH, "--process", "a", "sim.csv"], "only the data"),
        (["search", *SEARCH[2:], "--process", "a", "sim.csv", "size=2"], "must go on with"),
        ([*SEARCH, "--weights", "x"], "no column 'x'"),
        ([*SEARCH, "--save", "data.csv"], "overwritten"),
        (
            ["search", "data.csv", *SEARCH[2:], "--variation", "sim.csv", "--save", "sim.csv"],
            "overwritten",
        ),
        ([*SEARCH, "--save", "nowhere/r.json"], "folder does not exist"),
        ([*SEARCH, "--figure", "r.doc"], ".png"),
        ([*SEARCH[:-2], "--first-toy", "0"], "--seed"),
        (["search", "x.root", *SEARCH[2:]], "No file matches"),
        (["show", "sim.csv"], "not written by fastpem"),
    ],
)
def test_an_error_is_one_line(arguments, message, capsys):
    with pytest.raises(SystemExit) as ended:
        main(arguments)
    line = capsys.readouterr().err.strip() or ended.value.code
    assert ended.value.code
    assert line.startswith("fastpem: error: ")
    assert message in line
    assert "\n" not in line


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("kind", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_shard_saves_its_toys_or_nothing(kind):
    code = f"""
import os, signal, sys
from fastpem.__main__ import main
from fastpem.counting import running
def stopping(finder, numbers, seed, make=running.make_toys):
    if numbers[0] > 40:
        os.kill(os.getpid(), signal.{kind})
    return make(finder, numbers, seed)
running.make_toys = stopping
signal.signal(signal.SIGINT, signal.default_int_handler)
main(sys.argv[1:])
"""
    shard = [*SEARCH, "--toys", "1000000", "--first-toy", "0", "--save", "r.json"]
    ended = subprocess.run([sys.executable, "-c", code, *shard], capture_output=True, text=True)
    if kind == "SIGKILL":
        assert sorted(os.listdir()) == ["data.csv", "sim.csv"]
    else:
        assert (ended.returncode, ended.stderr) == (130, "fastpem: stopped after 48 toys\n")
        assert fastpem.load("r.json").toy_numbers.tolist() == list(range(48))


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(("n_toys", "n_saved"), [(1000, 48), (30, 30)])
def test_signals_during_saving_lose_nothing(n_toys, n_saved):
    code = """
import os, signal, sys
from fastpem.__main__ import main
from fastpem.counting import running
def stopping(finder, numbers, seed, make=running.make_toys):
    if numbers[0] > 40:
        signal.raise_signal(signal.SIGTERM)
    return make(finder, numbers, seed)
running.make_toys = stopping
os.fsync = lambda file: [*map(signal.raise_signal, (signal.SIGTERM, signal.SIGINT))]
signal.signal(signal.SIGINT, signal.default_int_handler)
main(sys.argv[1:])
"""
    shard = [*SEARCH, "--toys", str(n_toys), "--first-toy", "0", "--save", "r.json"]
    ended = subprocess.run([sys.executable, "-c", code, *shard], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (130, 1)
    assert len(fastpem.load("r.json").toys) == n_saved


def test_variables_given_twice_add_up(capsys):
    main(["search", "sim.csv", "sim.csv", "--variables", "m", "--variables", "w", "--toys", "0"])
    assert "m, w" in capsys.readouterr().out


def test_processes_pairs_and_a_trusted_simulation(capsys, rng):
    pd.DataFrame({"m": rng.normal(2, 0.05, 500)}).to_csv("peak.csv")
    for name, factor in (("high", 1.02), ("low", 0.98)):
        (factor * pd.read_csv("peak.csv")[["m"]]).to_csv(f"{name}.csv")
    words = (
        "search data.csv --variables m --seed 3 --toys 20 --mismodelling none --figure r.png "
        "--process tail sim.csv weights=w scale=0.13 --process peak peak.csv scale=0.1 "
        "uncertainty=inf --up-down scale peak=high.csv peak=low.csv"
    )
    main(words.split())
    simulation = {
        "tail": fastpem.Process("sim.csv", weights="w", scale=0.13),
        "peak": fastpem.Process("peak.csv", scale=0.1, uncertainty=np.inf),
    }
    variations = {"scale": fastpem.UpDown({"peak": "high.csv"}, {"peak": "low.csv"})}
    options = {"variations": variations, "mismodelling": None, "n_toys": 20, "rng": 3}
    result = fastpem.search(simulation, "data.csv", variables=["m"], **options)
    assert capsys.readouterr().out == f"{result}\n"
    assert result.p_value > 0.05
    assert os.path.getsize("r.png")
