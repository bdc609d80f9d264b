"""A model's forward and backward pass on one sequence, written down as calls to the routines."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from interp.models import Architecture
from interp.training.backends.cpu.panels import block_size, workspace_shapes
from interp.training.backends.cpu.program import MAX_OPERANDS, Op, Program

_CACHE_LINE = 16

_KEPT_SCORES = 2**21
"""Up to this many in a model, scores stay in the cache, and are kept for the backward pass."""


class Place(NamedTuple):
    """Where a matrix is in a thread's memory."""

    offset: int = 0
    rows: int = 0
    columns: int = 0

    def view(self, memory: np.ndarray) -> np.ndarray:
        return memory[self.offset : self.offset + self.rows * self.columns].reshape(self[1:])


class _Value(NamedTuple):
    data: Place
    gradient: Place


class _Call(NamedTuple):
    """Neighbouring calls that have a `part` may run at once, if their parts differ."""

    op: Op
    operands: tuple[Place, ...]
    setting: float = 0
    part: int | None = None


class Tape:
    """The calls that take one sequence forward and backward, and the layout of their memory.

    Memory holds the packed weights, then their gradients, then one sequence's activations.
    Each forward call notes the call that reverses it. The residual stream has a single buffer,
    and a single gradient, to which every branch adds. `stages` run in turn, and the programs of
    one stage side by side. With one part there is a single program.
    """

    def __init__(
        self,
        shape: Architecture,
        length: int,
        weights: Mapping[str, tuple[int, ...]],
        eps: float,
        parts: int,
    ) -> None:
        self._parts = parts
        self._shape = shape
        self._length = length
        self._eps = eps
        self.size = 0
        self.weights = {name: self._take(*sizes) for name, sizes in weights.items()}
        self.weight_cells = self.size
        self._gradients = {name: self._take(*sizes) for name, sizes in weights.items()}
        self.angles: dict[int, tuple[Place, Place]] = {}
        self.lag_biases: dict[int, Place] = {}
        self._scratches: dict[tuple[str, int, int], Place] = {}
        self._calls: list[_Call] = []
        self._undo: list[_Call] = []
        self.logits = self._record()
        calls = self._calls + self._undo[::-1]
        self.stages = []
        for _, stage in groupby(calls, key=lambda call: call.part is None):
            by_part = groupby(stage, key=lambda call: call.part)
            self.stages.append([self._program(list(own)) for _, own in by_part])

    def _program(self, calls: list[_Call]) -> Program:
        padded = [[*each.operands, *[Place()] * MAX_OPERANDS][:MAX_OPERANDS] for each in calls]
        settings = [(each.setting, each.part or 0, self._parts) for each in calls]
        ops = [each.op for each in calls]
        return np.array(ops, np.int64), np.array(padded, np.int64), np.array(settings, np.float64)

    def _record(self) -> Place:
        self._stream = stream = self._new("stream", self._shape.width)
        table = self._weight("embed")
        positions = self._weight("positions")
        self._call(Op.EMBED, stream.data, table.data, positions.data)
        self._note(Op.EMBED_BACKWARD, table.gradient, positions.gradient, stream.gradient)
        for layer, heads in enumerate(self._shape.heads_by_layer):
            z = self._attend(layer, heads) if heads else self._new("z", 0)
            self._write(f"{layer}.mix", z)
            if self._shape.mlp:
                hidden = self._read(f"{layer}.ln2", f"{layer}.up")
                self._write(f"{layer}.down", self._activate(hidden))
        logits = self._read("ln_final", "unembed")
        self._call(Op.CROSS_ENTROPY, logits.gradient, logits.data)
        self._call(Op.CLEAR, stream.gradient)
        return logits.data

    def _call(self, op: Op, *operands: Place, setting: float = 0, part: int | None = None) -> None:
        self._calls.append(_Call(op, operands, setting, part))

    def _note(self, op: Op, *operands: Place, setting: float = 0, part: int | None = None) -> None:
        self._undo.append(_Call(op, operands, setting, part))

    def _take(self, rows: int, columns: int) -> Place:
        place = Place(self.size, rows, columns)
        self.size += -(-rows * columns // _CACHE_LINE) * _CACHE_LINE
        return place

    def _scratch(self, role: str, rows: int, columns: int) -> Place:
        """Space that every layer reuses for the same role, which keeps it in the cache."""
        if (role, rows, columns) not in self._scratches:
            self._scratches[role, rows, columns] = self._take(rows, columns)
        return self._scratches[role, rows, columns]

    def _new(self, role: str, width: int, rows: int | None = None) -> _Value:
        rows = rows or self._length
        return _Value(self._take(rows, width), self._scratch(role, rows, width))

    def _weight(self, name: str) -> _Value:
        """A weight that the model lacks has no rows."""
        return _Value(self.weights.get(name, Place()), self._gradients.get(name, Place()))

    def _linear(self, name: str, out: _Value, x: _Value, add: bool, add_back: bool) -> None:
        weight = self._weight(f"{name}.w")
        bias = self._weight(f"{name}.b")
        transposed = self._scratch("transposed", weight.data.columns, weight.data.rows)
        self._call(Op.LINEAR, out.data, x.data, weight.data, bias.data, setting=add)
        gradients = x.gradient, weight.gradient, bias.gradient, out.gradient
        self._note(
            Op.LINEAR_BACKWARD, *gradients, x.data, weight.data, transposed, setting=add_back
        )

    def _read(self, norm: str, linear: str, table: _Value | None = None) -> _Value:
        """A linear map of the normalised residual stream, or of a table's normalised rows."""
        stream = table or self._stream
        rows = stream.data.rows
        x = self._new("normalised", self._shape.width, rows)
        if self._shape.layer_norm:
            gain = self._weight(f"{norm}.w")
            bias = self._weight(f"{norm}.b")
            kept = self._take(*x.data[1:]), self._take(rows, 3)
            self._call(Op.NORM, x.data, *kept, stream.data, gain.data, bias.data, setting=self._eps)
            gradients = stream.gradient, gain.gradient, bias.gradient, x.gradient
            self._note(Op.NORM_BACKWARD, *gradients, *kept, gain.data)
        else:
            self._call(Op.COPY, x.data, stream.data)
            x = _Value(x.data, stream.gradient)
        out = self._new("read", self.weights[f"{linear}.w"].columns, rows)
        self._linear(linear, out, x, add=False, add_back=not self._shape.layer_norm)
        return out

    def _write(self, linear: str, x: _Value) -> None:
        self._linear(linear, self._stream, x, add=True, add_back=False)

    def _activate(self, x: _Value) -> _Value:
        if self._shape.activation == "relu":
            self._call(Op.RELU, x.data)
            self._note(Op.RELU_BACKWARD, x.gradient, x.data)
        else:
            slopes = self._take(*x.data[1:])
            self._call(Op.GELU, x.data, slopes)
            self._note(Op.SCALE, x.gradient, slopes)
        return x

    def _is_by_token(self, layer: int) -> bool:
        """Whether a layer's input is the token alone, of few enough states for `first_layer`."""
        shape, heads = self._shape, self._shape.heads_by_layer[0]
        if layer or not heads or shape.absolute or shape.positions == "rotary":
            return False
        return self.weights["embed"].rows <= min(shape.d_head(heads), self._length)

    def _attend(self, layer: int, heads: int) -> _Value:
        length = self._length
        d_head = self._shape.d_head(heads)
        table = self._weight("embed")
        states = table.data.rows
        by_token = self._is_by_token(layer)
        qkv = self._read(f"{layer}.ln1", f"{layer}.qkv", table if by_token else None)
        z = self._new("z", heads * d_head)
        if self._shape.positions == "rotary":
            self.angles[layer] = self._take(length, d_head), self._take(length, d_head)
            self._call(Op.ROTATE, qkv.data, *self.angles[layer], setting=1)
            self._note(Op.ROTATE, qkv.gradient, *self.angles[layer], setting=-1)
        rel_k = self._weight(f"{layer}.rel_K")
        rel_v = self._weight(f"{layer}.rel_V")
        if any(clamp.place[0] == layer for clamp in self._shape.clamps):
            self.lag_biases[layer] = self._take(heads, length)
        bias = self.lag_biases.get(layer, Place())
        workspace = workspace_shapes(length, d_head)
        columns = workspace[0][1]
        if by_token:
            forward, backward = Op.ATTEND_TOKENS, Op.ATTEND_TOKENS_BACKWARD
            kept = self._take(length, heads * states)
        else:
            forward, backward = Op.ATTEND, Op.ATTEND_BACKWARD
            scoring = self._shape.heads_by_layer[self._is_by_token(0) :]
            keeps = sum(scoring) * length * columns <= _KEPT_SCORES
            padded = length + -length % block_size(length, d_head)
            kept = self._take(heads * padded, columns) if keeps else Place()
        inputs = self._take(length, 2 * heads), qkv.data, rel_k.data, rel_v.data, bias, kept
        window = min(self._shape.window or length, length)
        gradients = qkv.gradient, rel_k.gradient, rel_v.gradient
        by_part: dict[int | None, tuple[Place, ...]] = {None: gradients}
        if self._parts > 1:
            # Every query adds to the keys' gradients, so each part has its own, summed later.
            by_part = dict(enumerate(self._summed_into(gradients)))
        for part, own in by_part.items():
            space = [self._scratch(f"attention {part} {i}", *at) for i, at in enumerate(workspace)]
            self._call(forward, z.data, *inputs, *space, setting=window, part=part)
            self._note(backward, *own, z.gradient, *inputs, *space, setting=window, part=part)
            if part is not None:
                for place in own:
                    self._note(Op.CLEAR, place, part=part)
        return z

    def _summed_into(self, gradients: tuple[Place, ...]) -> list[tuple[Place, ...]]:
        """Each part's copies. The first gradient is scratch, and the others are weights'."""
        owned = [
            tuple(
                self._scratch(f"{index} of {part}", *at[1:]) for index, at in enumerate(gradients)
            )
            for part in range(self._parts)
        ]
        for own in owned:
            for whole, share in zip(gradients, own, strict=True):
                self._note(Op.ADD, whole, share)
        self._note(Op.CLEAR, gradients[0])
        return owned
