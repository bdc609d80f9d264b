"""Checking, by running it, that a tap gives a hidden state of the model."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor, nn

from probes.core import (
    MAX_BELIEF_FEATURES,
    InputError,
    OutOfScope,
    Tokens,
    iid_tokens,
    summarise_error,
)
from probes.models.logits import SINGLE_ROUNDING, Ids, ModelLogits, as_float64, same_logits
from probes.models.taps import Activation, Tap, tapped

_INTACT = 0
_EDITED = 1
_FIRST_CHANGED = 2
_SAME_DIRECTION = 0.9999


class AreLogits(OutOfScope):
    """The tap gives the model's prediction, which is not hidden."""


class IsConstant(OutOfScope):
    """The tap gives the same for any tokens, as an embedding of the positions does."""


class IsInert(OutOfScope):
    """The tap passes every check, but an edit to it alone does not move the logits."""


class SiteChecks:
    """One pass for each tap, whose rows are a sequence, a copy to edit, and copies with new ends.

    Args:
        forward: From the model's own ids to its logits.
        encode: From states to those ids.
        rounding: The relative error that the model's arithmetic can explain.
    """

    def __init__(
        self,
        forward: Callable[[Ids], ModelLogits],
        encode: Callable[[Tokens], Ids],
        states: int,
        length: int,
        rounding: float,
    ) -> None:
        self._forward = forward
        self._rounding = rounding
        sequence = iid_tokens(states, 1, length, 0)[0]
        cuts = sorted({0, 1, length // 2, length - 1})
        others = (sequence + 1) % states
        changed = [torch.cat([sequence[:cut], others[cut:]]) for cut in cuts]
        self._ids = encode(torch.stack([sequence, sequence, *changed]))
        self._offset = self._ids.shape[1] - length
        self._cuts = [cut + self._offset for cut in cuts]
        self._first_edited = length // 2 + self._offset
        self._logits = as_float64(forward(self._ids))

    def verify(self, tap: Tap) -> Activation:
        """The tap's values on the rows that are not edited. Else `OutOfScope` says what failed."""
        values, logits = self._run(tap)
        unedited = [row for row in range(len(logits)) if row != _EDITED]
        if not same_logits(logits[unedited], self._logits[unedited], self._rounding):
            raise OutOfScope("Reading it, or editing it in another sequence, changes the logits.")
        if not values[unedited].isfinite().all():
            raise OutOfScope("It holds NaN or infinity.")
        if self._are_logits(values[unedited], self._logits[unedited], tap.module):
            raise AreLogits("It is the model's logits, which are not hidden.")
        if values.shape[-1] > MAX_BELIEF_FEATURES:
            raise OutOfScope(
                f"It is {values.shape[-1]:,} wide, and a read-out takes {MAX_BELIEF_FEATURES:,}."
            )
        self._check_causal(values)
        self._check_edit(logits)
        return values[unedited]

    def are_same(self, one: Activation, other: Activation) -> bool:
        """Whether two taps gave the same values, but for rounding."""
        if one.shape != other.shape:
            return False
        return bool((one - other).abs().max() <= self._rounding * one.abs().max())

    def _run(self, tap: Tap) -> tuple[Activation, ModelLogits]:
        try:
            with tapped([tap], {tap.name: self._edit}) as recording:
                logits = self._forward(self._ids)
        except InputError as error:
            cause = error.__cause__
            if isinstance(cause, OutOfScope):
                raise cause from None
            said = summarise_error(cause if isinstance(cause, Exception) else error)
            raise OutOfScope(f"The model fails when it is read or edited ({said}).") from error
        return as_float64(recording.whole(tap.name, self._ids.shape)), as_float64(logits)

    def _edit(self, values: Activation, start: int) -> Activation:
        """Add noise to the second half of one row. It is positive, since a count must stay so."""
        edited = values.clone()
        later = edited[_EDITED, max(self._first_edited - start, 0) :]
        noise = torch.rand(later.shape, generator=torch.Generator().manual_seed(start))
        size = values[_INTACT].abs().mean().clamp(min=1)
        later += size * noise.to(later)
        return edited

    def _check_causal(self, values: Activation) -> None:
        gaps = (values[_FIRST_CHANGED:] - values[_INTACT]).abs().amax(-1)
        if not gaps.any():
            raise IsConstant("It is the same for any tokens.")
        limit = self._rounding * values[_INTACT].abs().max()
        for gap, cut in zip(gaps, self._cuts, strict=True):
            if (gap[:cut] > limit).any():
                raise OutOfScope("It changes with later tokens, so it sees the future.")

    def _check_edit(self, logits: ModelLogits) -> None:
        intact = logits[_INTACT].log_softmax(-1)
        gaps = (logits[_EDITED].log_softmax(-1) - intact).abs().amax(-1).nan_to_num(torch.inf)
        before = gaps[: self._first_edited].max()
        if before > self._rounding * intact.abs().max():
            raise OutOfScope("An edit to it moves the logits at earlier positions.")
        # What differs before the edit is rounding, which half precision has much of.
        if gaps[self._first_edited :].max() <= 4 * before + SINGLE_ROUNDING / 32:
            raise IsInert("An edit to it does not move the logits.")

    @staticmethod
    def _are_logits(values: Activation, logits: ModelLogits, module: nn.Module) -> bool:
        """They may yet be scaled or normalised, or lose the last outputs of a linear read-out."""
        vocabulary = logits.shape[-1]
        if isinstance(module, nn.Linear) and module.out_features == values.shape[-1]:
            values = values[..., :vocabulary]
        if values.shape != logits.shape:
            return False
        return bool(
            torch.cosine_similarity(_centred(values), _centred(logits), 0) > _SAME_DIRECTION
        )


def _centred(values: ModelLogits) -> Float[Tensor, " entry"]:
    return (values - values.mean(-1, keepdim=True)).flatten()
