"""A SIMD vector type for numba, whose own vectoriser does not keep tiles in registers.

Everything is generic LLVM IR, which LLVM lowers to whatever the processor has. Vectors take
+, -, * and / with each other and with numbers on their right.
"""

import operator
from collections.abc import Callable
from math import log
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import exprel

Vector: TypeAlias = Any

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32

_I32 = ir.IntType(32)

# (e^x - 1) / x within ln 2 / 2 of 0. Fitting that, and not e^x, keeps e^0 at exactly 1.
_SLOPE = Chebyshev.interpolate(exprel, 4, (-log(2) / 2, log(2) / 2))
_EXP_SERIES = [1.0, *map(float, _SLOPE.convert(kind=Polynomial).coef)]


class VectorType(types.Type):
    """numba's type for `size` bytes of floats in one register."""

    def __init__(self, dtype: Any, size: int = VECTOR_BYTES) -> None:
        self.dtype = dtype
        self.lanes = size * 8 // dtype.bitwidth
        element = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.llvm = ir.VectorType(element, self.lanes)
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        super().__init__(f"Vector({self.suffix})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any, flags: tuple = ()) -> Any:
    """Emit a call to one of LLVM's intrinsics."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments, fastmath=flags)


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector with `scalar` in every lane."""
    single = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_I32, lanes)(None))


def address(
    context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any, dense: bool
) -> Any:
    """Emit a pointer to matrix[row, column]. `dense` promises that its rows are contiguous."""
    # LLVM would otherwise unroll our short loops, at more cost in setting up than they take.
    builder.function.attributes.add("optsize")
    array = context.make_array(kind)(context, builder, matrix)
    down, across = cgutils.unpack_tuple(builder, array.strides)
    if dense:
        across = across.type(kind.dtype.bitwidth // 8)
    offset = builder.add(builder.mul(row, down), builder.mul(column, across))
    start = builder.bitcast(array.data, cgutils.voidptr_t)
    return builder.bitcast(builder.gep(start, [offset]), array.data.type)


def _access(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """A pointer to a vector, whether all of it is inside its row, and which lanes are."""
    kind = signature.args[0]
    matrix, row, column = arguments[:3]
    vector = VectorType(kind.dtype)
    pointer = address(context, builder, kind, matrix, row, column, dense=True)
    columns = builder.extract_value(context.make_array(kind)(context, builder, matrix).shape, 1)
    left = builder.sub(columns, column)
    whole = builder.icmp_signed(">=", left, left.type(vector.lanes))
    pointer = builder.bitcast(pointer, vector.llvm.as_pointer())
    return pointer, whole, lanes_inside(builder, left, vector)


def lanes_inside(builder: Any, count: Any, vector: VectorType) -> Any:
    """A mask of the first `count` lanes."""
    numbers = ir.VectorType(_I32, vector.lanes)(list(range(vector.lanes)))
    return builder.icmp_signed(
        "<", numbers, repeat(builder, builder.trunc(count, _I32), vector.lanes)
    )


def masked_load(builder: Any, pointer: Any, inside: Any, vector: VectorType) -> Any:
    """Emit a load of the lanes that are `inside`, with zeros in the others."""
    name = f"masked.load.{vector.suffix}.p0"
    return call_llvm(builder, name, vector.llvm, pointer, _I32(4), inside, vector.llvm(None))


def masked_store(builder: Any, value: Any, pointer: Any, inside: Any, vector: VectorType) -> None:
    """Emit a store of the lanes that are `inside`."""
    name = f"masked.store.{vector.suffix}.p0"
    call_llvm(builder, name, ir.VoidType(), value, pointer, _I32(4), inside)


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + lanes], with zeros past the end of the row."""
    vector = VectorType(matrix.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, whole, inside = _access(context, builder, signature, arguments)
        result = cgutils.alloca_once(builder, vector.llvm)
        # Some processors have no masked loads, so those are kept for the ends of rows.
        with builder.if_else(whole) as (then, otherwise):
            with then:
                builder.store(builder.load(pointer, align=4), result)
            with otherwise:
                builder.store(masked_load(builder, pointer, inside, vector), result)
        return builder.load(result)

    return vector(matrix, types.intp, types.intp), build


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """The reverse of `load`. Nothing is written past the end of the row."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, whole, inside = _access(context, builder, signature, arguments)
        with builder.if_else(whole) as (then, otherwise):
            with then:
                builder.store(arguments[3], pointer, align=4)
            with otherwise:
                masked_store(builder, arguments[3], pointer, inside, value)

    return types.void(matrix, types.intp, types.intp, value), build


@intrinsic
def load_whole(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`load`, where the memory is known to go on for a whole vector."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_access(context, builder, signature, arguments)[0], align=4)

    return VectorType(matrix.dtype)(matrix, types.intp, types.intp), build


@intrinsic
def store_whole(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """The reverse of `load_whole`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _access(context, builder, signature, arguments)[0], align=4)

    return types.void(matrix, types.intp, types.intp, value), build


@intrinsic
def full(_: Any, like: Any, number: Any) -> Any:
    """`number` in every lane, with the element type of a matrix or of another vector."""
    vector = VectorType(like.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return repeat(builder, arguments[1], vector.lanes)

    return vector(like, like.dtype), build


@intrinsic
def first_lanes(_: Any, vector: Any, count: Any, rest: Any) -> Any:
    """The first `count` lanes of the vector, and the number `rest` in the others."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        inside = lanes_inside(builder, arguments[1], vector)
        return builder.select(inside, arguments[0], repeat(builder, arguments[2], vector.lanes))

    return vector(vector, types.intp, vector.dtype), build


@intrinsic
def lanes(_: Any, like: Any) -> Any:
    """How many lanes a vector of this element type has."""
    count = VectorType(like.dtype).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


def _lanewise(emit: Callable[..., Any]) -> Any:
    """An operation on three vectors of one type."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any, c: Any) -> Any:
        return a(a, a, a), lambda context, builder, signature, values: emit(builder, a, *values)

    return operation


fma = _lanewise(
    lambda builder, kind, *abc: call_llvm(builder, f"fmuladd.{kind.suffix}", kind.llvm, *abc)
)
"""a * b + c."""

where_negative = _lanewise(
    lambda builder, kind, a, b, c: builder.select(builder.fcmp_ordered("<", a, a.type(None)), b, c)
)
"""b where a < 0, else c."""


def _define(function: Any, emit: Callable[..., Any]) -> None:
    """Give a Python operator its meaning for a vector and another vector or a number."""

    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, VectorType) else None

    @lower_builtin(function, VectorType, types.Any)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector, other), (a, b) = signature.args, arguments
        if other != vector:
            b = repeat(builder, context.cast(builder, b, other, vector.dtype), vector.lanes)
        return emit(builder, a, b)


def maximum(a: Vector, b: Vector) -> Vector:
    """The larger in each lane; NaN stays if it is in `a`."""
    raise TypeError("maximum is for compiled code.")


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, zero = f"vector.reduce.fadd.{vector.suffix}", vector.llvm.element(-0.0)
        return call_llvm(builder, name, zero.type, zero, *arguments, flags=("reassoc",))

    return vector.dtype(vector), build


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest of the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"vector.reduce.fmax.{vector.suffix}"
        return call_llvm(builder, name, vector.llvm.element, *arguments, flags=("nnan",))

    return vector.dtype(vector), build


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """e^x for x <= 0. In float32 it is a polynomial, good to 4e-7, and 0 below e^-60."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if vector.dtype.bitwidth == 64:
            return call_llvm(builder, f"exp.{vector.suffix}", vector.llvm, *arguments)
        return _single_exp(builder, vector, *arguments)

    return vector(vector), build


def _single_exp(builder: Any, kind: VectorType, x: Any) -> Any:
    def number(value: float) -> Any:
        return kind.llvm([value] * kind.lanes)

    def multiply_add(*abc: Any) -> Any:
        return call_llvm(builder, f"fmuladd.{kind.suffix}", kind.llvm, *abc)

    # Adding 1.5 * 2^23 rounds x / ln 2 to an integer n, and leaves n + 127 in the low bits.
    rounder = number(1.5 * 2**23 + 127)
    shifted = multiply_add(x, number(1 / log(2)), rounder)
    n = builder.fsub(shifted, rounder)
    rest = multiply_add(n, number(-log(2)), x)
    series = number(_EXP_SERIES[-1])
    for coefficient in _EXP_SERIES[-2::-1]:
        series = multiply_add(series, rest, number(coefficient))
    integers = ir.VectorType(_I32, kind.lanes)
    two_to_n = builder.shl(builder.bitcast(shifted, integers), integers([23] * kind.lanes))
    result = builder.fmul(series, builder.bitcast(two_to_n, kind.llvm))
    # Smaller weights would only make subnormal numbers later, which are very slow.
    return builder.select(builder.fcmp_ordered("<", x, number(-60.0)), number(0.0), result)
