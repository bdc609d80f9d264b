"""Which heads and edges are enough for the model's behaviour?"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes.behaviour import StrategyResult, score_strategies
from probes.core import (
    MAX_EDGES,
    Batch,
    Estimate,
    InputError,
    LogProbs,
    OutOfScope,
    Result,
    columns,
    mean,
    mean_divergence,
    probe,
)
from probes.mechanism.edges import Edge, edge_hooks, edges_among, nodes_of
from probes.mechanism.interventions import Ablator
from probes.models import Inspectable, Model, Part, inspectable_for

MIN_TOLERANCE = 1e-3
_SEARCH_TOKENS = 2**13


@dataclass(frozen=True)
class CircuitResult(Result):
    """All in nats, on sequences that the search did not see.

    `faithfulness` is KL(model || circuit), and `empty` the same with every head and MLP cut.
    `without` gives it for the circuit less each member. `backups` names, for a head, the heads
    outside the circuit that could take its place.
    """

    heads: tuple[tuple[int, int], ...]
    mlps: tuple[int, ...]
    edges: tuple[Edge, ...]
    backups: Mapping[tuple[int, int], tuple[tuple[int, int], ...]]
    faithfulness: Estimate
    tolerance: float
    empty: Estimate
    without: Mapping[str, Estimate]
    strategy: StrategyResult

    @property
    def faithful(self) -> bool:
        return self.faithfulness.value <= self.tolerance

    def to_frame(self) -> pd.DataFrame:
        """One row for each member."""
        rows = [{"member": name, **columns(kl, "kl_without")} for name, kl in self.without.items()]
        return pd.DataFrame(rows, columns=["member", *columns(None, "kl_without")])


@dataclass(frozen=True)
class _Subgraph:
    nodes: tuple[Part, ...]
    edges: tuple[Edge, ...]

    @classmethod
    def whole(cls, nodes: list[Part]) -> "_Subgraph":
        return cls(tuple(nodes), tuple(edges_among(nodes)))

    @property
    def members(self) -> tuple[Part | Edge, ...]:
        return (*self.nodes, *self.edges)

    def without(self, member: Part | Edge) -> "_Subgraph":
        return _Subgraph(
            tuple(node for node in self.nodes if node != member),
            tuple(edge for edge in self.edges if member not in (edge, edge.sender, edge.receiver)),
        )

    def adding(self, nodes: list[Part]) -> "_Subgraph":
        """With these nodes too, and all the edges of those that are new."""
        new = [node for node in nodes if node not in self.nodes]
        edges = (e for e in edges_among([*self.nodes, *new]) if {e.sender, e.receiver} & {*new})
        return _Subgraph((*self.nodes, *new), (*self.edges, *edges))

    def swapping(self, old: Part, new: Part) -> "_Subgraph":
        def swap(node: Part) -> Part:
            return new if node == old else node

        edges = (replace(e, sender=swap(e.sender), receiver=swap(e.receiver)) for e in self.edges)
        return _Subgraph(tuple(map(swap, self.nodes)), tuple(edges))


class _Trial:
    """Runs subgraphs on one batch, with all the rest replaced by its mean."""

    def __init__(self, model: Inspectable, batch: Batch, ablator: Ablator, fraction: float) -> None:
        self._model, self._batch, self._ablator = model, batch, ablator
        self._intact = model.log_probs(batch.tokens).exp()
        self._known: dict[_Subgraph, Float[np.ndarray, " sequence"]] = {}
        self.empty = self.divergence(_Subgraph((), ()))
        self._allowed = fraction * self.empty
        if self._allowed.mean() < MIN_TOLERANCE:
            self._allowed = np.full(len(batch), MIN_TOLERANCE)
        self.tolerance = float(self._allowed.mean())

    def log_probs(self, kept: _Subgraph) -> LogProbs:
        nodes = [node for node in nodes_of(self._model) if node not in kept.nodes]
        edges = [edge for edge in edges_among(kept.nodes) if edge not in kept.edges]
        tokens, stand_in = self._batch.tokens, self._ablator.stand_in
        hooks = self._ablator.hooks(nodes) + edge_hooks(self._model, tokens, edges, stand_in)
        return self._model.log_probs(tokens, hooks)

    def divergence(self, kept: _Subgraph) -> Float[np.ndarray, " sequence"]:
        if kept not in self._known:
            self._known[kept] = mean_divergence(self._intact, self.log_probs(kept))
        return self._known[kept]

    def cost(self, kept: _Subgraph) -> float:
        return float(self.divergence(kept).mean())

    def suffices(self, kept: _Subgraph) -> bool:
        """Beyond sampling noise, so that it will hold on other sequences too."""
        return mean(self.divergence(kept) - self._allowed).high <= 0


@probe
def circuit(model: Model, batch: Batch, *, tolerance: float = 0.2) -> CircuitResult:
    """Search for the heads, MLPs and Q/K/V edges that are enough for the model's behaviour.

    Whatever is outside the circuit is replaced by its mean; the embeddings, and the paths into
    MLPs and the logits, stay. Nodes, and then edges, are removed one at a time, cheapest first.
    Each removal is tried on what is left, so one of two redundant heads stays. No single member of
    the result can go, though a smaller circuit of other members may exist. After Conmy et al.
    (2023).

    Args:
        model: A TransformerLens or transformers model whose residual stream is a sum.
        batch: Half is searched on, and half measures the result.
        tolerance: KL(model || circuit) may be this fraction of the empty circuit's, the null.

    Returns:
        A `CircuitResult`: its `heads`, `mlps`, `edges` and `backups`, and whether it is `faithful`.
    """
    if not 0 < tolerance < 1:
        raise InputError(f"tolerance is a fraction between 0 and 1, not {tolerance}.")
    model = inspectable_for(model, batch)
    nodes, (seen, unseen) = nodes_of(model), batch.halves()
    ablator = Ablator(model, batch, nodes)
    search = _Trial(model, seen[: max(8, _SEARCH_TOKENS // batch.length)], ablator, tolerance)
    kept = _smallest(search, nodes)
    held_out = _Trial(model, unseen, ablator, tolerance)
    heads = {node: (node.layer, node.head) for node in nodes if node.head is not None}
    # A backup may need an MLP that the head it replaces can do without.
    mlps = [node for node in nodes if node.kind == "mlp"]
    backups = {
        heads[old]: tuple(
            heads[new]
            for new in heads
            if new.layer == old.layer
            and new not in kept.nodes
            and search.suffices(kept.swapping(old, new).adding(mlps))
        )
        for old in heads
        if old in kept.nodes
    }
    return CircuitResult(
        heads=tuple(backups),
        mlps=tuple(node.layer for node in kept.nodes if node.kind == "mlp"),
        edges=kept.edges,
        backups={head: others for head, others in backups.items() if others},
        faithfulness=mean(held_out.divergence(kept)),
        tolerance=held_out.tolerance,
        empty=mean(held_out.empty),
        without={str(each): mean(held_out.divergence(kept.without(each))) for each in kept.members},
        strategy=score_strategies(unseen, held_out.log_probs(kept)),
    )


def _smallest(search: _Trial, nodes: list[Part]) -> _Subgraph:
    """The fewest nodes first, and then the fewest edges among those."""
    if search.suffices(_Subgraph((), ())):
        return _Subgraph((), ())
    kept = _prune(search, _Subgraph.whole(nodes), lambda graph: graph.nodes)
    if len(kept.edges) > MAX_EDGES:
        raise OutOfScope(
            f"The heads that matter have {len(kept.edges)} edges; the limit for a circuit search "
            f"is {MAX_EDGES}."
        )
    return _prune(search, kept, lambda graph: graph.members)


def _prune(
    search: _Trial, kept: _Subgraph, candidates: Callable[[_Subgraph], Sequence[Part | Edge]]
) -> _Subgraph:
    """Greedy removal. A member is priced again only when its old price puts it first in line."""
    while True:
        start, members = kept, candidates(kept)
        queue = [(-np.inf, index) for index in range(len(members))]
        while queue:
            member = members[index := heapq.heappop(queue)[1]]
            if member not in kept.members:
                continue
            smaller = kept.without(member)
            price = search.cost(smaller) - search.cost(kept)
            if queue and price > queue[0][0]:
                heapq.heappush(queue, (price, index))
            elif search.suffices(smaller):
                kept = smaller
        if kept == start:
            return kept
