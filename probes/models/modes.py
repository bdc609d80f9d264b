"""Changing how a user's module runs for the length of a block, and putting it back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from inspect import Parameter, signature
from typing import Any

from torch import nn

from probes.core import InputError


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode for a block, by the model's own `eval`, which may switch more than flags."""
    was_training = {module: module.training for module in _modules_of(model)}
    if not any(was_training.values()):
        yield
        return
    can_switch = all(map(_train_takes_a_mode, was_training))
    if not can_switch and type(model).eval is not nn.Module.eval:
        raise InputError(
            f"The model ({type(model).__name__}) has its own eval(), and a train() that takes no "
            "mode, so it could not be put back as it was. Define train(self, mode=True), or call "
            ".eval() yourself and pass lambda tokens: model(tokens)."
        )
    try:
        is_switched = can_switch and _switch(model, training=False)
        if not is_switched:
            for module in was_training:
                module.training = False
        yield
    finally:
        # Parents come first, since switching one switches its children too.
        for module, training in was_training.items():
            if can_switch and module.training != training:
                _switch(module, training)
            module.training = training


@contextmanager
def with_forward(model: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Have calls of the model go to `forward` for a block."""
    own_forward = vars(model).get("forward")
    model.forward = forward
    try:
        yield
    finally:
        del model.forward
        if own_forward is not None:
            model.forward = own_forward


@contextmanager
def with_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give an attribute another value for a block."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _modules_of(model: nn.Module) -> list[nn.Module]:
    """A TransformerLens bridge switches the model that it wraps, but does not list it."""
    unlisted = [each for each in vars(model).values() if isinstance(each, nn.Module)]
    return [module for root in (model, *unlisted) for module in root.modules()]


def _train_takes_a_mode(module: nn.Module) -> bool:
    """Some classes use the name for their training loop, which must never be called."""
    if type(module).train is nn.Module.train:
        return True
    parameters = list(signature(module.train).parameters.values())
    if not parameters:
        return False
    first = parameters[0]
    is_flag = isinstance(first.default, bool) or first.annotation in (bool, "bool")
    return is_flag or first.name in ("mode", "training") or first.kind is Parameter.VAR_POSITIONAL


def _switch(module: nn.Module, training: bool) -> bool:
    """Set the mode, and say whether that worked: a module from `torch.export` has only one."""
    with suppress(NotImplementedError):
        if training:
            module.train(True)
        else:
            module.eval()
        return True
    return False
