"""Which known predictor does the model behave like?"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes import core
from probes.core import Batch, Estimate, LogProbs, Positions, Result, probe, reference_laws
from probes.models import Model, predictor_for

TIE_TOLERANCE = 1e-9
"""Distances this close, in nats, are equal but for rounding."""

_MOST_BINS = 50
Distances = Mapping[str, Float[np.ndarray, " sequence"]]


@dataclass(frozen=True)
class StrategyResult(Result):
    """How far the model is from each strategy, in nats.

    `rivals` are the strategies that this batch cannot tell from `closest`.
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
            {"strategy": name, **core.columns(kl, "kl"), "closest": name == self.closest}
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
    if not by_position:
        return result
    return replace(result, by_position=_by_position(batch, log_probs))


def distances(batch: Batch, log_probs: LogProbs, positions: Positions = "second-half") -> Distances:
    """Each sequence's KL(strategy || model), for every strategy."""
    laws = reference_laws(batch)
    return {name: core.mean_divergence(law, log_probs, positions) for name, law in laws.items()}


def estimated(kl: Distances) -> dict[str, Estimate]:
    """Each strategy's mean distance, with its interval."""
    return dict(zip(kl, core.means(np.stack(list(kl.values()), axis=1)), strict=True))


def closest(kl: Distances) -> str:
    """The nearest strategy; of several equally near, the first, which is the simplest."""
    least = min(values.mean() for values in kl.values())
    return next(name for name, values in kl.items() if values.mean() <= least + TIE_TOLERANCE)


def rivals(kl: Distances, leader: str) -> tuple[str, ...]:
    """The strategies that may be as near as `leader`, leaving out those that are the same law."""
    leads = {name: values - kl[leader] for name, values in kl.items()}
    distinct = [name for name in kl if np.abs(leads[name]).max() > TIE_TOLERANCE]
    return tuple(name for name in distinct if core.mean(leads[name]).low <= 0)


def score_strategies(
    batch: Batch, log_probs: LogProbs, positions: Positions = "second-half"
) -> StrategyResult:
    """`strategy`, for predictions that are already at hand."""
    kl = distances(batch, log_probs, positions)
    leader = closest(kl)
    law = reference_laws(batch)[leader]
    scored = core.window(batch.length, positions)
    bayes_gap = None
    if batch.bayes_law is not None:
        bayes_gap = core.mean(core.mean_divergence(batch.bayes_law, log_probs, positions))
    return StrategyResult(
        closest=leader,
        kl=estimated(kl),
        rivals=rivals(kl, leader),
        loss=core.mean(core.mean_loss(batch, log_probs, positions)),
        bayes_gap=bayes_gap,
        bayes_exact=bayes_gap is not None and batch.bayes_exact,
        positions=positions,
        explained=core.explained_share(law[:, scored].numpy(), log_probs[:, scored].numpy()),
    )


def _by_position(batch: Batch, log_probs: LogProbs) -> pd.DataFrame:
    laws = reference_laws(batch)
    measures = {name: core.divergence(law, log_probs) for name, law in laws.items()}
    measures["loss"] = core.losses(batch, log_probs, "all")
    if batch.bayes_law is not None:
        measures["bayes_gap"] = core.divergence(batch.bayes_law, log_probs)
    return pd.DataFrame(
        {"position": position, "measure": name, **core.columns(estimate)}
        for name, values in measures.items()
        for position, estimate in enumerate(core.means(values.numpy()))
    )


def losses_by_position(batch: Batch, log_probs: LogProbs) -> pd.DataFrame:
    """The loss of the model, of Bayes and of each strategy, in bins of adjacent positions."""
    laws = reference_laws(batch)
    predictors = {"model": log_probs} | {name: law.log() for name, law in laws.items()}
    if batch.bayes_law is not None:
        predictors["Bayes"] = batch.bayes_law.log()
        if laws.get(core.BAYES) is batch.bayes_law:
            del predictors[core.BAYES]
    rows = []
    for name, predicted in predictors.items():
        losses = core.losses(batch, predicted, "all").numpy()
        if np.isfinite(losses).all():
            bins = np.array_split(np.arange(losses.shape[1]), min(_MOST_BINS, losses.shape[1]))
            binned = core.means(np.stack([losses[:, each].mean(1) for each in bins], axis=1))
            for each, loss in zip(bins, binned, strict=True):
                cells = core.columns(loss, "loss")
                rows.append({"position": each.mean(), "predictor": name, **cells})
    return pd.DataFrame(rows)
