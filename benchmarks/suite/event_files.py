"""Files of generated events."""

import numpy as np
import pyarrow as pa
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
