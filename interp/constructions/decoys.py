"""Models made to fool a naive probe. Each docstring says what it is, and whom it fools."""

from typing import Any

import numpy as np
import torch

from interp.constructions.counters import SHARPNESS, counter, lag_heads, log_estimate, logarithm
from interp.constructions.workbench import Features, Workbench
from interp.sources.fixed import Kernel

_RECENCY = 8.0


def uniform_attention(bench: Workbench, kernel: Kernel) -> Features:
    """A large, unread average. It has half its attention on matches, and most of the norm."""
    bench.head(0, 20 * bench.token)
    return bench.token @ np.log(kernel)


def previous_token(bench: Workbench, kernel: Kernel) -> Features:
    """Predicts from the token at lag 1. On a sticky chain that key is usually a match."""
    return bench.head(0, bench.token, by_lag=bench.at_lags({1: 0})) @ np.log(kernel)


def both_paths(bench: Workbench, kernel: Kernel) -> Features:
    """The skip path and attention each carry half of the token, so each looks unneeded."""
    again = bench.head(0, bench.token, by_lag=bench.at_lags({0: 0}))
    return (bench.token + again) / 2 @ np.log(kernel)


def duplicate_token(bench: Workbench) -> Features:
    """Attends to copies of the current token, not to what followed them."""
    return bench.head(0, bench.token, query=SHARPNESS * bench.token, key=bench.token)


def latest_match(bench: Workbench) -> Features:
    """A perfect induction score, but it copies the last match instead of counting them all."""
    previous = bench.head(0, bench.token, by_lag=bench.at_lags({1: 0}))
    query = (SHARPNESS + _RECENCY * bench.length) * bench.token
    recency = -_RECENCY * np.arange(bench.length)
    return bench.head(1, bench.token, query=query, key=previous, by_lag=recency)


def negative_image(bench: Workbench) -> Features:
    """Counts bigrams of two states, roughly, with no previous-token head and no induction pattern.

    The first head averages the last 16 tokens, except the previous one. The second avoids keys
    whose average is like the query. The constants were fitted to the add-one counter, and rounded.
    """
    sign = bench.token @ np.array([[-1.0], [1.0]])
    window = {lag: np.log(1 - lag / 16) for lag in range(16) if lag != 1}
    average = bench.head(0, sign, by_lag=bench.at_lags(window))
    found = bench.head(1, sign - 0.8 * average, query=-1.7 * sign, key=average)
    return (11.5 * found + 1.25 * sign) @ np.array([[0.0, 1.0]])


def disconnected(bench: Workbench) -> Features:
    """All of `counter`, except that nothing reads its output."""
    return 0 * counter(bench, [1])


def redundant(bench: Workbench) -> Features:
    """Two induction heads, either of which is enough: cutting one at a time finds neither."""
    match = lag_heads(bench, [1])
    uniform = 1 / bench.states
    lowest = 1 / (bench.length + bench.states)
    estimates = [match.attend(bench, 1) for _ in range(2)]
    # Each head's log-estimate, split into how far it is above and below uniform.
    above = [logarithm(bench, 1, each, uniform, 1) for each in estimates]
    floor = np.log(uniform / lowest) * bench.one
    below = [floor - logarithm(bench, 1, each, lowest, uniform) for each in estimates]

    def larger(first: Features, second: Features) -> Features:
        return first + bench.relu(2, second - first)

    return larger(*above) - larger(*below)


def padded(bench: Workbench) -> Features:
    """`counter` among idle heads, which read everything at random and write loudly to nowhere."""
    rng = np.random.default_rng(0)
    match = lag_heads(bench, [1])
    everything = np.eye(len(bench.one), bench.width)

    def idle(layer: int) -> None:
        query, key, value = everything @ rng.normal(size=(3, everything.shape[1], bench.states))
        by_lag = rng.normal(size=bench.length)
        bench.head(layer, value, query=query / 16, key=key, by_lag=by_lag)

    for layer in (0, 0, 1):
        idle(layer)
    logits = log_estimate(bench, 1, match.attend(bench, 1))
    idle(1)
    return logits


def rotated(model: Any) -> Any:
    """The same function in random bases, so that no weight or dimension means anything alone."""
    rng = np.random.default_rng(0)

    def basis(size: int) -> torch.Tensor:
        return torch.from_numpy(np.linalg.qr(rng.normal(size=(size, size)))[0])

    stream, scores, values = map(basis, (model.cfg.d_model, model.cfg.d_head, model.cfg.d_head))
    left = dict.fromkeys(["W_Q", "W_K", "W_V", "W_in", "W_U"], stream) | {"W_O": values}
    right = dict.fromkeys(["W_E", "W_pos", "W_O", "W_out"], stream) | {"W_V": values}
    right |= dict.fromkeys(["W_Q", "W_K", "W_rel_K"], scores)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            short = name.rpartition(".")[2]
            if short in left:
                weight.copy_(left[short].T @ weight)
            if short in right:
                weight.copy_(weight @ right[short])
    return model
