"""The search for a small subgraph that still behaves as the model does."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from probes.causal.screening import ranked_edges, ranked_nodes
from probes.causal.subgraphs import Member, Subgraph, SubgraphRunner
from probes.core import mean, working
from probes.models import Part

MIN_TOLERANCE = 1e-3

_SHORTLIST = 16
"""So few members cost little to try one at a time, so gradients never drop any of them."""

_SCREENED_SIZES = 64
"""Screening chooses among this many sizes, which takes six passes."""

_SCREENING_SHARE = 0.5
"""Screening spends this much of the tolerance that is left. Later steps choose with the rest."""


@dataclass(frozen=True)
class FoundCircuit:
    """The subgraph that a search `kept`, and all the model's `nodes`, the most important first.

    `tested` are the members that are worth cutting alone: all of them, if it is `minimal`.
    """

    kept: Subgraph
    nodes: list[Part]
    minimal: bool
    tested: Sequence[Member]


def allowed_divergence(runner: SubgraphRunner, fraction: float) -> Float[np.ndarray, " sequence"]:
    """That fraction of the empty circuit's divergence, or `MIN_TOLERANCE` if that is more."""
    allowed = fraction * runner.divergence(Subgraph())
    if allowed.mean() >= MIN_TOLERANCE:
        return allowed
    return np.full(len(allowed), MIN_TOLERANCE)


class CircuitSearch:
    """Prunes a model's graph. Gradients only propose an order: every cut is tested for real."""

    def __init__(self, runner: SubgraphRunner, fraction: float, candidates: int, seed: int) -> None:
        self._runner = runner
        self._candidates = candidates
        self._seed = seed
        self._shortlist = min(_SHORTLIST, candidates)
        self._allowed = allowed_divergence(runner, fraction)

    def suffices(self, kept: Subgraph) -> bool:
        """Whether it is within tolerance beyond sampling noise, and so on other sequences too."""
        return mean(self._runner.divergence(kept) - self._allowed).high <= 0

    def smallest(self) -> FoundCircuit:
        """Find the fewest nodes that suffice, and then the fewest edges among those."""
        nodes = ranked_nodes(self._runner, self._seed)
        if self.suffices(Subgraph()):
            return FoundCircuit(Subgraph(), nodes, minimal=True, tested=())
        kept = self._screened(Subgraph().adding(self._runner.nodes), nodes, _SCREENING_SHARE)
        has_few_nodes = len(kept.nodes) <= self._candidates
        if has_few_nodes:
            kept = self._pruned(kept, lambda graph: graph.nodes)
        edges = list(kept.edges)
        if not has_few_nodes or len(edges) > self._shortlist:
            edges = ranked_edges(self._runner, kept, self._seed)
        if has_few_nodes:
            screened = self._screened(kept, edges, _SCREENING_SHARE)
            if len(screened.edges) <= self._candidates:
                kept = self._pruned(screened, lambda graph: graph.members)
                return FoundCircuit(kept, nodes, minimal=True, tested=kept.members)
        kept = self._screened(kept, edges, 1)
        strongest = tuple(edges[: len(kept.edges)])
        heads = [node for node in nodes if node.kind == "head" and node in kept.nodes]
        keys = [edge for edge in strongest if edge.channel == "k" and edge.sender.kind == "head"]
        tested: list[Member] = [*heads[: self._candidates], *keys[: self._candidates]]
        return FoundCircuit(Subgraph(kept.nodes, strongest), nodes, minimal=False, tested=tested)

    def _cost(self, kept: Subgraph) -> float:
        return float(self._runner.divergence(kept).mean())

    def _screened(self, kept: Subgraph, ranked: Sequence[Member], share: float) -> Subgraph:
        """Drop the weakest of `ranked`: as many as cost this share of the unused tolerance."""
        if len(ranked) <= self._shortlist:
            return kept
        limit = (1 - share) * self._cost(kept) + share * self._allowed.mean()

        def is_enough(count: int) -> bool:
            task.done += 1
            rest = kept.without(ranked[count:])
            return self._cost(rest) <= limit and self.suffices(rest)

        spaced = np.geomspace(self._shortlist, len(ranked), _SCREENED_SIZES).round().astype(int)
        counts = sorted(set(spaced.tolist()))
        with working("screening") as task:
            first = bisect_left(counts, True, hi=len(counts) - 1, key=is_enough)
        return kept.without(ranked[counts[first] :])

    def _pruned(
        self, kept: Subgraph, candidates: Callable[[Subgraph], Sequence[Member]]
    ) -> Subgraph:
        """Greedy removal. A member is priced again only if its old price puts it first in line."""
        with working("removals") as task:
            while True:
                start = kept
                members = candidates(kept)
                queue = [(-np.inf, index) for index in range(len(members))]
                while queue:
                    _, index = heapq.heappop(queue)
                    if members[index] not in kept.members:
                        continue
                    smaller = kept.without([members[index]])
                    price = self._cost(smaller) - self._cost(kept)
                    task.done += 1
                    if queue and price > queue[0][0]:
                        heapq.heappush(queue, (price, index))
                    elif self.suffices(smaller):
                        kept = smaller
                if kept == start:
                    return kept
