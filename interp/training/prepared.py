"""A model that the user prepared, as what a run can store and start from."""

from dataclasses import dataclass
from typing import Any

import torch

from interp import models
from interp.runs import check_rebuilds, storable
from probes import Adapter, Batch, InputError
from probes.core import iid_tokens
from probes.models import unwrapped


@dataclass(frozen=True)
class StartingModel:
    """A copy of a user's model. `frozen` names the weights whose gradient they switched off."""

    model_spec: models.AnyModelSpec
    weights: models.Weights
    frozen: tuple[str, ...]


def prepare(model: Any) -> StartingModel:
    """Check and copy a user's model. If training changed theirs, the same call could not resume."""
    if isinstance(model, StartingModel):
        return model
    if not isinstance(model, torch.nn.Module | Adapter):
        raise InputError(
            f"model= takes a model in memory, not a {type(model).__name__}. To train a run or a "
            "checkpoint further, use start_from=."
        )
    adapter = Adapter(model)
    if adapter.token_ids is not None or adapter.bos is not None:
        raise InputError("Training takes a model whose token ids are the states, with no Adapter.")
    network = unwrapped(adapter.model)
    model_spec, weights = storable(network)
    if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in weights.values()):
        raise InputError("Training needs float32 or float64 weights. Use model.to(torch.float32).")
    trial = iid_tokens(model_spec.states, 2, min(model_spec.length, 64), 0)
    check_rebuilds(adapter, model_spec, weights, Batch.from_tokens(trial, model_spec.states))
    return StartingModel(model_spec, weights, _switched_off(network, model_spec))


def _switched_off(network: Any, model_spec: models.AnyModelSpec) -> tuple[str, ...]:
    usual = {name: w.requires_grad for name, w in models.build(model_spec).named_parameters()}
    changed = [
        name for name, w in network.named_parameters() if w.requires_grad != usual.get(name, True)
    ]
    for name in changed:
        if not usual.get(name):
            raise InputError(
                f"A run cannot record the requires_grad of {name}. Leave it as it was built, and "
                "use training.freeze."
            )
    return tuple(changed)
