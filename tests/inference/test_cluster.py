"""Chunks, Dask and executors give what one process gives with all in memory."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_allclose, assert_array_equal

import fastpem
from fastpem import Mixture, Penalty, fit_mixture, search
from fastpem.counting import running
from fastpem.events import scoring, streams, tables

TRUTH = Mixture([0.7, 0.3], [[0, 0], [3, 50]], [np.diag([1, 100]), [[0.5, 2], [2, 30]]])
START = Mixture([0.5, 0.5], [[1, 5], [2, 30]], [np.diag([2, 200])] * 2)
EVENTS = TRUTH.sample(6000, rng=0)
EVENTS = EVENTS[EVENTS[:, 0].argsort()]  # Sorted, so that no chunk is typical.
WEIGHTS = np.random.default_rng(0).normal(1, 0.5, 6000)
UNEVEN = (10, 2490, 0, 500, 3000)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Otherwise the schedulers of two test processes would compete for one default port.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(streams, "_VALUES_IN_MEMORY", 0)
    monkeypatch.setattr(streams, "_SAMPLED_VALUES", 0)
    monkeypatch.setattr(streams, "_FEWEST_SAMPLED", 1000)
    monkeypatch.setattr(scoring, "_RESULTS_IN_MEMORY", 0)
    monkeypatch.setattr(tables, "_PART_VALUES", 1500)


@pytest.fixture(params=["memmap", "files", "dask", "files on a cluster", "dask on a cluster"])
def source(request, tmp_path, all_is_large):
    """Events, and the options that read them with their weights."""
    options = {"executor": request.getfixturevalue("client")} if "cluster" in request.param else {}
    if request.param == "memmap":
        np.save(tmp_path / "events.npy", EVENTS)
        return np.load(tmp_path / "events.npy", mmap_mode="r"), {"weights": WEIGHTS}
    if "dask" in request.param:
        weights = da.from_array(WEIGHTS, chunks=1700)
        return da.from_array(EVENTS, chunks=(UNEVEN, 1)), options | {"weights": weights}
    table = pa.table({"x": EVENTS[:, 0], "y": EVENTS[:, 1], "w": WEIGHTS})
    for index, size in enumerate(UNEVEN):
        pq.write_table(table.slice(sum(UNEVEN[:index]), size), tmp_path / f"{index}.parquet")
    return str(tmp_path / "*.parquet"), options | {"variables": ["x", "y"], "weights": "w"}


def assert_same_fit(fit, expected):
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-12)
    for name in ("proportions", "means", "covariances"):
        assert_allclose(getattr(fit.mixture, name), getattr(expected.mixture, name), 1e-10, 1e-10)


@pytest.mark.parametrize("penalty", [None, Penalty(means=20)])
def test_a_chunked_fit_equals_the_fit_in_memory(source, penalty):
    events, options = source
    steps = {"start": START, "tol": 0, "max_iter": 6, "penalty": penalty}
    fit = fit_mixture(events, **options, **steps)
    assert_same_fit(fit, fit_mixture(EVENTS, weights=WEIGHTS, **steps))
    assert_array_equal(fit.mixture.predict(events), fit.mixture.predict(EVENTS))


def test_sorted_chunks_reach_the_optimum(source):
    fit = fit_mixture(source[0], 2, **source[1], rng=0)
    best = fit_mixture(EVENTS, weights=WEIGHTS, start=TRUTH)
    assert fit.log_likelihood == pytest.approx(best.log_likelihood, abs=0.05)


def test_a_search_thins_any_source_to_the_same_events(source, monkeypatch):
    monkeypatch.setattr(fastpem.inference.inputs, "_ALWAYS_SIMULATED", 0)
    events, options = source
    data = np.vstack([TRUTH.sample(100, rng=1), np.random.default_rng(0).normal(-2, 0.1, (25, 2))])
    expected = search(EVENTS, data, weights=WEIGHTS, n_toys=20, rng=0)
    named = dict(zip("xy", data.T, strict=True)) if "variables" in options else data
    result = search(events, named, **options, n_toys=20, rng=0)
    assert len(result.background.simulation.values) == pytest.approx(2000, rel=0.1)
    assert_array_equal(result.background.simulation.values, expected.background.simulation.values)
    assert_array_equal(result.toys, expected.toys)
    assert result.is_bound
    assert "6,000 events (weighted" in str(result)


def test_a_bad_value_in_a_late_chunk_is_named(client):
    events = EVENTS.copy()
    events[5000, 1] = np.nan
    for executor in (None, client):
        with pytest.raises(ValueError, match=r"Column 1 .* row 5000"):
            fit_mixture(da.from_array(events, chunks=(1000, 2)), executor=executor)


def test_one_remote_outlier_is_met_by_the_starts(all_is_large):
    events = np.append(np.random.default_rng(0).normal(size=20_000), 1e8)
    mixture = fit_mixture(da.from_array(events, chunks=5000), 2, rng=0).mixture
    assert mixture.covariances[mixture.proportions.argmax()] == pytest.approx(1, abs=0.05)


def toys(executor=None, **options):
    options = {"n_toys": 150, "first_toy": 0} | options
    return search(
        EVENTS[::3, 1], TRUTH.sample(300, rng=2)[:, 1], executor=executor, rng=1, **options
    ).toys


@pytest.fixture(scope="module")
def serial():
    return toys()


def processes(**options):
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), **options)


@pytest.mark.parametrize("make", [ThreadPoolExecutor, processes])
def test_executors_give_identical_toys(make, serial):
    with make() as executor:
        assert_array_equal(toys(executor), serial)


def test_a_cluster_gives_identical_toys_and_stops_at_the_same_one(client, serial):
    assert_array_equal(toys(client), serial)
    data = np.append(TRUTH.sample(300, rng=2)[:, 1], np.linspace(20, 23, 12))
    here, there = (search(EVENTS[::3, 1], data, executor=e, rng=1).toys for e in (None, client))
    assert 24 < len(here) < 1000
    assert_array_equal(there, here)


def test_a_broken_pool_of_processes_changes_no_toy(serial):
    with (
        processes(initializer=os._exit, initargs=(1,)) as executor,
        pytest.warns(UserWarning, match="run in this process"),
    ):
        assert_array_equal(toys(executor), serial)


def kill_a_worker_after(client, n_tasks, flag):
    class Killer(WorkerPlugin):
        n_done = 0

        def transition(self, key, start, finish, **details):
            self.n_done += (start, finish) == ("executing", "memory")
            if self.n_done == n_tasks and not flag.exists():
                flag.touch()
                os._exit(1)

    client.wait_for_workers(2)
    client.register_plugin(Killer(), name="killer")


@pytest.mark.slow
def test_a_killed_worker_changes_no_result(client, serial, tmp_path):
    steps = {"start": START, "tol": 0, "max_iter": 10}
    kill_a_worker_after(client, 25, tmp_path / "in a fit")
    fit = fit_mixture(da.from_array(EVENTS, chunks=(1000, 2)), executor=client, **steps)
    assert (tmp_path / "in a fit").exists()
    assert_same_fit(fit, fit_mixture(EVENTS, **steps))
    kill_a_worker_after(client, 5, tmp_path / "among toys")
    assert_array_equal(toys(client), serial)
    assert (tmp_path / "among toys").exists()


@pytest.mark.parametrize("make", [lambda: None, lambda: ThreadPoolExecutor(1)])
def test_ctrl_c_keeps_the_finished_toys(make, serial, monkeypatch):
    def stopping(finder, numbers, seed, make_toys=running.make_toys):
        if numbers[0] > 60:
            raise KeyboardInterrupt
        return make_toys(finder, numbers, seed)

    monkeypatch.setattr(running, "make_toys", stopping)
    with pytest.raises(fastpem.Interrupted) as stop:
        toys(make())
    kept = stop.value.result.toys
    assert len(kept) > 60
    assert_array_equal(kept, serial[: len(kept)])


@pytest.mark.slow
def test_processes_and_the_correction_on_a_cluster(client, rng, tmp_path):
    simulation = {}
    for name, mean in (("steep", 1), ("flat", 3)):
        pq.write_table(pa.table({"x": rng.exponential(mean, 8000)}), tmp_path / f"{name}.parquet")
        simulation[name] = fastpem.Process(tmp_path / f"{name}.parquet", uncertainty=0.02)
    data = {"x": rng.exponential(np.repeat([1.4, 3], 2000))}
    options = {"variables": ["x"], "n_toys": 20, "first_toy": 0, "rng": 0}
    here, there = (search(simulation, data, **options, executor=e) for e in (None, client))
    assert here.correction.size > 0.03
    assert_array_equal(there.toys, here.toys)
    assert there.nuisances == here.nuisances
