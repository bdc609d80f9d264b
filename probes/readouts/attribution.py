"""Where do the logits come from, part by part and layer by layer?"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes.behaviour import StrategyResult, score_strategies
from probes.causal.edges import nodes_of
from probes.core import Batch, Estimate, OutOfScope, Result, columns, mean, probe, targets
from probes.models import (
    Inspectable,
    Logits,
    Model,
    Part,
    Site,
    check_head_sum,
    check_residual_sum,
    inspectable_for,
    site_of,
)

_LOGIT_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class AttributionResult(Result):
    """`logits` has each part's direct contribution; they sum to the model's, within `error`.

    `support` is how far each raises the next token's logit above the mean logit, on average.
    """

    support: Mapping[str, Estimate]
    error: float
    logits: Mapping[str, Logits] = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"part": name, **columns(each, "support")} for name, each in self.support.items()
        )


@probe
def attribution(model: Model, batch: Batch) -> AttributionResult:
    """Measure how much each head, MLP and the embedding writes straight into the logits.

    The final layer norm's scale is held at its true value, which makes the logits a sum. A model
    for which they are not one, within rounding, is refused.

    Args:
        model: A TransformerLens or transformers model.
        batch: The sequences to measure on.

    Returns:
        An `AttributionResult`, with each part's `logits` and its `support` for the next token. A
        part that the unembedding does not read has support 0, even if it matters through later
        parts.
    """
    model = inspectable_for(model, batch)
    check_residual_sum(model, batch.tokens)
    check_head_sum(model, batch.tokens)
    nodes, first, last = nodes_of(model), Site("resid_pre"), model.final_site
    biases = sum(map(model.attention_bias, model.layers))
    pieces, error, size = defaultdict(list), 0.0, 1.0
    for chunk in model.chunks(batch.tokens, [first, last, *map(site_of, nodes)]):
        seen = chunk.activations
        parts = {"embedding": seen[first]}
        parts |= {str(node): _written(model, node, seen[site_of(node)]) for node in nodes}
        parts["biases"] = biases + torch.zeros_like(seen[last])
        logits = model.direct_logits(parts, seen[last])
        error = max(error, float((sum(logits.values()) - chunk.logits).abs().max()))
        size = max(size, float(chunk.logits.abs().max()))
        for name, each in logits.items():
            pieces[name].append(each)
    if error > max(_LOGIT_TOLERANCE, model.rounding) * size:
        raise OutOfScope(
            f"This model's logits are not a sum of its parts: they differ by {error:.2g}, which is "
            "more than its precision explains. The usual cause is a scale, a soft cap or a hook "
            "after the last layer."
        )
    whole = {name: torch.cat(chunks) for name, chunks in pieces.items()}
    scored, target = targets(batch)
    support = {
        name: mean(((target - 1 / batch.states) * each[:, scored]).sum(-1).mean(1).numpy())
        for name, each in whole.items()
    }
    return AttributionResult(support, error, whole)


def _written(model: Inspectable, node: Part, activation: Tensor) -> Float[Tensor, "... d_model"]:
    """What a node adds to the residual stream, given the activation at its site."""
    return activation if node.head is None else model.head_output(node.layer, node.head, activation)


@dataclass(frozen=True)
class LensResult(Result):
    """The strategy that the residual stream spells at each stage. The last is the model's own."""

    stages: Mapping[str, StrategyResult]

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "stage": name,
                "closest": each.closest,
                **columns(each.distance, "kl"),
                **columns(each.loss, "loss"),
            }
            for name, each in self.stages.items()
        )


@probe
def logit_lens(model: Model, batch: Batch) -> LensResult:
    """Find the strategy that the model would run if it stopped after the embedding, or each layer.

    Each stage goes through all that follows the last layer: the final norm, the unembedding, and
    any scale. A stage that holds the answer in another basis reads as nothing: see `decoding`.

    Args:
        model: A TransformerLens or transformers model.
        batch: The sequences to measure on.

    Returns:
        A `LensResult`, whose `stages` map "embedding", "layer 0" and so on to a `strategy` result.
    """
    model = inspectable_for(model, batch)
    *earlier, _ = model.stages.values()
    read = [
        [*(model.read_out(chunk.activations[each]) for each in earlier), chunk.logits]
        for chunk in model.chunks(batch.tokens, earlier)
    ]
    by_stage = zip(model.stages, zip(*read, strict=True), strict=True)
    return LensResult(
        {
            name: score_strategies(batch, torch.cat(chunks).log_softmax(-1))
            for name, chunks in by_stage
        }
    )
