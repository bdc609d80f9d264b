"""Ranking every node or edge of a subgraph at once, by gradients.

This is edge attribution patching (Syed et al., 2023), with integrated gradients (Hanna et al.,
2024). A divergence from the model has no slope at the model itself, so one gradient would not do.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from probes.core import counted, divergence, window
from probes.mechanism.edges import Edge, edge_hooks
from probes.mechanism.subgraphs import Subgraph, Trial
from probes.models import Hook, Inspectable, Part

T = TypeVar("T")

Cuts = Float[Tensor, " member"]
"""How far each member has moved from its own value, at 0, to its mean, at 1."""

_POINTS = 4
"""Each takes its share of the sequences, so all of them together cost one pass."""

_KEPT_CELLS = 2**22
"""Tokens times width times layers, in a pass that keeps its activations for the gradient."""


def ranked_nodes(trial: Trial, kept: Subgraph) -> list[Part]:
    """The most important first."""
    places = torch.tensor([trial.nodes.index(node) for node in kept.nodes], dtype=torch.long)

    def hooks(model: Inspectable, cuts: Cuts) -> list[Hook]:
        return trial.node_hooks(trial.gates_for(kept.nodes).index_copy(1, places, cuts[None]))

    return _ranked(trial, kept.nodes, hooks)


def ranked_edges(trial: Trial, kept: Subgraph) -> list[Edge]:
    """The most important first. `kept` has all the edges among its nodes."""

    def hooks(model: Inspectable, cuts: Cuts) -> list[Hook]:
        edges = edge_hooks(model, trial.batch.tokens, kept.edges, trial.ablator.stand_in, cuts)
        return trial.node_hooks(trial.gates_for(kept.nodes)) + edges

    return _ranked(trial, kept.edges, hooks)


@torch.inference_mode(False)
def _ranked(
    trial: Trial, members: Sequence[T], hooks: Callable[[Inspectable, Cuts], list[Hook]]
) -> list[T]:
    if len(members) < 2:
        return list(members)
    model, _ = trial.model.differentiable()
    tokens, scored = trial.batch.tokens.clone(), window(trial.batch.length)
    size = max(1, _KEPT_CELLS // (tokens.shape[1] * model.width * len(model.layers)))
    points = min(_POINTS, len(tokens))
    shares = torch.arange(len(tokens)).tensor_split(points)
    passes = [(point, rows) for point, share in enumerate(shares) for rows in share.split(size)]
    scores = torch.zeros(len(members))
    for point, rows in counted("gradients", passes):
        cuts = torch.full((len(members),), (point + 0.5) / points, requires_grad=True)
        with torch.enable_grad(), model.threads():
            found = model.chunks(tokens[rows], hooks=hooks(model, cuts), with_gradients=True)
            log_probs = torch.cat([chunk.log_probs for chunk in found])
            kl = divergence(trial.intact[rows], log_probs)[:, scored].sum()
            # A user's hook may have cut the graph. The order is then poor, but still tested.
            if kl.requires_grad:
                scores += torch.autograd.grad(kl, cuts, materialize_grads=True)[0]
    order = scores.nan_to_num().abs().argsort(descending=True, stable=True)
    return [members[index] for index in order.tolist()]
