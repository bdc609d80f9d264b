"""A model as a graph, and the hooks that change what travels along its edges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import TypeAlias, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from probes import models
from probes.causal.interventions import Replacement
from probes.core import OutOfScope, Tokens
from probes.models import (
    Channel,
    Decomposable,
    Hook,
    Part,
    PerHeadHook,
    Residual,
    Site,
    check_heads_apart,
)

_Table: TypeAlias = Float[Tensor, "receiver sender"]
"""How far each edge into one layer's queries, keys or values is cut."""


@dataclass(frozen=True, order=True)
class Edge:
    """What a head or an MLP writes, as a later head's queries, keys or values read it.

    Heads that share keys and values each have their own edges, as if those were repeated.
    """

    sender: Part
    receiver: Part
    channel: Channel

    def __str__(self) -> str:
        return f"{self.sender} -> {self.receiver} {self.channel}"


def nodes_of(model: Decomposable) -> list[Part]:
    """Heads and MLPs, in the order in which they run."""
    nodes = []
    for layer, heads in enumerate(model.heads_by_layer):
        nodes += [Part("head", layer, head) for head in range(heads)]
        if model.has_mlp:
            nodes.append(Part("mlp", layer))
    return nodes


def edges_among(nodes: Sequence[Part]) -> list[Edge]:
    """Every edge from one of the nodes to a head among them in a later layer."""
    return [
        Edge(sender, receiver, channel)
        for receiver in nodes
        for sender in nodes
        for channel in get_args(Channel)
        if receiver.kind == "head" and sender.layer < receiver.layer
    ]


def check_edges(model: Decomposable, tokens: Tokens) -> None:
    """Refuse a model in which an edge would not be the path that its name says."""
    models.check_residual_sum(model, tokens)
    models.check_attention_output(model, tokens)
    models.check_head_inputs(model, tokens)
    check_heads_apart(model, tokens)


def edge_hooks(
    model: Decomposable,
    tokens: Tokens,
    edges: Sequence[Edge],
    replacement: Replacement,
    cuts: Float[Tensor, " edge"] | None = None,
) -> list[Hook]:
    """Hooks under which each edge carries its sender's replacement, on sequences like `tokens`.

    With `cuts`, each edge moves only that fraction of the way there. Gradients with respect to
    them hold fixed what the senders write, which is exact where all the cuts are 0.
    """
    if not edges:
        return []
    check_edges(model, tokens)
    senders = sorted({edge.sender for edge in edges}, key=lambda part: (part.layer, part))
    patcher = _EdgePatcher(model, senders, replacement, _is_sum_of_heads(model, tokens))
    if cuts is None:
        cuts = torch.ones(len(edges))
    column = {sender: index for index, sender in enumerate(senders)}
    arriving = defaultdict(list)
    for index, edge in enumerate(edges):
        site = Site(edge.channel, edge.receiver.layer)
        arriving[site].append((index, edge.receiver.head, column[edge.sender]))
    hooks = [
        Hook(models.site_of(sender), partial(patcher.record_sender, index))
        for sender, index in column.items()
    ]
    for site, entries in arriving.items():
        indices, receivers, columns = torch.tensor(entries).T
        heads, rows = receivers.unique(return_inverse=True)
        earlier = [sender for sender in senders if sender.layer < site.layer]
        table = torch.zeros(len(heads), len(earlier)).index_put((rows, columns), cuts[indices])
        hooks.append(PerHeadHook(site, partial(patcher.patch, site, heads.tolist(), table)))
    for layer in {site.layer for site in arriving}:
        hooks.append(Hook(Site("resid_pre", layer), patcher.record_input))
    return hooks


def _is_sum_of_heads(model: Decomposable, tokens: Tokens) -> bool:
    def check() -> bool:
        try:
            models.check_head_sum(model, tokens)
        except OutOfScope:
            return False
        return True

    return model.cached("is sum of heads", check)


class _EdgePatcher:
    """Records what the senders write in the running pass, and changes what receivers read of it."""

    def __init__(
        self, model: Decomposable, senders: list[Part], replacement: Replacement, is_linear: bool
    ) -> None:
        self._model = model
        self._senders = senders
        self._replacement = replacement
        self._is_linear = is_linear
        self._real: dict[Site, Tensor] = {}
        self._deltas: dict[Part, Float[Tensor, "sequence position ..."]] = {}
        self._written = torch.empty(0)
        self._residual = torch.empty(0)

    def record_sender(self, index: int, activation: Tensor) -> None:
        sender = self._senders[index]
        activation = activation.detach()
        delta = self._replacement(sender, activation) - activation
        if not self._is_linear:
            self._real[models.site_of(sender)] = activation
            self._deltas[sender] = delta
            return
        if sender.head is not None:
            delta = self._model.head_output(sender.to_head(), delta)
        # One tensor serves all layers: a stack for each would take a deep model gigabytes.
        if self._written.shape[1:] != delta.shape:
            self._written = delta.new_empty(len(self._senders), *delta.shape)
        # Through `data`, or autograd would take this for a change to the rows that it has read.
        self._written.data[index] = delta

    def record_input(self, residual: Residual) -> None:
        self._residual = residual

    def patch(
        self,
        site: Site,
        heads: list[int],
        cuts: _Table,
        vectors: Float[Tensor, "sequence position head d_head"],
    ) -> None:
        """Work out how the stream changes for each of these heads, and move what they read."""
        residual = self._residual
        if self._is_linear:
            written = self._written[: cuts.shape[1]]
            changes = models.product(cuts.to(written), written.flatten(1))
            changes = changes.view(len(cuts), *written.shape[1:])
        else:
            changes = torch.stack([self._change_through_norms(row) for row in cuts.to(residual)])
        vectors[:, :, heads] += self._model.input_change(site, residual, changes, heads)

    def _change_through_norms(self, cuts: Float[Tensor, " sender"]) -> Residual:
        """A norm follows the sum of a layer's heads, so they are replaced together."""
        change = torch.zeros_like(self._residual)
        weighed = zip(self._senders, cuts, strict=False)
        for site, group in groupby(weighed, key=lambda each: models.site_of(each[0])):
            real = self._real[site]
            moved = real.clone()
            for sender, cut in group:
                own = slice(None) if sender.head is None else sender.head
                moved[:, :, own] += cut * self._deltas[sender][:, :, own]
            if site.kind == "z":
                real = self._model.attention_output(site.layer, real)
                moved = self._model.attention_output(site.layer, moved)
            change = change + moved - real
        return change
