"""Running a subgraph less each of some members, from the layer where that first matters."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from probes.causal.edges import Edge
from probes.causal.subgraphs import Member, Subgraph, SubgraphRunner
from probes.core import counted, mean_divergence
from probes.models import Chunk, Hook, Residual, Site, site_of

_PASSES_TO_PREPARE = 2
"""Starting late takes one pass of the subgraph, and up to one of the intact model."""


def divergences_without(
    runner: SubgraphRunner, kept: Subgraph, members: Sequence[Member]
) -> dict[Member, Float[np.ndarray, " sequence"]]:
    """For each member, KL(model || the subgraph without it)."""
    model = runner.model
    passes_saved = sum(map(_layer_of, members)) / len(model.layers)
    if passes_saved <= _PASSES_TO_PREPARE or not model.can_resume:
        return {
            each: runner.divergence(kept.without([each])) for each in counted("members", members)
        }
    tokens = runner.batch.tokens
    sites = [*map(site_of, kept.nodes), *(Site("resid_pre", _layer_of(each)) for each in members)]
    chunks = list(model.chunks(tokens, sites, runner.hooks(kept)))
    ordered = sorted(members, key=_layer_of)
    interventions = (
        _resuming(_layer_of(each), runner.hooks(kept.without([each])), chunks)
        for each in counted("members", ordered)
    )
    found = dict(zip(ordered, model.log_probs_under_each(tokens, interventions), strict=True))
    return {each: mean_divergence(runner.intact, found[each]) for each in members}


def _layer_of(member: Member) -> int:
    return member.receiver.layer if isinstance(member, Edge) else member.layer


def _resuming(layer: int, hooks: Sequence[Hook], chunks: Sequence[Chunk]) -> list[Hook]:
    """The same hooks from this layer on. What comes before it is taken from the chunks."""
    start = Site("resid_pre", layer)
    waiting = iter(chunks)

    def restore(residual: Residual) -> None:
        seen = next(waiting).activations
        residual.copy_(seen[start])
        # The edges into later layers must still learn what the earlier nodes wrote.
        for hook in hooks:
            if hook.site.layer < layer and hook.site in seen:
                hook.edit(seen[hook.site])

    return [Hook(start, restore), *(hook for hook in hooks if hook.site.layer >= layer)]
