import gzip
import os
import sys
from pathlib import Path

import awkward as ak
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from numpy.testing import assert_array_equal

from fastpem import Mixture, read_events, search
from fastpem.events.formats import base

NAMES = ["m", "a-b"]


def columns(seed, n):
    rng = np.random.default_rng(seed)
    return {"m": rng.exponential(size=n), "a-b": rng.normal(size=n), "w": 1 + rng.random(n)}


def structured(table):
    return np.rec.fromarrays(table.values(), names=list(table))


def write_root(path, table, make="mktree"):
    with uproot.recreate(path) as file:
        getattr(file, make)("events", table)


WRITERS = {
    "tree.root": write_root,
    "rntuple.root": lambda path, table: write_root(path, table, "mkrntuple"),
    "x.parquet": lambda path, table: pq.write_table(pa.table(table), path, row_group_size=70),
    "x.npy": lambda path, table: np.save(path, structured(table)),
    "x.npz": lambda path, table: np.savez(path, **table),
    "x.csv": lambda path, table: pd.DataFrame(table).to_csv(path),
    "x.tsv.gz": lambda path, table: pd.DataFrame(table).to_csv(path, sep="\t", index=False),
}
CONTAINERS = {
    "structured": structured,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "awkward": ak.Array,
    "dask": lambda table: da.from_array(np.asarray(structured(table)), chunks=130),
}
SAMPLES = columns(0, 600), columns(1, 200)


def found(simulation, data):
    result = search(simulation, data, variables=NAMES, weights="w", n_toys=3, rng=0)
    return result.statistic, *result.toys, result.signal.n_signal, *result.signal.log_ratio(data)


@pytest.fixture(scope="module")
def expected():
    return found(*SAMPLES)


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_result(name, expected):
    assert found(*map(CONTAINERS[name], SAMPLES)) == expected


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_result(name, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "PIECE_ROWS", 200)
    simulation, data = SAMPLES
    for index, rows in enumerate((slice(250), slice(250, None))):
        WRITERS[name](tmp_path / f"sim{index}{name}", {k: v[rows] for k, v in simulation.items()})
    WRITERS[name](tmp_path / f"data[1] {name}", data)
    assert found(str(tmp_path / "sim*"), tmp_path / f"data[1] {name}") == expected
    events = read_events(sorted(tmp_path.glob("sim*")), columns=["w", "a-b"])
    assert events.dtype.names == ("w", "a-b")
    assert_array_equal(events["a-b"], simulation["a-b"])
    with pytest.raises(ValueError, match=r"no column 'M' in .*sim0.*'m'"):
        read_events(tmp_path / "sim*", columns=["M"])


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"\x00\xff\xfe not events " * 50)
    with pytest.raises(ValueError, match=f"^Cannot read .*{name}': [^\n]*$"):
        read_events(tmp_path / name)


def csv(tmp_path, text, **options):
    path = tmp_path / "events.csv"
    path.write_bytes(text.encode())
    return read_events(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        "m,x\n1,2.5\n3,4\n",
        "\ufeffm,x\r\n1,2.5\r\n3,4",
        "m\tx\r1\t2.5\r3\t4\r",
        "m;x\n1;2.5\n3;4\n",
        '"m","x"\n"1","2.5"\n"3","4"\n',
        "m, x\n\n1, 2.5\n,\n3, 4e0\n\n",
        ",m,x\n0,1,2.5\n1,3,4\n",
        "# m,x\n1,2.5\n3,4\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    events = csv(tmp_path, text)
    assert (events.dtype.names, events.tolist()) == (("m", "x"), [(1, 2.5), (3, 4)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Run 2012\nm,x\n1,2\n3,4\n", "remove titles"),
        ("Run 2012,\nm,x\n1,2\n3,4\n", "'m' in row 0.* remove titles"),
        ("m;x\n1,5;2,5\n3,5;4,5\n", "'1,5' in row 0.* decimal point"),
        ("m\n1,5\n3,5\n", "decimal point"),
        ("m,x\n1,2\n3,4\n5,6,7\n", "more or fewer cells"),
        ("m,x\n1,2\n3,4\nTotal,6\n", "'Total' in row 2"),
        ("m,m\n1,2\n", "Several columns .* 'm'"),
        ("Run 2012,,\nm,x,y\n1,2,3\n", "looks like a title"),
        ("m,x\r\n1,2\n3,4\r\n5,6\n", "line end"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        csv(tmp_path, text)


def test_duckdbs_traps(tmp_path):
    late_quote = csv(tmp_path, "a,b\n" + "t,True\n" * 50_000 + '"x,y",false\n')
    assert late_quote[[0, -1]].tolist() == [("t", 1), ("x,y", 0)]
    assert csv(tmp_path, "w\n" + "1\n" * 50_000 + "0.4\n1.6\n")["w"][-2:].tolist() == [0.4, 1.6]
    assert csv(tmp_path, "m,M\n1,2\n", columns=["M"]).tolist() == [(2,)]
    assert csv(tmp_path, '"a""b",x); DROP\n1,2\n', columns=['a"b', "x); DROP"]).tolist() == [(1, 2)]


@pytest.mark.parametrize("text", ["1,2\n3,4\n", "0,1\n1,2\n3,4\n"])
def test_columns_without_names_go_by_position(tmp_path, text):
    assert csv(tmp_path, text).tolist() == [(1, 2), (3, 4)]
    np.save(tmp_path / "bare.npy", [[1, 2], [3, 4]])
    assert read_events(tmp_path / "bare.npy", columns=[1]).tolist() == [(2,), (4,)]


def test_text_is_kept_for_masks_and_refused_as_a_variable(tmp_path):
    text = "kind,m\nEB,1\nEE,\nEB,3\n"
    events = csv(tmp_path, text)
    assert events[events["kind"] == "EB"]["m"].tolist() == [1, 3]
    with pytest.raises(ValueError, match=r"'kind' .* holds text"):
        csv(tmp_path, text, columns=["kind"])
    with pytest.raises(ValueError, match=r"'m' of .*events.csv' has a missing value .* row 1"):
        Mixture([1], [[0]], [[[1]]], ["m"]).logpdf(tmp_path / "events.csv")


def test_a_later_file_may_need_a_wider_type(tmp_path):
    pq.write_table(pa.table({"n": [1, 2]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"n": [None, 4]}), tmp_path / "b.parquet")
    assert_array_equal(read_events(tmp_path / "*.parquet")["n"], [1, 2, np.nan, 4])


@pytest.mark.parametrize("name", ["tree.root", "rntuple.root", "x.parquet"])
def test_a_jagged_column_is_named_and_others_are_read(name, tmp_path):
    jets = [[1.0], [], [2.0, 3.0]]
    WRITERS[name](
        tmp_path / name, {"m": np.arange(3.0), "pt": ak.Array(jets) if "root" in name else jets}
    )
    assert read_events(tmp_path / name, columns=["m"])["m"].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"'pt' .* is jagged.* leading value"):
        read_events(tmp_path / name)


def test_missing_values_of_awkward_are_not_numbers():
    with pytest.raises(ValueError, match="masked value in row 1"):
        Mixture([1], [[0]], [[[1]]], ["m"]).logpdf(ak.Array({"m": [1.0, None]}))


def test_one_of_several_trees(tmp_path):
    with uproot.recreate(tmp_path / "two.root") as file:
        file.mktree("a", {"m": np.zeros(1)})
        file.mktree("folder/b", {"m": np.ones(1)})
    with pytest.raises(ValueError, match=r"trees \['a', 'folder/b'\]"):
        read_events(tmp_path / "two.root")
    assert read_events(tmp_path / "two.root", tree="a")["m"] == 0
    assert read_events(f"{tmp_path}/two.root:folder/b")["m"] == 1
    assert len(read_events([f"{tmp_path}/two.root:{tree}" for tree in ("a", "folder/b")])) == 2


def test_a_tree_is_not_read_twice_under_two_names(tmp_path):
    write_root(tmp_path / "one.root", {"m": np.zeros(3)})
    with pytest.raises(ValueError, match="listed twice"):
        read_events([tmp_path / "one.root", f"{tmp_path}/one.root:events"])


def test_mistakes_with_paths(tmp_path, monkeypatch):
    path = tmp_path / "x.csv.gz"
    path.write_bytes(gzip.compress(b"run,m\n1,2\n1,3\n"))
    with pytest.raises(ValueError, match="`variables` must name"):
        search(path, SAMPLES[1])
    with pytest.raises(ValueError, match="listed twice"):
        read_events([path, tmp_path / "*.gz"])
    with pytest.raises(FileNotFoundError, match=r"No file matches .*\*.root"):
        read_events(tmp_path / "*.root")
    with pytest.raises(ValueError, match="is a folder"):
        read_events(tmp_path)
    np.save(tmp_path / "empty.npy", np.zeros((3, 0)))
    with pytest.raises(ValueError, match=r"empty\.npy.*no columns"):
        read_events(tmp_path / "empty.npy")
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    with pytest.raises(ValueError, match="Cannot read"):
        read_events(tmp_path / "pickled.npy")
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ImportError, match=r'pip install "fastpem\[csv\]"'):
        read_events(path)


@pytest.mark.skipif("FASTPEM_DATA" not in os.environ, reason="FASTPEM_DATA is not set")
def test_the_public_root_files():
    paths = sorted((Path(os.environ["FASTPEM_DATA"]) / "skhep_testdata").glob("*.root"))
    assert len(paths) == 5
    for path in paths:
        if "Zmumu" in path.name:
            assert_array_equal(read_events(path)["M"], uproot.open(path)["events/M"].array())
            continue
        with pytest.raises(ValueError, match=r"Column '\w+' .* is jagged"):
            read_events(path)
        count = "NMuon" if "HZZ" in path.name else "nMuon"
        assert read_events(path, columns=[count])[count].max() > 0


def test_the_members_of_an_rntuples_record_are_columns(tmp_path):
    write_root(
        tmp_path / "x.root", ak.Array([{"met": {"pt": 1.0, "phi": 2.0}, "n": 3}]), "mkrntuple"
    )
    events = read_events(tmp_path / "x.root")
    assert (events.dtype.names, events.tolist()) == (("met.pt", "met.phi", "n"), [(1, 2, 3)])
