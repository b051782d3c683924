"""How kernels are compiled, cached and called.

Nothing uses `fastmath`: it would break tests for NaN, and let rounding depend on the build.
"""

import gc
import hashlib
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from numba import types
from numba.core import event
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu_options import ParallelOptions
from numba.extending import intrinsic

from fastpem.interrupts import uninterrupted
from fastpem.kernels.compiler.cache import KernelCache

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Only a `prange` may enter the thread pool. Under a plain `parallel=True`, `np.zeros` would too.
_IMPLICIT_LOOPS = "comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil"
_ONLY_PRANGE = ParallelOptions(dict.fromkeys([*_IMPLICIT_LOOPS, "fusion"], False))
_C_ORDERED_AND_ALIGNED = 0x101  # Among the flags of a NumPy array.
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
_CPU = (
    numba.config.CPU_NAME or get_host_cpu_name(),
    numba.config.CPU_FEATURES or get_host_cpu_features(),
    numba.__version__,
)
_BUILD_DIGEST = hashlib.sha256(b"".join([*_SOURCES, repr(_CPU).encode()])).hexdigest()[:10]


def _decorator[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """For functions that only kernels call.

    They are cached only as part of their callers. On its own, one would have a file for each
    signature, which jobs that compile at the same time can mix up.
    """
    return numba.njit(no_cpython_wrapper=True, **options, **_OPTIONS)


# These two borrow their arrays and cannot allocate, which keeps reference counting out of loops.
helper = _decorator(_nrt=False)
inlined = _decorator(_nrt=False, forceinline=True)  # For functions of vectors.

allocating = _decorator()
parallel = _decorator(parallel=_ONLY_PRANGE)


class Kernel:
    """Compile a function that Python calls, for one signature, and cache it on disk.

    Arguments are numbers, arrays, and named tuples of those. The last ones, `out`, are written.
    All others are taken as read-only and C-ordered, since each other layout would compile again.
    """

    is_parallel = False

    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba's cache misses edits to a callee in another file. It names its files after the
        # function, so a digest of all kernel sources in that name makes any edit a miss. With the
        # CPU in it, cold jobs on unlike nodes cannot race to one file and run each other's code.
        function.__qualname__ += f"_{_BUILD_DIGEST}"
        self.compiled = numba.njit(parallel=self.is_parallel and _ONLY_PRANGE, **_OPTIONS)(function)
        with suppress(RuntimeError):  # If no cache folder is writable, every process compiles.
            self.compiled._cache = KernelCache(function)  # In place of that of `cache=True`.
        self._layouts: list[Any] = []  # Of the arguments, once the kernel has run.

    def __call__(self, *inputs: Any, out: tuple[Any, ...] = ()) -> Any:
        # Numba runs Python code to load a kernel and to return an array. There it would swallow the
        # exception of a signal's handler, or turn it into a SystemError.
        if _layouts_of(inputs + out) == self._layouts:  # Typing named tuples takes microseconds.
            return uninterrupted(self._overload, *inputs, *out)
        function = self.compiled if self._layouts else self._first_call
        return uninterrupted(function, *map(_read_only, inputs), *out)

    def _first_call(self, *arguments: Any) -> Any:
        with global_compiler_lock, ExitStack() as undo:  # Another thread may be compiling too.
            numba.get_num_threads()  # Loads the threading layer, which cached code refers to.
            undo.enter_context(event.install_listener("numba:compile", _Notice()))
            undo.callback(gc.enable if gc.isenabled() else gc.disable)
            gc.disable()  # The compiler makes so many objects that collecting them slows it.
            result = self.compiled(*arguments)
            self.compiled.disable_compile()
            self._overload = self.compiled.get_overload(*self.compiled.signatures)
            self._layouts = _layouts_of(arguments)
        return result


@intrinsic
def as_inputs(_: Any, arguments: Any) -> Any:
    """Give a tuple the types that a kernel's inputs have, so that one kernel can call another."""

    def input_type(kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            members = [input_type(member) for member in kind]
            return types.BaseTuple.from_types(members, getattr(kind, "instance_class", None))
        return kind.copy(readonly=True) if isinstance(kind, types.Array) else types.unliteral(kind)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.nrt.incref(builder, signature.args[0], values[0])
        return values[0]

    return input_type(arguments)(arguments), generate


def _layouts_of(arguments: tuple[Any, ...]) -> list[Any]:
    return [
        (each.dtype, each.ndim, each.flags.num & _C_ORDERED_AND_ALIGNED)
        if isinstance(each, np.ndarray)
        else (_layouts_of(each) if isinstance(each, tuple) else type(each))
        for each in arguments
    ]


def _read_only(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        is_in_order = argument.flags.num & _C_ORDERED_AND_ALIGNED == _C_ORDERED_AND_ALIGNED
        argument = argument.view() if is_in_order else argument.copy()
        argument.setflags(write=False)
    return type(argument)(*map(_read_only, argument)) if isinstance(argument, tuple) else argument


class _Notice(event.Listener):
    """Explains the wait, once. Numba reports a compilation only if its cache has missed."""

    _unsaid = threading.Lock()

    def on_start(self, _: Any) -> None:
        if self._unsaid.acquire(blocking=False) and sys.stderr:
            notice = "fastpem: compiling for this CPU, which takes about a minute the first time."
            print(notice, file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass
