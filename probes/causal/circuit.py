"""Which heads and edges are enough for the model's behaviour?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
import torch

from probes import core
from probes.behaviour import StrategyResult, score_strategies
from probes.causal.edges import Edge, edges_among, nodes_of
from probes.causal.interventions import Ablator
from probes.causal.omissions import divergences_without
from probes.causal.pruning import CircuitSearch, allowed_divergence
from probes.causal.subgraphs import Subgraph, SubgraphRunner
from probes.core import Batch, Estimate, Head, InputError, Result
from probes.models import Model, Part, decomposable_for

_SEARCH_TOKENS = 2**13
_CURVE_TOKENS = 2**11
_FEWEST_SEARCHED = 8
_FEWEST_CANDIDATES = 6
_MOST_CANDIDATES = 400
# In weights times tokens: what one pass may cost, and what one pass for each candidate may.
_PASS_WORK = 2**33
_CANDIDATES_WORK = 2**38


@dataclass(frozen=True)
class CircuitSize:
    """KL(model || the first `size` nodes of the ranking), and the same for random nodes."""

    size: int
    faithfulness: Estimate
    random: Estimate


@dataclass(frozen=True)
class CircuitResult(Result):
    """A circuit and its faithfulness, in nats, on sequences that the search did not see.

    Attributes:
        heads: Those of the circuit.
        mlps: The layers whose MLPs are in it.
        edges: The inputs to its heads that must be kept.
        backups: For a head, the heads outside the circuit that could take its place.
        faithfulness: KL(model || circuit).
        tolerance: The most that this was allowed to be.
        empty: The same with every head and MLP cut.
        without: The same for the circuit less one member: each, if it is `minimal`, and otherwise
            its strongest heads and its strongest edges from a head to keys.
        increase: For those members, how much that exceeds the circuit's on the same sequences.
        strategy: The circuit's own.
        minimal: Whether every member was tried alone, and none could go.
        ranking: All the model's heads and MLPs: the circuit's first, and strongest first.
        sizes: Faithfulness as the ranking's nodes are added, with all the edges among them.
    """

    heads: tuple[Head, ...]
    mlps: tuple[int, ...]
    edges: tuple[Edge, ...]
    backups: Mapping[Head, tuple[Head, ...]]
    faithfulness: Estimate
    tolerance: float
    empty: Estimate
    without: Mapping[str, Estimate]
    increase: Mapping[str, Estimate]
    strategy: StrategyResult
    minimal: bool
    ranking: tuple[str, ...] = field(repr=False)
    sizes: tuple[CircuitSize, ...] = field(repr=False)

    @property
    def faithful(self) -> bool:
        """Whether the circuit is within its tolerance."""
        return self.faithfulness.value <= self.tolerance

    @property
    def cut_edges(self) -> int:
        """How many of the edges among its own heads and MLPs are cut."""
        nodes = [*map(Part.from_head, self.heads), *(Part("mlp", layer) for layer in self.mlps)]
        return len(edges_among(nodes)) - len(self.edges)

    def to_frame(self) -> pd.DataFrame:
        """One row for each member of `without`."""
        rows = [
            (name, *core.columns(kl).values(), *core.columns(self.increase[name]).values())
            for name, kl in self.without.items()
        ]
        names = ["member", *core.columns(None, "kl_without"), *core.columns(None, "increase")]
        return pd.DataFrame(rows, columns=names)

    def sizes_frame(self) -> pd.DataFrame:
        """Faithfulness by the circuit's size, as a table.

        Returns:
            One row for each size, with the last node that it `adds`.
        """
        last_node = (None, *self.ranking)
        return pd.DataFrame(
            {
                "size": each.size,
                "adds": last_node[each.size],
                **core.columns(each.faithfulness, "faithfulness"),
                **core.columns(each.random, "random"),
            }
            for each in self.sizes
        )


@core.probe
def circuit(
    model: Model,
    batch: Batch,
    *,
    tolerance: float = 0.2,
    candidates: int | None = None,
    seed: int = 0,
) -> CircuitResult:
    """Search for the heads, MLPs and Q/K/V edges that are enough for the model's behaviour.

    Whatever is outside the circuit is replaced by its mean; the embeddings, and the paths into
    MLPs and the logits, stay. Gradients rank the nodes and then the edges (Syed et al., 2023), and
    real ablation decides how many of the best stay. Those are then removed one at a time, cheapest
    first (Conmy et al., 2023). A smaller circuit of other members may exist.

    Args:
        model: A TransformerLens or transformers model whose residual stream is a sum.
        batch: Half is searched on, and half measures the result.
        tolerance: KL(model || circuit) may be this fraction of the empty circuit's, the null.
        candidates: The most nodes, or edges, to try one at a time, and the most sizes to measure.
            By default from 400 for a small model to 6 for one like GPT-2.
        seed: Seeds the screening and the random circuits.

    Returns:
        A `CircuitResult`: its `heads`, `mlps`, `edges` and `backups`, whether it is `faithful` and
        `minimal`, and its faithfulness at other `sizes`, beside that of random circuits.
    """
    if not 0 < tolerance < 1:
        raise InputError(f"tolerance is a fraction between 0 and 1, not {tolerance}.")
    if candidates is not None and candidates < 1:
        raise InputError(f"candidates must be at least 1, not {candidates}.")
    model = decomposable_for(model, batch)
    weights = max(model.layer_weight_count, 1)
    seen, unseen = batch.halves()
    ablator = Ablator(model, batch, nodes_of(model))
    intact = model.log_probs(batch.tokens)
    on_seen = SubgraphRunner(model, seen, intact[0::2], ablator)
    searched = _within(on_seen, _SEARCH_TOKENS, _FEWEST_SEARCHED)
    held_out = SubgraphRunner(model, unseen, intact[1::2], ablator)
    if candidates is None:
        affordable = _CANDIDATES_WORK // (weights * searched.batch.tokens.numel())
        candidates = min(max(affordable, _FEWEST_CANDIDATES), _MOST_CANDIDATES)
    search = CircuitSearch(searched, tolerance, candidates, seed)
    found = search.smallest()
    kept = found.kept
    ranking = sorted(found.nodes, key=lambda node: node not in kept.nodes)
    log_probs = held_out.log_probs(kept)
    divergence = core.mean_divergence(held_out.intact, log_probs)
    few = _within(held_out, _PASS_WORK)
    without = {str(each): kl for each, kl in divergences_without(few, kept, found.tested).items()}
    empty = held_out.divergence(Subgraph())
    curve = _within(held_out, _CURVE_TOKENS)
    return CircuitResult(
        heads=tuple(node.to_head() for node in kept.nodes if node.kind == "head"),
        mlps=tuple(node.layer for node in kept.nodes if node.kind == "mlp"),
        edges=kept.edges,
        backups=_backups(search, kept, held_out.nodes) if found.minimal else {},
        faithfulness=core.mean(divergence),
        tolerance=float(allowed_divergence(held_out, tolerance).mean()),
        empty=core.mean(empty),
        without={name: core.mean(kl) for name, kl in without.items()},
        increase={name: core.mean(kl - divergence[: len(kl)]) for name, kl in without.items()},
        strategy=score_strategies(unseen, log_probs),
        minimal=found.minimal,
        ranking=tuple(map(str, ranking)),
        sizes=_by_size(curve, ranking, len(kept.nodes), candidates, seed),
    )


def _within(
    runner: SubgraphRunner, tokens: int, fewest: int = core.FEWEST_BY_DEFAULT
) -> SubgraphRunner:
    """The same on the first sequences only: about this many tokens, or fewer for a large model."""
    affordable = _PASS_WORK // max(runner.model.layer_weight_count, 1)
    count = max(fewest, min(tokens, affordable) // runner.batch.length)
    return runner.first(count)


def _backups(
    search: CircuitSearch, kept: Subgraph, nodes: list[Part]
) -> dict[Head, tuple[Head, ...]]:
    # A backup may need an MLP that the head it replaces can do without.
    mlps = [node for node in nodes if node.kind == "mlp"]
    spare = [node for node in nodes if node.kind == "head" and node not in kept.nodes]
    backups = {}
    for old in core.counted("backups", [node for node in kept.nodes if node.kind == "head"]):
        nearby = [new for new in spare if new.layer == old.layer]
        able = [new for new in nearby if search.suffices(kept.swapping(old, new).adding(mlps))]
        if able:
            backups[old.to_head()] = tuple(map(Part.to_head, able))
    return backups


def _by_size(
    runner: SubgraphRunner, ranking: Sequence[Part], own_size: int, most_sizes: int, seed: int
) -> tuple[CircuitSize, ...]:
    count = len(ranking)
    sizes = set(range(count + 1))
    if count > most_sizes:
        sizes = {round(count * (index / most_sizes) ** 2) for index in range(most_sizes + 1)}
        sizes.add(own_size)
    # Each sequence has a random circuit of its own, so an interval covers the choice of those.
    noise = torch.rand(len(runner.batch), count, generator=torch.Generator().manual_seed(seed))
    random_ranks = noise.argsort(1)
    empty = core.mean(runner.divergence(Subgraph()))
    curve = [CircuitSize(0, empty, empty)]
    for size in core.counted("sizes", sorted(sizes - {0})):
        best = random = core.mean(runner.divergence_under(runner.gates_for(ranking[:size])))
        if size < count:
            random = core.mean(runner.divergence_under((random_ranks >= size).float()))
        curve.append(CircuitSize(size, best, random))
    return tuple(curve)
