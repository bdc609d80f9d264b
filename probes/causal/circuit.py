"""Which heads and edges are enough for the model's behaviour?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
import torch

from probes.behaviour import StrategyResult, score_strategies
from probes.causal.edges import Edge, nodes_of
from probes.causal.interventions import Ablator
from probes.causal.pruning import Search, allowance
from probes.causal.subgraphs import Subgraph, Trial
from probes.core import (
    Batch,
    Estimate,
    Head,
    InputError,
    Result,
    columns,
    counted,
    mean,
    mean_divergence,
    probe,
)
from probes.models import Model, Part, inspectable_for

_SEARCH_TOKENS, _CURVE_TOKENS, _FEWEST_SEQUENCES = 2**13, 2**11, 8
# In weights times tokens: what one pass may cost, and what one pass for each candidate may.
_PASS_WORK, _CANDIDATES_WORK = 2**33, 2**38
_FEWEST_CANDIDATES, _MOST_CANDIDATES = 6, 400


@dataclass(frozen=True)
class CircuitSize:
    """KL(model || the first `size` nodes of the ranking), and the same for random nodes."""

    size: int
    faithfulness: Estimate
    random: Estimate


@dataclass(frozen=True)
class CircuitResult(Result):
    """All in nats, on sequences that the search did not see.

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
        return self.faithfulness.value <= self.tolerance

    def to_frame(self) -> pd.DataFrame:
        """One row for each member of `without`."""
        rows = [
            {
                "member": name,
                **columns(kl, "kl_without"),
                **columns(self.increase[name], "increase"),
            }
            for name, kl in self.without.items()
        ]
        names = ["member", *columns(None, "kl_without"), *columns(None, "increase")]
        return pd.DataFrame(rows, columns=names)

    def sizes_frame(self) -> pd.DataFrame:
        """Faithfulness by the circuit's size, as a table.

        Returns:
            One row for each size, with the last node that it `adds`.
        """
        return pd.DataFrame(
            {
                "size": each.size,
                "adds": self.ranking[each.size - 1] if each.size else None,
                **columns(each.faithfulness, "faithfulness"),
                **columns(each.random, "random"),
            }
            for each in self.sizes
        )


@probe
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
    model = inspectable_for(model, batch)
    nodes, weights = nodes_of(model), max(model.layer_weight_count, 1)
    seen, unseen = batch.halves()
    ablator, intact = Ablator(model, batch, nodes), model.log_probs(batch.tokens).exp()

    def trial_on(half: Batch, tokens: int = _PASS_WORK) -> Trial:
        count = max(_FEWEST_SEQUENCES, min(tokens, _PASS_WORK // weights) // batch.length)
        return Trial(model, half[:count], intact[int(half is unseen) :: 2][:count], ablator)

    searched = trial_on(seen, _SEARCH_TOKENS)
    if candidates is None:
        affordable = _CANDIDATES_WORK // (weights * searched.batch.tokens.numel())
        candidates = min(max(affordable, _FEWEST_CANDIDATES), _MOST_CANDIDATES)
    search = Search(searched, tolerance, candidates, seed)
    found = search.smallest()
    kept, held_out, few = found.kept, Trial(model, unseen, intact[1::2], ablator), trial_on(unseen)
    log_probs, empty = held_out.log_probs(kept), held_out.divergence(Subgraph((), ()))
    left, tested = mean_divergence(held_out.intact, log_probs), counted("members", found.tested)
    without = {str(each): few.divergence(kept.without([each])) for each in tested}
    return CircuitResult(
        heads=tuple(_place(node) for node in kept.nodes if node.kind == "head"),
        mlps=tuple(node.layer for node in kept.nodes if node.kind == "mlp"),
        edges=kept.edges,
        backups=_backups(search, kept, nodes) if found.minimal else {},
        faithfulness=mean(left),
        tolerance=float(allowance(empty, tolerance).mean()),
        empty=mean(empty),
        without={name: mean(kl) for name, kl in without.items()},
        increase={name: mean(kl - left[: len(kl)]) for name, kl in without.items()},
        strategy=score_strategies(unseen, log_probs),
        minimal=found.minimal,
        ranking=tuple(map(str, found.ranking)),
        sizes=_by_size(
            trial_on(unseen, _CURVE_TOKENS), found.ranking, len(kept.nodes), candidates, seed
        ),
    )


def _place(node: Part) -> Head:
    return Head(node.layer, node.head or 0)


def _backups(search: Search, kept: Subgraph, nodes: list[Part]) -> dict[Head, tuple[Head, ...]]:
    # A backup may need an MLP that the head it replaces can do without.
    mlps = [node for node in nodes if node.kind == "mlp"]
    spare = [node for node in nodes if node.kind == "head" and node not in kept.nodes]
    found = {
        _place(old): tuple(
            _place(new)
            for new in spare
            if new.layer == old.layer and search.suffices(kept.swapping(old, new).adding(mlps))
        )
        for old in counted("backups", [node for node in kept.nodes if node.kind == "head"])
    }
    return {head: others for head, others in found.items() if others}


def _by_size(
    trial: Trial, ranking: Sequence[Part], own: int, most: int, seed: int
) -> tuple[CircuitSize, ...]:
    """Each sequence has a random circuit of its own, so an interval covers the choice of those."""
    count = len(ranking)
    sizes = set(range(count + 1))
    if count > most:
        sizes = {own, *(round(count * (index / most) ** 2) for index in range(most + 1))}
    noise = torch.rand(len(trial.batch), count, generator=torch.Generator().manual_seed(seed))
    turns = noise.argsort(1)
    found = []
    for size in counted("sizes", sorted(sizes)):
        best = mean(trial.divergence_under(trial.gates_for(ranking[:size])))
        has_choice = 0 < size < count
        random = mean(trial.divergence_under((turns >= size).float())) if has_choice else best
        found.append(CircuitSize(size, best, random))
    return tuple(found)
