"""Do the weights of a later head read what an earlier head writes?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes.causal.edges import Edge, edges_among
from probes.core import Estimate, Result, columns, iid_tokens, probe
from probes.models import (
    HeadMap,
    HeadWeights,
    Inspectable,
    Model,
    Part,
    Predictor,
    as_predictor,
    check_head_inputs,
    check_head_sum,
    check_residual_sum,
)

_ROTATIONS = 400
_CHECK_LENGTH = 8


@dataclass(frozen=True)
class Composition:
    """`baseline` is the median score, and its central 95%, after a random rotation between the two.

    Weights have no sampling error, so that range is the only interval. `score` is None if either
    head's weights are zero.
    """

    edge: Edge
    score: float | None
    baseline: Estimate | None

    @property
    def above_chance(self) -> bool:
        return (
            self.score is not None and self.baseline is not None and self.score > self.baseline.high
        )


@dataclass(frozen=True)
class CompositionResult(Result):
    """Index it by edge name, as in `result["head 0.0 -> head 1.0 k"]`."""

    edges: tuple[Composition, ...]

    def __getitem__(self, name: str) -> Composition:
        return {str(each.edge): each for each in self.edges}[name]

    def to_frame(self) -> pd.DataFrame:
        rows = [
            [str(each.edge), each.score, each.above_chance, *columns(each.baseline).values()]
            for each in self.edges
        ]
        return pd.DataFrame(
            rows, columns=["edge", "score", "above_chance", *columns(None, "baseline")]
        )


@probe
def composition(model: Model, *, seed: int = 0) -> CompositionResult:
    """Score, from the weights, whether a later head reads what an earlier head writes.

    The score is ||A B|| / (||A|| ||B||) in the Frobenius norm, where A is the sender's OV map and
    B the receiver's QK or OV map (Elhage et al., 2021), with layer norm's gain and centring folded
    in. Relative keys and values are left out. One edge in 40 is above the baseline by chance, and
    weights that could communicate need not: `patching` and `circuit` are the tests.

    Args:
        model: A TransformerLens or transformers model. Heads may share their keys and values.
        seed: Seeds the random rotations of the baseline.

    Returns:
        A `CompositionResult`, indexed by edge: `result["head 0.0 -> head 1.0 k"].above_chance`.
    """
    model = _checked(as_predictor(model))
    weights = {Part("head", *head): model.head_weights(*head) for head in model.heads}
    width, generator = model.width, torch.Generator().manual_seed(seed)
    rank = min(width, max((each.query.shape[1] for each in weights.values()), default=1))
    gaussian = torch.randn(_ROTATIONS, width, rank, generator=generator, dtype=torch.float64)
    overlaps = torch.linalg.qr(gaussian).Q[:, :rank].square()
    return CompositionResult(
        tuple(
            _score(edge, weights[edge.sender], weights[edge.receiver], overlaps)
            for edge in edges_among(list(weights))
        )
    )


def _checked(predictor: Predictor) -> Inspectable:
    """The score is about the weights, so the model must add up without any hooks that it has."""
    length = min(predictor.max_length or _CHECK_LENGTH, _CHECK_LENGTH)
    model = predictor.inspectable(length)
    tokens = iid_tokens(model.states, 2, length, 0)
    with model.without_hooks():
        model.check_runs(tokens)
        for check in (check_residual_sum, check_head_sum, check_head_inputs):
            check(model, tokens)
    return model


def _score(
    edge: Edge,
    sender: HeadWeights,
    receiver: HeadWeights,
    overlaps: Float[Tensor, "rotation rank rank"],
) -> Composition:
    writes = _condensed(sender.output_as_read, sender.value)
    query, key, value, output, _ = receiver
    reads = _condensed(*{"q": (query, key), "k": (key, query), "v": (value, output)}[edge.channel])
    size = float(writes.norm() * reads.norm())
    if size == 0:
        return Composition(edge, None, None)
    # Under a random rotation the score depends on the singular values alone.
    left, right = torch.linalg.svdvals(writes).square(), torch.linalg.svdvals(reads).square()
    random = (left @ overlaps[:, : len(left), : len(right)] @ right).sqrt() / size
    baseline = Estimate(*np.quantile(random.numpy(), [0.5, 0.025, 0.975]).tolist())
    return Composition(edge, float((writes.T @ reads).norm()) / size, baseline)


def _condensed(near: HeadMap, far: HeadMap) -> HeadMap:
    """near @ far.T, with its far side turned into fewer dimensions, which keeps every norm."""
    return near @ torch.linalg.qr(far).R.T
