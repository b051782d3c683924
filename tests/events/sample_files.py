"""Two samples, and ways to hold or write them."""

from functools import cache

import awkward as ak
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import uproot

from fastpem import search

NAMES = ["m", "a-b"]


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


@cache
def expected():
    return found(*SAMPLES)
