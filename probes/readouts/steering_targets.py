"""What steering moves a site along, and the law that should then follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from probes import core
from probes.core import Batch, InputError, Law, OutOfScope, Tokens
from probes.models import Predictor
from probes.readouts import linear_maps
from probes.readouts.count_tables import contexts_of, running_counts, smoothed
from probes.readouts.linear_maps import Table

HORIZON = 2
"""How many positions after an edit are scored."""

WINDOW = 16
_FEWEST_SEQUENCES = 128
_MOST_SEQUENCES = 1024
_MOST_COLUMNS = 1024
_MOST_COUNTS = 512
_TOKENS_A_CONTEXT = 8
_RECENT_LAGS = 8
_RECENT_COLUMNS = 256


@dataclass(frozen=True)
class Target:
    """A quantity that a site may hold, on some sequences.

    Attributes:
        name: As in "an edit along the belief".
        law: The right prediction at every position.
        window: The positions at which a site may be edited.
        values: The quantity at those positions.
        contexts: At those positions. Each context gets directions of its own.
        is_sufficient: Whether it fixes the law, both now and, given the next tokens, later.
        shared_lags: How many of the latest tokens a donor must have too, the current one included.
        fixed_lags: The tokens that an edit leaves as they are. The current one is at lag 0.
        recent_lags: Those that the stricter edit leaves as they are.
    """

    name: str
    tokens: Tokens
    law: Law
    window: slice
    values: Table
    contexts: Int[Tensor, "sequence position"]
    is_sufficient: bool
    shared_lags: int = 1
    fixed_lags: Sequence[int] = (0,)
    recent_lags: Sequence[int] = ()


def affordable_sequences(cells: int) -> int:
    """How many sequences to take, if so many numbers are kept of each."""
    fitting = linear_maps.FEATURE_CELLS // max(cells, 1)
    return min(max(fitting, _FEWEST_SEQUENCES), _MOST_SEQUENCES)


def belief_target(batch: Batch) -> Target:
    """The source's belief, with the Bayes law."""
    if batch.belief_function is None or batch.bayes_law is None:
        raise OutOfScope(
            "This batch has no beliefs to steer. Sample a source that has, give your own Batch a "
            "belief_function and a bayes_law, or name another target with targets, counts or lag."
        )
    window = _window(batch.length // 2, batch.length)
    width = _table("The belief", batch.belief_function, batch.tokens[:1]).shape[-1]
    batch = batch[: affordable_sequences(batch.length * width)]
    assert batch.bayes_law is not None
    return Target(
        name="the belief",
        tokens=batch.tokens,
        law=batch.bayes_law,
        window=window,
        values=_table("The belief", batch.belief_function, batch.tokens)[:, window],
        contexts=batch.tokens[:, window],
        is_sufficient=True,
        recent_lags=_recent_lags(batch),
    )


def counts_target(batch: Batch, lags: Sequence[int], seed: int) -> Target:
    """A counter's table on i.i.d. tokens, as counts and as laws, with that counter's prediction."""
    rows = batch.states ** len(lags)
    if rows * batch.states > _MOST_COUNTS:
        raise OutOfScope(
            f"The table has {rows * batch.states:,} counts; the limit is {_MOST_COUNTS}."
        )
    # Later on, a counter that slowly forgets would be marked down for counts that it never uses.
    start = min(batch.length // 2, max(_TOKENS_A_CONTEXT * rows, 2 * max(lags)))
    if start < max(lags):
        raise OutOfScope(f"Steering these counts needs sequences of {2 * max(lags)} tokens.")
    window = _window(start, batch.length)
    count = min(len(batch), affordable_sequences(window.stop * rows * batch.states))
    tokens = core.iid_tokens(batch.states, count, batch.length, seed)
    scored = tokens[:, : window.stop + HORIZON]
    counts = running_counts(scored, batch.states, lags)
    laws = smoothed(counts, batch.alpha)
    contexts = contexts_of(scored, batch.states, lags)[:, 1:].clamp(min=0)
    return Target(
        name="the counts",
        tokens=tokens,
        law=laws.take_along_dim(contexts[..., None, None], 2)[:, :, 0],
        window=window,
        values=torch.cat([counts[:, window].flatten(2), laws[:, window].flatten(2)], -1),
        contexts=contexts[:, window],
        is_sufficient=True,
        shared_lags=max(lags),
        recent_lags=_recent_lags(batch),
    )


def lag_target(model: Predictor, batch: Batch, lag: Any) -> Target:
    """One earlier token. On a chain it gives away its neighbours, so an edit holds them fixed."""
    half = batch.length // 2
    if isinstance(lag, bool) or not isinstance(lag, int) or not 0 <= lag <= half:
        raise InputError(f"At length {batch.length}, lag must be a whole number from 0 to {half}.")
    window = _window(half, batch.length)
    token = batch.tokens.roll(lag, 1)[:, window]
    neighbours = {*_recent_lags(batch), max(lag - 1, 0), min(lag + 1, half)}
    return Target(
        name=f"the token at lag {lag}",
        tokens=batch.tokens,
        law=_best_known_law(model, batch),
        window=window,
        values=torch.nn.functional.one_hot(token, batch.states).double(),
        contexts=torch.zeros_like(token),
        is_sufficient=False,
        fixed_lags=sorted(neighbours - {lag}),
    )


def own_target(model: Predictor, batch: Batch, targets: Any, count: int) -> Target:
    """A user's target, on the first `count` sequences."""
    if not (isinstance(targets, Mapping) and len(targets) == 1):
        raise InputError(
            'Give one target by name, as in targets={"parity": values}. To move several numbers '
            "together, stack them on a last axis."
        )
    ((name, given),) = targets.items()
    window = _window(batch.length // 2, batch.length)
    values = _table(f"The target {name!r}", given, batch.tokens)[:count, window]
    batch = batch[:count]
    return Target(
        name=str(name),
        tokens=batch.tokens,
        law=_best_known_law(model, batch),
        window=window,
        values=values,
        contexts=torch.zeros_like(batch.tokens[:, window]),
        is_sufficient=False,
        recent_lags=_recent_lags(batch),
    )


def _window(start: int, length: int) -> slice:
    if start + HORIZON >= length:
        raise OutOfScope(f"Steering needs sequences of at least {2 * HORIZON + 1} tokens.")
    return slice(start, min(start + WINDOW, length - HORIZON))


def _table(what: str, given: Any, tokens: Tokens) -> Table:
    table = linear_maps.as_targets(what, given, tokens)
    if table.shape[-1] > _MOST_COLUMNS:
        raise OutOfScope(
            f"{what} has {table.shape[-1]:,} numbers; the limit for steering is {_MOST_COLUMNS:,}."
        )
    return table


def _recent_lags(batch: Batch) -> range:
    affordable = max(1, _RECENT_COLUMNS // batch.states)
    return range(min(_RECENT_LAGS, affordable, batch.length // 2 + 1))


def _best_known_law(model: Predictor, batch: Batch) -> Law:
    if batch.bayes_law is None:
        return model.log_probs(batch.tokens).exp()
    return batch.bayes_law
