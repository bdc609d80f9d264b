"""From a description to a model, and back."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

import torch
from pydantic import Field
from torch import Tensor

from interp.models.architecture import ModelSpec
from interp.models.lens_spec import LensSpec
from probes import InputError

AnyModelSpec: TypeAlias = Annotated[ModelSpec | LensSpec, Field(discriminator="kind")]
Weights: TypeAlias = Mapping[str, Tensor]

_SMALL_MODEL = 2**25


def build_model(states: int, length: int, *, seed: int = 0, **options: Any) -> Any:
    """Build an untrained model, as a recipe would.

    Args:
        states: The size of its vocabulary.
        length: Its context.
        seed: Seeds its weights. The global generators are left alone.
        **options: Keys of a recipe's [model] table, such as `layers=1` or `positions="rotary"`.

    Returns:
        A `HookedTransformer`.
    """
    values = {"architecture": options, "states": states, "length": length}
    return build(ModelSpec.parse(values, "Model"), seed)


# Weights that were made under inference mode could not be trained or changed afterwards.
@torch.inference_mode(False)
def build(model_spec: AnyModelSpec, seed: int = 0) -> Any:
    """Build the model that a spec describes. `seed` draws the weights of one of our own."""
    if isinstance(model_spec, LensSpec):
        return model_spec.build()
    from interp.models.transformer import MarkovTransformer

    return MarkovTransformer(model_spec, seed)


def build_with(model_spec: AnyModelSpec, weights: Weights, what: str) -> Any:
    """Build a model with the given weights. `what` names their file in an error."""
    held = sum(weight.numel() for weight in weights.values())
    # A small file must not make a huge model be built, only to find that it does not fit.
    if model_spec.size > 4 * held + _SMALL_MODEL:
        raise InputError(
            f"{what} holds {held:,} weights, but its config declares about {model_spec.size:,}."
        )
    model = build(model_spec)
    set_weights(model, weights, what)
    return model


def model_spec_of(model: Any) -> AnyModelSpec:
    """The spec from which a `HookedTransformer`, ours or a user's, can be built again."""
    if isinstance(getattr(model, "model_spec", None), ModelSpec):
        return model.model_spec
    return LensSpec.of_config(model.cfg)


def weights_of(model: Any) -> dict[str, Tensor]:
    """Copies of the weights. Buffers are left out: the model spec rebuilds them."""
    return {
        name: weight.detach().to("cpu", copy=True).contiguous()
        for name, weight in model.named_parameters(remove_duplicate=False)
    }


def same_weights(one: Weights, other: Weights) -> bool:
    """Whether two sets of weights have the same names and values."""
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def set_weights(model: Any, weights: Weights, what: str) -> None:
    """Copy weights into a model, if their names and shapes fit. `what` names them in an error."""
    own = dict(model.named_parameters())
    problems = [f"{name} is missing" for name in own if name not in weights]
    problems += [f"{name} is left over" for name in weights if name not in own]
    problems += [
        f"{name} is {tuple(weights[name].shape)}, not {tuple(weight.shape)}"
        for name, weight in own.items()
        if name in weights and weights[name].shape != weight.shape
    ]
    if problems:
        raise InputError(f"{what} does not fit the model's config: {'; '.join(problems[:5])}.")
    with torch.no_grad():
        for name, weight in own.items():
            weight.copy_(weights[name])
