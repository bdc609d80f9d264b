"""A model as a graph, and the hooks that change what travels along its edges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import get_args

import torch
from jaxtyping import Float
from torch import Tensor

from probes.causal.interventions import StandIn
from probes.core import OutOfScope, Tokens
from probes.models import (
    Channel,
    Hook,
    Inspectable,
    Part,
    Residual,
    Site,
    check_attention_output,
    check_head_inputs,
    check_head_sum,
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
    model: Inspectable,
    tokens: Tokens,
    edges: Sequence[Edge],
    stand_in: StandIn,
    cuts: Float[Tensor, " edge"] | None = None,
) -> list[Hook]:
    """Hooks under which each edge carries its sender's stand-in, on sequences like `tokens`.

    With `cuts`, each edge moves only that fraction of the way there.
    """
    if not edges:
        return []
    check_edges(model, tokens)
    senders = sorted({edge.sender for edge in edges}, key=lambda part: (part.layer, part))
    traffic = _Traffic(model, senders, stand_in, _is_sum_of_heads(model, tokens))
    cuts = torch.ones(len(edges)) if cuts is None else cuts
    column = {sender: index for index, sender in enumerate(senders)}
    arriving = defaultdict(list)
    for index, edge in enumerate(edges):
        site = Site(edge.channel, edge.receiver.layer)
        arriving[site].append((index, edge.receiver.head, column[edge.sender]))
    hooks = [Hook(site_of(part), partial(traffic.note_sender, part)) for part in senders]
    for layer in {site.layer for site in arriving}:
        hooks.append(Hook(Site("resid_pre", layer), partial(traffic.note_input, layer)))
    for site, entries in arriving.items():
        indices, receivers, columns = torch.tensor(entries).T
        heads, rows = receivers.unique(return_inverse=True)
        shape = len(heads), sum(sender.layer < site.layer for sender in senders)
        table = torch.zeros(shape).index_put((rows, columns), cuts[indices])
        hooks.append(Hook(site, partial(traffic.redirect, site, heads.tolist(), table)))
    return hooks


def _is_sum_of_heads(model: Inspectable, tokens: Tokens) -> bool:
    def check() -> bool:
        try:
            check_head_sum(model, tokens)
        except OutOfScope:
            return False
        return True

    return model.cached("is sum of heads", check)


class _Traffic:
    """What some senders write in the pass that is running, and what would replace it."""

    def __init__(
        self, model: Inspectable, senders: list[Part], stand_in: StandIn, is_linear: bool
    ) -> None:
        self._model, self._senders, self._stand_in = model, senders, stand_in
        self._is_linear = is_linear
        self._real: dict[Site, Tensor] = {}
        self._gaps: dict[Part, Float[Tensor, "sequence position ..."]] = {}
        self._fresh: set[Part] = set()
        self._buffer = torch.empty(0)

    def note_sender(self, sender: Part, activation: Tensor) -> None:
        self._real[site_of(sender)] = activation
        gap = self._stand_in(sender, activation) - activation
        if sender.head is not None and self._is_linear:
            gap = self._model.head_output(sender.layer, sender.head, gap)
        self._gaps[sender] = gap
        self._fresh.add(sender)

    def note_input(self, layer: int, residual: Residual) -> None:
        self._residual = residual
        if not self._is_linear:
            return
        gaps = [self._gaps[sender] for sender in self._senders if sender.layer < layer]
        if torch.is_grad_enabled():
            self._stacked = torch.stack(gaps)
            return
        # Stacking them all again at each layer would take a fifth of a large model's pass.
        if self._buffer.shape[1:] != residual.shape:
            self._buffer = residual.new_empty(len(self._senders), *residual.shape)
        for index, sender in enumerate(self._senders[: len(gaps)]):
            if sender in self._fresh:
                self._fresh.remove(sender)
                self._buffer[index] = gaps[index]
        self._stacked = self._buffer[: len(gaps)]

    def redirect(
        self,
        site: Site,
        heads: list[int],
        cuts: Float[Tensor, "receiver sender"],
        vectors: Float[Tensor, "sequence position head d_head"],
    ) -> None:
        if self._is_linear:
            changes = torch.tensordot(cuts.to(self._stacked), self._stacked, 1)
        else:
            changes = torch.stack([self._change_through_norms(row) for row in cuts.to(vectors)])
        vectors[:, :, heads] += self._model.input_change(site, self._residual, changes, heads)

    def _change_through_norms(self, cuts: Float[Tensor, " sender"]) -> Residual:
        """A norm follows the sum of a layer's heads, so they are replaced together."""
        change = torch.zeros_like(self._residual)
        weighed = zip(self._senders, cuts, strict=False)
        for site, group in groupby(weighed, key=lambda each: site_of(each[0])):
            real, moved = self._real[site], self._real[site].clone()
            for sender, cut in group:
                own = slice(None) if sender.head is None else sender.head
                moved[:, :, own] += cut * self._gaps[sender][:, :, own]
            if site.kind == "z":
                real, moved = (self._model.attention_output(site.layer, z) for z in (real, moved))
            change = change + moved - real
        return change
