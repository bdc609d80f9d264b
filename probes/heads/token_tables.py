"""What does a head look for, and what does it write, in terms of tokens?"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes import core, models
from probes.causal.interventions import replacing_output
from probes.core import Batch, Estimate, Head, InputError, OutOfScope, Result, Tokens
from probes.heads.match_gains import default_lags
from probes.heads.patterns import pattern_tokens
from probes.heads.per_head import PerHead
from probes.models import Channel, Decomposable, Inspectable, Model, Part, Site

_RELATIVE_LAGS = 16
_EFFECT_SEQUENCES = 16

Resampled = Float[np.ndarray, "#resample state ..."]
"""The `sums` or `counts` of a `TokenMeans`, or the scores made of them, for each resample."""


@dataclass(frozen=True, eq=False)
class TokenTables(PerHead, Result):
    """One head's QK and OV tables: frames with `value`, `low` and `high`. 0 is no preference.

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
        """The mean vector for each token, over all the sequences."""
        return self.sums.sum(0) / self.counts.sum(0)[:, None]


def token_means(
    model: Inspectable,
    tokens: Tokens,
    states: int,
    head: Head,
    wanted: Sequence[tuple[Channel, int]],
) -> list[TokenMeans]:
    """Average a head's q, k or v by the token at a lag, over the second half of the positions.

    The tokens are of the first `states` states.
    """
    length = tokens.shape[1]
    half = length // 2
    one_hot = torch.nn.functional.one_hot(tokens, states).double()
    groups = [one_hot[:, half - lag : length - lag] for _, lag in wanted]
    if not all(group.sum((0, 1)).all() for group in groups):
        raise OutOfScope("The sequences are too few or too short to hold every token.")
    sites = [Site(kind, head.layer) for kind, _ in wanted]

    def own(vectors: Float[Tensor, "sequence position head d_head"]) -> Tensor:
        # Neighbouring heads may share their keys and values.
        index = head.head * vectors.shape[2] // model.heads_by_layer[head.layer]
        return models.as_float64(vectors[:, half:, index])

    sums = []
    for chunk in model.chunks(tokens, sites):
        vectors = (own(chunk.activations[site]) for site in sites)
        sums.append([group[chunk.rows].mT @ v for group, v in zip(groups, vectors, strict=True)])
    return [
        TokenMeans(torch.cat(pieces).numpy(), group.sum(1).numpy())
        for pieces, group in zip(zip(*sums, strict=True), groups, strict=True)
    ]


def output_effects(
    model: Inspectable,
    tokens: Tokens,
    head: Head,
    base: Float[np.ndarray, " d_head"],
    outputs: Float[np.ndarray, "option d_head"],
) -> Float[np.ndarray, "sequence option state"]:
    """The change in centred logits when the head's last output is each option, not `base`."""

    def hooks(output: Float[np.ndarray, " d_head"]) -> list[models.Hook]:
        def replacement(_: Part, like: Tensor) -> Tensor:
            changed = like.clone()
            changed[:, -1] = torch.from_numpy(output).to(like.dtype).to(like.device)
            return changed

        return [replacing_output(model, tokens, Part.from_head(head), replacement)]

    def measure() -> Float[np.ndarray, "sequence option state"]:
        each = model.log_probs_under_each(tokens[:_EFFECT_SEQUENCES], map(hooks, [base, *outputs]))
        logits = torch.stack([one[:, -1] - one[:, -1].mean(-1, keepdim=True) for one in each], 1)
        return (logits[:, 1:] - logits[:, :1]).numpy()

    # `counting` and `token_tables` ask for the same.
    return model.cached(("effects", head, base.tobytes(), outputs.tobytes()), measure, tokens)


@core.probe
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
    model = models.decomposable_for(model, batch)
    parts = models.parse_parts(head, model)
    if len(parts) != 1 or parts[0].head is None:
        raise InputError(f"token_tables takes one head, such as (1, 0), not {head!r}.")
    if model.states > core.MAX_TABLE_STATES:
        raise OutOfScope(
            f"Token tables take up to {core.MAX_TABLE_STATES} states, not {model.states}."
        )
    if sequences is not None:
        sequences = max(sequences, 2)
    tokens = pattern_tokens(batch, seed, sequences)
    return _tables(model, batch, parts[0].to_head(), tokens)


def _tables(model: Decomposable, batch: Batch, head: Head, tokens: Tokens) -> TokenTables:
    labels = batch.labels
    lags = range(default_lags(batch) + 1)
    wanted: list[tuple[Channel, int]] = [("q", 0), ("v", 0)]
    wanted += [("k", lag) for lag in lags]
    query, value, *keys = token_means(model, tokens, model.states, head, wanted)
    scale = model.attention_scale(head.layer)
    base = value.pooled.mean(0)

    def scores(q: Resampled, q_count: Resampled, k: Resampled) -> Resampled:
        table = q / q_count[..., None] @ k.swapaxes(-1, -2) / scale
        return table - table.mean(-1, keepdims=True)

    def mean_key_scores(
        q: Resampled, q_count: Resampled, k: Resampled, k_count: Resampled
    ) -> Resampled:
        return scores(q, q_count, k / k_count[..., None])

    def effects(outputs: Float[np.ndarray, "option d_head"]) -> list[Estimate]:
        return core.means(output_effects(model, tokens, head, base, outputs))

    cells = []
    for key in keys:
        cells += core.bootstrap_each(
            mean_key_scores, query.sums, query.counts, key.sums, key.counts
        )
    qk = _frame(cells, lag=lags, query=labels, key=labels)
    qk_relative = ov_relative = None
    by_key, by_value = model.relative_terms(head.layer)
    shown = range(min(_RELATIVE_LAGS, batch.length))
    if by_key is not None:
        lag_keys = by_key[shown, head.head].numpy()
        cells = core.bootstrap_each(partial(scores, k=lag_keys), query.sums, query.counts)
        qk_relative = _frame(cells, query=labels, lag=shown)
    if by_value is not None:
        lag_values = by_value[shown, head.head].numpy()
        ov_relative = _frame(effects(base + lag_values), lag=shown, output=labels)
    ov = _frame(effects(value.pooled), attended=labels, output=labels)
    return TokenTables(*head, qk, ov, qk_relative, ov_relative)


def _frame(cells: list[Estimate], **axes: Sequence[Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {**dict(zip(axes, place, strict=True)), **core.columns(cell)}
        for place, cell in zip(product(*axes.values()), cells, strict=True)
    )
