"""What is left of the model's strategy without a part?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from probes.behaviour import StrategyResult, score_strategies
from probes.causal.interventions import Ablator, Method
from probes.core import Batch, Estimate, Result, columns, mean, mean_loss, probe
from probes.models import Inspectable, Model, Part, inspectable_for, parse_parts


@dataclass(frozen=True)
class AblationResult(Result):
    """The model's strategy `before` and `after` a cut, and the rise in loss, in nats."""

    parts: tuple[str, ...]
    method: Method
    loss_increase: Estimate
    before: StrategyResult
    after: StrategyResult

    @property
    def closest(self) -> str:
        """The strategy that the cut model is closest to."""
        return self.after.closest

    @property
    def changes_strategy(self) -> bool:
        return self.after.closest != self.before.closest

    def to_frame(self) -> pd.DataFrame:
        row = {
            "parts": ", ".join(self.parts),
            "method": self.method,
            "before": self.before.closest,
            "after": self.after.closest,
            **columns(self.after.distance, "kl"),
            **columns(self.loss_increase, "loss_increase"),
        }
        return pd.DataFrame([row])


@probe
def ablation(model: Model, parts: Any, batch: Batch, *, method: Method = "mean") -> AblationResult:
    """Cut some parts together, and measure what is left of the model's strategy.

    Args:
        model: Any module with attention.
        parts: One part or a list, named as for `ablated`: `(1, 0)`, `"mlp 0"`, `"skip 0"`.
        batch: The sequences to measure on, and to take the replacements from.
        method: "mean", "zero" or "resample", as for `ablated`.

    Returns:
        An `AblationResult`: the `loss_increase`, and the strategy `before` and `after`. For a part
        that does nothing, the increase is 0 and the strategy stays.
    """
    model = inspectable_for(model, batch)
    return ablate_each(model, batch, [parse_parts(parts, model)], method)[0]


def ablate_each(
    model: Inspectable, batch: Batch, groups: Sequence[Sequence[Part]], method: Method = "mean"
) -> list[AblationResult]:
    """Cut each group of parts in turn. All the cuts share one pass of the intact model."""
    ablator = Ablator(model, batch, [part for group in groups for part in group], method)
    intact = model.log_probs(batch.tokens)
    before = score_strategies(batch, intact)
    loss = mean_loss(batch, intact)
    # In the order of their first layers, each pass can start from the last one's stream.
    order = sorted(range(len(groups)), key=lambda index: _first_layer(groups[index]))
    cuts = ablator.each_cut([groups[index] for index in order])
    results = {}
    for index, cut in zip(order, cuts, strict=True):
        increase = mean(mean_loss(batch, cut) - loss)
        after = score_strategies(batch, cut)
        names = tuple(map(str, groups[index]))
        results[index] = AblationResult(names, method, increase, before, after)
    return [results[index] for index in range(len(groups))]


def _first_layer(parts: Sequence[Part]) -> int:
    return min((part.layer for part in parts), default=0)
