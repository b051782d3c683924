"""How kernels are compiled, cached and spread over threads.

A kernel is a serial function `share(worker, n_workers, *arguments)` that does every
`n_workers`-th task, under a `prange` driver. A task writes only its own outputs, so results do
not depend on the number of threads. Nothing uses `fastmath`: it would break tests for NaN, and
let the serial and the threaded build round differently.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from numba.core.codegen import get_host_cpu_features

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_WORTH_THREADS = 5e5  # CPU cycles. On a busy machine, waiting for a thread costs far more.
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
_CPU = (
    numba.config.CPU_NAME or get_host_cpu_name(),
    numba.config.CPU_FEATURES or get_host_cpu_features(),
    numba.__version__,
)
_BUILD_DIGEST = hashlib.sha256(b"".join([*_SOURCES, repr(_CPU).encode()])).hexdigest()[:10]


def helper(function: Function) -> Function:
    """Compile a function that only kernels call.

    Helpers borrow their arrays and cannot allocate, which keeps reference counting out of loops.
    """
    return cast(Function, numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a helper that takes or returns vectors, which must stay in registers."""
    return cast(
        Function,
        numba.njit(no_cpython_wrapper=True, _nrt=False, forceinline=True, **_OPTIONS)(function),
    )


def allocating(function: Function) -> Function:
    """Compile a helper that allocates.

    It is cached only as part of its callers. On its own it would have a file for each signature,
    which jobs that compile at the same time can mix up.
    """
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def serial(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile one worker's share of a kernel, which must have one signature."""
    return _cached(function, parallel=False)


def threaded(function: Function) -> Function:
    """Compile the `prange` driver of a kernel."""
    return _cached(function, parallel=True)


def _cached(function: Function, *, parallel: bool) -> Function:
    # Numba's cache misses edits to a callee in another file. It names its files after the
    # function, so a digest of all kernel sources in that name makes any edit a miss. With the
    # CPU in it, cold jobs on unlike nodes cannot race to one file and then run each other's code.
    function.__qualname__ += f"_{_BUILD_DIGEST}"
    try:
        return cast(Function, numba.njit(cache=True, parallel=parallel, **_OPTIONS)(function))
    except RuntimeError:  # No cache folder is writable: compile in every process.
        return cast(Function, numba.njit(parallel=parallel, **_OPTIONS)(function))


# Numba's thread pool takes one caller at a time (workqueue aborts otherwise) and does not survive
# a fork (GNU OpenMP kills the child). Whoever cannot have this lock runs serially.
_thread_pool = threading.Lock()


def _give_up_thread_pool() -> None:
    global _thread_pool
    _thread_pool = threading.Lock()
    _thread_pool.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_give_up_thread_pool)


_caller = threading.local()


@contextmanager
def one_thread() -> Iterator[None]:
    """For an executor's task: its fellows occupy the other cores."""
    before, _caller.is_serial = getattr(_caller, "is_serial", False), True
    try:
        yield
    finally:
        _caller.is_serial = before


def run(
    share: Callable[..., None],
    driver: Callable[..., None],
    n_tasks: int,
    cycles: float,
    inputs: tuple[Any, ...],
    outputs: tuple[np.ndarray, ...],
) -> None:
    """Run a kernel of roughly so many CPU cycles, on all threads where that is safe and pays."""
    arguments = (*map(_canonical, inputs), *outputs)
    lock = _thread_pool
    pays = n_tasks > 1 and cycles > _WORTH_THREADS and not getattr(_caller, "is_serial", False)
    if pays and lock.acquire(blocking=False):
        try:
            driver(min(n_tasks, numba.get_num_threads()), arguments)
        finally:
            lock.release()
    else:
        share(0, 1, *arguments)


def run_serially(
    kernel: Callable[..., None], inputs: tuple[Any, ...], outputs: tuple[np.ndarray, ...]
) -> None:
    """Run a kernel that is too light to share out."""
    kernel(*map(_canonical, inputs), *outputs)


def _canonical(argument: Any) -> Any:
    """Give every input array one layout and flag, since each other one would compile again."""
    if not isinstance(argument, np.ndarray):
        return argument
    flags = argument.flags
    view = argument.view() if flags.c_contiguous and flags.aligned else argument.copy()
    view.setflags(write=False)
    return view
