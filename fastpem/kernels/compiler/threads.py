"""When a kernel may use Numba's threads.

A kernel cuts its work into tasks that write only their own outputs, so results do not depend on
the threads. It runs them in a `prange` if it has several threads, and otherwise in a plain `range`,
because even a `prange` on one thread enters the thread pool.

An exception inside `prange` can vanish. So a task either borrows `scratch[get_thread_id()]` and
cannot fail, or it allocates, and its kernel counts the finished tasks for `check_finished`.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import get_num_threads

from fastpem.kernels.compiler.jit import Kernel, helper

_LEAST_WORK = 2e5  # On a busy machine, waiting for a thread takes longer than this much work.


@helper
def threads_for(n_threads: int, n_tasks: int, work: float) -> int:
    """All the threads, or one if they would not pay. `work` is a rough count of operations."""
    return n_threads if n_tasks > 1 and work > _LEAST_WORK else 1


@helper
def signed(index: int) -> int:
    """The index of a `prange` is unsigned. Passed on as it is, it would compile a task twice."""
    return np.intp(index)  # type: ignore[return-value]


@helper
def check_finished(n_finished: int, n_tasks: int) -> None:
    if n_finished < n_tasks:
        raise MemoryError("A kernel could not allocate its scratch space.")


# Numba's thread pool takes one caller at a time (workqueue aborts otherwise) and does not survive
# a fork (GNU OpenMP kills the child). Whoever cannot have this lock runs serially.
_thread_pool = threading.Lock()


def _give_up_thread_pool() -> None:
    global _thread_pool
    _thread_pool = threading.Lock()
    _thread_pool.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_give_up_thread_pool)


class _Caller(threading.local):
    is_serial = False


_caller = _Caller()


@contextmanager
def one_thread() -> Iterator[None]:
    """Run kernels serially, as when an executor's other tasks occupy the other cores."""
    before, _caller.is_serial = _caller.is_serial, True
    try:
        yield
    finally:
        _caller.is_serial = before


def free_threads() -> int:
    """The number of threads that this caller may use."""
    return 1 if _caller.is_serial or _thread_pool.locked() else int(get_num_threads())


def serially[Result](work: Callable[..., Result], *arguments: Any) -> Result:
    with one_thread():
        return work(*arguments)


class ThreadedKernel(Kernel):
    """A kernel whose first argument, `n_threads`, is filled in for its caller."""

    def __call__(self, *inputs: Any, out: tuple[Any, ...] = ()) -> Any:
        lock = _thread_pool
        if _caller.is_serial or not lock.acquire(blocking=False):
            return super().__call__(1, *inputs, out=out)
        try:
            return super().__call__(get_num_threads(), *inputs, out=out)
        finally:
            lock.release()


class ParallelKernel(ThreadedKernel):
    """A threaded kernel with a `prange` of its own, compiled by `njit(parallel=True)`."""

    is_parallel = True
