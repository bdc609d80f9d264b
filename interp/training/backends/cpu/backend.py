"""The CPU backend: each thread takes whole sequences, one at a time, through the routines."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import pairwise, product
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp import models
from interp.support.parallel import usable_cores
from interp.training.backends.cpu import updates
from interp.training.backends.cpu.program import Memory, Program, replay
from interp.training.backends.cpu.tape import Tape
from interp.training.backends.weights import FlatWeights, Packed, lag_bias, pack, rotary_tables
from interp.training.recipes import Training
from probes import InputError
from probes.core import Tokens

SHARDS = 8

_SHORTEST_DIVIDED = 512
_PARTS = 4
"""A batch of one long sequence is divided within its attention, into this many parts."""

_WEIGHTS_FOR_A_THREAD = 2**16
"""A share of the update that takes longer than waking a thread for it."""

T = TypeVar("T")
TokenIds = Int[np.ndarray, "sequence position"]


class CpuBackend:
    """Trains with the compiled routines, to the same bits on any number of threads.

    For that, the batch is always cut into the same shards, whose gradients are summed in order.
    """

    def __init__(self, weights: FlatWeights, length: int, batch: int | None) -> None:
        self._weights = weights
        self._model_spec = weights.model.model_spec
        self._length = length
        self._values = weights.values.numpy()
        self._gradient = weights.gradient.numpy()
        numbered, ones = _traced_packing(self._model_spec, length)
        shapes = {name: tuple(matrix.shape) for name, matrix in ones.items()}
        parts = _PARTS if batch == 1 and length >= _SHORTEST_DIVIDED else 1
        eps = weights.model.cfg.eps
        self._tape = tape = Tape(self._model_spec.architecture, length, shapes, eps, parts)
        self._origins = np.zeros(tape.weight_cells, np.uint32)
        self._factors = np.zeros(tape.weight_cells)
        for name, place in tape.weights.items():
            place.view(self._factors)[:] = ones[name].numpy()
            origins = numbered[name] / ones[name]
            place.view(self._origins)[:] = origins.nan_to_num().round().numpy()
        self._threads = min(usable_cores(), SHARDS)
        self._memories = [self._new_memory() for _ in range(min(self._threads, batch or SHARDS))]
        self._pool = ThreadPoolExecutor(max(1, self._threads - 1))
        self._deferred: list[Callable[[], None]] = []
        # A thread on its own takes the shards in order, and so can sum them as it goes.
        kept = SHARDS if len(self._memories) > 1 else 1
        self._by_shard = np.zeros((kept, tape.weight_cells), self._values.dtype)

    def compile(self) -> None:
        """Call every routine once, and change no weight, so that a failure shows at the start."""
        self.logits(torch.zeros(1, self._length, dtype=torch.long))
        updates.scatter(self._gradient.copy(), self._by_shard, self._origins, self._factors, 1.0)
        one = np.ones(1, self._values.dtype)
        updates.move(one, one, False)
        updates.adamw(one, one, one, one, one, 1, 0.0, (0.9, 0.9), 0.0, updates.mask(one, one))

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
        memory = self._memories[0]
        packed = memory[: self._tape.weight_cells]
        updates.gather(packed, self._values, self._origins, self._factors)
        rows = []
        for ids in self._checked(torch.nn.functional.pad(tokens, (0, 1))):
            self._run(memory, ids[None])
            rows.append(self._tape.logits.view(memory).copy())
        return torch.from_numpy(np.stack(rows))

    def backward(self, tokens: Tokens, dropout_seed: int = 0) -> float:
        """Set the weights' gradient to that of the next-token loss, and return the loss."""
        ids = self._checked(tokens)
        shards = min(SHARDS, len(ids))
        losses = [0.0] * shards
        queue = iter(range(shards))
        self._together([partial(self._work, each, ids, queue, losses) for each in self._memories])
        scale = 1 / (len(ids) * self._length)
        updates.scatter(
            self._gradient, self._by_shard[:shards], self._origins, self._factors, scale
        )
        return sum(losses) * scale

    def defer(self, sample: Callable[[], T]) -> Callable[[], T]:
        """The same function, called in advance by a thread that the next `backward` leaves idle."""
        started: list[Future[T]] = []
        if self._threads > 1:
            self._deferred = [lambda: started.append(self._pool.submit(sample))]
        return lambda: started[0].result() if started else sample()

    def _together(self, tasks: Sequence[Callable[[], object]]) -> None:
        helpers = [self._pool.submit(task) for task in tasks[1:]]
        if self._deferred:
            self._deferred.pop()()
        tasks[0]()
        for helper in helpers:
            helper.result()

    def _run(self, memory: Memory, ids: TokenIds) -> float:
        """Add the sequences' gradient to that in `memory`, and return their loss."""

        def take_from(programs: Iterator[Program], row: TokenIds) -> None:
            for program in programs:
                losses.append(replay(*program, memory, row))

        if len(self._tape.stages) == 1:
            return replay(*self._tape.stages[0][0], memory, ids)
        losses: list[float] = []
        for row, stage in product(ids[:, None], self._tape.stages):
            self._together([partial(take_from, iter(stage), row)] * min(self._threads, len(stage)))
        return sum(losses)

    def _work(
        self, memory: Memory, ids: TokenIds, queue: Iterator[int], losses: list[float]
    ) -> None:
        cells = self._tape.weight_cells
        updates.gather(memory[:cells], self._values, self._origins, self._factors)
        gradient = memory[cells : 2 * cells]
        gradient.fill(0)
        for shard in queue:
            rows = ids[len(ids) * shard // len(losses) : len(ids) * (shard + 1) // len(losses)]
            losses[shard] = self._run(memory, rows)
            place = min(shard, len(self._by_shard) - 1)
            updates.move(self._by_shard[place], gradient, place < shard)

    def update(self, training: Training, step: int, rate: float) -> None:
        """Clip the gradient, and make AdamW's update number `step`."""
        flat = self._weights
        norm = updates.mask(self._gradient[: flat.trained], flat.moves.numpy())
        shrink = min(1.0, training.clip / (norm + 1e-6)) if training.clip else 1.0
        settings = step, rate, training.betas, training.weight_decay, shrink
        vectors = self._values, self._gradient, *flat.moments.numpy(), flat.decays.numpy()
        threads = max(1, min(self._threads, flat.trained // _WEIGHTS_FOR_A_THREAD))
        ends = pairwise(flat.trained * index // threads for index in range(threads + 1))
        shares = ([vector[start:end] for vector in vectors] for start, end in ends)
        self._together([partial(updates.adamw, *share, *settings) for share in shares])

    def _checked(self, tokens: Tokens) -> TokenIds:
        """The tokens as ids that are safe for the routines, which do not check their indices."""
        ids = tokens.numpy()
        length = self._length
        states = self._model_spec.states
        if ids.shape[1] != length + 1 or not 0 <= ids.min() <= ids.max() < states:
            raise InputError(f"A training sequence is {length + 1} tokens from 0 to {states - 1}.")
        return np.ascontiguousarray(ids, np.int64)


@torch.no_grad()
def _traced_packing(model_spec: models.ModelSpec, length: int) -> tuple[Packed, Packed]:
    """Pack 0, 1, 2, ... and then all ones, to see each packed cell's weight and factor."""
    exact = model_spec.architecture.model_copy(update={"dtype": "float64"})
    twin = FlatWeights(models.build(model_spec.model_copy(update={"architecture": exact})))
    traces = []
    for values in (torch.arange(len(twin.values)), torch.ones(())):
        twin.values.copy_(values)
        traces.append({name: each.clone() for name, each in pack(twin.model, length).items()})
    return traces[0], traces[1]
