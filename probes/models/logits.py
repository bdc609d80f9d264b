"""Finding the logits in what a model returns, and refusing what only looks like them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from probes.core import InputError
from probes.models.interfaces import Logits

Ids: TypeAlias = Int[Tensor, "sequence model_position"]
ModelLogits: TypeAlias = Float[Tensor, "sequence model_position vocabulary"]

SINGLE_ROUNDING = 256 * torch.finfo(torch.float32).eps
_SUM_SLACK = 0.1
_LARGEST_EPSILON = 0.05


def as_logits(output: Any, ids: Ids, table_sizes: Callable[[], set[int]]) -> ModelLogits:
    """The logits in a model's output. `table_sizes` costs a pass, so only ambiguity calls it."""
    if isinstance(output, Mapping):
        found = output.get("logits")
    else:
        found = getattr(output, "logits", output)
    if isinstance(found, tuple | list):
        found = _from_tuple(found, ids, table_sizes)
    if not isinstance(found, Tensor | np.ndarray):
        raise InputError(
            f"The model returned a {type(output).__name__}. It must return logits, or an object "
            "with .logits."
        )
    logits = torch.as_tensor(found)
    if not _is_shaped_like_logits(logits, ids):
        raise InputError(
            f"For token ids of shape {list(ids.shape)} the model returned shape "
            f"{list(logits.shape)}. It must return a logit for every token at every position: "
            "[sequence, position, vocabulary]."
        )
    if not logits.is_floating_point():
        raise InputError(f"The model returned {logits.dtype}. Logits are floating-point numbers.")
    return logits


def _is_shaped_like_logits(value: Any, ids: Ids) -> bool:
    shape: Sequence[int] = getattr(value, "shape", ())
    return len(shape) == 3 and shape[:2] == ids.shape and shape[2] >= 2


def _from_tuple(values: Sequence[Any], ids: Ids, table_sizes: Callable[[], set[int]]) -> Any:
    """As in (logits, loss), (loss, logits), (logits, hidden states) or (hidden states, logits)."""
    candidates = [each for each in values if _is_shaped_like_logits(each, ids)]
    if len(candidates) < 2:
        return next(iter(candidates or values), None)
    widths = [each.shape[2] for each in candidates]
    fitting = [width for width in widths if width in table_sizes()]
    # A wider one may fit by chance: hidden states can be as wide as the states and a BOS token.
    if fitting == [min(widths)]:
        return candidates[widths.index(min(widths))]
    raise InputError(
        f"The model returned a tuple that is ambiguous: {len(widths)} of its tensors could be the "
        f'logits (of widths {widths}). Return the logits alone or under "logits", or pass a '
        "function that picks them, such as lambda tokens: model(tokens)[1] after model.eval()."
    )


def embedding_sizes(model: Callable[[Ids], Any], ids: Ids) -> set[int]:
    """The rows of each table that the model looks ids up in. The vocabulary is among them."""
    with _Lookups() as lookups:
        model(ids)
    return lookups.sizes


class _Lookups(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.sizes: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is nn.functional.embedding:
            self.sizes.add(len(args[1]))
        elif func is nn.functional.one_hot:
            self.sizes.add(result.shape[-1])
        elif func is Tensor.__getitem__ and isinstance(args[1], Tensor):
            self.sizes.add(len(args[0]))
        return result


def refuse_probabilities(output: ModelLogits) -> None:
    """Refuse probabilities in place of logits, even rounded, clamped or smoothed ones."""
    lowest = float(output.min())
    if lowest < -_LARGEST_EPSILON or float(output.max()) > 1 + _SUM_SLACK:
        return
    sums = output.float().sum(-1)
    epsilons = output.shape[-1] * min(max(lowest, 0), _LARGEST_EPSILON)
    if sums.min() >= 1 - _SUM_SLACK and sums.max() <= 1 + _SUM_SLACK + epsilons:
        raise InputError(
            "The model returns probabilities: at every position its outputs lie from 0 to 1, and "
            "sum to about 1. Return logits, or the logarithm of the probabilities."
        )


def finite_float64(logits: Float[Tensor, "... state"]) -> Float[Tensor, "... state"]:
    """The logits in float64 on the CPU, once they are known to be finite."""
    if not logits.isfinite().all():
        raise InputError(
            "The model's logits are not finite. Its activations overflow, or it gives a state "
            "no chance at all, which makes divergences infinite: clamp them."
        )
    return as_float64(logits)


def as_float64(values: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """The values in float64 on the CPU. They move first, since Apple's GPUs have no float64."""
    return values.cpu().double()


def same_logits(found: Logits, real: Logits, rounding: float = SINGLE_ROUNDING) -> bool:
    """Whether two sets of logits make the same predictions, but for rounding."""
    gap = (found.log_softmax(-1) - real.log_softmax(-1)).abs().max()
    return bool(gap <= rounding * real.abs().max().clamp(min=1))
