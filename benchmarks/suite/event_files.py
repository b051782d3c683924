"""Files of generated events."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import uproot

COLUMNS = [f"x{index}" for index in range(8)]

_BASKET = 100_000


def write_files(folder, n_events):
    """The same float32 events, with two unwanted columns, in each library's default compression."""
    rng = np.random.default_rng(0)
    names = [*COLUMNS, "run", "other"]
    table = {name: rng.standard_exponential(n_events, np.float32) for name in names}
    pq.write_table(pa.table(table), folder / "events.parquet")
    for name, make in (("tree.root", "mktree"), ("rntuple.root", "mkrntuple")):
        with uproot.recreate(folder / name) as file:
            events = getattr(file, make)("events", dict.fromkeys(names, np.float32))
            for start in range(0, n_events, _BASKET):
                events.extend({key: x[start : start + _BASKET] for key, x in table.items()})


def write_text_files(folder):
    """A million float64 events in one CSV file, and 300 files of 50 in CSV and in Parquet."""
    table = pa.table(list(np.random.default_rng(0).normal(size=(len(COLUMNS), 10**6))), COLUMNS)
    pyarrow.csv.write_csv(table, folder / "million.csv")
    for index in range(300):
        pyarrow.csv.write_csv(table.slice(50 * index, 50), folder / f"tiny{index}.csv")
        pq.write_table(table.slice(50 * index, 50), folder / f"tiny{index}.parquet")
