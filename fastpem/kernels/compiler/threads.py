"""How a kernel shares its tasks among threads.

A share is a serial function `share(queue, *arguments)` that takes tasks from the queue until none
is left. A task writes only its own outputs, so results do not depend on who took it. One `prange`
driver runs all shares, since each further one would take seconds to compile.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir
from numba import get_num_threads, prange, types
from numba.core import cgutils, imputils
from numba.extending import intrinsic, lower_builtin, models, register_model

from fastpem.kernels.compiler.jit import Kernel, cold_allocating, parallel
from fastpem.kernels.compiler.lanes import Definition

Queue: TypeAlias = Iterator[int]  # Yields each task's number to one of the threads that share it.

_WORTH_THREADS = 2e5  # CPU cycles. On a busy machine, waiting for a thread costs far more.
_INTEGER = ir.IntType(64)
_ENTRY = ir.FunctionType(_INTEGER, [_INTEGER])  # From its arguments' address to 1 if it raised.


class _QueueType(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("queue", types.int64)


@register_model(_QueueType)
class _QueueModel(models.PrimitiveModel):
    """A pointer to the next task's number and the number of tasks."""

    def __init__(self, manager: Any, queue: _QueueType) -> None:
        super().__init__(manager, queue, ir.ArrayType(_INTEGER, 2).as_pointer())


@lower_builtin("iternext", _QueueType)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _next_task(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    following, n_tasks = (cgutils.gep_inbounds(builder, values[0], 0, at) for at in range(2))
    task = builder.atomic_rmw("add", following, _INTEGER(1), "monotonic")
    result.set_valid(builder.icmp_signed("<", task, builder.load(n_tasks)))
    result.yield_(task)


@intrinsic
def _enter(_: Any, entry: Any, arguments: Any) -> Definition:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _ENTRY.as_pointer()), values[1:])

    return types.int64(types.int64, types.int64), generate


@parallel
def _in_parallel(n_workers: int, entry: int, arguments: int) -> int:
    n_failed = 0
    for _ in prange(n_workers):
        n_failed += _enter(entry, arguments)
    return n_failed


@cold_allocating
def _run(n_threads: int, n_tasks: int, cycles: float, entry: int, arguments: int) -> None:
    n_workers = min(n_tasks, n_threads) if cycles > _WORTH_THREADS else 1
    if _in_parallel(n_workers, entry, arguments) if n_workers > 1 else _enter(entry, arguments):
        raise MemoryError("A kernel could not allocate its scratch space.")  # Nothing else raises.


def _compiled(function: Any, argument_types: tuple[Any, ...]) -> Any:
    function.compile(argument_types)
    return function.overloads[argument_types]


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """An array without its reference count, over which the threads would fight."""
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()


@intrinsic
def spread(
    typing: Any, share: Any, n_threads: Any, n_tasks: Any, cycles: Any, arguments: Any
) -> Definition:
    """Run a share on several threads if that pays, for work of so many CPU cycles."""
    share_types = (_QueueType(), *arguments)
    run_types = (types.int64, types.int64, types.float64, types.int64, types.int64)
    callee, runner = _compiled(share.dispatcher, share_types), _compiled(_run, run_types)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        context.add_linking_libs([callee.library, runner.library])
        counters = cgutils.pack_array(builder, [_INTEGER(0), values[2]])
        queue = cgutils.alloca_once_value(builder, counters)
        given = zip(arguments, cgutils.unpack_tuple(builder, values[4]), strict=True)
        members = [queue, *(_borrowed(context, builder, *argument) for argument in given)]
        packed = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, members))

        entry = ir.Function(builder.module, _ENTRY, builder.module.get_unique_name("entry"))
        entry.linkage = "internal"
        entry.attributes.add("noinline")
        entry.attributes.add("optnone")  # Inlined here, the share would lose its own tuning.
        inner = ir.IRBuilder(entry.append_basic_block())
        unpacked = inner.load(inner.inttoptr(entry.args[0], packed.type))
        status, _ = context.call_internal_no_propagate(
            inner, callee.fndesc, callee.signature, cgutils.unpack_tuple(inner, unpacked)
        )
        inner.ret(inner.zext(status.is_error, _INTEGER))

        addresses = [builder.ptrtoint(pointer, _INTEGER) for pointer in (entry, packed)]
        context.call_internal(builder, runner.fndesc, runner.signature, [*values[1:4], *addresses])

    return types.none(share, *run_types[:3], arguments), generate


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
    """For when the other cores are occupied, as by the fellows of an executor's task."""
    before, _caller.is_serial = _caller.is_serial, True
    try:
        yield
    finally:
        _caller.is_serial = before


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
