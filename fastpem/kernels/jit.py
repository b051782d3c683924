"""How kernels are compiled, cached and called.

Nothing uses `fastmath`: it would break tests for NaN, and let rounding depend on the build.
"""

import hashlib
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from numba.core import event
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from fastpem.kernels.tuning import Untuned

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": Untuned,
}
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
    return allocating(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a helper that takes or returns vectors, which must stay in registers."""
    return allocating(function, _nrt=False, forceinline=True)


def allocating(function: Function, **options: bool) -> Function:
    """Compile a helper that allocates.

    It is cached only as part of its callers. On its own it would have a file for each signature,
    which jobs that compile at the same time can mix up.
    """
    return cast(Function, numba.njit(no_cpython_wrapper=True, **options, **_OPTIONS)(function))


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
        try:
            self.compiled = numba.njit(cache=True, **_OPTIONS)(function)
        except RuntimeError:  # No cache folder is writable: compile in every process.
            self.compiled = numba.njit(**_OPTIONS)(function)
        self._is_loaded = False

    def __call__(self, *inputs: Any, out: tuple[np.ndarray, ...] = ()) -> Any:
        if self._is_loaded:
            # It fails if an input is not C-ordered. Checking first would cost more than the call.
            with suppress(TypeError):
                return self.compiled(*inputs, *out)
        numba.get_num_threads()  # Loads the threading layer, which cached code refers to.
        with event.install_listener("numba:compile", _Notice()):
            result = self.compiled(*map(_canonical, inputs), *out)
        self.compiled.disable_compile()
        self._is_loaded = True
        return result


@intrinsic
def read_only(_: Any, arrays: Any) -> Any:
    """A tuple of arrays as a kernel takes them, so that one kernel can call another."""
    flagged = numba.types.Tuple([array.copy(readonly=True) for array in arrays])

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.nrt.incref(builder, flagged, values[0])
        return values[0]

    return flagged(arrays), generate


def _canonical(argument: Any) -> Any:
    if not isinstance(argument, np.ndarray):
        return argument
    view = np.require(argument, requirements=["C", "A", "E"]).view()
    view.setflags(write=False)
    return view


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
