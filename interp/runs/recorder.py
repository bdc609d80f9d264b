"""Storing checkpoints from a training loop of the user's own."""

from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from interp import models
from interp.runs.folder import writing
from interp.runs.importers import from_bridge, is_native_bridge, rebuilt_bridge
from interp.runs.manifest import Manifest, TokenMap
from interp.runs.samples import describe_source, sample_to_keep
from interp.runs.tensor_files import read_tensors
from interp.sources import as_source
from probes import Adapter, Batch, InputError
from probes.core import draw
from probes.models import is_lens_model, predictor_for, unwrapped

_IN_MEMORY = "Probe it directly, or pass {step: model} to interp.report.build."


class Recorder:
    """Writes a run folder from your own training loop. `interp.load` and the report open it.

    Args:
        out: A new or empty folder, or that of the same run.
        source: A spec, a built-in source, or your own, of which a sample is stored.
        length: That of your training sequences, if it is shorter than the model's context.
    """

    def __init__(self, out: str | PathLike[str], source: Any, *, length: int | None = None) -> None:
        self._length = length
        self._folder = Path(out).expanduser()
        self._source = as_source(source)
        self._sample: Batch | None = None

    def save(self, model: Any, step: int) -> Path:
        """Store the model as it is now. A stored step is never replaced.

        Args:
            model: A `HookedTransformer` or a native `TransformerBridge`. It may be compiled, or
                inside a `probes.Adapter`, whose tokens are stored too.
            step: The training step, from 0.

        Returns:
            The checkpoint's file.
        """
        if not isinstance(step, Integral) or step < 0:
            raise InputError(f"The step must be a whole number from 0, not {step!r}.")
        adapter = Adapter(model)
        blueprint, weights = _storable(unwrapped(adapter.model))
        context = blueprint.length - (adapter.bos is not None)
        length = context if self._length is None else self._length
        if not 2 <= length <= context:
            raise InputError(f"length must be from 2 to the model's context, {context}.")
        states = adapter.predictor().count_states(length)
        self._sample = self._sample or sample_to_keep(self._source, length, states)
        trial = self._sample or draw(self._source, 2, min(length, 64), 0)
        _check_rebuilds(adapter, blueprint, weights, trial[:2, :64])
        described = {"model": blueprint, "length": length, **describe_source(self._source)}
        if adapter.token_ids is not None or adapter.bos is not None:
            described |= {"format": 2, "tokens": TokenMap(ids=adapter.token_ids, bos=adapter.bos)}
        with writing(self._folder, Manifest(**described), self._sample) as writer:
            path = writer.checkpoint_path(int(step))
            if not path.exists():
                writer.save_checkpoint(int(step), weights)
            elif not models.same_weights(read_tensors(path)[0], weights):
                raise InputError(
                    f"{self._folder} already has other weights for step {step}, which were kept. "
                    "Record a new run in a new folder."
                )
        return path


def _storable(network: Any) -> tuple[models.AnyBlueprint, models.Weights]:
    if is_native_bridge(network):
        found = from_bridge(network)
        return found.blueprint, found.weights
    if not is_lens_model(network) or hasattr(network, "original_model"):
        raise InputError(
            f"A run holds no code, so it cannot store a {type(network).__name__}: only a "
            f"HookedTransformer or a native bridge. {_IN_MEMORY} A transformers model can also go "
            "into checkpoint-N folders, with save_pretrained."
        )
    return models.blueprint_of(network), models.weights_of(network)


def _check_rebuilds(
    adapter: Adapter, blueprint: models.AnyBlueprint, weights: models.Weights, trial: Batch
) -> None:
    """A model that reopened as something else would get someone else's verdicts."""
    original = predictor_for(adapter, trial)
    if models.has_hooked_transformer():
        rebuilt = models.build(blueprint)
        try:
            models.set_weights(rebuilt, weights, "This model")
        except InputError as error:
            raise InputError(f"{error} So it cannot be stored. {_IN_MEMORY}") from None
    else:
        rebuilt = rebuilt_bridge(unwrapped(adapter.model))
    actual = Adapter(rebuilt, adapter.token_ids, adapter.bos).log_probs(trial.tokens)
    # Loose enough for a model that runs on a GPU or in half precision.
    tolerance = max(1e-3, original.rounding)
    if not torch.allclose(actual, original.log_probs(trial.tokens), rtol=tolerance, atol=tolerance):
        raise InputError(
            "This model cannot be stored: rebuilt from its config and weights, it predicts "
            f"something else. It has active hooks or a forward pass of its own. {_IN_MEMORY}"
        )
