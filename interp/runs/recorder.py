"""Storing checkpoints from a training loop of the user's own."""

from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from interp import models
from interp.runs.folder import MANIFEST, Writer, checkpoint_files, read_manifest, writing
from interp.runs.manifest import Manifest, TokenMap
from interp.runs.samples import describe_source, sample_to_keep
from interp.runs.state_tokens import usable_length
from interp.runs.storing import check_rebuilds, storable
from interp.runs.tensor_files import read_tensors
from interp.sources import SourceLike, as_source
from probes import Adapter, Batch, InputError
from probes.core import draw
from probes.models import unwrapped


class Recorder:
    """Writes a run folder from your own training loop. `interp.load` and the report open it.

    Args:
        out: A new or empty folder, or that of the same run.
        source: A spec, a built-in source, or your own, of which a sample is stored.
        length: The length to probe at. By default it is found from the model when the run is
            opened.
    """

    def __init__(
        self, out: str | PathLike[str], source: SourceLike, *, length: int | None = None
    ) -> None:
        self._length = length
        self._folder = Path(out).expanduser()
        self._source = as_source(source)
        self._sample: Batch | None = None
        self._own_steps: set[int] = set()

    def save(self, model: Any, step: int) -> Path:
        """Store the model as it is now. A stored step is never replaced.

        A run that another `Recorder` began can only be continued after its last step.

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
        model_spec, weights = storable(unwrapped(adapter.model))
        context = usable_length(model_spec.length, adapter.bos)
        length = context if self._length is None else self._length
        if not 2 <= length <= context:
            raise InputError(f"length must be from 2 to the model's context, {context}.")
        states = adapter.predictor().count_states(length)
        self._sample = self._sample or sample_to_keep(self._source, length, states)
        trial = self._sample or draw(self._source, 2, min(length, 64), 0)
        check_rebuilds(adapter, model_spec, weights, trial[:2, :64])
        described = {"model": model_spec, "length": length, **describe_source(self._source)}
        if adapter.token_ids is not None or adapter.bos is not None:
            described["tokens"] = TokenMap(ids=adapter.token_ids, bos=adapter.bos)
        described["training"] = self._known_of_training(context)
        with writing(self._folder, Manifest(**described), self._sample) as writer:
            return self._store(writer, int(step), weights)

    def _known_of_training(self, context: int) -> dict[str, int] | None:
        """The manifest's `training`: it tells a given length of the whole context from none."""
        given = {"length": context}
        if (self._folder / MANIFEST).exists():
            is_given = read_manifest(self._folder).training == given
        else:
            is_given = self._length == context
        return given if is_given else None

    def _store(self, writer: Writer, step: int, weights: models.Weights) -> Path:
        stored = checkpoint_files(self._folder)
        later = [each for each in stored if each > step and each not in self._own_steps]
        if step in stored:
            if not models.same_weights(read_tensors(stored[step])[0], weights):
                raise InputError(
                    f"{self._folder} already has other weights for step {step}, which were kept. "
                    "Record a new run in a new folder."
                )
        elif later:
            raise InputError(
                f"{self._folder} already goes on to step {later[-1]}, so step {step} may be of "
                "another model, and was not stored. Record a new run in a new folder."
            )
        else:
            writer.save_checkpoint(step, weights)
        self._own_steps.add(step)
        return writer.checkpoint_path(step)
