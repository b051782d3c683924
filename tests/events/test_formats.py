"""What is particular to ROOT, Arrow and HDF5 files."""

import os
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from numpy.testing import assert_array_equal

from fastpem import read_events
from tests.events.sample_files import (
    SAMPLES,
    WRITERS,
    expected,
    found,
    write_hdf5,
    write_root,
)

# PyTables warns while pandas writes a file.
pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")


def public(name):
    if "FASTPEM_DATA" not in os.environ:
        pytest.skip("FASTPEM_DATA is not set")
    return Path(os.environ["FASTPEM_DATA"]) / name


@pytest.mark.parametrize(
    ("name", "tree", "column", "is_flat"),
    [
        ("uproot-Zmumu.root", "events", "M", True),
        ("uproot-HZZ.root", "events", "NMuon", False),
        ("nanoAOD_2015_CMS_Open_Data_ttbar.root", "Events", "genWeight", False),
        ("Run2012BC_*.root", "Events", "nMuon", False),
        ("cmsopendata2015_*.root", "Events", "nMuon", False),
        ("uproot-issue-250.root", "B4", "Eabs", True),
        ("uproot-issue-1221.root", "TrkAna/trkana", "demtrkqual/result", False),
        ("uproot-issue-1221.root", "TrkAna/trkana", "deptrkqual/result", False),
        ("uproot-issue-1221.root", "TrkAna/trkana", "evtinfo.pbtime", False),
    ],
)
def test_the_public_root_files(name, tree, column, is_flat):
    (path,) = public("skhep_testdata").glob(name)
    with uproot.open(path) as file:
        expected = file[tree][column].array()
    assert_array_equal(read_events(path, columns=None if is_flat else [column])[column], expected)
    if not is_flat:
        with pytest.raises(ValueError, match=r"Column '[\w.]+' .* is jagged"):
            read_events(path)


def test_the_leaves_of_a_leaf_list_are_columns():
    path = public("skhep_testdata/uproot-leaflist.root")
    events = read_events(path)
    assert events.dtype.names == ("leaflist.x", "leaflist.y", "leaflist.z")
    with uproot.open(path) as file:
        assert events.tolist() == file["tree/leaflist"].array(library="np").tolist()


def test_the_public_hdf5_files():
    events = read_events(public("nplm_dimuon/*.h5"))
    assert (len(events), len(events.dtype)) == (713_200, 8)
    with h5py.File(public("nplm_dimuon/EFT_YW06_bkg_0.h5")) as file:
        assert_array_equal(events[:7132].tolist(), file["HLF"])


def test_the_members_of_an_rntuples_record_are_columns(tmp_path):
    write_root(
        tmp_path / "x.root", ak.Array([{"met": {"pt": 1.0, "phi": 2.0}, "n": 3}]), "mkrntuple"
    )
    events = read_events(tmp_path / "x.root")
    assert (events.dtype.names, events.tolist()) == (("met.pt", "met.phi", "n"), [(1, 2, 3)])


def test_a_cycle_of_a_tree(tmp_path):
    path = tmp_path / "x.pool.root.1"
    with uproot.recreate(path) as file:
        for cycle in (1, 2):
            file.mktree("events", {"m": np.full(1, cycle)})
    assert [read_events(path, tree=t)["m"] for t in ("events;1", "events;2", None)] == [1, 2, 2]
    assert read_events(f"{path}:events;1")["m"] == 1
    with pytest.raises(ValueError, match=r"'events;2'.* and not 'events;3'"):
        read_events(path, tree="events;3")
    with pytest.raises(ValueError, match="listed twice"):
        read_events([f"{path}:events", f"{path}:events;2"])


def write_feather(table, path):
    with pa.ipc.new_file(path, table.schema) as file:
        file.write(table)


ARROW_FILES = pytest.mark.parametrize(
    ("name", "write"), [("x.parquet", pq.write_table), ("x.feather", write_feather)]
)


@ARROW_FILES
def test_the_members_of_a_struct_are_columns(name, write, tmp_path):
    met = [{"pt": 1.0, "raw": {"phi": 2.0}}, None]
    write(pa.table({"n": [3, 4], "met": met}), tmp_path / name)
    events = read_events(tmp_path / name)
    assert events.dtype.names == ("n", "met.pt", "met.raw.phi")
    assert_array_equal(events.tolist(), [(3, 1, 2), (4, np.nan, np.nan)])
    assert read_events(tmp_path / name, columns=["met.raw.phi", "n"])[0].tolist() == (2, 3)


@ARROW_FILES
def test_the_nulls_of_a_category_stay_missing(name, write, tmp_path):
    frame = pd.DataFrame({"kind": ["ee", None, "mm"], "n": [1, None, 2]}, dtype="category")
    write(pa.table(frame), tmp_path / name)
    events = read_events(tmp_path / name)
    assert events["kind"].tolist() == ["ee", None, "mm"]
    assert_array_equal(events["n"], [1, np.nan, 2])


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["ee", "mm"]), pl.String])
def test_the_nulls_of_a_polars_category_stay_missing(kind, tmp_path):
    frame = pl.DataFrame({"kind": ["ee", None, "mm"]}, {"kind": kind})
    frame.write_parquet(tmp_path / "x.parquet")
    frame.write_ipc(tmp_path / "x.arrow")
    assert read_events(tmp_path / "x.*")["kind"].tolist() == ["ee", None, "mm"] * 2


def test_a_parquet_page_that_fails_its_checksum(tmp_path):
    path, values = tmp_path / "x.parquet", SAMPLES[0]["m"]
    pq.write_table(pa.table({"m": values}), path, compression="none", write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[content.index(values[300].tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"x\.parquet.*checksum"):
        read_events(path)


@pytest.mark.parametrize("name", ["x.tsv.gz", "x.txt.bz2", "german.csv.xz"])
def test_a_flipped_bit_in_packed_text(name, tmp_path, rng):
    WRITERS[name](path := tmp_path / name, SAMPLES[0])
    whole = path.read_bytes()
    for place in rng.integers(100, len(whole) - 100, 12):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=name):
            read_events(path)


def test_long_whole_numbers_keep_their_digits_or_say_why_not(tmp_path):
    long = 2**63 + 1
    (tmp_path / "a.csv").write_text("event\n7\n")
    (tmp_path / "b.csv").write_text(f"event\n{long}\n")
    pq.write_table(pa.table({"event": [2**62 + 1]}), tmp_path / "c.parquet")
    assert read_events(tmp_path / "*")["event"].tolist() == [7, long, 2**62 + 1]
    for flaw in (None, -1, 0.5):
        pq.write_table(pa.table({"event": [1, flaw]}), tmp_path / "d.parquet")
        with pytest.raises(ValueError, match=r"'event' .* digits .* row 1 of .*d\.parquet"):
            read_events(tmp_path / "[bd].*")


def test_a_folder_of_parquet_parts_has_its_partition_columns(tmp_path):
    table = {"m": [1.0, 2.0, 3.0], "year": [2016, 2017, None], "kind": ["e e", "mm", "mm"]}
    table["mass"] = [1.5, 1.5, 2.25]
    pq.write_to_dataset(pa.table(table), tmp_path / "x[1]", ["year", "kind", "mass"])
    (tmp_path / "x[1]" / "_SUCCESS").touch()
    events = read_events(tmp_path / "x[1]")
    assert events.dtype.names == tuple(table)
    assert events[["m", "kind", "mass"]].tolist() == [
        (1, "e e", 1.5),
        (2, "mm", 1.5),
        (3, "mm", 2.25),
    ]
    assert_array_equal(read_events(tmp_path / "x*", columns=["year"])["year"], [2016, 2017, np.nan])


def test_a_folder_is_searched_like_its_events(tmp_path):
    table = pa.table(SAMPLES[0] | {"part": np.arange(600) // 250})
    pq.write_to_dataset(table, tmp_path, ["part"], use_threads=False)
    assert found(tmp_path, SAMPLES[1]) == expected()


def test_one_of_several_tables_in_hdf5(tmp_path):
    path = tmp_path / "x.h5"
    write_hdf5(path, {"X": [[1, 2]], "g/m": [3.0], "g/kind": ["µ"], "g/long": [1, 2], "version": 1})
    with pytest.raises(ValueError, match=r"trees \['X', 'g'\]"):
        read_events(path)
    assert read_events(f"{path}:X").tolist() == [(1, 2)]
    assert read_events(path, tree="g", columns=["m"]).tolist() == [(3,)]
    with pytest.raises(ValueError, match="'long' has 2 rows, and others 1"):
        read_events(path, tree="g")
    write_hdf5(path, {"m": [3.0], "kind": ["µ"]})
    assert read_events(path).tolist() == [("µ", 3)]


def test_a_frame_of_pandas_in_hdf5_is_not_unpickled(tmp_path, monkeypatch):
    frame = pd.DataFrame({"n": [1, 2], "kind": ["a", "b"], "m": [0.5, 1.5], "k": [3, 4]})
    frame.to_hdf(tmp_path / "fixed.h5", key="df")
    frame.to_hdf(tmp_path / "table.h5", key="df", format="table")
    monkeypatch.delattr("pickle.loads")
    events = read_events(tmp_path / "fixed.h5")
    assert (events.dtype.names, events.tolist()) == (("n", "m", "k"), [(1, 0.5, 3), (2, 1.5, 4)])
    with pytest.raises(ValueError, match="read_hdf"):
        read_events(tmp_path / "table.h5")
