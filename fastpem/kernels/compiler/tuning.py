"""Hints to LLVM on how to optimise the function that is being compiled."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _add_attribute(builder: Any, attribute: str) -> None:
    set.add(builder.function.attributes, attribute)  # llvmlite's own `add` knows only some.


def tune_for_vectors(builder: Any) -> None:
    """Tuned for AMD Zen, LLVM would unroll loops until their vectors spill from the registers.

    Without these hints, a fit of four components in four variables takes 14% longer on Zen 5.
    The function still uses all instructions that the CPU has. Inlined, it would lose its tuning.
    """
    _add_attribute(builder, '"tune-cpu"="generic"')
    if "alwaysinline" not in builder.function.attributes:
        _add_attribute(builder, "noinline")


@intrinsic
def optimise_for_size(_: Any) -> Any:
    """Neither unroll, vectorise nor inline the calling function, which then compiles faster."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _add_attribute(builder, "optsize")
        _add_attribute(builder, "noinline")

    return types.none(), generate
