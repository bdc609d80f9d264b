"""Attention in a first layer whose input is the token alone, with no position added.

`qkv` then has a row for each state, not for each position. A score is the sum of two entries of
small tables, and the values are mixed by each state's share of the attention, which `masses` keeps.
So only relative values take a full matrix product. The other arguments are as in `attention`.
"""

from interp.training.backends.cpu import panels
from interp.training.backends.cpu.compiling import Matrix, helper, view
from interp.training.backends.cpu.dense import accumulate, clear
from interp.training.backends.cpu.matmul import dot_rows, multiply
from interp.training.backends.cpu.panels import by_key, by_lag, of_head, slot, transposed
from interp.training.backends.cpu.tokens import TokenIds
from interp.training.backends.cpu.vectors import lanes, load_whole, store_whole

# The workspace's slots.
_SCRATCH, _PAIRS, _ONE_HOT, _KEYED, _LAGGED, _D_KEYED, _D_LAGGED, _VALUES, _RELATIVE = range(9)


@view
def _tables(
    space: Matrix, q: Matrix, k: Matrix, rel_k: Matrix, bias: Matrix, like: Matrix, ids: TokenIds
) -> tuple[Matrix, Matrix, Matrix]:
    """With a row for each state: where it occurs, and its query's scores by key and by lag."""
    one_hot, pairs = slot(space, _ONE_HOT, like), slot(space, _PAIRS, like[: len(q)])
    keyed, lagged = slot(space, _KEYED, like), slot(space, _LAGGED, like)
    clear(one_hot)
    for n in range(len(like)):
        one_hot[ids[n], n] = 1
    multiply(pairs, q, transposed(space, _SCRATCH, k), False)
    multiply(keyed, pairs, one_hot, False)
    clear(lagged)
    if len(rel_k):
        multiply(lagged, q, transposed(space, _SCRATCH, rel_k), False)
    for state in range(len(q) if len(bias) else 0):
        accumulate(lagged[state : state + 1], bias)
    return one_hot, keyed, lagged


@helper
def _look_up(scores: Matrix, keyed: Matrix, lagged: Matrix, ids: TokenIds, past: int) -> None:
    """The scores of queries with these `ids`, the first of which has `past` keys before it."""
    for row in range(len(scores)):
        state, longest = ids[row], lagged.shape[1] - 1 - past - row
        for c in range(0, scores.shape[1], lanes(scores)):
            score = load_whole(keyed, state, c) + load_whole(lagged, state, longest + c)
            store_whole(scores, row, c, score)


@helper
def attend(
    out: Matrix,
    totals: Matrix,
    qkv: Matrix,
    rel_k: Matrix,
    rel_v: Matrix,
    lag_bias: Matrix,
    masses: Matrix,
    pair: Matrix,
    space: Matrix,
    ids: TokenIds,
    window: int,
    part: int,
    parts: int,
) -> None:
    """What `attention.attend` gives for the rows qkv[ids]."""
    length, heads = len(out), totals.shape[1] // 2
    d_head, panel = out.shape[1] // heads, panels.halves(pair)[0]
    for head in range(heads):
        q, k = of_head(qkv, head, d_head), of_head(qkv, heads + head, d_head)
        v, own_rel_v = of_head(qkv, 2 * heads + head, d_head), of_head(rel_v, head, d_head)
        z, sums = of_head(out, head, d_head), of_head(totals, head, 2)
        mass, own_rel_k = of_head(masses, head, len(qkv)), of_head(rel_k, head, d_head)
        bias = lag_bias[head : head + 1]
        one_hot, keyed, lagged = _tables(space, q, k, own_rel_k, bias, mass, ids)
        for first in range(part * len(panel), length, parts * len(panel)):
            start, end = panels.key_range(first, len(panel), length, window)
            queries, keys = end - first, end - start
            scores = panels.whole_vectors(panel, queries, keys)
            _look_up(scores, keyed[:, start:], lagged, ids[first:], first - start)
            panels.exponentiate(panels.mask(panel, queries, keys, window), sums[first:end])
            dot_rows(mass[first:end], scores, one_hot[:, start:end])
            multiply(z[first:end], mass[first:end], v, False)
            if len(rel_v):
                multiply(z[first:end], by_lag(panel, queries, keys), own_rel_v[-keys:], True)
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
    masses: Matrix,
    pair: Matrix,
    space: Matrix,
    ids: TokenIds,
    window: int,
    part: int,
    parts: int,
) -> None:
    """The gradient of `attend`. It overwrites `d_out`."""
    length, heads, states = len(d_out), totals.shape[1] // 2, len(qkv)
    d_head, (panel, d_panel) = d_out.shape[1] // heads, panels.halves(pair)
    clear(d_qkv)
    for head in range(heads):
        q, k = of_head(qkv, head, d_head), of_head(qkv, heads + head, d_head)
        v, d_v = of_head(qkv, 2 * heads + head, d_head), of_head(d_qkv, 2 * heads + head, d_head)
        d_z, sums = of_head(d_out, head, d_head), of_head(totals, head, 2)
        mass, own_rel_k = of_head(masses, head, states), of_head(rel_k, head, d_head)
        bias = lag_bias[head : head + 1]
        one_hot, keyed, lagged = _tables(space, q, k, own_rel_k, bias, mass, ids)
        rel_v_t = transposed(space, _RELATIVE, of_head(rel_v, head, d_head))
        d_keyed, d_lagged = slot(space, _D_KEYED, mass), slot(space, _D_LAGGED, mass)
        clear(d_keyed)
        clear(d_lagged)
        for first in range(part * len(panel), length, parts * len(panel)):
            start, end = panels.key_range(first, len(panel), length, window)
            queries, keys, d_rows = end - first, end - start, d_z[first:end]
            scores = panels.whole_vectors(panel, queries, keys)
            _look_up(scores, keyed[:, start:], lagged, ids[first:], first - start)
            panels.mask(panel, queries, keys, window)
            panels.normalise(d_rows, sums[first:end])
            d_mass = slot(space, _VALUES, mass[first:end])
            multiply(d_mass, v, transposed(space, _SCRATCH, d_rows), False)
            d_by_key, d_by_lag = by_key(d_panel, queries, keys), by_lag(d_panel, queries, keys)
            multiply(d_by_key, d_mass.T, one_hot[:, start:end], False)
            if len(rel_v):
                multiply(d_by_lag, d_rows, rel_v_t[:, -keys:], True)
            panels.softmax_backward(panel, d_panel, keys, sums[first:end], True)
            multiply(d_keyed[:, start:end], one_hot[:, first:end], d_by_key, True)
            multiply(d_lagged[:, -keys:], one_hot[:, first:end], d_by_lag, True)
            multiply(d_v, mass[first:end].T, d_rows, True)
            if len(rel_v):
                d_own = of_head(d_rel_v, head, d_head)[-keys:]
                multiply(d_own, by_lag(panel, queries, keys).T, d_rows, True)
        d_pairs, d_q = slot(space, _PAIRS, mass[:states]), of_head(d_qkv, head, d_head)
        clear(d_pairs)
        for n in range(length):
            for state in range(states):
                d_pairs[state, ids[n]] += d_keyed[state, n]
        multiply(d_q, d_pairs, k, False)
        multiply(of_head(d_qkv, heads + head, d_head), d_pairs.T, q, False)
        if len(rel_k):
            multiply(d_q, d_lagged, own_rel_k, True)
            multiply(of_head(d_rel_k, head, d_head), d_lagged.T, q, True)
