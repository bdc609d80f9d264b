"""Affine read-outs, fitted on the even sequences and scored on the odd ones."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.core import ROUNDING, Estimate, InputError, Tokens, bootstrap
from probes.readouts.affine_maps import AffineMap, Features

Table: TypeAlias = Float[Tensor, "sequence position column"]
Gram: TypeAlias = Float[Tensor, "column column"]
ByTarget: TypeAlias = Float[Tensor, "column target"]
Rows: TypeAlias = Float[Tensor, "row column"]
Pairs: TypeAlias = tuple[Rows, Float[Tensor, "row target"]]
Squares: TypeAlias = Float[np.ndarray, " held_out_sequence"]
Weights: TypeAlias = Float[Tensor, "sequence position"]
"""How much each token counts, in a fit and in its score. None is all alike."""

Coefficients: TypeAlias = tuple[ByTarget, Float[Tensor, " target"]]
"""The matrix and the bias of an affine map."""

SHUFFLED = "shuffled weights"
READABLE_R2 = 0.5

FEATURE_CELLS = 2**25
"""A batch is cut so that its activations hold no more numbers than this."""

FITTED = slice(0, None, 2)
FITTED_HALVES = (slice(0, None, 4), slice(2, None, 4))
HELD_OUT = slice(1, None, 2)

RIDGES = (1e-6, 1e-4, 1e-2, 1.0)
ROWS_A_FEATURE = 8
"""With fewer fitted rows than this, a held-out R^2 is noticeably too low."""

_LEAST_RIDGE = 1e-6


def as_targets(name: str, values: Any, tokens: Tokens) -> Table:
    """Check and tabulate a user's targets: a function of tokens, or its values."""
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


def varies(target: Table, weights: Weights | None = None) -> bool:
    """Whether the held-out targets differ at all, without which there is no R^2."""
    rows = target[HELD_OUT].flatten(0, 1).numpy()
    counted = None if weights is None else weights[HELD_OUT].flatten().numpy()
    gaps = rows - np.average(rows, 0, counted)
    return bool(np.average(gaps**2, 0, counted).sum() > ROUNDING)


def changed(
    shuffled: Mapping[str, Tensor], own: Mapping[str, Tensor], names: Sequence[str]
) -> list[str]:
    """The sites that shuffling changes. One that no weight shapes would be its own null."""
    return [name for name in names if not torch.equal(shuffled[name], own[name])]


def standardised(raw: Table) -> Table:
    """Centre and scale each dimension, and drop those that vary only by rounding."""
    return features_of("", raw).values


def features_of(site: str, raw: Table) -> Features:
    """The same, for a site whose map is wanted."""
    features = raw.double()
    training = features[FITTED].flatten(0, 1)
    centre = training.mean(0)
    deviation = training.std(0)
    # In half precision, 64 roundings would be a good part of the value itself.
    roundings = 64 if raw.element_size() > 2 else 1
    is_kept = deviation > roundings * torch.finfo(raw.dtype).eps * centre.abs()
    values = ((features - centre) / deviation)[..., is_kept]
    return Features((site,), values, centre[is_kept], deviation[is_kept], is_kept)


def predict(
    features: Table,
    target: Table,
    ridges: Sequence[float] = (_LEAST_RIDGE,),
    weights: Weights | None = None,
) -> Table:
    """Fit a ridge regression from standardised `features`, and predict the held-out targets.

    Of several ridges, it takes the best from one half of the fitted sequences to the other.
    """
    matrix, bias = _fit(features, target, ridges, weights)
    return features[HELD_OUT] @ matrix + bias


def predict_with_map(
    features: Features,
    target: Table,
    ridges: Sequence[float] = (_LEAST_RIDGE,),
    weights: Weights | None = None,
) -> tuple[Table, AffineMap]:
    """The same predictions, and the map that gives them from the raw activations."""
    matrix, bias = _fit(features.values, target, ridges, weights)
    return features.values[HELD_OUT] @ matrix + bias, features.raw_map(matrix, bias)


def _fit(
    features: Table, target: Table, ridges: Sequence[float], weights: Weights | None
) -> Coefficients:
    centre = _fitted_mean(target, weights)
    target = target - centre
    origin = features.new_zeros(features.shape[-1])
    if weights is not None:
        origin = _fitted_mean(features, weights)
        # With a mean weight of 1, a ridge is as strong as it is without weights.
        scale = (weights / weights[FITTED].mean()).sqrt()[..., None]
        features = (features - origin) * scale
        target = target * scale
    first, second = (
        (features[half].flatten(0, 1), target[half].flatten(0, 1)) for half in FITTED_HALVES
    )
    matrix = _weights(first, second, ridges)
    return matrix, centre - origin @ matrix


def _fitted_mean(table: Table, weights: Weights | None) -> Float[Tensor, " column"]:
    if weights is None:
        return table[FITTED].mean((0, 1))
    return torch.tensordot(weights[FITTED], table[FITTED], 2) / weights[FITTED].sum()


def fit_rows(first: Pairs, second: Pairs) -> Coefficients:
    """A ridge regression on any rows of features and targets, given as two halves."""
    origin, centre = (torch.cat(both).mean(0) for both in zip(first, second, strict=True))
    first, second = ((inputs - origin, target - centre) for inputs, target in (first, second))
    matrix = _weights(first, second, RIDGES)
    return matrix, centre - origin @ matrix


def _weights(first: Pairs, second: Pairs, ridges: Sequence[float]) -> ByTarget:
    gram, moment, rows = _moments(*first)
    other_gram, other_moment, other_rows = _moments(*second)

    def error(ridge: float) -> float:
        weights = _solved(gram, moment, ridge * rows)
        return float((weights * (other_gram @ weights - 2 * other_moment)).sum())

    ridge = ridges[0]
    if len(ridges) > 1:
        ridge = min(ridges, key=error)
    return _solved(gram + other_gram, moment + other_moment, ridge * (rows + other_rows))


def _moments(inputs: Rows, target: Float[Tensor, "row target"]) -> tuple[Gram, ByTarget, int]:
    return inputs.T @ inputs, inputs.T @ target, len(inputs)


def _solved(gram: Gram, moment: ByTarget, penalty: float) -> ByTarget:
    return torch.linalg.solve(gram + penalty * torch.eye(len(gram)), moment)


def squared_errors(decoded: Table, target: Table, weights: Weights | None = None) -> Squares:
    """Each held-out sequence's total squared error."""
    squares = (decoded - target[HELD_OUT]).square().sum(2)
    if weights is not None:
        squares = squares * weights[HELD_OUT]
    return squares.sum(1).numpy()


def r_squared(errors: Squares, target: Table, weights: Weights | None = None) -> Estimate:
    """The share of the held-out variance that predictions with these errors explain."""
    totals = squared_errors(_fitted_mean(target, weights), target, weights)
    return bootstrap(lambda error, total: 1 - error / total, errors, totals)
