"""Writing a transformer by hand, in terms of features instead of weights."""

from collections import defaultdict
from dataclasses import dataclass
from math import sqrt
from typing import Any, TypeAlias

import numpy as np
import torch
from jaxtyping import Bool, Float

from interp import models
from interp.support.limits import MAX_CONSTRUCTED_WIDTH, check_limit

Features: TypeAlias = Float[np.ndarray, "residual feature"]
"""Linear read-outs of the residual stream, one a column. Add, scale and stack them as matrices."""

Codes: TypeAlias = Float[np.ndarray, "state code"]

NEVER = -60.0
"""A score that leaves a key with no attention, even in float64."""


@dataclass(frozen=True)
class _Head:
    query: Features
    key: Features
    by_lag: Float[np.ndarray, " lag"]
    value: Features
    output: Features


@dataclass(frozen=True)
class _Neurons:
    inputs: Features
    outputs: Float[np.ndarray, "neuron residual"]


class Workbench:
    """Builds a transformer from heads and groups of neurons, each writing to its own dimensions.

    `token` is one-hot, unless `codes` gives each state another vector.
    """

    def __init__(self, states: int, length: int, codes: Codes | None = None) -> None:
        self._codes = np.eye(states) if codes is None else codes
        self.states = states
        self.length = length
        self.width = 0
        self._heads: dict[int, list[_Head]] = defaultdict(list)
        self._neurons: dict[int, list[_Neurons]] = defaultdict(list)
        self._signs: list[tuple[Features, Float[np.ndarray, " position"]]] = []
        self.token = self.allocate(self._codes.shape[1])
        self.one = self.allocate(1)
        self.first = self.flag(np.arange(length) == 0)

    def allocate(self, count: int) -> Features:
        """Reserve new dimensions of the residual stream."""
        self.width += count
        fix = "Lower the states or the order."
        check_limit(self.width, MAX_CONSTRUCTED_WIDTH, "The construction's width", fix)
        return np.eye(MAX_CONSTRUCTED_WIDTH, count, k=count - self.width)

    def flag(self, positions: Bool[np.ndarray, " position"]) -> Features:
        """1 at these positions, else 0. Stored as +1 or -1, so all embeddings have one norm."""
        sign = self.allocate(1)
        self._signs.append((sign, np.where(positions, 1.0, -1.0)))
        return (sign + self.one) / 2

    @property
    def embedding_norm(self) -> float:
        return sqrt(2 + len(self._signs))

    def at_lags(self, scores: dict[int, float]) -> Float[np.ndarray, " lag"]:
        """Scores by lag that leave a head only these lags."""
        return np.array([scores.get(lag, NEVER) for lag in range(self.length)])

    def head(
        self,
        layer: int,
        value: Features,
        *,
        query: Features | None = None,
        key: Features | None = None,
        by_lag: Float[np.ndarray, " lag"] | None = None,
    ) -> Features:
        """The average of `value` under the scores query . key + by_lag[lag]."""
        if query is None or key is None:
            query = key = self.one[:, :0]
        if by_lag is None:
            by_lag = np.zeros(self.length)
        output = self.allocate(value.shape[1])
        self._heads[layer].append(_Head(query, key, by_lag, value, output))
        return output

    def relu(
        self, layer: int, inputs: Features, mix: Float[np.ndarray, "neuron feature"] | None = None
    ) -> Features:
        """relu(inputs) @ mix, from the layer's MLP."""
        mix = np.eye(inputs.shape[1]) if mix is None else mix
        output = self.allocate(mix.shape[1])
        self._neurons[layer].append(_Neurons(inputs, mix @ output.T))
        return output

    def finish(self, logits: Features) -> Any:
        """Build the model, with these features as its logits."""
        layers = 1 + max([*self._heads, *self._neurons])
        heads = [self._heads[layer] for layer in range(layers)]
        groups = [self._neurons[layer] for layer in range(layers)]
        neurons = max(sum(len(each.outputs) for each in group) for group in groups)
        # The last dimension of each head pairs a constant query with the relative keys.
        sizes = [max(h.query.shape[1] + 1, h.value.shape[1]) for layer in heads for h in layer]
        model = models.build_model(
            self.states,
            self.length,
            layers=layers,
            heads=[len(layer) for layer in heads],
            width=self.width,
            head_width=max(sizes),
            mlp=neurons > 0,
            mlp_width=neurons or None,
            layer_norm=False,
            positions="absolute-and-relative-keys",
            dtype="float64",
            init_std=0,
        )
        _fill(model.W_E, self._codes @ self.token.T + self.one.T)
        _fill(model.W_pos, sum(np.outer(signs, slot) for slot, signs in self._signs))
        _fill(model.W_U, logits)
        for block, layer, group in zip(model.blocks, heads, groups, strict=True):
            for index, head in enumerate(layer):
                self._install(block.attn, index, head)
            if group:
                _fill(block.mlp.W_in, np.hstack([each.inputs for each in group]))
                _fill(block.mlp.W_out, np.vstack([each.outputs for each in group]))
        return model

    def _install(self, attention: Any, index: int, head: _Head) -> None:
        scale = float(attention.attn_scale)
        _fill(attention.W_Q[index], scale * head.query)
        _fill(attention.W_Q[index, :, -1:], scale * self.one)
        _fill(attention.W_K[index], head.key)
        _fill(attention.W_rel_K[:, index, -1:], head.by_lag[:, None])
        _fill(attention.W_V[index], head.value)
        _fill(attention.W_O[index], head.output.T)


def _fill(weight: Float[torch.Tensor, "row column"], values: Any) -> None:
    """Copy the top-left corner that the two matrices share. Features have spare rows, all zero."""
    rows, columns = np.minimum(weight.shape, values.shape)
    with torch.no_grad():
        weight[:rows, :columns] = torch.as_tensor(values[:rows, :columns])
