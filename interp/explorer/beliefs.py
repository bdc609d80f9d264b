"""A hidden chain's belief after each typed token: the true one, and that read from the model."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from torch.nn.functional import pad

import probes
from interp.analysis import batch_for_beliefs
from interp.sources import HiddenSource
from probes import Batch, Source
from probes.core import JointBelief, OutOfScope, Tokens, hedged
from probes.models import Predictor
from probes.readouts import ALL_LAYERS, BeliefsResult

_KEPT_READOUTS = 64


def has_hidden_state(source: Source, batch: Batch) -> bool:
    """Whether the source is a hidden chain, or a mixture of them."""
    return isinstance(source, HiddenSource) or isinstance(batch.belief_function, JointBelief)


class BeliefReader:
    """It fits a read-out at each step that is visited, on the source's own sequences."""

    def __init__(self, model_at: Callable[[int], Predictor], source: Source, batch: Batch) -> None:
        self._model_at = model_at
        self._batch = batch_for_beliefs(batch, source)
        self._readout = lru_cache(_KEPT_READOUTS)(self._fit)

    def _fit(self, step: int) -> BeliefsResult | str:
        """The read-out, or the reason that there is none."""
        try:
            return probes.beliefs(self._model_at(step), self._batch)
        except OutOfScope as reason:
            return str(reason)

    def read(self, tokens: Tokens, step: int, shown: slice) -> dict[str, Any]:
        """The beliefs at the positions that are `shown`, and how far to trust the decoded ones."""
        assert self._batch.belief_function is not None
        true = self._batch.belief_function(tokens)[0, shown]
        rows = {"true": true.tolist()}
        found = self._readout(step)
        if isinstance(found, str):
            states = list(map(str, range(true.shape[-1])))
            return {"states": states, "rows": rows, "note": found}
        decode = found.maps[ALL_LAYERS]
        # A module's sites were found at the batch's length, and a few tokens may not show them.
        length = tokens.shape[1]
        padded = pad(tokens, (0, self._batch.length - length))
        activations = decode.activations(self._model_at(step), padded)[0, :length]
        rows["decoded"] = decode(activations)[shown].tolist()
        note = (
            "Decoded by a linear map from all layers, with nothing switched off; it can leave 0 to "
            f"1. On held-out sequences its R² is {found.r2.value:z.3f}, and that of the nulls "
            f"{found.together.value:z.3f}: {hedged(found.verdict, found.certain)}."
        )
        return {"states": found.columns, "rows": rows, "note": note}
