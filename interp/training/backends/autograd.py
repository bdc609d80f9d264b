"""The backend that differentiates the hooked model itself. It takes any option."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from torch.optim.adamw import adamw

from interp.training.backends.dropout import dropout_hooks
from interp.training.backends.weights import FlatWeights
from interp.training.recipes import Training
from probes.core import Tokens, one_thread

T = TypeVar("T")
Stream = Float[Tensor, "sequence position feature"]

_PRODUCTS_FOR_THREADS = 2**29
"""The multiplications in a forward pass from which torch's threads are worth their waiting."""


class AutogradBackend:
    """Gradients by torch's autograd, through the hooked model's own forward pass."""

    def __init__(self, weights: FlatWeights, dropout: float = 0.0) -> None:
        self._weights = weights
        self._model = weights.model
        self._dropout = dropout
        self._generator = torch.Generator(weights.values.device)

    def logits(self, tokens: Tokens) -> Stream:
        if not self._dropout:
            return self._model(tokens)
        hooks = dropout_hooks(self._model, self._dropout, self._generator)
        return self._model.run_with_hooks(tokens, fwd_hooks=hooks)

    def backward(self, tokens: Tokens, dropout_seed: int = 0) -> float:
        """Set the weights' gradient to that of the next-token loss, and return the loss."""
        self._generator.manual_seed(dropout_seed)
        self._weights.gradient.zero_()
        tokens = tokens.to(self._weights.values.device)
        with self._threads(tokens):
            logits = self.logits(tokens[:, :-1])
            loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
            loss.backward()
        return loss.item()

    def defer(self, sample: Callable[[], T]) -> Callable[[], T]:
        """This backend has no idle thread to sample on, so that waits until it is called for."""
        return sample

    def _threads(self, tokens: Tokens) -> AbstractContextManager[None]:
        cfg = self._model.cfg
        per_token = len(self._weights.values) + cfg.n_layers * cfg.d_model * tokens.shape[1]
        is_large = tokens.numel() * per_token >= _PRODUCTS_FOR_THREADS
        return nullcontext() if is_large else one_thread()

    @one_thread()
    def update(self, training: Training, step: int, rate: float) -> None:
        """Clip the gradient, and make AdamW's update number `step`."""
        flat = self._weights
        gradient = flat.gradient[: flat.trained].mul_(flat.moves)
        if training.weight_decay:
            flat.values[: flat.trained] *= 1 - rate * training.weight_decay * flat.decays
        if training.clip:
            gradient *= (training.clip / (gradient.norm() + 1e-6)).clamp(max=1)
        adamw(
            [flat.values[: flat.trained]],
            [gradient],
            [flat.moments[0]],
            [flat.moments[1]],
            [],
            [torch.tensor(step - 1.0, device=gradient.device)],
            fused=True,
            amsgrad=False,
            beta1=training.betas[0],
            beta2=training.betas[1],
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
