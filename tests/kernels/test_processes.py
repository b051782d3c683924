"""Threads, forks and the cache, each in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import hashlib, numpy as np, fastpem
simulation, data, _ = fastpem.datasets.dijets(40_000, 3000, 30, rng=0)

def fingerprint(_=None):
    fit = fastpem.fit_mixture(simulation, 3, rng=1)
    result = fastpem.search(simulation[:5000], data, n_toys=8, rng=1)
    numbers = (fit.mixture.covariances, result.toys, result.signal.log_ratio(data))
    return hashlib.sha256(b"".join(array.tobytes() for array in numbers)).hexdigest()
"""


def run(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture(scope="module")
def expected():
    return run("print(fingerprint())", NUMBA_NUM_THREADS="2")


@pytest.mark.parametrize("threads", ["1", "7"])
def test_threads_do_not_change_a_bit(expected, threads):
    assert run("print(fingerprint())", NUMBA_NUM_THREADS=threads) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_forked_children_and_python_threads_finish(expected, layer):
    code = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        print(fingerprint())
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as children:
            print(*children.map(fingerprint, range(2)))
        with ThreadPoolExecutor(3) as threads:
            print(*threads.map(fingerprint, range(3)))
    """
    assert run(code, NUMBA_THREADING_LAYER=layer) == expected * 6


def test_a_later_process_compiles_nothing(expected):
    code = """
        from numba.core import event
        with event.install_recorder("numba:compile") as compilations:
            fingerprint()
        print(len(compilations.buffer))
    """
    assert run(code) == ["0"]


def test_import_survives_without_a_cache_folder():
    # The only locator left needs a folder that is not given.
    locators = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    assert run("print(fastpem.__name__)", **locators) == ["fastpem"]
