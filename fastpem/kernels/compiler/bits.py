"""Sets of events as words of bits, with a word's first event as its lowest bit."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastpem.arrays import Flags, Integers
from fastpem.kernels.compiler.jit import helper, inlined
from fastpem.kernels.compiler.lanes import Definition, broadcast
from fastpem.kernels.compiler.tuning import tune_for_vectors

WORD = 64

_LISTED_AT_ONCE = 4


@intrinsic
def bits_within(_: Any, cells: Any, first: Any, low: Any, high: Any) -> Definition:
    """Which of a word's unsigned cells, from `cells[first]` on, lie from `low` to `high`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tune_for_vectors(builder)
        array = context.make_array(cells)(context, builder, values[0])
        low, high = (broadcast(builder, value, WORD) for value in values[2:])
        pointer = builder.bitcast(builder.gep(array.data, [values[1]]), low.type.as_pointer())
        # Cells below `low` wrap round to large numbers, so that one comparison does.
        offsets = builder.sub(builder.load(pointer, align=2), low)
        inside = builder.icmp_unsigned("<=", offsets, builder.sub(high, low))
        return builder.bitcast(inside, ir.IntType(WORD))

    return types.int64(cells, types.int64, cells.dtype, cells.dtype), generate


def _bit_counter(emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tune_for_vectors(builder)
        return emit(builder, values[0])

    return intrinsic(lambda _, bits: (types.int64(types.int64), generate))


count_ones = _bit_counter(lambda builder, bits: builder.ctpop(bits))
trailing_zeros = _bit_counter(lambda builder, bits: builder.cttz(bits, ir.IntType(1)(0)))


@inlined
def list_bits(bits: int, first: int, rows: Integers, n_listed: int) -> int:
    """Append the events of a word to a list that has room for a word more. Returns its length."""
    place, end = n_listed, n_listed + count_ones(bits)
    while True:  # Writing too many costs less than a branch for each.
        for ahead in range(_LISTED_AT_ONCE):
            rows[np.uintp(place + ahead)] = first + trailing_zeros(bits)
            bits &= bits - 1
        place += _LISTED_AT_ONCE
        if not bits:
            return end


@helper
def list_flagged(flags: Flags, rows: Integers) -> int:
    """Begin `rows`, which has room for a word more, with the flagged ones. Returns their number."""
    whole, n_listed = len(flags) // WORD * WORD, 0
    for first in range(0, whole, WORD):
        n_listed = list_bits(bits_within(flags.view(np.uint8), first, 1, 1), first, rows, n_listed)
    for row in range(whole, len(flags)):
        rows[n_listed] = row
        n_listed += flags[row]
    return n_listed
