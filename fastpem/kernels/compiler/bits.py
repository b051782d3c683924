"""Sets of events as words of bits, with a word's first event as its lowest bit."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastpem.kernels.compiler.lanes import Definition, broadcast
from fastpem.kernels.compiler.tuning import tune_for_vectors

WORD = 64


@intrinsic
def bits_within(_: Any, cells: Any, first: Any, low: Any, high: Any) -> Definition:
    """Which of a word's uint16 cells, from `cells[first]` on, lie from `low` to `high`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tune_for_vectors(builder)
        array = context.make_array(cells)(context, builder, values[0])
        low, high = (broadcast(builder, value, WORD) for value in values[2:])
        pointer = builder.bitcast(builder.gep(array.data, [values[1]]), low.type.as_pointer())
        # Cells below `low` wrap round to large numbers, so that one comparison does.
        offsets = builder.sub(builder.load(pointer, align=2), low)
        inside = builder.icmp_unsigned("<=", offsets, builder.sub(high, low))
        return builder.bitcast(inside, ir.IntType(WORD))

    return types.int64(cells, types.int64, types.uint16, types.uint16), generate


def _bit_counter(emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tune_for_vectors(builder)
        return emit(builder, values[0])

    return intrinsic(lambda _, bits: (types.int64(types.int64), generate))


count_ones = _bit_counter(lambda builder, bits: builder.ctpop(bits))
trailing_zeros = _bit_counter(lambda builder, bits: builder.cttz(bits, ir.IntType(1)(0)))
