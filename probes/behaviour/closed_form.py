"""The model's algorithm in closed form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit

from probes.behaviour.formula_fitting import Family, Objective, Vector
from probes.behaviour.soft_matching import SoftForm, fit_soft_form
from probes.core import (
    MAX_PRIOR_CELLS,
    Batch,
    Estimate,
    InputError,
    LogProbs,
    OutOfScope,
    Result,
    columns,
    counter_name,
    mean,
    mean_divergence,
    probe,
)
from probes.models import Model, predictor_for

_NEGLIGIBLE = 1e-5
_GROUPS = 6
_SOFT_LEAD = 0.8


@dataclass(frozen=True)
class ClosedForm(Result):
    """Two formulas for the model: a mixture of counters, and in `soft` one that matches softly.

    The mixture is the sum over k of weight_k * counter_k, plus weight_prior * prior. counter_k is
    (counts + S * alpha * prior) / (total + S * alpha), where what followed the last k tokens `lag`
    places back counts discount^lag. `prior` maps the last tokens to a memorised law. `alpha` and
    `discount` are None if the prior alone does as well.

    `mixture_unexplained` is the mixture's held-out KL(formula || model) in nats, and `null` the
    uniform law's. `unexplained` is that of the `best` formula, "mixture" or "soft". `soft` is None
    if the mixture leaves nothing to explain.
    """

    weights: Mapping[str, Estimate]
    alpha: Estimate | None
    discount: Estimate | None
    prior: Mapping[tuple[str, ...], tuple[Estimate, ...]] = field(repr=False)
    unexplained: Estimate
    null: Estimate
    labels: tuple[str, ...] = field(repr=False)
    mixture_unexplained: Estimate
    soft: SoftForm | None

    @property
    def best(self) -> str:
        return "soft" if self.soft and self.soft.unexplained == self.unexplained else "mixture"

    def to_frame(self) -> pd.DataFrame:
        rows: dict[str, Estimate | None] = {f"weight of {k}": w for k, w in self.weights.items()}
        rows |= {"alpha": self.alpha, "discount": self.discount}
        for context, law in self.prior.items():
            after = f" after {' '.join(context)}" if context else ""
            rows |= {f"prior of {s}{after}": p for s, p in zip(self.labels, law, strict=True)}
        if self.soft is not None:
            rows |= {f"soft: {name}": each for name, each in self.soft.coefficients.items()}
            rows |= {"soft: unexplained": self.soft.unexplained}
        rows |= {"mixture: unexplained": self.mixture_unexplained}
        rows |= {"unexplained": self.unexplained, "null": self.null}
        return pd.DataFrame({"parameter": name, **columns(each)} for name, each in rows.items())


@probe
def closed_form(model: Model, batch: Batch, *, max_order: int | None = None) -> ClosedForm:
    """Fit a small, readable predictor to the model, and measure how much it leaves out.

    Two are fitted, on half of the batch. One is a mixture of in-context counters and a memorised
    prior, with a recency discount. The other is one counter that matches each lag softly, with a
    fitted link from its counts to the logits.

    Args:
        model: Any model from token ids to logits.
        batch: At least 4 sequences; a few hundred is usual.
        max_order: The highest counter and the last lag; by default one past the source's order.

    Returns:
        A `ClosedForm`. Its `best` formula describes the model only as far as `unexplained`,
        measured on the other half, is small against `null`.
    """
    return fit_formula(batch, predictor_for(model, batch).log_probs(batch.tokens), max_order)


@torch.inference_mode(False)
def fit_formula(batch: Batch, log_probs: LogProbs, max_order: int | None = None) -> ClosedForm:
    family = _family(batch, max_order)
    seen, unseen = batch.halves()
    seen_log_probs, unseen_log_probs = log_probs[0::2], log_probs[1::2]
    objective = Objective(family, seen.tokens, seen_log_probs)
    counters = family.max_order + 1
    memorised, memorised_kl = objective.minimise(family.start([0.0] * counters + [1.0]), False)
    best, kl = objective.minimise(family.start([1 / (counters + 1)] * (counters + 1)), True)
    # Heavy smoothing can imitate the prior, so a tie goes to the form without counters.
    counts = kl < memorised_kl - _NEGLIGIBLE
    best = best if counts else memorised
    groups = min(_GROUPS, len(seen))
    refits = [
        Objective(family, seen.tokens[start::groups], seen_log_probs[start::groups]).minimise(
            best, counts
        )[0]
        for start in range(groups)
    ]
    weights, (alpha, discount), table = _intervals(family, best, refits)
    contexts = product(batch.labels, repeat=family.prior_order)
    rows = (
        tuple(table[start : start + batch.states]) for start in range(0, len(table), batch.states)
    )
    held_out = Objective(family, unseen.tokens, unseen_log_probs)
    uniform = torch.full_like(unseen_log_probs, 1 / batch.states)
    left = mean(held_out.divergence(torch.from_numpy(best)).clamp(min=0).numpy())
    soft = fit_soft_form(batch, log_probs, family.max_order) if left.value > _NEGLIGIBLE else None
    # The soft form has more freedom, so it must gain something to be preferred.
    is_softer = soft is not None and soft.unexplained.value < _SOFT_LEAD * left.value
    return ClosedForm(
        weights=dict(zip([*map(counter_name, range(counters)), "prior"], weights, strict=True)),
        alpha=alpha if counts else None,
        discount=discount if counts else None,
        prior=dict(zip(contexts, rows, strict=True)),
        unexplained=soft.unexplained if soft and is_softer else left,
        null=mean(mean_divergence(uniform, unseen_log_probs)),
        labels=batch.labels,
        mixture_unexplained=left,
        soft=soft,
    )


def _family(batch: Batch, max_order: int | None) -> Family:
    if batch.states > MAX_PRIOR_CELLS:
        raise OutOfScope(
            f"The closed form takes up to {MAX_PRIOR_CELLS} states, not {batch.states}."
        )
    if max_order is None:
        max_order = max((batch.order or 0) + 1, 2)
    if max_order < 0:
        raise InputError(f"max_order must not be negative, but is {max_order}.")
    # Only a fixed chain has a deep table to memorise.
    prior_order = min((batch.order or 1) if "kernel" in batch.strategies else 1, batch.length // 2)
    if (cells := batch.states ** (prior_order + 1)) > MAX_PRIOR_CELLS:
        # With no room for the chain's table, the fit would describe memory as counting.
        if "kernel" in batch.strategies:
            raise OutOfScope(
                f"The chain's table has {cells:,} entries, and the closed form fits up to "
                f"{MAX_PRIOR_CELLS}."
            )
        prior_order = 0
    return Family(batch.states, max_order, prior_order)


def _intervals(family: Family, best: Vector, refits: list[Vector]) -> list[list[Estimate]]:
    """Student's t over refits on disjoint groups, since a bootstrap would refit 1000 times."""

    def readable(vector: Vector) -> list[np.ndarray]:
        weights, alpha, log_discount, table = family.unpack(torch.from_numpy(vector))
        return [
            each.flatten().numpy()
            for each in (weights, torch.stack([alpha, log_discount.exp()]), table)
        ]

    spreads = (np.std(each, axis=0, ddof=1) for each in zip(*map(readable, refits), strict=True))
    factor = stdtrit(len(refits) - 1, 0.975) / np.sqrt(len(refits))
    return [
        [
            Estimate(*map(float, cells))
            for cells in zip(
                values,
                (values - factor * spread).clip(min=0),
                (values + factor * spread).clip(max=ceiling),
                strict=True,
            )
        ]
        for values, spread, ceiling in zip(
            readable(best), spreads, (1, [np.inf, 1], 1), strict=True
        )
    ]
