"""The search for a small subgraph that still behaves as the model does."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from probes.causal.screening import ranked_edges, ranked_nodes
from probes.causal.subgraphs import Member, Subgraph, Trial
from probes.core import mean, working
from probes.models import Part

MIN_TOLERANCE = 1e-3

_SHORTLIST = 16
"""So few members cost little to try one at a time, so gradients never drop any of them."""

_COUNTS = 64
"""Screening chooses among this many sizes, which takes six passes."""

_SCREENING_SHARE = 0.5
"""Screening spends this much of the tolerance that is left. Later steps choose with the rest."""

PerSequence = Float[np.ndarray, " sequence"]


def allowance(empty: PerSequence, fraction: float) -> PerSequence:
    allowed = fraction * empty
    return allowed if allowed.mean() >= MIN_TOLERANCE else np.full(len(empty), MIN_TOLERANCE)


@dataclass(frozen=True)
class Found:
    """`tested` are the members that are worth cutting alone: all of them, if it is `minimal`."""

    kept: Subgraph
    ranking: list[Part]
    minimal: bool
    tested: Sequence[Member]


class Search:
    """Gradients only propose an order. Whatever is cut has been cut for real, and the rest held."""

    def __init__(self, trial: Trial, fraction: float, candidates: int, seed: int) -> None:
        self._trial, self._candidates, self._seed = trial, candidates, seed
        self._shortlist = min(_SHORTLIST, candidates)
        self._allowed = allowance(trial.divergence(Subgraph((), ())), fraction)

    def suffices(self, kept: Subgraph) -> bool:
        """Beyond sampling noise, so that it will hold on other sequences too."""
        return mean(self._trial.divergence(kept) - self._allowed).high <= 0

    def smallest(self) -> Found:
        """The fewest nodes first, and then the fewest edges among those."""
        whole = Subgraph.whole(self._trial.nodes)
        nodes = ranked_nodes(self._trial, self._seed)
        if self.suffices(empty := Subgraph((), ())):
            return Found(empty, nodes, True, ())
        kept = self._screened(whole, nodes, _SCREENING_SHARE)
        if tries_nodes := len(kept.nodes) <= self._candidates:
            kept = self._pruned(kept, lambda graph: graph.nodes)
        is_short = tries_nodes and len(kept.edges) <= self._shortlist
        edges = list(kept.edges) if is_short else ranked_edges(self._trial, kept, self._seed)
        screened = self._screened(kept, edges, _SCREENING_SHARE if tries_nodes else 1)
        if minimal := tries_nodes and len(screened.edges) <= self._candidates:
            kept = self._pruned(screened, lambda graph: graph.members)
        else:
            kept = self._screened(kept, edges, 1)
        ranking = sorted(nodes, key=lambda node: node not in kept.nodes)
        if minimal:
            return Found(kept, ranking, True, kept.members)
        heads = [node for node in nodes if node.kind == "head" and node in kept.nodes]
        strongest = edges[: len(kept.edges)]
        keys = [edge for edge in strongest if edge.channel == "k" and edge.sender.kind == "head"]
        tested: list[Member] = [*heads[: self._candidates], *keys[: self._candidates]]
        return Found(Subgraph(kept.nodes, tuple(strongest)), ranking, False, tested)

    def _cost(self, kept: Subgraph) -> float:
        return float(self._trial.divergence(kept).mean())

    def _screened(self, kept: Subgraph, ranked: Sequence[Member], share: float) -> Subgraph:
        """Less the weakest of `ranked`: as many as cost this share of the unused tolerance."""
        if len(ranked) <= self._shortlist:
            return kept
        limit = (1 - share) * self._cost(kept) + share * self._allowed.mean()

        def is_enough(count: int) -> bool:
            task.done += 1
            rest = kept.without(ranked[count:])
            return self._cost(rest) <= limit and self.suffices(rest)

        spaced = np.geomspace(self._shortlist, len(ranked), _COUNTS).round().astype(int)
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
                start, members = kept, candidates(kept)
                queue = [(-np.inf, index) for index in range(len(members))]
                while queue:
                    member = members[index := heapq.heappop(queue)[1]]
                    if member not in kept.members:
                        continue
                    smaller = kept.without([member])
                    price = self._cost(smaller) - self._cost(kept)
                    task.done += 1
                    if queue and price > queue[0][0]:
                        heapq.heappush(queue, (price, index))
                    elif self.suffices(smaller):
                        kept = smaller
                if kept == start:
                    return kept
