"""The door through which every model comes in."""

from collections.abc import Callable, Sequence
from operator import index
from typing import Any, TypeAlias

from torch import nn

from probes.core import Batch, InputError, LogProbs, Tokens, as_tokens
from probes.models.callables import CallableModel
from probes.models.hugging_face import TransformersModel, is_transformers_model
from probes.models.interfaces import Inspectable, Predictor
from probes.models.lens import LensModel, is_lens_model

Model: TypeAlias = "Callable[..., Any] | Adapter | Predictor"
"""What a user may pass as a model."""


class Adapter:
    """A model whose token ids are not the states. Pass it wherever a model goes.

    Probes wrap a bare model themselves. In a probe of your own, `Adapter(model).log_probs(tokens)`
    gives the predictions of any model.

    Args:
        model: A TransformerLens or transformers model, or any `nn.Module` or function from
            [sequence, position] token ids to logits (or to an object with `.logits`).
        token_ids: `token_ids[s]` stands for state s. Predictions are renormalised over these.
        bos: A token that is put before every sequence, and hidden from all results.
    """

    def __init__(
        self, model: Model, token_ids: Sequence[int] | None = None, bos: int | None = None
    ) -> None:
        self._inner = None
        if isinstance(model, Adapter) and token_ids is None and bos is None:
            self._inner, model, token_ids, bos = model, model.model, model.token_ids, model.bos
        if not callable(model):
            raise InputError(
                f"A probe needs a model: a module or a function from token ids to logits, not "
                f"{type(model).__name__}. For a run, pass run.model()."
            )
        ids = None if token_ids is None else tuple(map(index, token_ids))
        if ids is not None and (len(set(ids)) < max(len(ids), 1) or min(ids) < 0):
            raise InputError("token_ids must be distinct, and not negative.")
        self.model: Any = model
        self.token_ids, self.bos = ids, bos
        self.predictor()

    def predictor(self, length: int | None = None) -> Predictor:
        """Internal: the model as it is now. `length` is that of the sequences to come."""
        if self._inner is not None:
            return self._inner.predictor(length)
        model = unwrapped(self.model)
        if is_lens_model(model):
            return LensModel(model, self.token_ids, self.bos)
        kind = TransformersModel if is_transformers_model(model) else CallableModel
        return kind(model, self.token_ids, self.bos)

    def log_probs(
        self, tokens: Tokens, hooks: Sequence[tuple[str, Callable[..., Any]]] = ()
    ) -> LogProbs:
        """The model's predictions, computed in bounded memory.

        Args:
            tokens: States, as [sequence, position].
            hooks: For a TransformerLens model, (name, function) pairs to run it with.

        Returns:
            Log-probabilities of the next state: [sequence, position, state], float64, on the CPU.
        """
        tokens = as_tokens(tokens)
        predictor = self.predictor(tokens.shape[1])
        if (top := int(tokens.max())) >= (states := predictor.count_states(tokens.shape[1])):
            raise InputError(f"Token {top} is outside the states 0 to {states - 1}.")
        predictor.check_runs(tokens)
        if not hooks:
            return predictor.log_probs(tokens)
        if not isinstance(predictor, LensModel):
            raise InputError("Only a TransformerLens model takes hooks.")
        # A new predictor, since the first remembers the model without these hooks.
        with unwrapped(self.model).hooks(fwd_hooks=list(hooks)):
            return self.predictor().log_probs(tokens)


def unwrapped(model: Any) -> Any:
    """Without the wrappers of torch.compile and data parallelism, which change no prediction."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if "_orig_mod" in getattr(model, "_modules", ()) else model


def as_predictor(model: Model, length: int | None = None) -> Predictor:
    if isinstance(model, Predictor):
        return model
    return (model if isinstance(model, Adapter) else Adapter(model)).predictor(length)


def check_states(model: Predictor, states: int, length: int) -> None:
    if states != (own := model.count_states(length)):
        advice = ", or say which tokens are the states." if states < own else "."
        raise InputError(
            f"The source does not fit the model: it has {states} states and the model predicts "
            f"{own}. Use a source with {own} states{advice}"
        )


def predictor_for(model: Model, batch: Batch) -> Predictor:
    """The model for a behavioural probe, once it is known to suit the batch."""
    if not isinstance(batch, Batch):
        raise InputError(
            f"A probe needs a Batch, not {type(batch).__name__}. "
            "Use source.sample(...) or Batch.from_tokens(...)."
        )
    if batch.length < 2:
        raise InputError("A probe needs sequences of at least 2 tokens.")
    predictor = as_predictor(model, batch.length)
    check_states(predictor, batch.states, batch.length)
    predictor.check_runs(batch.tokens)
    return predictor


def inspectable_for(model: Model, batch: Batch) -> Inspectable:
    """The model for a mechanistic probe. `OutOfScope` if it gives only its predictions."""
    return predictor_for(model, batch).inspectable(batch.length)
