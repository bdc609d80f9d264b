"""Affine read-outs, fitted on the even sequences and scored on the odd ones."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.core import ROUNDING, Estimate, InputError, Tokens, bootstrap

Table: TypeAlias = Float[Tensor, "sequence position column"]
Squares: TypeAlias = Float[np.ndarray, " held_out_sequence"]

FEATURE_CELLS = 2**25
"""A batch is cut so that its activations hold no more numbers than this."""

_LEAST_RIDGE = 1e-6


def as_targets(name: str, values: Any, tokens: Tokens) -> Table:
    """A user's targets: a function of tokens, or its values. One number a position will do."""
    given = values(tokens.clone()) if callable(values) else values
    try:
        table = torch.as_tensor(given).detach().to("cpu", torch.float64)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be an array of numbers, or a function to one.") from None
    if table.ndim not in (2, 3) or table.shape[:2] != tokens.shape:
        raise InputError(
            f"{name} has shape {tuple(table.shape)}; these tokens need {tuple(tokens.shape)}, with "
            "one more axis if there are several numbers at a position."
        )
    if not table.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity.")
    return table.reshape(*tokens.shape, -1)


def varies(target: Table) -> bool:
    return bool(target[1::2].flatten(0, 1).var(0).sum() > ROUNDING)


def standardised(raw: Table) -> Table:
    """Dimensions can differ hugely in size; those that vary only by rounding are dropped."""
    features = raw.double()
    training = features[0::2].flatten(0, 1)
    centre, spread = training.mean(0), training.std(0)
    # In half precision, 64 roundings would be a good part of the value itself.
    roundings = 64 if raw.element_size() > 2 else 1
    is_kept = spread > roundings * torch.finfo(raw.dtype).eps * centre.abs()
    return ((features - centre) / spread)[..., is_kept]


def read_out(features: Table, target: Table, ridges: Sequence[float] = (_LEAST_RIDGE,)) -> Table:
    """The odd sequences' decoded targets. `features` are standardised.

    Of several ridges, it takes the one that does best from half of the even ones to the other half.
    """
    centre = target[0::2].mean((0, 1))
    (gram, moment, _), (other_gram, other_moment, _) = halves = [
        _moments(features[start::4], target[start::4] - centre) for start in (0, 2)
    ]

    def error(ridge: float) -> float:
        weights = _solved(*halves[0], ridge)
        return float((weights * (other_gram @ weights - 2 * other_moment)).sum())

    ridge = min(ridges, key=error) if len(ridges) > 1 else ridges[0]
    rows = halves[0][2] + halves[1][2]
    return features[1::2] @ _solved(gram + other_gram, moment + other_moment, rows, ridge) + centre


def _moments(
    features: Table, target: Table
) -> tuple[Float[Tensor, "column column"], Float[Tensor, "column target"], int]:
    inputs = features.flatten(0, 1)
    return inputs.T @ inputs, inputs.T @ target.flatten(0, 1), len(inputs)


def _solved(
    gram: Float[Tensor, "column column"],
    moment: Float[Tensor, "column target"],
    rows: int,
    ridge: float,
) -> Float[Tensor, "column target"]:
    return torch.linalg.solve(gram + ridge * rows * torch.eye(len(gram)), moment)


def squared_errors(decoded: Table, target: Table) -> Squares:
    return (decoded - target[1::2]).square().sum((1, 2)).numpy()


def r_squared(errors: Squares, target: Table) -> Estimate:
    totals = squared_errors(target[0::2].mean((0, 1)), target)
    return bootstrap(lambda error, total: 1 - error / total, errors, totals)
