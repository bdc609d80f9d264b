"""Turning what a user passes as a model into a `Predictor`."""

import re
from collections.abc import Callable, Sequence
from operator import index
from typing import Any, TypeAlias

from torch import nn

from probes.core import Batch, InputError, LogProbs, OutOfScope, Tokens, as_tokens, check_in_range
from probes.models.callables import CallableModel
from probes.models.hidden_states import EMBEDDING, HiddenStates, name_left_out
from probes.models.hugging_face import TransformersModel, is_transformers_model
from probes.models.interfaces import Decomposable, Inspectable, Predictor
from probes.models.lens import LensModel, is_lens_model
from probes.models.modules import ModuleModel
from probes.models.site_search import owner_of, possible_names, wrong_name

Model: TypeAlias = "Callable[..., Any] | Adapter | Predictor"
"""What a user may pass as a model."""

_STAGE = re.compile(rf"{EMBEDDING}|layer \d+")


class Adapter:
    """A model with its token ids, or its sites, spelt out. Pass it wherever a model goes.

    Probes wrap a bare model themselves. In a probe of your own, `Adapter(model).log_probs(tokens)`
    gives the predictions of any model.

    Args:
        model: A TransformerLens or transformers model, or any `nn.Module` or function from
            [sequence, position] token ids to logits (or to an object with `.logits`).
        token_ids: `token_ids[s]` stands for state s. Predictions are renormalised over these.
        bos: A token that is put before every sequence, and hidden from all results.
        sites: The hidden states that `beliefs`, `decoding` and `steering` take, by the names of
            submodules, such as ["gru"]. By default they are found by running the model.
    """

    def __init__(
        self,
        model: Model,
        token_ids: Sequence[int] | None = None,
        bos: int | None = None,
        *,
        sites: Sequence[str] | None = None,
    ) -> None:
        self._inner = None
        if isinstance(model, Adapter) and token_ids is None and bos is None:
            self._inner = model
            if sites is None:
                sites = model.sites
            token_ids = model.token_ids
            bos = model.bos
            model = model.model
        if not callable(model):
            raise InputError(
                f"A probe needs a model: a module or a function from token ids to logits, not "
                f"{type(model).__name__}. For a run, pass run.model()."
            )
        if token_ids is not None:
            token_ids = tuple(map(index, token_ids))
            if not token_ids or len(set(token_ids)) < len(token_ids) or min(token_ids) < 0:
                raise InputError("token_ids must be distinct, and not negative.")
        self.model: Any = model
        self.token_ids: tuple[int, ...] | None = token_ids
        self.bos: int | None = bos
        self.sites: tuple[str, ...] | None = None
        if sites is not None:
            self.sites = _checked_sites(unwrapped(model), sites)
        self.predictor()  # Refuses a model that does not fit here, and not at its first use.

    def predictor(self, length: int | None = None) -> Predictor:
        """Internal: the model as it is now. `length` is that of the sequences to come."""
        predictor = self._without_sites(length)
        if self.sites is not None:
            assert isinstance(predictor, CallableModel)
            predictor.chosen_sites = self.sites
        return predictor

    def _without_sites(self, length: int | None) -> Predictor:
        if self._inner is not None:
            return self._inner.predictor(length)
        model = unwrapped(self.model)
        if is_lens_model(model):
            return LensModel(model, self.token_ids, self.bos)
        if is_transformers_model(model):
            return TransformersModel(model, self.token_ids, self.bos)
        if isinstance(model, nn.Module):
            return ModuleModel(model, self.token_ids, self.bos)
        return CallableModel(model, self.token_ids, self.bos)

    def log_probs(self, tokens: Tokens) -> LogProbs:
        """The model's predictions, computed in bounded memory.

        Args:
            tokens: States, as [sequence, position].

        Returns:
            Log-probabilities of the next state: [sequence, position, state], float64, on the CPU.
        """
        tokens = as_tokens(tokens)
        predictor = self.predictor(tokens.shape[1])
        check_in_range(tokens, predictor.count_states(tokens.shape[1]))
        predictor.check_runs(tokens)
        return predictor.log_probs(tokens)


def _checked_sites(model: Any, sites: Any) -> tuple[str, ...]:
    """Whether a transformer has a stage such as "layer 3" is known only once it has run."""
    names = [sites] if isinstance(sites, str) else sites
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise InputError('sites must be a list of names of submodules, as in sites=["gru"].')
    if not isinstance(model, nn.Module):
        raise InputError("A function has no sites to choose from. Pass the nn.Module itself.")
    for name in names:
        if owner_of(model, name) is None and not _STAGE.fullmatch(name):
            raise wrong_name(name, possible_names(model))
    return tuple(dict.fromkeys(names))


def unwrapped(model: Any) -> Any:
    """The model inside the wrappers of torch.compile and data parallelism."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    if "_orig_mod" in getattr(model, "_modules", ()):
        return unwrapped(model._orig_mod)
    return model


def as_predictor(model: Model, length: int | None = None) -> Predictor:
    """Any model as a `Predictor`, with no check that it suits a batch."""
    if isinstance(model, Predictor):
        return model
    if not isinstance(model, Adapter):
        model = Adapter(model)
    return model.predictor(length)


def check_states(model: Predictor, states: int, length: int) -> None:
    """Refuse a model that predicts another number of states than the source has."""
    own = model.count_states(length)
    if states != own:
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


def hidden_states_for(model: Model, batch: Batch, *, or_inert: bool = False) -> HiddenStates:
    """The model for a probe of activations. `OutOfScope` if it has none that can be read.

    With `or_inert`, sites that have no effect on the logits are enough.
    """
    predictor = predictor_for(model, batch)
    assert isinstance(predictor, CallableModel)
    hidden = predictor.hidden_states(batch.length)
    if hidden.sites.names or (or_inert and hidden.sites.inert):
        return hidden
    reasons = name_left_out(hidden.sites.left_out) or [
        "Only its logits have axes for the sequences and their positions."
    ]
    refusal = f"The model ({predictor.class_name}) has no hidden states to read."
    raise OutOfScope(" ".join([refusal, *reasons]))


def inspectable_for(model: Model, batch: Batch) -> Inspectable:
    """The model for a probe of heads or paths. `OutOfScope` if it has no attention to read."""
    return predictor_for(model, batch).inspectable(batch.length)


def decomposable_for(model: Model, batch: Batch) -> Decomposable:
    """The model for a probe of weights or edges. `OutOfScope` if its weights are not known."""
    return inspectable_for(model, batch).decomposable()
