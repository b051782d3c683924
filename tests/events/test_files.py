import gzip
import os
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import awkward as ak
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from fsspec.implementations.local import LocalFileSystem
from numpy.testing import assert_array_equal

from fastpem import Mixture, read_events, search
from fastpem.events.formats import base, hdf5, text

NAMES = ["m", "a-b"]

# PyTables warns while pandas writes a file.
pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")


def columns(seed, n):
    rng = np.random.default_rng(seed)
    return {"m": rng.exponential(size=n), "a-b": rng.normal(size=n), "w": 1 + rng.random(n)}


def structured(table):
    return np.rec.fromarrays(table.values(), names=list(table))


def write_root(path, table, make="mktree"):
    with uproot.recreate(path) as file:
        getattr(file, make)("events", table)


def write_hdf5(path, table):
    with h5py.File(path, "w") as file:
        file.update(table)


def write_savetxt(path, table):
    np.savetxt(path, np.column_stack(list(table.values())), header=" ".join(table))


WRITERS = {
    "x.pool.root.1": write_root,
    "x.feather": lambda path, table: pd.DataFrame(table).to_feather(path, chunksize=70),
    "polars.arrow": lambda path, table: pl.DataFrame(table).write_ipc(path),
    "columns.h5": write_hdf5,
    "compound.hdf5": lambda path, table: write_hdf5(path, {"a/events": structured(table)}),
    "pandas.h5": lambda path, table: pd.DataFrame(table).to_hdf(
        path, key="df", complib="blosc", complevel=9
    ),
    "x.dat": write_savetxt,
    "x.txt.bz2": write_savetxt,
    "german.csv.xz": lambda path, table: pd.DataFrame(table).to_csv(path, sep=";", decimal=","),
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
    "list of frames": lambda table: [pd.DataFrame(table)[:70], pl.DataFrame(table)[70:]],
    "dask": lambda table: da.from_array(np.asarray(structured(table)), chunks=130),
}
SAMPLES = columns(0, 600), columns(1, 200) | {"w": np.ones(200)}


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
    monkeypatch.setattr(hdf5, "PIECE_ROWS", 200)
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 5000)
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
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r'pip install "fastpem\[csv\]"'):
        read_events(path)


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


def test_a_folder_is_searched_like_its_events(tmp_path, expected):
    table = pa.table(SAMPLES[0] | {"part": np.arange(600) // 250})
    pq.write_to_dataset(table, tmp_path, ["part"], use_threads=False)
    assert found(tmp_path, SAMPLES[1]) == expected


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


class Ranges(BaseHTTPRequestHandler):
    """Serves parts of files, which Python's own handler does not."""

    def do_GET(self):
        path = self.server.folder / urlsplit(self.path).path[1:]
        if not path.is_file():
            return self.send_error(404)
        content = path.read_bytes()
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        part = content[int(span[1]) : int(span[2]) + 1] if span else content
        self.send_response(206 if span else 200)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *message):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as serving:
        serving.folder = tmp_path
        Thread(target=serving.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{serving.server_port}"
        serving.shutdown()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_read_from_a_server(name, server, tmp_path):
    WRITERS[name](tmp_path / name, SAMPLES[1])
    events = read_events(f"{server}/{name}?token=1", columns=NAMES)
    assert events.tolist() == structured(SAMPLES[1])[NAMES].tolist()
    with pytest.raises(FileNotFoundError, match=f"no{name}"):
        read_events(f"{server}/no{name}")


def test_urls_are_searched_and_may_name_a_tree(server, tmp_path, expected):
    for name, sample in zip("ab", SAMPLES, strict=True):
        write_root(tmp_path / f"{name}.root", sample)
    assert found(f"{server}/a.root:events", [f"{server}/b.root"]) == expected


def test_an_xrootd_url_reaches_fsspec_whole(tmp_path, monkeypatch):
    class Grid(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return path.replace("root://127.0.0.1:1094//store", str(tmp_path))

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "root", Grid)
    write_root(tmp_path / "x.root", {"m": np.ones(2)})
    assert read_events("root://127.0.0.1:1094//store/x.root:events")["m"].tolist() == [1, 1]
