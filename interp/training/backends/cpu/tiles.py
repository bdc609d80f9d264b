"""The inner loops of the matrix product and the transpose, each on a tile that fits the registers.

They are written out as LLVM IR, since a tile's shape depends on the processor.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from interp.training.backends.cpu.vectors import (
    VectorType,
    address,
    call_llvm,
    lanes_inside,
    masked_load,
    masked_store,
    repeat,
)

SQUARE = 8


def product_tile(rows: int, vectors: int, vector_bytes: int, is_edge: bool = False) -> Any:
    """A routine for `out[row:, column:] (+)= a[row:] @ b[:, column:]` on one tile.

    It adds `bias` too, if that has a row. Only an edge may reach past the last column, and only a
    tile of under SQUARE rows past the last row, which it then repeats.
    """

    @intrinsic
    def tile(_: Any, out: Any, a: Any, b: Any, bias: Any, row: Any, column: Any, add: Any) -> Any:
        kind = VectorType(out.dtype, vector_bytes)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            *matrices, top, left, adds = arguments
            typed = dict(zip("cabs", zip((out, a, b, bias), matrices, strict=True), strict=True))
            height, width = _shape(context, builder, *typed["c"])
            depth = _shape(context, builder, *typed["a"])[1]
            inside = lanes_inside(builder, builder.sub(width, left), kind)
            last = builder.sub(height, top.type(1))
            places = [builder.add(top, top.type(index)) for index in range(rows)]
            if rows < SQUARE:
                places = [
                    builder.select(builder.icmp_signed("<", r, last), r, last) for r in places
                ]

            def pointer(name: str, row: Any, vector: int) -> Any:
                column = builder.add(left, left.type(vector * kind.lanes))
                found = address(context, builder, *typed[name], row, column, dense=True)
                return builder.bitcast(found, kind.llvm.as_pointer())

            def load(at: Any) -> Any:
                if is_edge:
                    return masked_load(builder, at, inside, kind)
                return builder.load(at, align=4)

            targets = [pointer("c", place, vector) for place in places for vector in range(vectors)]
            sums = [cgutils.alloca_once_value(builder, kind.llvm(None)) for _ in targets]
            biases = _shape(context, builder, *typed["s"])[0]
            with builder.if_then(cgutils.is_not_null(builder, biases)):
                shifts = [load(pointer("s", top.type(0), vector)) for vector in range(vectors)]
                for shift, total in zip(shifts * rows, sums, strict=True):
                    builder.store(shift, total)
            with builder.if_then(adds):
                for target, total in zip(targets, sums, strict=True):
                    builder.store(builder.fadd(load(target), builder.load(total)), total)
            with cgutils.for_range(builder, depth) as loop:
                loaded = [load(pointer("b", loop.index, vector)) for vector in range(vectors)]
                for index, place in enumerate(places):
                    cell = address(context, builder, *typed["a"], place, loop.index, dense=False)
                    factor = repeat(builder, builder.load(cell), kind.lanes)
                    for vector, total in zip(loaded, sums[index * vectors :], strict=False):
                        operands = factor, vector, builder.load(total)
                        fused = call_llvm(builder, f"fmuladd.{kind.suffix}", kind.llvm, *operands)
                        builder.store(fused, total)
            for target, total in zip(targets, sums, strict=True):
                if is_edge:
                    masked_store(builder, builder.load(total), target, inside, kind)
                else:
                    builder.store(builder.load(total), target, align=4)

        return types.void(out, a, b, bias, types.intp, types.intp, types.boolean), build

    return tile


@intrinsic
def transpose_square(_: Any, out: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The SQUARE by SQUARE cells of `matrix` from (row, column), into `out` from (column, row)."""
    kind = VectorType(out.dtype, SQUARE * out.dtype.bitwidth // 8)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def rows_of(array_type: Any, array: Any, top: Any, left: Any) -> list[Any]:
            rows = (builder.add(top, top.type(index)) for index in range(SQUARE))
            found = (address(context, builder, array_type, array, r, left, True) for r in rows)
            return [builder.bitcast(each, kind.llvm.as_pointer()) for each in found]

        def interleave(one: Any, other: Any, start: int) -> Any:
            lanes = [start + lane // 2 + SQUARE * (lane % 2) for lane in range(SQUARE)]
            return builder.shuffle_vector(one, other, ir.VectorType(ir.IntType(32), SQUARE)(lanes))

        target, source, top, left = arguments
        rows, half = [builder.load(at, align=4) for at in rows_of(matrix, source, top, left)], 4
        # Three perfect shuffles of 64 cells swap the three bits of the row with the column's.
        for _ in range(3):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [interleave(*pair, start) for pair in pairs for start in (0, half)]
        for values, at in zip(rows, rows_of(out, target, left, top), strict=True):
            builder.store(values, at, align=4)

    return types.void(out, matrix, types.intp, types.intp), build


def _shape(context: Any, builder: Any, array_type: Any, array: Any) -> list[Any]:
    shape = context.make_array(array_type)(context, builder, array).shape
    return cgutils.unpack_tuple(builder, shape)
