"""Threads, forks and the cache, each in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

PRELUDE = """
import hashlib, numpy as np, fastpem
simulation, data, _ = fastpem.datasets.dijets(40_000, 3000, 30, rng=0)

def fingerprint(_=None):
    fit = fastpem.fit_mixture(simulation, 3, rng=1)
    result = fastpem.search(simulation[:5000], data, n_toys=8, rng=1)
    penalty = fastpem.Penalty(means=1.0, eigenvalues=1.0)
    wide = np.random.default_rng(0).normal(size=(300, 24))
    shrunk = fastpem.fit_mixture(wide, 3, penalty=penalty, rng=1).mixture
    numbers = (fit.mixture.covariances, result.toys, result.signal.log_ratio(data), shrunk.means)
    return hashlib.sha256(b"".join(array.tobytes() for array in numbers)).hexdigest()
"""
SCORE = "import fastpem; print(fastpem.Mixture([1], [[0]], [[[1]]]).logpdf([0.0])[0].round(4))"


def run(code, prelude=PRELUDE, **environment):
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        env=os.environ | environment,
        cwd=Path(__file__).parents[2],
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
@pytest.mark.slow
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


def test_a_kernel_has_one_signature_whether_python_or_a_kernel_calls_it(expected):
    code = """
        from pathlib import Path
        from fastpem.kernels.em import iteration, matrices, passes
        for kernel in (iteration.advance, matrices.raise_to_floors, passes.sum_statistics):
            folder = Path(kernel.compiled.stats.cache_path)
            print(len([*folder.glob(f"*.{kernel.compiled.py_func.__qualname__}-*.nbc")]))
    """
    assert run(code) == ["1"] * 3


@pytest.mark.slow
def test_kernels_run_without_a_cache_folder():
    """As with a read-only install and home."""
    # The only locator left needs a folder that is not given.
    locators = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    assert run(SCORE, "", **locators) == ["-0.9189"]


@pytest.mark.slow
def test_the_vector_width_of_avx512_on_the_plainest_cpu(tmp_path):
    """LLVM splits vectors that a CPU lacks, so any machine can check the other width."""
    code = """
        import numba, numpy as np
        numba.config.CPU_FEATURES = "+avx512f"
        from unittest import mock
        from numba.core.codegen import JITCPUCodegen
        with mock.patch.object(JITCPUCodegen, "_get_host_cpu_features", lambda self: ""):
            import fastpem
            from tests import reference
            rng = np.random.default_rng(0)
            events = rng.normal(size=(1001, 5))
            print(fastpem.kernels.compiler.lanes.LANES)
            for form in ("full", "diag", "tied"):
                start = reference.random_mixture(rng, 3, 5, form)
                options = {"covariance": form, "tol": 0, "max_iter": 1}
                fit = fastpem.fit_mixture(events, start=fastpem.Mixture(*start), **options)
                expected = reference.em_step(events, *start, form)[2]
                print(np.allclose(fit.mixture.covariances, expected, rtol=0, atol=1e-11))
    """
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run(code, prelude="", **environment) == ["8", "True", "True", "True"]


@pytest.mark.slow
def test_cold_jobs_that_start_together_leave_one_file_for_each_kernel(tmp_path):
    """A kernel with two files could have them mixed up by such jobs."""
    with ThreadPoolExecutor(3) as jobs:
        outputs = jobs.map(lambda _: run(SCORE, "", NUMBA_CACHE_DIR=str(tmp_path)), range(3))
    assert [*outputs, run(SCORE, "", NUMBA_CACHE_DIR=str(tmp_path))] == [["-0.9189"]] * 4
    assert len([*tmp_path.rglob("*.nbc")]) == len([*tmp_path.rglob("*.nbi")]) > 0


@pytest.mark.slow
def test_only_a_process_that_compiles_says_so(tmp_path):
    code = """
        import sys, numpy as np
        from fastpem.kernels.lookup import count_up_to
        from fastpem.kernels.em.matrices import floored
        sys.stderr = sys.stdout
        count_up_to(np.ones(1), np.ones(1)), floored(np.ones((1, 1, 1, 1)), np.ones((1, 1)))
    """
    first, later = (run(code, "", NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (first.count("compiling"), later) == (1, [])


@pytest.mark.slow
def test_threads_may_make_the_first_call_at_once(expected):
    code = """
        import gc, threading
        from concurrent.futures import ThreadPoolExecutor
        barrier = threading.Barrier(6)
        with ThreadPoolExecutor(6) as threads:
            print(*threads.map(lambda _: fingerprint(barrier.wait()), range(6)), gc.isenabled())
    """
    assert run(code) == [*expected * 6, "True"]


COUNT = """
    import sys, numpy as np
    from fastpem.kernels.lookup import count_up_to
    sys.stderr = sys.stdout
    print(*count_up_to(np.arange(5.0), np.array([2.5])))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_kernels_run_under_a_full_quota(tmp_path):
    quota = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    assert run(COUNT, quota, NUMBA_CACHE_DIR=str(tmp_path))[-1] == "3"
    assert not [*tmp_path.rglob("*.nbc*")]


def flipped(content):
    return content[:2000] + bytes([content[2000] ^ 1]) + content[2001:]


@pytest.mark.slow
def test_a_damaged_cache_is_mended(tmp_path):
    def compiles():
        output = run(COUNT, "", NUMBA_CACHE_DIR=str(tmp_path))
        assert output[-1] == "3"
        return "compiling" in output

    assert compiles()
    for pattern, damage in (
        ("*.nbi", lambda content: b""),
        ("*.nbc", lambda content: content[: len(content) // 2]),
        ("*.nbc", flipped),
    ):
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(damage(path.read_bytes()))
        assert compiles()
    assert not compiles()
