"""Running a model with some of its heads, MLPs and edges cut, wholly or in part."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.causal.edges import Edge, edge_hooks, edges_among, nodes_of
from probes.causal.interventions import Ablator
from probes.core import Batch, LogProbs, mean_divergence
from probes.models import Decomposable, Hook, Part, check_edits_arrive, site_of

Member = Part | Edge
Gates = Float[Tensor, "#sequence node"]
"""0 leaves a node as it is, and 1 replaces it by its mean."""


@dataclass(frozen=True)
class Subgraph:
    """Some of a model's heads and MLPs, and some of the edges among them."""

    nodes: tuple[Part, ...] = ()
    edges: tuple[Edge, ...] = ()

    @property
    def members(self) -> tuple[Member, ...]:
        return (*self.nodes, *self.edges)

    def without(self, members: Iterable[Member]) -> "Subgraph":
        """Without these members, or the edges of those that are nodes."""
        gone = set(members)
        nodes = (node for node in self.nodes if node not in gone)
        edges = (e for e in self.edges if gone.isdisjoint((e, e.sender, e.receiver)))
        return Subgraph(tuple(nodes), tuple(edges))

    def adding(self, nodes: list[Part]) -> "Subgraph":
        """With these nodes too, and all the edges of those that are new."""
        new = [node for node in nodes if node not in self.nodes]
        every = (*self.nodes, *new)
        old = set(self.nodes)
        edges = (e for e in edges_among(every) if not old.issuperset((e.sender, e.receiver)))
        return Subgraph(every, (*self.edges, *edges))

    def swapping(self, old: Part, new: Part) -> "Subgraph":
        """With `new` in the place of `old`, on its edges too."""

        def swap(node: Part) -> Part:
            return new if node == old else node

        edges = (replace(e, sender=swap(e.sender), receiver=swap(e.receiver)) for e in self.edges)
        return Subgraph(tuple(map(swap, self.nodes)), tuple(edges))


class SubgraphRunner:
    """Runs subgraphs on one batch, with all the rest replaced by its mean."""

    def __init__(
        self, model: Decomposable, batch: Batch, intact: LogProbs, ablator: Ablator
    ) -> None:
        model.remember(batch.tokens, intact)
        self.model = model
        self.batch = batch
        self.intact = intact.exp()
        self.ablator = ablator
        self.nodes = nodes_of(model)
        self._known: dict[Subgraph, Float[np.ndarray, " sequence"]] = {}

    def first(self, count: int) -> "SubgraphRunner":
        """The same on the first sequences, with all that is known of them."""
        intact = self.model.log_probs(self.batch.tokens)
        runner = SubgraphRunner(self.model, self.batch[:count], intact[:count], self.ablator)
        runner._known = {kept: each[:count] for kept, each in self._known.items()}
        return runner

    def gates_for(self, kept: Iterable[Part]) -> Gates:
        """The gates that cut every node but these."""
        staying = set(kept)
        return torch.tensor([[float(node not in staying) for node in self.nodes]])

    def node_hooks(self, gates: Gates) -> list[Hook]:
        """Hooks that apply the gates. With a row for each sequence, they last for one pass."""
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
        shaped = gates[:, None, :]
        if part.head is not None:
            shaped = shaped[..., None]
        start = 0

        def move_to_mean(activation: Tensor) -> None:
            nonlocal start
            own = shaped
            if len(shaped) > 1:
                own = shaped[start : start + len(activation)]
            start += len(activation)
            mean = self.ablator.replacement(part, activation).clone()
            activation.copy_(torch.lerp(activation.clone(), mean, own.to(activation)))

        return Hook(site_of(part), move_to_mean, overwritten=(gates == 1).all(1))

    def hooks(self, kept: Subgraph) -> list[Hook]:
        """Hooks that cut everything outside the subgraph."""
        staying = set(kept.edges)
        cut = [edge for edge in edges_among(kept.nodes) if edge not in staying]
        hooks = self.node_hooks(self.gates_for(kept.nodes))
        return hooks + edge_hooks(self.model, self.batch.tokens, cut, self.ablator.replacement)

    def log_probs(self, kept: Subgraph) -> LogProbs:
        """The predictions with everything outside the subgraph cut."""
        return self.model.log_probs(self.batch.tokens, self.hooks(kept))

    def divergence(self, kept: Subgraph) -> Float[np.ndarray, " sequence"]:
        """KL(model || subgraph)."""
        if kept not in self._known:
            self._known[kept] = mean_divergence(self.intact, self.log_probs(kept))
        return self._known[kept]

    def divergence_under(self, gates: Gates) -> Float[np.ndarray, " sequence"]:
        """KL(model || the model with its nodes gated)."""
        gated = self.model.log_probs(self.batch.tokens, self.node_hooks(gates))
        return mean_divergence(self.intact, gated)
