"""`read_events` beside the bare library call, on 10 million events in 8 of 10 columns."""

import tempfile
import timeit
from pathlib import Path

import pyarrow.parquet as pq
import uproot

import fastpem
from benchmarks.studies.common import print_row
from benchmarks.suite.event_files import COLUMNS, write_files

BARE = {
    "tree.root": lambda path: uproot.open(path)["events"].arrays(COLUMNS, library="np"),
    "rntuple.root": lambda path: uproot.open(path)["events"].arrays(COLUMNS),
    "events.parquet": lambda path: pq.read_table(path, columns=COLUMNS),
    "events.parquet, on to NumPy": lambda path: [
        column.to_numpy() for column in pq.read_table(path, columns=COLUMNS).columns
    ],
}


def least_time(read, *arguments, **options):
    return min(timeit.repeat(lambda: read(*arguments, **options), number=1, repeat=5))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), 10**7)
        print_row("file", "bare call", "read_events", "ratio")
        for name, read in BARE.items():
            path = Path(folder) / name.partition(",")[0]
            bare, ours = (
                least_time(read, path),
                least_time(fastpem.read_events, path, columns=COLUMNS),
            )
            print_row(name, f"{bare:.2f} s", f"{ours:.2f} s", f"{ours / bare:.2f}")
