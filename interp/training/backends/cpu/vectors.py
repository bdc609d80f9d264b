"""A SIMD vector type for numba, whose own vectoriser does not keep tiles in registers.

Everything is generic LLVM IR, which LLVM lowers to whatever the processor has. Vectors take
+, -, * and / with each other and with numbers on their right.
"""

import operator
from collections.abc import Callable
from math import factorial, log
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any

VECTOR_BYTES = 64 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 32

_I32 = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, VECTOR_BYTES * 8 // dtype.bitwidth
        self.llvm = ir.VectorType(
            ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.lanes
        )
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        super().__init__(f"Vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def _llvm(builder: Any, name: str, result: Any, *arguments: Any, flags: tuple = ()) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments, fastmath=flags)


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_I32, lanes)(None))


def _address(
    context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any, dense: bool
) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    down, across = cgutils.unpack_tuple(builder, array.strides)
    across = across.type(kind.dtype.bitwidth // 8) if dense else across
    offset = builder.add(builder.mul(row, down), builder.mul(column, across))
    start = builder.bitcast(array.data, cgutils.voidptr_t)
    return builder.bitcast(builder.gep(start, [offset]), array.data.type)


def _access(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """A pointer to a vector, whether all of it is inside its row, and which lanes are."""
    kind, (matrix, row, column) = signature.args[0], arguments[:3]
    vector = _VectorType(kind.dtype)
    pointer = _address(context, builder, kind, matrix, row, column, dense=True)
    columns = builder.extract_value(context.make_array(kind)(context, builder, matrix).shape, 1)
    left = builder.trunc(builder.sub(columns, column), _I32)
    lanes = ir.VectorType(_I32, vector.lanes)(list(range(vector.lanes)))
    inside = builder.icmp_signed("<", lanes, _repeat(builder, left, vector.lanes))
    whole = builder.icmp_signed(">=", left, _I32(vector.lanes))
    return builder.bitcast(pointer, vector.llvm.as_pointer()), whole, inside


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + lanes], with zeros past the end of the row."""
    vector = _VectorType(matrix.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, whole, inside = _access(context, builder, signature, arguments)
        result = cgutils.alloca_once(builder, vector.llvm)
        # Some processors have no masked loads, so those are kept for the ends of rows.
        with builder.if_else(whole) as (then, otherwise):
            with then:
                builder.store(builder.load(pointer, align=4), result)
            with otherwise:
                name, zeros = f"masked.load.{vector.suffix}.p0", vector.llvm(None)
                builder.store(
                    _llvm(builder, name, vector.llvm, pointer, _I32(4), inside, zeros), result
                )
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
                name = f"masked.store.{value.suffix}.p0"
                _llvm(builder, name, ir.VoidType(), arguments[3], pointer, _I32(4), inside)

    return types.void(matrix, types.intp, types.intp, value), build


@intrinsic
def broadcast(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column] in every lane. This matrix may have any strides."""
    vector = _VectorType(matrix.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _address(context, builder, matrix, *arguments, dense=False)  # type: ignore[misc]
        return _repeat(builder, builder.load(pointer), vector.lanes)

    return vector(matrix, types.intp, types.intp), build


@intrinsic
def full(_: Any, like: Any, number: Any) -> Any:
    """`number` in every lane, with the element type of a matrix or of another vector."""
    vector = _VectorType(like.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, arguments[1], vector.lanes)

    return vector(like, like.dtype), build


@intrinsic
def lanes(_: Any, like: Any) -> Any:
    count = _VectorType(like.dtype).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


def _lanewise(emit: Callable[..., Any]) -> Any:
    """An operation on three vectors of one type."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any, c: Any) -> Any:
        return a(a, a, a), lambda context, builder, signature, values: emit(builder, a, *values)

    return operation


fma = _lanewise(
    lambda builder, kind, *abc: _llvm(builder, f"fmuladd.{kind.suffix}", kind.llvm, *abc)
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
        return lambda a, b: a if isinstance(a, _VectorType) else None

    @lower_builtin(function, _VectorType, types.Any)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector, other), (a, b) = signature.args, arguments
        if other != vector:
            b = _repeat(builder, context.cast(builder, b, other, vector.dtype), vector.lanes)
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
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, zero = f"vector.reduce.fadd.{vector.suffix}", vector.llvm.element(-0.0)
        return _llvm(builder, name, zero.type, zero, *arguments, flags=("reassoc",))

    return vector.dtype(vector), build


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"vector.reduce.fmax.{vector.suffix}"
        return _llvm(builder, name, vector.llvm.element, *arguments, flags=("nnan",))

    return vector.dtype(vector), build


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """e^x for x <= 0. In float32 it is a polynomial, good to 2e-7, and 0 below e^-60."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if vector.dtype.bitwidth == 64:
            return _llvm(builder, f"exp.{vector.suffix}", vector.llvm, *arguments)
        return _single_exp(builder, vector, *arguments)

    return vector(vector), build


def _single_exp(builder: Any, kind: _VectorType, x: Any) -> Any:
    def number(value: float) -> Any:
        return kind.llvm([value] * kind.lanes)

    def multiply_add(*abc: Any) -> Any:
        return _llvm(builder, f"fmuladd.{kind.suffix}", kind.llvm, *abc)

    # Adding 1.5 * 2^23 rounds x / ln 2 to an integer n, and leaves n + 127 in the low bits.
    rounder = number(1.5 * 2**23 + 127)
    shifted = multiply_add(x, number(1 / log(2)), rounder)
    n = builder.fsub(shifted, rounder)
    # ln 2 in two parts, of which the first times n is exact.
    rest = multiply_add(n, number(355 / 512 - log(2)), multiply_add(n, number(-355 / 512), x))
    series = number(1 / factorial(7))
    for power in range(6, -1, -1):
        series = multiply_add(series, rest, number(1 / factorial(power)))
    integers = ir.VectorType(_I32, kind.lanes)
    two_to_n = builder.shl(builder.bitcast(shifted, integers), integers([23] * kind.lanes))
    result = builder.fmul(series, builder.bitcast(two_to_n, kind.llvm))
    # Smaller weights would only make subnormal numbers later, which are very slow.
    return builder.select(builder.fcmp_ordered("<", x, number(-60.0)), number(0.0), result)
