"""Losses and divergences of a model's predictions, one number a sequence."""

from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import entr
from torch import Tensor

from probes.core.batch import Batch, Law
from probes.core.messages import InputError
from probes.core.results import Estimate, PerSequence, bootstrap

MIN_LOSS_GAIN = 0.005
"""A loss gain under this many nats counts as none."""

ROUNDING = 1e-12
"""A variance or a divergence this small is none."""

Positions: TypeAlias = Literal["second-half", "all", "last"]
LogProbs: TypeAlias = Float[Tensor, "sequence position state"]
_ByState: TypeAlias = Float[np.ndarray, "sequence position state"]


def window(length: int, positions: Positions = "second-half") -> slice:
    """The positions that are scored in a sequence of this length."""
    starts = {"second-half": length // 2, "all": 0, "last": length - 1}
    if positions not in starts:
        raise InputError(f"positions must be one of {', '.join(starts)}, not {positions!r}.")
    return slice(starts[positions], length)


def divergence(law: Law, log_probs: LogProbs) -> Float[Tensor, "sequence position"]:
    """KL(law || model) at each position."""
    # `xlogy` is not vectorised.
    log_law = law.clamp(min=torch.finfo(law.dtype).tiny).log()
    return (law * (log_law - log_probs)).sum(-1).clamp(min=0)


def mean_divergence(
    law: Law, log_probs: LogProbs, positions: Positions = "second-half"
) -> Float[np.ndarray, " sequence"]:
    """Each sequence's mean KL(law || model) over the scored positions."""
    scored = window(law.shape[1], positions)
    return divergence(law[:, scored], log_probs[:, scored]).mean(1).numpy()


def targets(batch: Batch, positions: Positions = "second-half") -> tuple[slice, Law]:
    """The positions that have a target, and the targets.

    The true law gives the same expected loss as the sampled next token, with less noise. Without
    it the last position has no target.
    """
    scored = window(batch.length, positions)
    if batch.true_law is not None:
        return scored, batch.true_law[:, scored]
    start = min(scored.start, batch.length - 2)
    following = torch.nn.functional.one_hot(batch.tokens[:, start + 1 :], batch.states)
    return slice(start, batch.length - 1), following.double()


def losses(batch: Batch, log_probs: LogProbs, positions: Positions) -> Float[Tensor, "sequence _"]:
    """The cross-entropy at each scored position that has a target."""
    scored, target = targets(batch, positions)
    return -torch.where(target > 0, target * log_probs[:, scored], 0.0).sum(-1)


def mean_loss(
    batch: Batch, log_probs: LogProbs, positions: Positions = "second-half"
) -> Float[np.ndarray, " sequence"]:
    """Each sequence's mean cross-entropy over the scored positions."""
    return losses(batch, log_probs, positions).mean(1).numpy()


def bayes_loss(batch: Batch, positions: Positions = "second-half") -> PerSequence | None:
    """The Bayes floor: the loss of the best predictor there is, where that is known."""
    if batch.bayes_law is None:
        return None
    return mean_loss(batch, batch.bayes_law.log(), positions)


def explained_share(law: _ByState, log_probs: _ByState) -> Estimate | None:
    """1 - KL(law || model) / KL(law || best constant); None if the law is itself constant."""

    def share(distance: Any, frequencies: Any, entropy: Any) -> Any:
        return 1 - distance / np.maximum(entr(frequencies).sum(-1) - entropy, ROUNDING)

    frequencies = law.mean(1)
    entropy = entr(law).sum(-1).mean(1)
    if entr(frequencies.mean(0)).sum() - entropy.mean() < ROUNDING:
        return None
    distance = (-(law * log_probs).sum(-1).mean(1) - entropy).clip(min=0)
    return bootstrap(share, distance, frequencies, entropy)


class LossGain:
    """The best constant prediction's loss minus the model's, and the share that a change loses."""

    def __init__(self, batch: Batch, log_probs: LogProbs) -> None:
        self._batch = batch
        self._frequencies = targets(batch)[1].mean(1).numpy()
        self._loss = mean_loss(batch, log_probs)
        self.estimate = bootstrap(_gain, self._frequencies, self._loss)
        self.exists = self.estimate.value >= MIN_LOSS_GAIN and self.estimate.low > 0

    def share_lost(self, log_probs: LogProbs) -> Estimate:
        """The share of the gain that is lost if the model predicts `log_probs` instead."""

        def share(frequencies: Any, loss: Any, changed_loss: Any) -> Any:
            return (changed_loss - loss) / _gain(frequencies, loss)

        return bootstrap(share, self._frequencies, self._loss, mean_loss(self._batch, log_probs))


def _gain(frequencies: Float[np.ndarray, "n state"], loss: Float[np.ndarray, " n"]) -> np.ndarray:
    return entr(frequencies).sum(-1) - loss
