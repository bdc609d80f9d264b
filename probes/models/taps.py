"""Taps: the places in a module's forward pass at which an activation is read and edited."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from probes.core import OutOfScope
from probes.models import recurrences

Activation: TypeAlias = Float[Tensor, "sequence position width"]
Edit: TypeAlias = Callable[[Activation, int], Activation]
"""From some positions of a site, and the first of them, to the values that take their place."""
Positions: TypeAlias = Int[Tensor, " sequence"]
Vectors: TypeAlias = Float[Tensor, "sequence width"]


def replaced(positions: Positions, new: Vectors, values: Activation, start: int) -> Activation:
    """Given its first two arguments, an `Edit` that sets one position of each sequence."""
    is_set = positions[:, None] == torch.arange(start, start + values.shape[1])
    return torch.where(is_set[..., None].to(values.device), new[:, None].to(values), values)


@dataclass(frozen=True)
class Layout:
    """Where the sequences and the positions are in a tensor. All its other axes are the width.

    Attributes:
        position_axis: None if the tensor is of one position.
        positions: Those of that axis that are the tokens', as a convolution may pad it.
        merged: The shape of the first two axes, if they come flattened into one.
    """

    sequence_axis: int
    position_axis: int | None
    positions: tuple[int, int] | None = None
    merged: tuple[int, int] | None = None

    def view(self, tensor: Tensor) -> Float[Tensor, "sequence position *width"]:
        """The tensor with the sequences and the positions first. It shares its memory."""
        if self.merged:
            tensor = tensor.unflatten(0, self.merged)
        if self.position_axis is None:
            return tensor.movedim(self.sequence_axis, 0)[:, None]
        ordered = tensor.movedim((self.sequence_axis, self.position_axis), (0, 1))
        return ordered[:, slice(*self.positions)] if self.positions else ordered


@dataclass(frozen=True)
class TensorTap:
    """One of the tensors that a module returns or, if `is_input`, is given."""

    name: str
    module: nn.Module
    index: int
    layout: Layout
    is_input: bool = False


@dataclass(frozen=True)
class StateTap:
    """One of `recurrences.states_of(module)`. An edit to it is carried to the later positions."""

    name: str
    module: nn.Module
    state: str


Tap: TypeAlias = TensorTap | StateTap


@dataclass
class Recording:
    """What the taps see in one pass, before any edit. A tap may fire once for each position."""

    edits: Mapping[str, Edit]
    pieces: dict[str, list[Activation]] = field(default_factory=lambda: defaultdict(list))
    positions: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def visit(self, name: str, values: Activation) -> Activation:
        """Keep a copy, since the model may go on to write over these values."""
        start = self.positions[name]
        self.positions[name] += values.shape[1]
        self.pieces[name].append(values.detach().to("cpu", copy=True))
        return self.edits[name](values, start) if name in self.edits else values

    def whole(self, name: str, shape: Sequence[int]) -> Activation:
        """A site's activation. `OutOfScope` unless it came once for each of the ids in `shape`."""
        count, length = shape
        pieces = self.pieces[name]
        if self.positions[name] != length or any(len(each) != count for each in pieces):
            raise OutOfScope(
                f"In a pass over {count} sequences of {length} tokens, the site {name} did not "
                "give one value for each token."
            )
        return torch.cat(pieces, 1)


@contextmanager
def tapped(taps: Sequence[Tap], edits: Mapping[str, Edit] | None = None) -> Iterator[Recording]:
    """Hook the taps for one pass. Positions are the model's own, with any BOS token."""
    recording = Recording(edits or {})
    states: dict[nn.Module, dict[str, str]] = defaultdict(dict)
    with ExitStack() as hooks:
        for tap in taps:
            if isinstance(tap, StateTap):
                states[tap.module][tap.state] = tap.name
            elif tap.is_input:
                hook = partial(_at_tensor, tap, recording)
                hooks.enter_context(tap.module.register_forward_pre_hook(hook))
            else:
                hook = partial(_at_tensor, tap, recording)
                hooks.enter_context(tap.module.register_forward_hook(hook))
        for module, names in states.items():
            hook = partial(_at_states, names, recording)
            # First, so that the user's own hooks get the output that the model goes on with.
            handle = module.register_forward_hook(hook, prepend=True, with_kwargs=True)
            hooks.enter_context(handle)
        yield recording


def _at_tensor(tap: TensorTap, recording: Recording, module: nn.Module, *passed: Any) -> Any:
    """A hook is passed the arguments and then, unless it runs before the module, the output."""
    leaves, structure = tree_flatten(passed[-1])
    view = tap.layout.view(leaves[tap.index])
    values = recording.visit(tap.name, view.reshape(*view.shape[:2], -1))
    if tap.name not in recording.edits:
        return None
    leaves[tap.index] = leaves[tap.index].clone()
    tap.layout.view(leaves[tap.index]).copy_(values.view(view.shape))
    return tree_unflatten(leaves, structure)


def _at_states(
    names: Mapping[str, str],
    recording: Recording,
    module: nn.Module,
    args: Any,
    kwargs: dict[str, Any],
    output: Any,
) -> Any:
    def visit(state: str, values: recurrences.State) -> recurrences.State:
        if state not in names:
            return values
        return recording.visit(names[state], values[:, None])[:, 0]

    return recurrences.run_again(module, args, kwargs, visit)
