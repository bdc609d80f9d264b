"""Any module or function from token ids to logits, as a `Predictor`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from math import ceil
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from probes.core import InputError, LogProbs, OutOfScope, Tokens, iid_tokens
from probes.models import causality, logits
from probes.models.hidden_states import Activations, HiddenStates, ResidualStream, TappedStates
from probes.models.interfaces import Inspectable, Logits, Predictor
from probes.models.lens_hooks import has_hooks
from probes.models.logits import SINGLE_ROUNDING, Ids, ModelLogits
from probes.models.modes import evaluating
from probes.models.site_checks import SiteChecks
from probes.models.site_search import SiteSearch, owner_of
from probes.models.surveys import Survey
from probes.models.taps import Positions, Tap, Vectors, replaced, tapped

CHUNK_CELLS = 2**20
_FEWEST_COPIES = 4
_OUTPUT_ROWS = 8
_WEIGHTS_FOR_THREADS = 2**20

CHECKING_CAUSALITY = ContextVar("checking_causality", default=False)
"""Ablations stand aside while this is set: resampling picks its donor by the whole sequence."""

_HOOK_ADVICE = (
    "The model has a hook. Probes run other batches than yours, a few sequences at a time, so a "
    "hook cannot patch in the stored activations of a batch. Compute its patch from the sequences "
    "that it is given, or use probes.patching or probes.ablated."
)


class CallableModel(Predictor):
    """A model that gives only logits. `token_ids` and `bos` are as in `Adapter`."""

    _causality_tokens = 2048
    """How many tokens the check of causality runs. It always takes at least 3 sequences."""

    _fewest_tokens_a_pass = 512
    """With too few, a wide model waits on reading its weights."""

    chosen_sites: tuple[str, ...] | None = None
    """The hidden states that the user named, as `sites` in `Adapter`."""

    def __init__(
        self, model: Callable[..., Any], token_ids: Sequence[int] | None, bos: int | None
    ) -> None:
        super().__init__()
        self._model: Any = model
        self._token_ids = None if token_ids is None else list(token_ids)
        self._bos = bos
        self._offset = 0 if bos is None else 1
        owner = getattr(model, "__self__", model)
        self._module = owner if isinstance(owner, nn.Module) else nn.Module()
        self._was_hooked = has_hooks(self._module)
        self._tensors: list[Tensor] = [*self._module.parameters()] or [*self._module.buffers()]
        self._device = self._tensors[0].device if self._tensors else torch.device("cpu")
        self.max_length = None
        self.rounding = _rounding(self._tensors, self._device)
        self.weight_count = sum(map(Tensor.numel, self._tensors))
        # A plain function may hide a model of any size.
        self.gains_from_threads = self.weight_count >= _WEIGHTS_FOR_THREADS or not self._tensors

    def _vocabulary(self, length: int) -> int:
        def measure() -> int:
            ids = self._encode(torch.zeros(1, length, dtype=torch.long))
            with self._running():
                return self._forward(ids).shape[2]

        return self.cached("vocabulary", measure)

    def count_states(self, length: int) -> int:
        if self._token_ids is None:
            return self._vocabulary(length)
        return len(self._token_ids)

    def inspectable(self, length: int) -> Inspectable:
        name = getattr(self._model, "__name__", type(self._model).__name__)
        raise OutOfScope(
            f"The model ({name}) gives only its predictions. Heads, paths and circuits need the "
            "nn.Module itself."
        )

    def hidden_states(self, length: int) -> HiddenStates:
        """Its residual stream if it has one, or else the sites that running it finds, if any."""
        return self.cached(("hidden states", length), lambda: self._hidden_states(length))

    @property
    def class_name(self) -> str:
        return type(self._model).__name__

    def _hidden_states(self, length: int) -> HiddenStates:
        chosen = self.chosen_sites
        if chosen is None or any(owner_of(self._module, name) is None for name in chosen):
            with suppress(OutOfScope):
                return ResidualStream(self.inspectable(length), chosen)
        if not isinstance(self._model, nn.Module):
            raise OutOfScope(
                "The model is a function, so it gives only its predictions. For its hidden states, "
                "pass the nn.Module itself."
            )
        states = self.count_states(length)

        def run(count: int) -> None:
            self._call(self._encode(iid_tokens(states, count, length, 0)))

        with self._running():
            survey = Survey(self._module, run, length + self._offset)
            checks = SiteChecks(self._forward, self._encode, states, length, self.rounding)
            search = SiteSearch(self._module, survey, checks)
            found = search.chosen(chosen) if chosen else search.unaided()
        # Biases set a recurrent layer's memory before any training, as an open forget gate does.
        shuffled = partial(self.shuffled, only_matrices=True)
        return TappedStates(
            self, shuffled, self._read_taps, self._predict_with, found, search, bool(chosen)
        )

    def _read_taps(self, tokens: Tokens, taps: Sequence[Tap]) -> Iterator[Activations]:
        for rows in self._row_groups(tokens):
            ids = self._encode(tokens[rows])
            with self._running(), tapped(taps) as recording:
                self._call(ids)
            yield {
                tap.name: recording.whole(tap.name, ids.shape)[:, self._offset :] for tap in taps
            }

    def _predict_with(
        self, tokens: Tokens, positions: Positions, values: Sequence[tuple[Tap, Vectors]]
    ) -> LogProbs:
        taps = [tap for tap, _ in values]
        outputs = []
        for rows in self._row_groups(tokens):
            at = positions[rows] + self._offset
            edits = {tap.name: partial(replaced, at, new[rows]) for tap, new in values}
            with self._running(), tapped(taps, edits):
                output = self._forward(self._encode(tokens[rows]))
            outputs.append(logits.as_float64(self._select_states(output[:, self._offset :])))
        return torch.cat(outputs).log_softmax(-1)

    def check_runs(self, tokens: Tokens) -> None:
        self.cached("finite", self._check_finite)
        self.cached(("runs", tokens.shape[1]), lambda: self._check_runs(tokens))

    def _check_finite(self) -> None:
        # TransformerLens turns NaN attention into zeros, so finite logits prove nothing.
        for name, weight in self._module.named_parameters():
            if not weight.detach().isfinite().all():
                raise InputError(f"The model's {name} holds NaN or infinity: it has diverged.")

    def _check_runs(self, tokens: Tokens) -> None:
        length = tokens.shape[1]
        states = self.count_states(length)
        count = max(3, min(length - 1, self._causality_tokens // length))
        checking = CHECKING_CAUSALITY.set(True)
        try:
            self._check_forward(tokens, states)
            rows = tokens[torch.arange(count) % len(tokens)]
            causality.check_causal(self._predict, rows, states, self.rounding)
        finally:
            CHECKING_CAUSALITY.reset(checking)

    def _check_forward(self, tokens: Tokens, states: int) -> None:
        self._check_output(tokens)
        causality.check_repeatable(self._predict, tokens, states, self.rounding)
        self._check_rows(tokens)

    def _check_output(self, tokens: Tokens) -> None:
        """On real sequences, since the logits after one state may sum to 1 by chance."""
        rows = tokens[self._row_groups(tokens)[0]][:_OUTPUT_ROWS]
        with self._running():
            logits.refuse_probabilities(self._forward(self._encode(rows))[:, self._offset :])

    def _check_rows(self, tokens: Tokens) -> None:
        count = max(self._row_groups(tokens)[0].stop, _FEWEST_COPIES)
        if causality.depends_on_row(self._predict, tokens[:1].repeat(count, 1), self.rounding):
            raise self._input_error(
                "The model's prediction for a sequence depends on its row in the batch, or on the "
                "batch's size. That happens if a positional encoding of shape [position, 1, width] "
                "is added to [sequence, position, width]."
            )

    def _input_error(self, message: str) -> InputError:
        return InputError(f"{message} {_HOOK_ADVICE}" if self._was_hooked else message)

    def log_probs(self, tokens: Tokens) -> LogProbs:
        return self.cached("log_probs", lambda: self._predict(tokens), tokens)

    def _predict(self, tokens: Tokens) -> LogProbs:
        groups = self._row_groups(tokens)
        with self._running():
            outputs = [self._logits(self._encode(tokens[rows])) for rows in groups]
        return torch.cat(outputs).log_softmax(-1)

    @contextmanager
    def shuffled(self, seed: int, only_matrices: bool = False) -> Iterator[None]:
        # A copy of a bridge or of a hooked model may not work, so the weights change in place.
        generator = torch.Generator().manual_seed(seed)
        weights = [w for w in self._module.parameters() if w.ndim > 1 or not only_matrices]
        own = [(weight.data, weight.data.clone()) for weight in weights]
        try:
            with torch.inference_mode():
                for data, kept in own:
                    order = torch.randperm(kept.numel(), generator=generator).to(kept.device)
                    data.copy_(kept.flatten()[order].view(kept.shape))
            yield
        finally:
            with torch.inference_mode():
                for data, kept in own:
                    data.copy_(kept)

    def _cells_a_token(self, length: int) -> int:
        return max(self._vocabulary(length), length)

    def _row_groups(self, tokens: Tokens) -> list[slice]:
        count, length = tokens.shape
        fitting = CHUNK_CELLS // (length * self._cells_a_token(length))
        size = max(1, fitting, self._fewest_tokens_a_pass // length)
        # Groups of one size can reuse each other's memory.
        size = ceil(count / ceil(count / size)) if count else size
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def _encode(self, tokens: Tokens) -> Ids:
        if self.max_length is not None and tokens.shape[1] > self.max_length:
            raise InputError(
                f"The sequences have length {tokens.shape[1]}, but the model's context is "
                f"{self.max_length}."
            )
        # A copy, so that a model which writes into its input cannot change a batch.
        ids = tokens.clone()
        if self._token_ids is not None:
            ids = torch.tensor(self._token_ids)[ids]
        if self._bos is not None:
            ids = nn.functional.pad(ids, (1, 0), value=self._bos)
        return ids.to(self._device)

    @contextmanager
    def _running(self, with_gradients: bool = False) -> Iterator[None]:
        """Evaluation mode for the length of the block."""
        mode: Any = partial(torch.set_grad_enabled, with_gradients)
        # Weights that were made under inference mode can be used only under it.
        if self._tensors and self._tensors[0].is_inference():
            mode = torch.inference_mode
        with evaluating(self._module), mode(), self.threads():
            yield

    def _forward(self, ids: Ids) -> ModelLogits:
        def table_sizes() -> set[int]:
            return self.cached("tables", lambda: logits.embedding_sizes(self._call, ids))

        output = self._call(ids)
        try:
            return logits.as_logits(output, ids, table_sizes)
        except InputError as error:
            raise self._input_error(str(error)) from None

    def _call(self, ids: Ids) -> Any:
        try:
            return self._model(ids)
        # The model is the user's own code, and can raise anything.
        except Exception as error:
            raise self._input_error(
                f"The model failed on int64 token ids of shape {list(ids.shape)} "
                f"({type(error).__name__}: {error}). It must take [sequence, position] ids alone; "
                "check that the length and the states are within its context and vocabulary."
            ) from error

    def _logits(self, ids: Ids) -> Logits:
        return logits.finite_float64(self._select_states(self._forward(ids)[:, self._offset :]))

    def _select_states(self, values: Float[Tensor, "... vocabulary"]) -> Float[Tensor, "... state"]:
        if self._token_ids is None:
            return values
        if max(self._token_ids) >= values.shape[-1]:
            raise InputError(f"token_ids must be distinct, and from 0 to {values.shape[-1] - 1}.")
        return values[..., self._token_ids]


def _rounding(weights: Sequence[Tensor], device: torch.device) -> float:
    dtypes = {weight.dtype for weight in weights if weight.is_floating_point()}
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        dtypes.add(torch.get_autocast_dtype(device.type))
    if device.type == "cuda" and _cuda_uses_tf32():
        dtypes.add(torch.float16)
    return max([SINGLE_ROUNDING, *(8 * torch.finfo(dtype).eps for dtype in dtypes)])


def _cuda_uses_tf32() -> bool:
    """From torch 2.9 the new switch follows the old one too, and reading the old one can raise."""
    matmul = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):
        return matmul.fp32_precision == "tf32"
    return matmul.allow_tf32
