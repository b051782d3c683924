"""How kernels are compiled, cached and called.

Nothing uses `fastmath`: it would break tests for NaN, and let rounding depend on the build.
"""

import gc
import hashlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from numba.core import cgutils, event
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from fastpem.interrupts import uninterrupted
from fastpem.kernels.compiler.cache import KernelCache
from fastpem.kernels.compiler.tuning import FOR_SIZE, FOR_SPEED

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
_CPU = (
    numba.config.CPU_NAME or get_host_cpu_name(),
    numba.config.CPU_FEATURES or get_host_cpu_features(),
    numba.__version__,
)
_BUILD_DIGEST = hashlib.sha256(b"".join([*_SOURCES, repr(_CPU).encode()])).hexdigest()[:10]


def _decorator(**options: Any) -> Callable[[Function], Function]:
    """For functions that only kernels call.

    They are cached only as part of their callers. On its own, one would have a file for each
    signature, which jobs that compile at the same time can mix up.
    """
    return numba.njit(no_cpython_wrapper=True, **options, **_OPTIONS)


# These borrow their arrays and cannot allocate, which keeps reference counting out of loops.
helper = _decorator(pipeline_class=FOR_SPEED, _nrt=False)
inlined = _decorator(pipeline_class=FOR_SPEED, _nrt=False, forceinline=True)  # Of vectors.
cold = _decorator(pipeline_class=FOR_SIZE, _nrt=False)  # Without loops that are worth vectorising.

allocating = _decorator(pipeline_class=FOR_SPEED)
cold_allocating = _decorator(pipeline_class=FOR_SIZE)
parallel = _decorator(parallel=True)


class Kernel:
    """Compile a function that Python calls, for one signature, and cache it on disk.

    Its last arguments, `out`, are the arrays that it writes. It takes all others as read-only and
    C-ordered, since each other layout or flag would compile again.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba's cache misses edits to a callee in another file. It names its files after the
        # function, so a digest of all kernel sources in that name makes any edit a miss. With the
        # CPU in it, cold jobs on unlike nodes cannot race to one file and run each other's code.
        function.__qualname__ += f"_{_BUILD_DIGEST}"
        self.compiled = numba.njit(pipeline_class=FOR_SIZE, **_OPTIONS)(function)
        with suppress(RuntimeError):  # If no cache folder is writable, every process compiles.
            self.compiled._cache = KernelCache(function)  # In place of that of `cache=True`.
        self.address = 0  # Of its machine code, once it has run.

    def __call__(self, *inputs: Any, out: tuple[Any, ...] = ()) -> Any:
        # Numba runs Python code to load a kernel and to return an array. There it would swallow the
        # exception of a signal's handler, or turn it into a SystemError.
        if self.address:  # Numba now takes a writable array for a read-only one.
            return uninterrupted(self.compiled, *map(_in_order, inputs), *out)
        arguments = (_read_only(_in_order(argument)) for argument in inputs)
        return uninterrupted(self._first_call, *arguments, *out)

    def _first_call(self, *arguments: Any) -> Any:
        with global_compiler_lock:  # Another thread may be making its first call too.
            numba.get_num_threads()  # Loads the threading layer, which cached code refers to.
            with event.install_listener("numba:compile", _Notice()), _no_garbage_collection():
                result = self.compiled(*arguments)
            self.compiled.disable_compile()
            (loaded,) = self.compiled.overloads.values()
            self.address = loaded.library.get_pointer_to_function(loaded.fndesc.llvm_func_name)
        return result


@intrinsic
def call_at(_: Any, address: Any, compiled: Any, arguments: Any) -> Any:
    """Call a kernel from another by its `address`. Called by name, it would be compiled again."""
    (callee,) = compiled.dispatcher.nopython_signatures

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, types = context.call_conv, (callee.return_type, callee.args)
        function = builder.inttoptr(values[0], convention.get_function_type(*types).as_pointer())
        given = zip(cgutils.unpack_tuple(builder, values[2]), arguments, callee.args, strict=True)
        cast = [context.cast(builder, *argument) for argument in given]
        status, result = convention.call_function(builder, function, *types, cast)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return callee.return_type(address, compiled, arguments), generate


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The compiler makes so many objects that collecting them slows it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _in_order(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        flags = argument.flags
        if not (flags.c_contiguous and flags.aligned):
            return argument.copy()
    return argument


def _read_only(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        argument = argument.view()
        argument.setflags(write=False)
    return argument


class _Notice(event.Listener):
    """Explains the wait, once. Numba reports a compilation only if its cache has missed."""

    _unsaid = threading.Lock()

    def on_start(self, _: Any) -> None:
        if self._unsaid.acquire(blocking=False) and sys.stderr:
            print(
                "fastpem: compiling for this CPU, which takes up to half a minute the first time.",
                file=sys.stderr,
            )

    def on_end(self, _: Any) -> None:
        pass
