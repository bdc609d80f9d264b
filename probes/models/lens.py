"""A `HookedTransformer` or a `TransformerBridge`, as a `Decomposable`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from probes import core
from probes.core import MAX_ATTENTION_CELLS, Head, InputError, LogProbs, OutOfScope, Tokens
from probes.models.callables import CHECKING_CAUSALITY, CallableModel
from probes.models.cut_mlps import sparing_cut_mlps
from probes.models.interfaces import (
    Channel,
    Chunk,
    Decomposable,
    HeadMap,
    HeadVectors,
    HeadWeights,
    Hook,
    Inspectable,
    LagVectors,
    Logits,
    Residual,
    Site,
    keeping,
)
from probes.models.lens_groups import KeyGroups
from probes.models.lens_hooks import HookPoints, has_hooks
from probes.models.logits import Ids, as_float64, finite_float64, same_logits
from probes.models.norms import LinearNorm
from probes.models.products import product

_LARGE_VOCABULARY = 4096
_ABOUT_SHAPES = re.compile("shape|size|dimension|broadcast|out of (bounds|range)", re.IGNORECASE)
"""torch has no type of its own for these errors."""


def is_lens_model(model: Any) -> bool:
    """Whether this has the attributes of a TransformerLens model, of any release."""
    if not (hasattr(model, "hook_dict") and hasattr(getattr(model, "cfg", None), "d_vocab_out")):
        return False
    blocks = getattr(model, "blocks", ())
    return len(blocks) > 0 and all(hasattr(getattr(b, "attn", None), "W_Q") for b in blocks)


class LensModel(CallableModel, Decomposable):
    """A TransformerLens model, reached through its hook points and its weights."""

    # Its config says that it is causal, so only a hook or a subclass could make it otherwise.
    _causality_tokens = 0

    def __init__(self, model: Any, token_ids: Sequence[int] | None, bos: int | None) -> None:
        super().__init__(model, token_ids, bos)
        self._cfg = cfg = model.cfg
        if cfg.attention_dir != "causal":
            raise InputError("The model's attention is not causal, so it sees the next token.")
        vocabulary = min(cfg.d_vocab, cfg.d_vocab_out)
        highest_id = cfg.d_vocab_out - 1 if token_ids is None else max(token_ids)
        if highest_id >= vocabulary:
            raise InputError(f"token_ids must be distinct, and from 0 to {vocabulary - 1}.")
        if bos is not None and not 0 <= bos < cfg.d_vocab:
            raise InputError(f"bos must be from 0 to {cfg.d_vocab - 1}, not {bos}.")
        self.states = len(token_ids or range(cfg.d_vocab_out))
        self.max_length = int(cfg.n_ctx) - self._offset
        self.width = cfg.d_model
        self.heads_by_layer = [len(block.attn.W_Q) for block in model.blocks]
        self.has_mlp = not cfg.attn_only
        self.is_parallel = self.has_mlp and cfg.parallel_attn_mlp
        self._final_norm = getattr(model, "ln_final", nn.Identity())
        has_resid_mid = self.has_mlp and not self.is_parallel
        self._groups = KeyGroups([block.attn for block in model.blocks])
        self._points = HookPoints(model.hook_dict, self._offset, has_resid_mid, self._groups)
        if self._is_stock:
            # It need not unembed the whole vocabulary, so it has room for more.
            self._fewest_tokens_a_pass *= 2

    @property
    def layer_weight_count(self) -> int:
        return sum(weight.numel() for weight in self._model.blocks.parameters())

    def inspectable(self, length: int) -> Inspectable:
        return self

    def _vocabulary(self, length: int) -> int:
        return self._cfg.d_vocab_out

    def _check_runs(self, tokens: Tokens) -> None:
        length = tokens.shape[1]
        cells = len(self.heads) * length**2
        if cells > MAX_ATTENTION_CELLS:
            raise InputError(
                f"One sequence of length {length} has {cells:,} attention weights; the limit for "
                f"probes is {MAX_ATTENTION_CELLS:,}. Use shorter sequences."
            )
        super()._check_runs(tokens)

    def _check_forward(self, tokens: Tokens, states: int) -> None:
        if self._is_stock and not self._was_hooked:
            return
        self._check_output(tokens)
        # Users' hooks may add noise, or average over the batch, on purpose.
        if torch.equal(self._predict(tokens[:3]), self._predict(tokens[:3])):
            self._check_rows(tokens)

    def _cells_a_token(self, length: int) -> int:
        attention = max(self.heads_by_layer) * length
        return max(attention, self._cfg.d_vocab_out, self.width * len(self.layers))

    def _call(self, ids: Ids) -> Any:
        try:
            return self._model(ids)
        # A hook's other errors are for whoever wrote it, as they are.
        except (AssertionError, IndexError, RuntimeError, ValueError) as error:
            is_about_shapes = _ABOUT_SHAPES.search(str(error)) is not None
            if isinstance(error, InputError) or not (self._was_hooked and is_about_shapes):
                raise
            raise self._input_error(
                f"The model failed on token ids of shape {list(ids.shape)} "
                f"({type(error).__name__}: {error})."
            ) from error

    def log_probs(self, tokens: Tokens, hooks: Sequence[Hook] = ()) -> LogProbs:
        return self._predict(tokens, hooks) if hooks else super().log_probs(tokens)

    def _predict(self, tokens: Tokens, hooks: Sequence[Hook] = ()) -> LogProbs:
        return torch.cat([chunk.log_probs for chunk in self.chunks(tokens, hooks=hooks)])

    def chunks(
        self,
        tokens: Tokens,
        sites: Sequence[Site] = (),
        hooks: Sequence[Hook] = (),
        with_gradients: bool = False,
    ) -> Iterator[Chunk]:
        skips = self._skips_logits(tokens.shape[1])
        for rows in self._row_groups(tokens):
            kept: dict[Site, Tensor] = {}
            keepers = keeping(sites, kept)
            with self._running(with_gradients), self._for_rows(rows, [*hooks, *keepers]):
                logits = self._run_from(self._encode(tokens[rows]), skips)
            yield Chunk(rows, logits, kept)

    @contextmanager
    def _for_rows(self, rows: slice, hooks: Sequence[Hook]) -> Iterator[None]:
        """Install the hooks for one pass over these rows."""
        sparing = sparing_cut_mlps(self._model, hooks if self._is_stock else (), rows, self._offset)
        with sparing, self._points.for_one_pass(hooks):
            yield

    def _run_from(self, start: Ids | Residual, skips_logits: bool, **span: int) -> Logits:
        if skips_logits:
            final = self._model(start, stop_at_layer=len(self.layers), **span)
            return self._unembed(final[:, self._offset :])
        if not span:
            return self._logits(start)
        return finite_float64(self._select_states(self._model(start, **span)[:, self._offset :]))

    def _skips_logits(self, length: int) -> bool:
        """Whether to unembed only the states, which saves a language model a third of a pass."""
        is_large = self._cfg.d_vocab_out > max(_LARGE_VOCABULARY, self.states)
        return is_large and self._is_stock and self._has_plain_unembedding(length)

    @cached_property
    def _is_stock(self) -> bool:
        """Whether it is a `HookedTransformer` with the library's own forward pass."""
        is_bridge = hasattr(self._model, "original_model")
        return not is_bridge and self._model.forward.__module__.startswith("transformer_lens")

    @property
    def can_resume(self) -> bool:
        is_shortformer = self._cfg.positional_embedding_type == "shortformer"
        return self._is_stock and not is_shortformer and not has_hooks(self._model)

    def log_probs_under_each(
        self, tokens: Tokens, interventions: Iterable[Sequence[Hook]]
    ) -> Iterator[LogProbs]:
        """Where it can, a pass starts at the first layer that is hooked, which halves the cost."""
        can_resume = self.can_resume
        skips = self._skips_logits(tokens.shape[1])
        groups = self._row_groups(tokens)
        reached = len(self.layers)
        streams = []
        for hooks in interventions:
            if not can_resume or any(hook.site.kind == "embed" for hook in hooks):
                yield self.log_probs(tokens, hooks)
                continue
            layer = min((hook.site.layer for hook in hooks), default=0)
            logits = []
            with self._running():
                if layer < reached:
                    ids = (self._encode(tokens[rows]) for rows in groups)
                    streams = [self._model(each, stop_at_layer=layer) for each in ids]
                elif layer > reached:
                    span = {"start_at_layer": reached, "stop_at_layer": layer}
                    streams = [self._model(stream, **span) for stream in streams]
                reached = layer
                for rows, stream in zip(groups, streams, strict=True):
                    with self._for_rows(rows, hooks):
                        logits.append(self._run_from(stream.clone(), skips, start_at_layer=layer))
            yield torch.cat(logits).log_softmax(-1)

    @contextmanager
    def hooked(self, hooks: Sequence[Hook]) -> Iterator[None]:
        def unless_checking(hook: Hook, activation: Tensor) -> None:
            if not CHECKING_CAUSALITY.get():
                hook.edit(activation)

        with self._points.installed([replace(h, edit=partial(unless_checking, h)) for h in hooks]):
            yield

    def without_hooks(self) -> AbstractContextManager[None]:
        return self._points.emptied()

    def check_read_out(self, length: int) -> None:
        if not (self._has_plain_unembedding(length) or self._gives_logits(self._run_with, length)):
            raise OutOfScope(
                "This model's logits do not follow from its final residual stream alone: a hook or "
                "a forward pass of its own brings in something else."
            )

    def read_out(self, residual: Residual) -> Logits:
        self.check_read_out(residual.shape[1])
        if not self._has_plain_unembedding(residual.shape[1]):
            return self._run_with(residual)
        with self._running():
            return self._unembed(residual)

    def _has_plain_unembedding(self, length: int) -> bool:
        return self._gives_logits(self._unembed, length)

    def _gives_logits(self, read_out: Callable[[Residual], Logits], length: int) -> bool:
        """Whether `read_out` takes the final residual stream to the model's real logits."""

        def check() -> bool:
            final, logits = self.cached(("sample", length), lambda: self._sample_pass(length))
            with self._running():
                return same_logits(read_out(final), logits, self.rounding)

        return self.cached((read_out.__name__, length), check)

    def _sample_pass(self, length: int) -> tuple[Residual, Logits]:
        """The final residual stream on one random sequence, and the model's real logits."""
        kept: list[Tensor] = []
        keeper = Hook(self.final_site, lambda final: kept.append(final.clone()))
        with self._running(), self._points.for_one_pass([keeper]):
            logits = self._logits(self._encode(core.iid_tokens(self.states, 1, length, 0)))
        return kept[0], logits

    def _run_with(self, residual: Residual) -> Logits:
        """A whole pass with this final stream, so that what follows, such as a scale, is kept."""
        tokens = torch.zeros(residual.shape[:2], dtype=torch.long)
        overwrite = Hook(self.final_site, lambda final: final.copy_(residual))
        with self._running(), self._points.for_one_pass([overwrite]):
            return self._logits(self._encode(tokens))

    def _unembed(self, final: Residual) -> Logits:
        logits = self._final_norm(final) @ self._select_states(self._model.unembed.W_U)
        logits = logits + self._select_states(self._model.unembed.b_U)
        cap = self._cfg.output_logits_soft_cap
        if cap > 0:
            logits = cap * torch.tanh(logits / cap)
        return finite_float64(logits)

    def _linearised(self, norm: nn.Module) -> LinearNorm:
        zeros = self._model.unembed.W_U.new_zeros(self.width)
        with self._running(), self.without_hooks():
            return self.cached(norm, lambda: LinearNorm.of(norm, zeros, self._cfg.eps))

    def direct_logits(self, parts: Mapping[str, Residual], total: Residual) -> dict[str, Logits]:
        norm = self._linearised(self._final_norm)
        unembedding = as_float64(self._select_states(self._model.unembed.W_U.detach()))
        matrix = norm.gain[:, None] * unembedding
        scale = norm.scale(as_float64(total))
        logits = {name: norm.centred(as_float64(p)) @ matrix / scale for name, p in parts.items()}
        with self._running():
            logits["biases"] = logits.get("biases", 0) + self._unembed(0 * total[:1, :1])
        return logits

    def _attention(self, layer: int) -> Any:
        return self._model.blocks[layer].attn

    def head_output(self, head: Head, z: HeadVectors) -> Float[Tensor, "... d_model"]:
        return product(z[..., head.head, :], self._attention(head.layer).W_O[head.head].detach())

    def attention_bias(self, layer: int) -> Float[Tensor, " d_model"]:
        attention = self._attention(layer)
        if attention.b_O is None:
            return attention.W_O.new_zeros(self.width)
        return attention.b_O.detach()

    def attention_output(self, layer: int, z: HeadVectors) -> Residual:
        summed = z.flatten(-2) @ self._attention(layer).W_O.detach().flatten(0, 1)
        norm = getattr(self._model.blocks[layer], "ln1_post", nn.Identity())
        # A bridge's wrapper round this norm would fire the hooks at `attn_out`.
        return getattr(norm, "original_component", norm)(summed + self.attention_bias(layer))

    def input_change(
        self,
        site: Site,
        residual: Residual,
        changes: Float[Tensor, "#head sequence position d_model"],
        heads: Sequence[int] | None = None,
    ) -> Float[Tensor, "sequence position head d_head"]:
        norm = self._model.blocks[site.layer].ln1
        moved = norm((residual + changes).flatten(0, 1)).view(changes.shape) - norm(residual)
        weights = self._groups.projection(site, heads)
        return torch.einsum("hspm,hmd->sphd", moved, weights.to(moved.dtype))

    def head_weights(self, head: Head) -> HeadWeights:
        layer = head.layer
        self._check_scores_are_products(layer)
        norm = self._linearised(self._model.blocks[layer].ln1)

        def reading(channel: Channel) -> HeadMap:
            (weights,) = self._groups.projection(Site(channel, layer), [head.head])
            return norm.centred(norm.gain * as_float64(weights).T).T

        inputs = reading("q"), reading("k"), reading("v")
        output = as_float64(self._attention(layer).W_O[head.head].detach())
        return HeadWeights(*inputs, output.T, norm.centred(output).T)

    def _check_scores_are_products(self, layer: int) -> None:
        if getattr(self._attention(layer), "q_norm", None) is not None:
            raise OutOfScope(
                "This model normalises its queries and keys, so its scores are not their product."
            )

    def attention_scale(self, layer: int) -> float:
        self._check_scores_are_products(layer)
        attention = self._attention(layer)
        inner: Any = getattr(attention, "original_component", None)
        if hasattr(attention, "attn_scale"):
            return float(attention.attn_scale)
        # A native bridge keeps the divisor, and transformers its inverse.
        if hasattr(inner, "causal_mask") and hasattr(inner, "scale"):
            return float(inner.scale)
        return 1 / float(getattr(inner, "scaling", attention.W_Q.shape[-1] ** -0.5))

    def relative_terms(self, layer: int) -> tuple[LagVectors | None, LagVectors | None]:
        def read(name: str) -> LagVectors | None:
            weights = getattr(self._attention(layer), name, None)
            return None if weights is None else as_float64(weights.detach())

        return read("W_rel_K"), read("W_rel_V")

    def differentiable(self) -> tuple[Decomposable, list[Tensor]]:
        model = self
        if any(weight.is_inference() for weight in self._tensors):
            with torch.inference_mode(False):
                model = LensModel(deepcopy(self._model), self._token_ids, self._bos)
        return model, [weight for weight in model._tensors if weight.requires_grad]
