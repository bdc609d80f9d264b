"""What does a head look for, and what does it write, in terms of tokens?"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes.causal.interventions import replacing_output
from probes.core import (
    MAX_TABLE_STATES,
    Batch,
    InputError,
    OutOfScope,
    Result,
    Tokens,
    bootstrap_each,
    columns,
    iid_tokens,
    probe,
)
from probes.heads.patterns import default_lags, default_sequences
from probes.heads.per_head import PerHead
from probes.models import Inspectable, Model, Part, Site, as_float64, inspectable_for, parse_parts

_RELATIVE_LAGS = 16
_EFFECT_SEQUENCES = 16


@dataclass(frozen=True, eq=False)
class TokenTables(PerHead, Result):
    """Tidy frames, each with `value`, `low` and `high`. 0 is no preference.

    `qk`: the score from `query` token to a key that has the token `key` `lag` places before it
    (lag 0 is the key's own token). `qk_relative`: the score that `lag` itself adds for `query`.
    `ov`: how attending to the token `attended` changes the logit of `output`. `ov_relative`: how
    attending at `lag` does. The relative frames are None for a model without such terms.
    """

    layer: int
    head: int
    qk: pd.DataFrame = field(repr=False)
    ov: pd.DataFrame = field(repr=False)
    qk_relative: pd.DataFrame | None = field(repr=False)
    ov_relative: pd.DataFrame | None = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        tables = {name: getattr(self, name) for name in ("qk", "qk_relative", "ov", "ov_relative")}
        return pd.concat(tables, names=["table"]).reset_index("table").reset_index(drop=True)


@dataclass(frozen=True)
class TokenMeans:
    """A head's vectors on i.i.d. tokens, summed for each sequence by the token at some lag."""

    sums: Float[np.ndarray, "sequence state d_head"]
    counts: Float[np.ndarray, "sequence state"]

    @property
    def pooled(self) -> Float[np.ndarray, "state d_head"]:
        return self.sums.sum(0) / self.counts.sum(0)[:, None]


def token_means(
    model: Inspectable, tokens: Tokens, part: Part, wanted: Sequence[tuple[Any, int]]
) -> list[TokenMeans]:
    """Over the second half of the positions, for each (q, k or v; lag) that is wanted."""
    if model.states > MAX_TABLE_STATES:
        raise OutOfScope(f"Token tables take up to {MAX_TABLE_STATES} states, not {model.states}.")
    length, half = tokens.shape[1], tokens.shape[1] // 2
    one_hot = torch.nn.functional.one_hot(tokens, model.states).double()
    groups = [one_hot[:, half - lag : length - lag] for _, lag in wanted]
    if not all(group.sum((0, 1)).all() for group in groups):
        raise OutOfScope("The sequences are too few or too short to hold every token.")
    sites = [Site(kind, part.layer) for kind, _ in wanted]

    def own(vectors: Float[Tensor, "sequence position head d_head"]) -> Tensor:
        head = part.head or 0
        is_shared = vectors.shape[2] < model.heads_by_layer[part.layer]
        return as_float64(
            vectors[:, half:, model.key_value_head(part.layer, head) if is_shared else head]
        )

    sums = [
        [
            group[chunk.rows].mT @ own(chunk.activations[name])
            for group, name in zip(groups, sites, strict=True)
        ]
        for chunk in model.chunks(tokens, sites)
    ]
    return [
        TokenMeans(torch.cat(pieces).numpy(), group.sum(1).numpy())
        for pieces, group in zip(zip(*sums, strict=True), groups, strict=True)
    ]


def output_effects(
    model: Inspectable,
    tokens: Tokens,
    part: Part,
    base: Float[np.ndarray, " d_head"],
    outputs: Float[np.ndarray, "option d_head"],
) -> Float[np.ndarray, "sequence option state"]:
    """The change in centred logits when the head's last output is each option, not `base`."""

    def logits(output: Float[np.ndarray, " d_head"]) -> Float[Tensor, "sequence state"]:
        def stand_in(_: Part, like: Tensor) -> Tensor:
            changed = like.clone()
            changed[:, -1] = torch.from_numpy(output).to(like.dtype).to(like.device)
            return changed

        hooks = [replacing_output(model, tokens, part, stand_in)]
        last = model.log_probs(tokens[:_EFFECT_SEQUENCES], hooks)[:, -1]
        return last - last.mean(-1, keepdim=True)

    return (torch.stack([logits(output) for output in outputs], 1) - logits(base)[:, None]).numpy()


@probe
def token_tables(
    model: Model, batch: Batch, head: Any, *, sequences: int | None = None, seed: int = 0
) -> TokenTables:
    """Tabulate, by token, what one head looks for (QK) and what it writes (OV).

    QK multiplies the head's mean query for one token by its mean key for another, on i.i.d. tokens.
    In a first layer that is W_E W_QK W_E^T with layer norm included; in later ones it also holds
    what earlier heads have moved. With rotary positions it is the score before rotation. OV sets
    the head's output to its mean value for one token and reads the logits, so it is W_E W_OV W_U
    where the path is direct, and also follows a path through MLPs. After Elhage et al. (2021).

    Args:
        model: A TransformerLens or transformers model.
        batch: Gives the states, their labels and the length.
        head: As `(1, 0)` or `"1.0"`, or a head from `induction`.
        sequences: How many i.i.d. sequences to average over; by default 16 to 128, by length.
        seed: Seeds them.

    Returns:
        `TokenTables`: the frames `qk` and `ov` and, with relative positions, those by lag.
    """
    model = inspectable_for(model, batch)
    parts = parse_parts(head, model)
    if len(parts) != 1 or parts[0].head is None:
        raise InputError(f"token_tables takes one head, such as (1, 0), not {head!r}.")
    part, index, labels = parts[0], parts[0].head, batch.labels
    count = default_sequences(batch.length) if sequences is None else sequences
    tokens = iid_tokens(batch.states, max(count, 2), batch.length, seed)
    lags = range(default_lags(batch) + 1)
    wanted = [("q", 0), ("v", 0), *(("k", lag) for lag in lags)]
    query, value, *keys = token_means(model, tokens, part, wanted)
    scale = model.attention_scale(part.layer)

    def scores(
        q: np.ndarray, q_count: np.ndarray, k: np.ndarray, k_count: Any = None
    ) -> np.ndarray:
        k = k if k_count is None else k / k_count[..., None]
        table = q / q_count[..., None] @ k.swapaxes(-1, -2) / scale
        return table - table.mean(-1, keepdims=True)

    qk = [
        estimate
        for key in keys
        for estimate in bootstrap_each(scores, query.sums, query.counts, key.sums, key.counts)
    ]
    base = value.pooled.mean(0)

    def effects(outputs: Float[np.ndarray, "option d_head"]) -> list[Any]:
        found = output_effects(model, tokens, part, base, outputs)
        return bootstrap_each(lambda means: means, found)

    qk_relative = ov_relative = None
    by_key, by_value = model.relative_terms(part.layer)
    shown = range(min(_RELATIVE_LAGS, batch.length))
    if by_key is not None:
        vectors = by_key[shown, index].numpy()
        cells = bootstrap_each(lambda q, n: scores(q, n, vectors), query.sums, query.counts)
        qk_relative = _frame(cells, query=labels, lag=shown)
    if by_value is not None:
        vectors = by_value[shown, index].numpy()
        ov_relative = _frame(effects(base + vectors), lag=shown, output=labels)
    return TokenTables(
        part.layer,
        index,
        qk=_frame(qk, lag=lags, query=labels, key=labels),
        ov=_frame(effects(value.pooled), attended=labels, output=labels),
        qk_relative=qk_relative,
        ov_relative=ov_relative,
    )


def _frame(cells: list[Any], **axes: Sequence[Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {**dict(zip(axes, place, strict=True)), **columns(cell)}
        for place, cell in zip(product(*axes.values()), cells, strict=True)
    )
