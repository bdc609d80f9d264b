"""Running a model with some of its heads, MLPs and edges cut, wholly or in part."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.causal.edges import Edge, edge_hooks, edges_among, nodes_of
from probes.causal.interventions import Ablator
from probes.core import Batch, Law, LogProbs, mean_divergence
from probes.models import Hook, Inspectable, Part, check_edits_arrive, site_of

Member = Part | Edge
Gates = Float[Tensor, "#sequence node"]
"""0 leaves a node as it is, and 1 replaces it by its mean."""


@dataclass(frozen=True)
class Subgraph:
    nodes: tuple[Part, ...]
    edges: tuple[Edge, ...]

    @classmethod
    def whole(cls, nodes: Sequence[Part]) -> "Subgraph":
        return cls(tuple(nodes), tuple(edges_among(nodes)))

    @property
    def members(self) -> tuple[Member, ...]:
        return (*self.nodes, *self.edges)

    def without(self, members: Iterable[Member]) -> "Subgraph":
        gone = set(members)
        return Subgraph(
            tuple(node for node in self.nodes if node not in gone),
            tuple(
                edge for edge in self.edges if gone.isdisjoint((edge, edge.sender, edge.receiver))
            ),
        )

    def adding(self, nodes: list[Part]) -> "Subgraph":
        """With these nodes too, and all the edges of those that are new."""
        new = [node for node in nodes if node not in self.nodes]
        edges = (e for e in edges_among([*self.nodes, *new]) if {e.sender, e.receiver} & {*new})
        return Subgraph((*self.nodes, *new), (*self.edges, *edges))

    def swapping(self, old: Part, new: Part) -> "Subgraph":
        def swap(node: Part) -> Part:
            return new if node == old else node

        edges = (replace(e, sender=swap(e.sender), receiver=swap(e.receiver)) for e in self.edges)
        return Subgraph(tuple(map(swap, self.nodes)), tuple(edges))


class Trial:
    """Runs subgraphs on one batch, with all the rest replaced by its mean."""

    def __init__(self, model: Inspectable, batch: Batch, intact: Law, ablator: Ablator) -> None:
        self.model, self.batch, self.ablator = model, batch, ablator
        self.nodes = nodes_of(model)
        self.intact = intact
        self._known: dict[Subgraph, Float[np.ndarray, " sequence"]] = {}

    def gates_for(self, kept: Iterable[Part]) -> Gates:
        staying = set(kept)
        return torch.tensor([[float(node not in staying) for node in self.nodes]])

    def node_hooks(self, gates: Gates) -> list[Hook]:
        """With a row of gates for each sequence, they are good for one run over the batch."""
        hooks = []
        for site, group in groupby(enumerate(self.nodes), key=lambda each: site_of(each[1])):
            indices, parts = zip(*group, strict=True)
            own = gates[:, list(indices)]
            if own.requires_grad or own.any():
                check_edits_arrive(self.model, self.batch.tokens, site)
                hooks.append(self._gating(parts[0], own))
        return hooks

    def _gating(self, part: Part, gates: Gates) -> Hook:
        # One column for each head of the layer, or one for its MLP.
        shaped = gates[:, None, :] if part.head is None else gates[:, None, :, None]
        start = 0

        def move_to_mean(activation: Tensor) -> None:
            nonlocal start
            own = shaped if len(shaped) == 1 else shaped[start : start + len(activation)]
            start += len(activation)
            mean = self.ablator.stand_in(part, activation).clone()
            activation.copy_(torch.lerp(activation.clone(), mean, own.to(activation)))

        return Hook(site_of(part), move_to_mean)

    def log_probs(self, kept: Subgraph) -> LogProbs:
        tokens, staying = self.batch.tokens, set(kept.edges)
        edges = [edge for edge in edges_among(kept.nodes) if edge not in staying]
        hooks = self.node_hooks(self.gates_for(kept.nodes))
        hooks += edge_hooks(self.model, tokens, edges, self.ablator.stand_in)
        return self.model.log_probs(tokens, hooks)

    def divergence(self, kept: Subgraph) -> Float[np.ndarray, " sequence"]:
        """KL(model || subgraph)."""
        if kept not in self._known:
            self._known[kept] = mean_divergence(self.intact, self.log_probs(kept))
        return self._known[kept]

    def divergence_under(self, gates: Gates) -> Float[np.ndarray, " sequence"]:
        found = self.model.log_probs(self.batch.tokens, self.node_hooks(gates))
        return mean_divergence(self.intact, found)
