"""Does each layer need its attention, or the skip path around it?"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from probes.causal.doubts import doubt_if_across
from probes.causal.interventions import Ablator, Method
from probes.core import (
    MIN_LOSS_GAIN,
    Batch,
    Estimate,
    LogProbs,
    LossGain,
    Note,
    OutOfScope,
    Result,
    Verdict,
    columns,
    mean,
    probe,
    window,
)
from probes.models import (
    Inspectable,
    Kind,
    Model,
    Part,
    Site,
    as_float64,
    check_residual_sum,
    check_skip_paths,
    inspectable_for,
    site_of,
)

SHARE_THRESHOLD = 0.5
"""A path is needed if cutting it loses this share of the loss gain."""


Reliance = Literal["skip", "attention", "both", "either", "neither"]
_VERDICTS: dict[tuple[bool, bool], Reliance] = {
    (False, True): "skip",
    (True, False): "attention",
    (True, True): "both",
    (False, False): "either",
}
_MEASURES = (
    "norm_ratio",
    "attention_share",
    "skip_share",
    "mlp_share",
    "attention_direct",
    "skip_direct",
    "mlp_direct",
)


@dataclass(frozen=True)
class LayerReliance(Verdict):
    """A share is the fraction of the gain lost when a path is cut; None if there is no gain.

    A direct effect is the same fraction when only the logits, not later layers, lose the path.
    `notes` has a doubt for each interval that reaches across a threshold of the verdict.
    """

    layer: int
    verdict: Reliance
    norm_ratio: Estimate
    attention_share: Estimate | None
    skip_share: Estimate | None
    mlp_share: Estimate | None
    attention_direct: Estimate | None
    skip_direct: Estimate | None
    mlp_direct: Estimate | None
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class RelianceResult(Result):
    """`gain` is the loss of the best constant prediction minus the model's, in nats.

    If the model's parts do not add up to its logits, direct effects are None and `notes` says why.
    """

    gain: Estimate
    method: Method
    layers: tuple[LayerReliance, ...]
    notes: tuple[Note, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        rows = []
        for layer in self.layers:
            row: dict[str, Any] = {
                "layer": layer.layer,
                "verdict": layer.verdict,
                "certain": layer.certain,
            }
            for name in _MEASURES:
                row |= columns(getattr(layer, name), name)
            rows.append(row)
        return pd.DataFrame(rows)


@probe
def reliance(model: Model, batch: Batch, *, method: Method = "mean") -> RelianceResult:
    """Measure whether each layer needs its attention, or the skip path around it.

    The model's loss gain is the loss of the best constant prediction minus its own. A path's share
    is (cut loss - loss) / gain, on the second half of the positions: 0 for a path that is not
    needed, 1 or more for one without which nothing is left. The norm ratio, ||attn_out|| /
    ||resid_pre + attn_out||, is that of Makkuva et al. (2025); it decides nothing.

    Args:
        model: A TransformerLens or transformers model.
        batch: The sequences to measure on.
        method: How the reported shares are cut: "mean", "zero" or "resample". Verdicts always come
            from "mean", because zeroing also removes constants that carry no information.

    Returns:
        A `RelianceResult`. Each of its `layers` has a `verdict` ("skip", "attention", "both",
        "either", or "neither" for a model with no gain), with its shares and direct effects.
    """
    model = inspectable_for(model, batch)
    check_skip_paths(model, batch.tokens)
    kinds: list[Kind] = ["attention", "skip", "mlp"] if model.has_mlp else ["attention", "skip"]
    paths = [Part(kind, layer) for layer in model.layers for kind in kinds]
    ablator, notes = Ablator(model, batch, paths, method), _why_no_direct_effects(model, batch)
    intact, without_direct, norm_ratios = _intact_pass(
        model, batch, [] if notes else paths, ablator
    )
    gain = LossGain(batch, intact)

    def shares_by(cutter: Ablator) -> dict[Part, Estimate]:
        cuts = cutter.each_cut([[path] for path in paths if gain.exists])
        return dict(zip(paths, map(gain.share_lost, cuts), strict=False))

    shares = shares_by(ablator)
    deciding = shares if method == "mean" else shares_by(Ablator(model, batch, paths))
    direct = {path: gain.share_lost(without_direct[path]) for path in shares if not notes}
    results = []
    for layer in model.layers:
        attention, skip, mlp = Part("attention", layer), Part("skip", layer), Part("mlp", layer)
        verdict, doubts = _verdict(gain.estimate, deciding.get(attention), deciding.get(skip))
        results.append(
            LayerReliance(
                layer=layer,
                verdict=verdict,
                norm_ratio=mean(norm_ratios[layer]),
                attention_share=shares.get(attention),
                skip_share=shares.get(skip),
                mlp_share=shares.get(mlp),
                attention_direct=direct.get(attention),
                skip_direct=direct.get(skip),
                mlp_direct=direct.get(mlp),
                notes=tuple(doubts),
            )
        )
    return RelianceResult(gain.estimate, method, tuple(results), notes)


def _why_no_direct_effects(model: Inspectable, batch: Batch) -> tuple[Note, ...]:
    """A direct effect is taken out of the final stream, which must then hold it and decide all."""
    try:
        check_residual_sum(model, batch.tokens)
        model.check_read_out(batch.length)
    except OutOfScope as reason:
        return (Note(f"Direct effects are left out. {reason}", "direct effects"),)
    return ()


def _verdict(
    gain: Estimate, attention: Estimate | None, skip: Estimate | None
) -> tuple[Reliance, list[Note]]:
    if attention is None or skip is None:
        if gain.high < MIN_LOSS_GAIN:
            return "neither", []
        doubt = f"The loss gain is {gain}, so it may be {MIN_LOSS_GAIN} or more."
        return "neither", [Note(doubt, "reliance")]
    doubts = doubt_if_across("loss gain", gain, MIN_LOSS_GAIN, "reliance")
    doubts += doubt_if_across("attention's share", attention, SHARE_THRESHOLD, "reliance")
    doubts += doubt_if_across("skip path's share", skip, SHARE_THRESHOLD, "reliance")
    return _VERDICTS[attention.value >= SHARE_THRESHOLD, skip.value >= SHARE_THRESHOLD], doubts


def _intact_pass(
    model: Inspectable, batch: Batch, paths: list[Part], ablator: Ablator
) -> tuple[LogProbs, dict[Part, LogProbs], dict[int, Float[np.ndarray, " sequence"]]]:
    """The predictions, those without each path's direct effect, and each layer's norm ratio."""
    final = model.final_site
    sites = [Site(kind, layer) for layer in model.layers for kind in ("resid_pre", "attn_out")]
    intact, without, ratios = [], defaultdict(list), defaultdict(list)
    for chunk in model.chunks(
        batch.tokens, [*sites, *map(site_of, paths), final], ablator.hooks([])
    ):
        seen = chunk.activations
        intact.append(chunk.log_probs)
        for path in paths:
            carried = seen[site_of(path)] - ablator.stand_in(path, seen[site_of(path)])
            without[path].append(model.read_out(seen[final] - carried).log_softmax(-1))
        for layer in model.layers:
            attention = as_float64(seen[Site("attn_out", layer)])
            total = attention + seen[Site("resid_pre", layer)].cpu()
            ratio = attention.norm(dim=-1) / total.norm(dim=-1).clamp(min=1e-30)
            ratios[layer].append(ratio[:, window(batch.length)].mean(1))
    return (
        torch.cat(intact),
        {path: torch.cat(chunks) for path, chunks in without.items()},
        {layer: torch.cat(chunks).numpy() for layer, chunks in ratios.items()},
    )
