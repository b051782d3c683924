"""Time and memory past the size of memory, and the rates of Dask workers. Needs Linux and 14 GB
of free disk. Memory is the peak of what is not a cached file."""

import re
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

import fastpem
from benchmarks.studies.common import arguments, print_row
from benchmarks.studies.public_data import olympics_published

PIECE = 10**6
NAMES = list("abcdefgh")
TRUTH = fastpem.Mixture(
    np.full(8, 1 / 8), 1.5 * np.random.default_rng(0).normal(size=(8, 8)), [np.eye(8)] * 8
)


@contextmanager
def measured(*labels):
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.01):
            status = Path("/proc/self/status").read_text()
            peak[0] = max(peak[0], int(re.search(r"RssAnon:\s+(\d+)", status)[1]))

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    yield
    done.set()
    print_row(*labels, f"{time.perf_counter() - started:.1f} s", f"{peak[0] * 1024 / 1e6:.0f} MB")


def seconds_for_each(job, few, many):
    """What one more pass or toy costs, without the preparation."""
    times = []
    for count in (few, few, many):
        started = time.perf_counter()
        job(count)
        times.append(time.perf_counter() - started)
    return (times[2] - times[1]) / (many - few)


def pass_rate(events, **options):
    """Million events a second."""

    def fit(n_passes):
        return fastpem.fit_mixture(events, start=TRUTH, tol=0, max_iter=n_passes, **options)

    n_events = len(events) * (PIECE if isinstance(events, list) else 1)
    return n_events / 1e6 / seconds_for_each(fit, 1, 1 + 3 * 10**8 // n_events)


def piece(index):
    return TRUTH.sample(PIECE, rng=index)


def disk(folder, seed):
    paths = [folder / f"{index}.parquet" for index in range(100)]
    with open(folder / "events", "wb") as file:
        for index, path in enumerate(paths):
            events = piece(index)
            file.write(events.data)
            columns = dict(zip(NAMES, events.T.astype(np.float32), strict=True))
            pq.write_table(pa.table(columns), path, use_dictionary=False)
    mapped = np.memmap(folder / "events", float, "r").reshape(-1, 8)
    fastpem.fit_mixture(piece(0), 8, rng=0).mixture.logpdf(piece(0))  # Loads the kernels.
    sources = {"mapped": (mapped, PIECE, {}), "Parquet": (paths, 1, {"variables": NAMES})}
    for name, (events, unit, options) in sources.items():
        for size in (10, 100):
            with measured(name, f"{size} million", "starts and 5 passes"):
                fit = fastpem.fit_mixture(events[: size * unit], 8, **options, max_iter=5, rng=seed)
            with measured(name, f"{size} million", "logpdf"):
                fit.mixture.logpdf(events[: size * unit])
        print_row(name, "million events a second", f"{pass_rate(events, **options):.1f}")
    print_row("in memory", "million events a second", f"{pass_rate(np.array(mapped[: 10**7])):.1f}")


def large_search(folder, seed):
    """Without a signal, so the number of toys is a matter of chance."""
    simulation, data, _ = fastpem.datasets.dijets(10**7, 10**6, 0, rng=seed)
    np.save(folder / "simulation.npy", simulation)
    samples, options = (folder / "simulation.npy", data), {"variables": simulation.dtype.names}
    del simulation
    with measured("search", "without toys"):
        print(fastpem.search(*samples, **options, n_toys=0, rng=seed).statistic)
    with measured("search", "default settings"):
        result = fastpem.search(*samples, **options, rng=seed)
    print(result)


def cluster(folder, seed):
    events = np.vstack([piece(index) for index in range(20)])
    chunked = da.map_blocks(
        lambda block_id: piece(block_id[0]), chunks=((PIECE,) * 20, (8,)), meta=events[:0]
    )
    samples = olympics_published()

    def toy_rate(executor):
        def search(n_toys):
            fastpem.search(*samples, n_toys=n_toys, first_toy=0, executor=executor, rng=seed)

        return 1 / seconds_for_each(search, 60, 460)

    here = pass_rate(events), toy_rate(None)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, **options) as client:
        there = pass_rate(chunked), toy_rate(client)
    for unit, ours, theirs in zip(("million events", "toys"), here, there, strict=True):
        print_row(f"{unit} a second", f"{ours:.1f}", f"Dask {theirs:.1f}", f"{theirs / ours:.0%}")


STUDIES = {"disk": disk, "search": large_search, "cluster": cluster}

if __name__ == "__main__":
    options = arguments(__doc__, 1, STUDIES)
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            STUDIES[name](Path(folder), options.first_seed)
