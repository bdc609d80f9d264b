"""A model as a graph, and the hooks that change what travels along its edges."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import get_args

import torch
from jaxtyping import Float
from torch import Tensor

from probes.core import OutOfScope, Tokens
from probes.mechanism.interventions import StandIn
from probes.models import (
    Channel,
    Hook,
    Inspectable,
    Part,
    Residual,
    Site,
    check_attention_output,
    check_head_inputs,
    check_residual_sum,
    site_of,
)


@dataclass(frozen=True, order=True)
class Edge:
    """What a head or an MLP writes, as a later head's queries, keys or values read it."""

    sender: Part
    receiver: Part
    channel: Channel

    def __str__(self) -> str:
        return f"{self.sender} -> {self.receiver} {self.channel}"


def nodes_of(model: Inspectable) -> list[Part]:
    """Heads and MLPs, in the order in which they run."""
    nodes = []
    for layer, heads in enumerate(model.heads_by_layer):
        nodes += [Part("head", layer, head) for head in range(heads)]
        nodes += [Part("mlp", layer)] if model.has_mlp else []
    return nodes


def edges_among(nodes: Sequence[Part]) -> list[Edge]:
    return [
        Edge(sender, receiver, channel)
        for receiver in nodes
        for sender in nodes
        for channel in get_args(Channel)
        if receiver.kind == "head" and sender.layer < receiver.layer
    ]


def check_edges(model: Inspectable, tokens: Tokens) -> None:
    """Refuse a model in which an edge would not be the path that its name says."""
    if any(model.key_value_head(layer, head) != head for layer, head in model.heads):
        raise OutOfScope("Edges are undefined for heads that share their keys and values.")
    check_residual_sum(model, tokens)
    check_attention_output(model, tokens)
    check_head_inputs(model, tokens)


def edge_hooks(
    model: Inspectable, tokens: Tokens, edges: Iterable[Edge], stand_in: StandIn
) -> list[Hook]:
    """Hooks under which each edge carries its sender's stand-in, on sequences like `tokens`."""
    senders: dict[Site, dict[int | None, list[Part]]] = defaultdict(lambda: defaultdict(list))
    for edge in edges:
        senders[Site(edge.channel, edge.receiver.layer)][edge.receiver.head].append(edge.sender)
    if not senders:
        return []
    check_edges(model, tokens)
    # Each sender's activation as it is and as it is replaced, and each receiving layer's input.
    real: dict[Site, Tensor] = {}
    replaced: dict[Part, Tensor] = {}

    def note(sender: Part, activation: Tensor) -> None:
        real[site_of(sender)], replaced[sender] = activation, stand_in(sender, activation)

    def change_from(site: Site, parts: list[Part]) -> Residual:
        """A layer's heads are replaced together, since a norm may follow their sum."""
        if site.kind == "mlp_out":
            return replaced[parts[0]] - real[site]
        z = real[site].clone()
        for part in parts:
            z[:, :, part.head] = replaced[part][:, :, part.head]
        return model.attention_output(site.layer, z) - model.attention_output(
            site.layer, real[site]
        )

    def redirect(site: Site, vectors: Float[Tensor, "sequence position head d_head"]) -> None:
        residual = real[Site("resid_pre", site.layer)]
        for head, parts in senders[site].items():
            groups = groupby(sorted(parts, key=site_of), key=site_of)
            changes = (change_from(origin, [*group]) for origin, group in groups)
            change = sum(changes, torch.zeros_like(residual))
            vectors[:, :, head] += model.input_change(site, residual, change)[:, :, head]

    sending = {part for by_head in senders.values() for parts in by_head.values() for part in parts}
    inputs = {Site("resid_pre", site.layer) for site in senders}
    return [
        *(Hook(site_of(part), partial(note, part)) for part in sending),
        *(Hook(site, partial(real.__setitem__, site)) for site in inputs),
        *(Hook(site, partial(redirect, site)) for site in senders),
    ]
