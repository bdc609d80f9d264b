"""The CPU backend: each thread takes whole sequences, one at a time, through the routines."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp import models
from interp.cores import usable_cores
from interp.training.backends.cpu import updates
from interp.training.backends.cpu.program import Memory, replay
from interp.training.backends.cpu.tape import Tape
from interp.training.backends.weights import FlatWeights, Packed, lag_bias, pack, rotary_tables
from interp.training.recipes import Training
from probes import InputError
from probes.core import Tokens

SHARDS = 8

TokenIds = Int[np.ndarray, "sequence position"]


class CpuBackend:
    """The batch is always cut into the same shards, and their gradients are summed in order.

    So the result is the same to the bit whatever the number of threads.
    """

    def __init__(self, weights: FlatWeights, length: int) -> None:
        self._weights, self._blueprint = weights, weights.model.blueprint
        self._length = length
        self._values, self._gradient = weights.values.numpy(), weights.gradient.numpy()
        numbered, ones = _traced_packing(self._blueprint, length)
        shapes = {name: tuple(matrix.shape) for name, matrix in ones.items()}
        self._tape = tape = Tape(
            self._blueprint.architecture, length, shapes, weights.model.cfg.eps
        )
        self._origins, self._factors = (
            np.zeros(tape.weight_cells, np.int64),
            np.zeros(tape.weight_cells),
        )
        for name, place in tape.weights.items():
            place.view(self._factors)[:] = ones[name].numpy()
            place.view(self._origins)[:] = (
                (numbered[name] / ones[name]).nan_to_num().round().numpy()
            )
        self._memories = [self._new_memory() for _ in range(min(usable_cores(), SHARDS))]
        self._pool = ThreadPoolExecutor(len(self._memories))
        self._by_shard = np.zeros((SHARDS, tape.weight_cells), self._values.dtype)

    def _new_memory(self) -> Memory:
        # torch, unlike numpy, starts a buffer on a cache line.
        memory = torch.zeros(self._tape.size, dtype=self._weights.values.dtype).numpy()
        for layer, places in self._tape.angles.items():
            for place, table in zip(places, rotary_tables(self._weights.model, layer), strict=True):
                place.view(memory)[:] = table[: self._length].numpy()
        for layer, place in self._tape.lag_biases.items():
            if (bias := lag_bias(self._weights.model, layer, self._length)) is not None:
                place.view(memory)[:] = bias.flip(1).numpy()
        return memory

    def logits(self, tokens: Tokens) -> Float[Tensor, "sequence position state"]:
        memory, rows = self._memories[0], []
        updates.gather(
            memory[: self._tape.weight_cells], self._values, self._origins, self._factors
        )
        for ids in self._checked(torch.nn.functional.pad(tokens, (0, 1))):
            replay(*self._tape.program, memory, ids[None])
            rows.append(self._tape.logits.view(memory).copy())
        return torch.from_numpy(np.stack(rows))

    def backward(self, tokens: Tokens, dropout_seed: int = 0) -> float:
        """Set the weights' gradient to that of the next-token loss, and return the loss."""
        ids, losses, queue = self._checked(tokens), [0.0] * SHARDS, iter(range(SHARDS))
        helpers = [
            self._pool.submit(self._work, each, ids, queue, losses) for each in self._memories[1:]
        ]
        self._work(self._memories[0], ids, queue, losses)
        for helper in helpers:
            helper.result()
        count = len(ids) * self._length
        updates.scatter(self._gradient, self._by_shard.sum(0) / count, self._origins, self._factors)
        return sum(losses) / count

    def _work(
        self, memory: Memory, ids: TokenIds, queue: Iterator[int], losses: list[float]
    ) -> None:
        cells = self._tape.weight_cells
        updates.gather(memory[:cells], self._values, self._origins, self._factors)
        for shard in queue:
            rows = ids[len(ids) * shard // SHARDS : len(ids) * (shard + 1) // SHARDS]
            memory[cells : 2 * cells] = 0
            losses[shard] = replay(*self._tape.program, memory, rows)
            self._by_shard[shard] = memory[cells : 2 * cells]

    def update(self, training: Training, step: int, rate: float) -> None:
        trained, moments = slice(self._weights.trained), self._weights.moments.numpy()
        gradient = self._gradient[trained]
        gradient *= self._weights.moves.numpy()
        decay = training.weight_decay, self._weights.decays.numpy()
        settings = step, rate, training.betas, *decay, training.clip
        updates.adamw(self._values[trained], gradient, moments, *settings)

    def _checked(self, tokens: Tokens) -> TokenIds:
        """The routines do not check their indices."""
        ids, length, states = tokens.numpy(), self._length, self._blueprint.states
        if ids.shape[1] != length + 1 or not 0 <= ids.min() <= ids.max() < states:
            raise InputError(f"A training sequence is {length + 1} tokens from 0 to {states - 1}.")
        return np.ascontiguousarray(ids, np.int64)


@torch.no_grad()
def _traced_packing(blueprint: models.Blueprint, length: int) -> tuple[Packed, Packed]:
    """Pack 0, 1, 2, ... and then all ones, to see each packed cell's weight and factor."""
    exact = blueprint.architecture.model_copy(update={"dtype": "float64"})
    twin = FlatWeights(models.build(blueprint.model_copy(update={"architecture": exact})))
    traces = []
    for values in (torch.arange(len(twin.values)), torch.ones(())):
        twin.values.copy_(values)
        traces.append({name: each.clone() for name, each in pack(twin.model, length).items()})
    return traces[0], traces[1]
