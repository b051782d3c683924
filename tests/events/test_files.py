"""What holds for every container and every format."""

import gzip
import sys

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from numpy.testing import assert_array_equal

from fastpem import Mixture, read_events, search
from fastpem.events.formats import base, hdf5, text
from tests.events.sample_files import (
    CONTAINERS,
    SAMPLES,
    WRITERS,
    expected,
    found,
    write_root,
)

# PyTables warns while pandas writes a file.
pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_result(name):
    assert found(*map(CONTAINERS[name], SAMPLES)) == expected()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_result(name, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "PIECE_ROWS", 200)
    monkeypatch.setattr(hdf5, "PIECE_ROWS", 200)
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 5000)
    simulation, data = SAMPLES
    for index, rows in enumerate((slice(250), slice(250, None))):
        WRITERS[name](tmp_path / f"sim{index}{name}", {k: v[rows] for k, v in simulation.items()})
    WRITERS[name](tmp_path / f"data[1] {name}", data)
    assert found(str(tmp_path / "sim*"), tmp_path / f"data[1] {name}") == expected()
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
