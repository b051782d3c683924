"""A SIMD vector of doubles for Numba, with one event in each lane.

LLVM's own vectoriser neither blocks registers nor vectorises `exp`, so the kernels say what they
mean. The vectors are plain LLVM types, which it maps to AVX2, AVX-512 or NEON. Arithmetic
operators work on them, and a scalar operand stands for a vector of that value. A function
that loads or stores vectors, or reads their lanes, is tuned for them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastpem.kernels.compiler.tuning import tune_for_vectors

type Vector = Any  # Exists only in compiled code.
type Definition = tuple[Any, Callable[..., Any]]  # An intrinsic's signature and generator.


_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
LANES = 8 if "+avx512f" in _FEATURES else 4  # Arm has the registers to pair them up.
DOUBLE = 2 * LANES
WIDE = 4 * LANES  # Four registers at once, whose independent chains hide the FMA latency.
LINE = 8  # Numbers in a cache line.

_INTEGER = ir.IntType(64)


def _doubles(size: int) -> Any:
    return ir.VectorType(ir.DoubleType(), size)


class _VectorType(types.Type):
    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__(name=f"float64x{size}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, _doubles(vector.size))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


def broadcast(builder: Any, scalar: Any, size: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, size), ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return _shuffle(builder, first, empty, [0] * size)


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Definition:
    """Define an operation on vectors and scalars by `emit(builder, *vectors)`."""
    vector = next(operand for operand in operands if isinstance(operand, _VectorType))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value if kind == vector else broadcast(builder, value, vector.size)
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *vectors)

    return vector(*(vector if kind == vector else types.float64 for kind in operands)), generate


def _define_operator(operation: Any, instruction: str) -> None:
    def emit(builder: Any, *vectors: Any) -> Any:
        return getattr(builder, instruction)(*vectors)

    def result_type(left: Any, right: Any = None) -> Any:
        operands = [left] if right is None else [left, right]
        is_ours = any(isinstance(operand, _VectorType) for operand in operands)
        return _lanewise(emit, *operands)[0] if is_ours else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, values)

    type_callable(operation)(lambda context: result_type)
    vector, scalar = _VectorType, types.float64
    for operands in ((vector,), (vector, vector), (vector, scalar), (scalar, vector)):
        lower_builtin(operation, *operands)(generate)


for _operation, _instruction in {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.imul: "fmul",
    operator.truediv: "fdiv",
    operator.neg: "fneg",
}.items():
    _define_operator(_operation, _instruction)


def _builtin(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = vectors[0].type
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind] * len(vectors)), f"{name}.v{kind.count}f64"
        )
        return builder.call(function, vectors)

    return emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Definition:
    """a * b + c, in one instruction where the CPU has it."""
    return _lanewise(_builtin("llvm.fmuladd"), a, b, c)


@intrinsic
def sqrt(_: Any, vector: Any) -> Definition:
    return _lanewise(_builtin("llvm.sqrt"), vector)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Definition:
    """`then` in the lanes where a > b, and `otherwise` in the rest."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


def _bitwise(instruction: str) -> Any:
    """Define an integer instruction between the bits of each lane and one integer."""

    @intrinsic
    def apply(_: Any, vector: Any, integer: Any) -> Definition:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operand = broadcast(builder, values[1], vector.size)
            bits = builder.bitcast(values[0], operand.type)
            return builder.bitcast(getattr(builder, instruction)(bits, operand), values[0].type)

        return vector(vector, types.int64), generate

    return apply


shift_bits_left = _bitwise("shl")
shift_bits_right = _bitwise("lshr")
add_to_bits = _bitwise("add")
mask_bits = _bitwise("and_")


def _address(context: Any, builder: Any, signature: Any, values: Any, size: int) -> Any:
    """Point at the vector that starts at `array[index]`. Nothing checks the bounds."""
    tune_for_vectors(builder)
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    ]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _doubles(size).as_pointer())


def _constructors(size: int) -> tuple[Any, Any]:
    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Definition:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, signature, values, size), align=8)

        return _VectorType(size)(array, index), generate

    @intrinsic
    def fill(_: Any, scalar: Any) -> Definition:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return broadcast(builder, values[0], size)

        return _VectorType(size)(types.float64), generate

    return load, fill


load, fill = _constructors(LANES)
load_double, fill_double = _constructors(DOUBLE)
load_wide, fill_wide = _constructors(WIDE)
load_four, _ = _constructors(4)


@intrinsic
def load_some(_: Any, array: Any, index: Any, count: Any) -> Definition:
    """A vector of which only the first `count` lanes are read. The others are 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counts = broadcast(builder, values[2], LANES)
        wanted = builder.icmp_signed("<", counts.type(list(range(LANES))), counts)
        place = _address(context, builder, signature, values, LANES)
        operands = [place, ir.IntType(32)(8), wanted, _doubles(LANES)(None)]
        kind = ir.FunctionType(_doubles(LANES), [operand.type for operand in operands])
        name = f"llvm.masked.load.v{LANES}f64.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return _VectorType(LANES)(array, index, types.int64), generate


def _column_loader(n_columns: int) -> Any:
    """`LINE` numbers down each of some columns of a C-ordered matrix, from `matrix[index]` on."""
    order = [*range(0, LINE, 2), *range(1, LINE, 2)]  # Two columns then part in one shuffle each.

    @intrinsic
    def load(_: Any, matrix: Any, index: Any) -> Definition:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            first = builder.ptrtoint(_address(context, builder, signature, values, 1), _INTEGER)
            strides = context.make_array(matrix)(context, builder, values[0]).strides
            stride, pointer = builder.extract_value(strides, 0), _doubles(n_columns).as_pointer()
            places = [builder.add(first, builder.mul(stride, _INTEGER(row))) for row in order]
            rows = [builder.load(builder.inttoptr(place, pointer), align=8) for place in places]
            while len(rows) > 2:
                lanes = range(2 * rows[0].type.count)
                pairs = zip(rows[::2], rows[1::2], strict=True)
                rows = [_shuffle(builder, front, back, lanes) for front, back in pairs]
            starts = [order.index(row) * n_columns for row in range(LINE)]
            columns = [
                _shuffle(builder, rows[0], rows[1], [start + j for start in starts])
                for j in range(n_columns)
            ]
            return cgutils.pack_array(builder, columns)

        return types.UniTuple(_VectorType(LINE), n_columns)(matrix, index), generate

    return load


load_column, load_two_columns = _column_loader(1), _column_loader(2)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Definition:
    """Start to fetch the cache line of `array[index]`, which may lie beyond the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        line, flag = _address(context, builder, signature, values, LINE), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [line.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [line, flag(0), flag(3), flag(1)])  # To read, all caches, as data.

    return types.none(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Definition:
    """Write a vector along the last axis, from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, vector.size), 8)

    return types.none(array, index, vector), generate


def _fold(builder: Any, vector: Any, size: int) -> Any:
    """Add a vector's halves until `size` lanes are left."""
    while vector.type.count > size:
        half = vector.type.count // 2
        vector = builder.fadd(
            _shuffle(builder, vector, vector, range(half)),
            _shuffle(builder, vector, vector, range(half, 2 * half)),
        )
    return vector


@intrinsic
def folded(_: Any, vector: Any) -> Definition:
    """The sum of a wide vector's registers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _fold(builder, values[0], LANES)

    return _VectorType(LANES)(vector), generate


@intrinsic
def total(_: Any, vector: Any) -> Definition:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(_fold(builder, values[0], 1), ir.IntType(32)(0))

    return types.float64(vector), generate


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Definition:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tune_for_vectors(builder)
        return builder.extract_element(*values)

    return types.float64(vector, types.int32), generate


@intrinsic
def four_totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Definition:
    """The sums of four vectors as one vector, in a third of the instructions of four `total`s."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def add_lanes(first: Any, second: Any, these: list[int], those: list[int]) -> Any:
            return builder.fadd(
                _shuffle(builder, first, second, these), _shuffle(builder, first, second, those)
            )

        a, b, c, d = (_fold(builder, value, 4) for value in values)
        ab = add_lanes(a, b, [0, 4, 2, 6], [1, 5, 3, 7])
        cd = add_lanes(c, d, [0, 4, 2, 6], [1, 5, 3, 7])
        return add_lanes(ab, cd, [0, 1, 4, 5], [2, 3, 6, 7])

    return _VectorType(4)(a, b, c, d), generate
