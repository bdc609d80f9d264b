"""Causal attention on one sequence, in memory linear in the length.

The backward pass computes the scores again, unless they are few enough for `kept` to have rows.
A call does one of `parts` shares of the queries, so that threads can divide a long sequence.
`qkv` is [position, (q k v) head d_head], with the queries already scaled. A relative table is
[lag, head d_head] with the longest lag first, or has no rows if the model has no such term.
The same goes for `lag_bias`, which is [head, lag].
"""

from interp.training.backends.cpu import panels
from interp.training.backends.cpu.compiling import Matrix, helper, view
from interp.training.backends.cpu.dense import clear
from interp.training.backends.cpu.matmul import dot_rows, multiply, transpose
from interp.training.backends.cpu.panels import by_key, by_lag, of_head, slot, transposed
from interp.training.backends.cpu.vectors import lanes, load, store


@view
def _panel(kept: Matrix, pair: Matrix, head: int, heads: int, first: int) -> Matrix:
    panel, row = panels.halves(pair)[0], head * (len(kept) // heads) + first
    return kept[row : row + len(panel)] if len(kept) else panel


@helper
def _dot(panel: Matrix, rows: Matrix, columns: Matrix, relative: Matrix) -> None:
    """panel[n, i] = rows[n] . (columns[:, i] + relative[:, lag])."""
    queries, keys = len(rows), columns.shape[1]
    multiply(by_key(panel, queries, keys), rows, columns, False)
    if relative.shape[1]:
        multiply(by_lag(panel, queries, keys), rows, relative[:, -keys:], True)


@helper
def _add_by_lag(scores: Matrix, bias: Matrix) -> None:
    own = bias[:, -scores.shape[1] :]
    for row in range(len(scores) if len(bias) else 0):
        for c in range(0, scores.shape[1], lanes(scores)):
            store(scores, row, c, load(scores, row, c) + load(own, 0, c))


@helper
def _is_narrow(vectors: Matrix) -> bool:
    """Whether a head would leave half of each vector empty."""
    return 2 * vectors.shape[1] <= lanes(vectors)


@helper
def _average(out: Matrix, panel: Matrix, rows: Matrix, columns: Matrix, relative: Matrix) -> None:
    """out[n] = sum of panel[n, i] * (rows[i] + relative[lag]). If narrow, `columns` is rows.T."""
    queries, keys = len(out), len(rows)
    if _is_narrow(rows):
        dot_rows(out, panels.whole_vectors(panel, queries, keys), columns)
    else:
        multiply(out, by_key(panel, queries, keys), rows, False)
    if len(relative):
        multiply(out, by_lag(panel, queries, keys), relative[-keys:], True)


@helper
def _scatter(columns: Matrix, relative: Matrix, panel: Matrix, rows: Matrix) -> None:
    """Add panel[n, i] * rows[n] to columns[:, i] and to relative[lag]."""
    queries, keys = len(rows), columns.shape[1]
    multiply(columns, rows.T, by_key(panel, queries, keys), True)
    if len(relative):
        multiply(relative[-keys:], by_lag(panel, queries, keys).T, rows, True)


@helper
def attend(
    out: Matrix,
    totals: Matrix,
    qkv: Matrix,
    rel_k: Matrix,
    rel_v: Matrix,
    lag_bias: Matrix,
    kept: Matrix,
    pair: Matrix,
    space: Matrix,
    window: int,
    part: int,
    parts: int,
) -> None:
    """`totals`, two columns a head, keeps what the backward pass needs of each softmax."""
    length, heads = len(out), totals.shape[1] // 2
    d_head, block = out.shape[1] // heads, len(pair) // 2
    for head in range(heads):
        q, z = of_head(qkv, head, d_head), of_head(out, head, d_head)
        k_t = transposed(space, 0, of_head(qkv, heads + head, d_head))
        rel_k_t = transposed(space, 1, of_head(rel_k, head, d_head))
        v, own_rel_v = of_head(qkv, 2 * heads + head, d_head), of_head(rel_v, head, d_head)
        v_t = transposed(space, 2, v) if _is_narrow(v) else slot(space, 2, v)
        for first in range(part * block, length, parts * block):
            start, end = panels.key_range(first, block, length, window)
            panel, sums = _panel(kept, pair, head, heads, first), of_head(totals, head, 2)
            _dot(panel, q[first:end], k_t[:, start:end], rel_k_t)
            _add_by_lag(by_lag(panel, end - first, end - start), lag_bias[head : head + 1])
            scores = panels.mask(panel, end - first, end - start, window)
            panels.exponentiate(scores, sums[first:end])
            _average(z[first:end], panel, v[start:end], v_t[:, start:end], own_rel_v)
            panels.normalise(z[first:end], sums[first:end])


@helper
def attend_backward(
    d_qkv: Matrix,
    d_rel_k: Matrix,
    d_rel_v: Matrix,
    d_out: Matrix,
    totals: Matrix,
    qkv: Matrix,
    rel_k: Matrix,
    rel_v: Matrix,
    lag_bias: Matrix,
    kept: Matrix,
    pair: Matrix,
    space: Matrix,
    window: int,
    part: int,
    parts: int,
) -> None:
    """The gradient of `attend`. It overwrites `d_out`."""
    length, heads = len(qkv), totals.shape[1] // 2
    d_head, d_panel, are_raw = d_out.shape[1] // heads, panels.halves(pair)[1], not len(kept)
    for head in range(heads):
        q, d_q = of_head(qkv, head, d_head), of_head(d_qkv, head, d_head)
        d_z, sums = of_head(d_out, head, d_head), of_head(totals, head, 2)
        k, own_rel_k = of_head(qkv, heads + head, d_head), of_head(rel_k, head, d_head)
        k_t = transposed(space, 0, k) if are_raw or _is_narrow(k) else slot(space, 0, k)
        rel_k_t = transposed(space, 1, own_rel_k) if are_raw else slot(space, 1, own_rel_k)
        v_t = transposed(space, 2, of_head(qkv, 2 * heads + head, d_head))
        rel_v_t = transposed(space, 3, of_head(rel_v, head, d_head))
        d_k_t, d_v_t = slot(space, 4, k), slot(space, 5, k)
        clear(d_k_t)
        clear(d_v_t)
        for first in range(part * len(d_panel), length, parts * len(d_panel)):
            start, end = panels.key_range(first, len(d_panel), length, window)
            panel = _panel(kept, pair, head, heads, first)
            if are_raw:
                _dot(panel, q[first:end], k_t[:, start:end], rel_k_t)
                _add_by_lag(by_lag(panel, end - first, end - start), lag_bias[head : head + 1])
                panels.mask(panel, end - first, end - start, window)
            panels.normalise(d_z[first:end], sums[first:end])
            _dot(d_panel, d_z[first:end], v_t[:, start:end], rel_v_t)
            panels.softmax_backward(panel, d_panel, end - start, sums[first:end], are_raw)
            _average(d_q[first:end], d_panel, k[start:end], k_t[:, start:end], own_rel_k)
            _scatter(d_k_t[:, start:end], of_head(d_rel_k, head, d_head), d_panel, q[first:end])
            _scatter(d_v_t[:, start:end], of_head(d_rel_v, head, d_head), panel, d_z[first:end])
        transpose(of_head(d_qkv, heads + head, d_head), d_k_t)
        transpose(of_head(d_qkv, 2 * heads + head, d_head), d_v_t)
