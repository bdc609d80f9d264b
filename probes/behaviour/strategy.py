"""Which known predictor does the model behave like?"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from probes.core import (
    BAYES,
    Batch,
    Estimate,
    LogProbs,
    Positions,
    Result,
    columns,
    divergence,
    explained_share,
    mean,
    mean_divergence,
    mean_loss,
    means,
    probe,
    reference_laws,
    targets,
    window,
)
from probes.models import Model, predictor_for

TIE_TOLERANCE = 1e-9
"""Distances this close, in nats, are equal but for rounding."""

Distances = Mapping[str, Float[np.ndarray, " sequence"]]


@dataclass(frozen=True)
class StrategyResult(Result):
    """Distances in nats. `rivals` are the strategies that this batch cannot tell from `closest`.

    `explained` is 1 - `distance` / KL(closest || best constant); None if `closest` is constant.
    """

    closest: str
    kl: Mapping[str, Estimate]
    rivals: tuple[str, ...]
    loss: Estimate
    bayes_gap: Estimate | None
    bayes_exact: bool
    positions: Positions
    by_position: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    explained: Estimate | None = None

    @property
    def distance(self) -> Estimate:
        return self.kl[self.closest]

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"strategy": name, **columns(kl, "kl"), "closest": name == self.closest}
            for name, kl in self.kl.items()
        )


@probe
def strategy(
    model: Model, batch: Batch, *, positions: Positions = "second-half", by_position: bool = False
) -> StrategyResult:
    """Find the known predictor that the model behaves most like.

    Measures KL(strategy || model) for every reference predictor. It is 0 for a model that is that
    predictor; a model that has learnt nothing is at 0 from `uniform`. After Edelman et al. (2024).

    Args:
        model: Any model from token ids to logits.
        batch: The sequences to measure on.
        positions: What to average over: "second-half", "all" or "last" (as that paper does).
        by_position: Also keep a frame of every measure at every position.

    Returns:
        A `StrategyResult`: `closest`, each strategy's `kl`, the `loss` and the `bayes_gap`.
    """
    log_probs = predictor_for(model, batch).log_probs(batch.tokens)
    result = score_strategies(batch, log_probs, positions)
    return replace(result, by_position=_by_position(batch, log_probs)) if by_position else result


def distances(batch: Batch, log_probs: LogProbs, positions: Positions = "second-half") -> Distances:
    laws = reference_laws(batch)
    return {name: mean_divergence(law, log_probs, positions) for name, law in laws.items()}


def estimated(kl: Distances) -> dict[str, Estimate]:
    return dict(zip(kl, means(np.stack(list(kl.values()), axis=1)), strict=True))


def closest(kl: Distances) -> str:
    """The nearest strategy; of several equally near, the first, which is the simplest."""
    means = {name: values.mean() for name, values in kl.items()}
    return next(
        name for name, value in means.items() if value <= min(means.values()) + TIE_TOLERANCE
    )


def rivals(kl: Distances, leader: str) -> tuple[str, ...]:
    """The strategies that may be as near as `leader`, leaving out those that are the same law."""
    leads = {name: values - kl[leader] for name, values in kl.items()}
    return tuple(
        name
        for name, lead in leads.items()
        if np.abs(lead).max() > TIE_TOLERANCE and mean(lead).low <= 0
    )


def score_strategies(
    batch: Batch, log_probs: LogProbs, positions: Positions = "second-half"
) -> StrategyResult:
    """`strategy`, for predictions that are already at hand."""
    kl = distances(batch, log_probs, positions)
    leader, bayes, scored = closest(kl), batch.bayes_law, window(batch.length, positions)
    law = reference_laws(batch)[leader]
    return StrategyResult(
        closest=leader,
        kl=estimated(kl),
        rivals=rivals(kl, leader),
        loss=mean(mean_loss(batch, log_probs, positions)),
        bayes_gap=None if bayes is None else mean(mean_divergence(bayes, log_probs, positions)),
        bayes_exact=bayes is not None and batch.bayes_exact,
        positions=positions,
        explained=explained_share(law[:, scored].numpy(), log_probs[:, scored].numpy()),
    )


def _by_position(batch: Batch, log_probs: LogProbs) -> pd.DataFrame:
    scored, target = targets(batch, "all")
    measures = {name: divergence(law, log_probs) for name, law in reference_laws(batch).items()}
    measures["loss"] = -(target * log_probs[:, scored]).sum(-1)
    if batch.bayes_law is not None:
        measures["bayes_gap"] = divergence(batch.bayes_law, log_probs)
    return pd.DataFrame(
        {"position": position, "measure": name, **columns(estimate)}
        for name, values in measures.items()
        for position, estimate in enumerate(means(values.numpy()))
    )


def losses_by_position(batch: Batch, log_probs: LogProbs, bins: int = 50) -> pd.DataFrame:
    """The loss of the model, of Bayes and of each strategy, over runs of adjacent positions."""
    scored, target = targets(batch, "all")
    predictors = {"model": log_probs} | {k: law.log() for k, law in reference_laws(batch).items()}
    if batch.bayes_law is not None:
        predictors["Bayes"] = batch.bayes_law.log()
        if reference_laws(batch).get(BAYES) is batch.bayes_law:
            del predictors[BAYES]
    runs = np.array_split(np.arange(target.shape[1]), min(bins, target.shape[1]))
    rows = []
    for name, predicted in predictors.items():
        losses = -torch.where(target > 0, target * predicted[:, scored], 0.0).sum(-1).numpy()
        if np.isfinite(losses).all():
            binned = means(np.stack([losses[:, run].mean(1) for run in runs], axis=1))
            rows += [
                {"position": run.mean(), "predictor": name, **columns(loss, "loss")}
                for run, loss in zip(runs, binned, strict=True)
            ]
    return pd.DataFrame(rows)
