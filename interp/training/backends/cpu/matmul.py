"""The one matrix product behind every routine."""

from interp.training.backends.cpu.compiling import Matrix, borrowed, helper
from interp.training.backends.cpu.vectors import broadcast, fma, full, lanes, load, store


@helper
def multiply(out: Matrix, a: Matrix, b: Matrix, add: bool) -> None:
    """out = a @ b, or out += a @ b. Only `a` may have strided rows, as a transpose has."""
    # Borrowed arrays all have one type, so all callers share one compiled product.
    _multiply(borrowed(out), borrowed(a), borrowed(b), bool(add))


@helper
def _multiply(out: Matrix, a: Matrix, b: Matrix, add: bool) -> None:
    # Eight rows by one vector: enough independent sums to keep the multipliers busy.
    last = out.shape[0] - 1
    for r0 in range(0, last + 1, 8):
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        r4, r5, r6, r7 = min(r0 + 4, last), min(r0 + 5, last), min(r0 + 6, last), min(r0 + 7, last)
        for c in range(0, out.shape[1], lanes(out)):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full(out, 0)
            if add:
                s0, s1, s2 = load(out, r0, c), load(out, r1, c), load(out, r2, c)
                s3, s4, s5 = load(out, r3, c), load(out, r4, c), load(out, r5, c)
                s6, s7 = load(out, r6, c), load(out, r7, c)
            for k in range(a.shape[1]):
                row = load(b, k, c)
                s0, s1 = fma(broadcast(a, r0, k), row, s0), fma(broadcast(a, r1, k), row, s1)
                s2, s3 = fma(broadcast(a, r2, k), row, s2), fma(broadcast(a, r3, k), row, s3)
                s4, s5 = fma(broadcast(a, r4, k), row, s4), fma(broadcast(a, r5, k), row, s5)
                s6, s7 = fma(broadcast(a, r6, k), row, s6), fma(broadcast(a, r7, k), row, s7)
            # Rows past the end repeat the last, and so store the same values again.
            store(out, r0, c, s0)
            store(out, r1, c, s1)
            store(out, r2, c, s2)
            store(out, r3, c, s3)
            store(out, r4, c, s4)
            store(out, r5, c, s5)
            store(out, r6, c, s6)
            store(out, r7, c, s7)


@helper
def transpose(out: Matrix, matrix: Matrix) -> None:
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            out[column, row] = matrix[row, column]
