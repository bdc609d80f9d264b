"""Our models: `HookedTransformer`s with the options that the papers need."""

from math import sqrt
from typing import Any

import torch
from torch import nn

from interp.models import lens
from interp.models.architecture import ModelSpec, short_name
from interp.models.clamps import ClampedAttention, ClampedRelativeAttention, set_clamps
from interp.models.embeddings import BinaryEmbed, DerivedUnembed
from interp.models.quick_layers import QuickAttention, QuickBlock, use_quick_norms
from interp.models.relative import RelativeAttention
from interp.support.settings import suggestion
from probes import InputError


class _LayerConfig(lens.HookedTransformerConfig):
    """The model's config with another head count. It still follows `set_use_...` and `.to`."""

    def __init__(self, shared: lens.HookedTransformerConfig, heads: int, d_head: int) -> None:
        self.__dict__.update(vars(shared), _shared=shared)
        self.n_heads = heads
        self.d_head = d_head
        self.attn_scale = sqrt(d_head)
        self.rotary_dim = d_head if shared.rotary_dim else None

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("use_") or name in ("device", "dtype"):
            return getattr(self._shared, name)
        return super().__getattribute__(name)


def _lens_config(model_spec: ModelSpec) -> lens.HookedTransformerConfig:
    arch = model_spec.architecture
    heads = max(arch.heads)
    window: dict[str, Any] = {}
    if arch.window:
        # TransformerLens ignores a window unless all three of these are set.
        local = ["local"] * arch.layers
        window = {"use_local_attn": True, "window_size": arch.window, "attn_types": local}
    return lens.HookedTransformerConfig(
        n_layers=arch.layers,
        n_heads=heads,
        d_model=arch.width,
        d_head=arch.d_head(heads),
        d_mlp=arch.d_mlp or None,
        n_ctx=model_spec.length,
        d_vocab=model_spec.states,
        attn_only=not arch.mlp,
        act_fn=arch.activation,
        normalization_type="LN" if arch.layer_norm else None,
        positional_embedding_type="rotary" if arch.positions == "rotary" else "standard",
        dtype=getattr(torch, arch.dtype),
        device="cpu",
        init_weights=False,
        default_prepend_bos=False,
        **window,
    )


class MarkovTransformer(lens.HookedTransformer):
    """The model of a `ModelSpec`. Weights that an option switches off stay at zero, untrained."""

    def __init__(self, model_spec: ModelSpec, seed: int = 0) -> None:
        with lens.without_deprecation_warning():
            super().__init__(_lens_config(model_spec))
        self.model_spec = model_spec
        self._replace_blocks()
        use_quick_norms(self)
        self._replace_embeddings()
        if not model_spec.architecture.biases:
            for name, weight in self.named_parameters():
                if short_name(name).startswith("b") and not name.startswith("unembed"):
                    weight.requires_grad_(False)
        self.setup()
        self._initialise(seed)

    def process_weights_(
        self,
        fold_ln: bool = True,
        center_writing_weights: bool = True,
        center_unembed: bool = True,
        refactor_factored_attn_matrices: bool = False,
    ) -> None:
        """As in TransformerLens, but what would change the predictions is refused at the start."""
        changes_ends = fold_ln or center_writing_weights or center_unembed
        if changes_ends and isinstance(self.unembed, DerivedUnembed):
            raise InputError("A tied or binary embedding cannot be folded or centred.")
        if refactor_factored_attn_matrices and self.model_spec.architecture.relative:
            raise InputError("Heads with relative positions cannot be refactored.")
        weights = self.state_dict()
        if hasattr(self, "pos_embed"):
            # TransformerLens needs this table, even where it is only an unstored buffer of zeros.
            weights["pos_embed.W_pos"] = self.pos_embed.W_pos.detach()
        self.load_and_process_state_dict(
            weights,
            fold_ln=fold_ln,
            center_writing_weights=center_writing_weights,
            center_unembed=center_unembed,
            refactor_factored_attn_matrices=refactor_factored_attn_matrices,
        )

    def _replace_blocks(self) -> None:
        arch = self.model_spec.architecture
        for layer, heads in enumerate(arch.heads_by_layer):
            cfg = self.cfg
            if heads != cfg.n_heads:
                cfg = _LayerConfig(cfg, heads, arch.d_head(heads))
            block = self.blocks[layer] = QuickBlock(cfg, layer)
            is_clamped = any(clamp.place[0] == layer for clamp in arch.clamps)
            if arch.relative:
                kind = ClampedRelativeAttention if is_clamped else RelativeAttention
                values = arch.positions == "relative-keys-values"
                block.attn = kind(cfg, block.attn.attn_type, layer, values)
            else:
                plain = ClampedAttention if is_clamped else QuickAttention
                block.attn = plain(cfg, block.attn.attn_type, layer)
            if is_clamped:
                set_clamps(block.attn, arch, layer)

    def _replace_embeddings(self) -> None:
        arch = self.model_spec.architecture
        if arch.embedding == "binary":
            self.embed = BinaryEmbed(self.cfg)
        if arch.tied or arch.embedding == "binary":
            self.unembed = DerivedUnembed(self.cfg, self.embed, arch.tied)
        if not arch.absolute and arch.positions != "rotary":
            zeros = torch.zeros_like(self.pos_embed.W_pos)
            del self.pos_embed.W_pos
            self.pos_embed.register_buffer("W_pos", zeros, persistent=False)

    def _initialise(self, seed: int) -> None:
        arch = self.model_spec.architecture
        weights = {name: w for name, w in self.named_parameters() if w.requires_grad}
        known = dict.fromkeys([*map(short_name, weights), *weights])
        for name in arch.init_constants:
            if name not in known:
                raise InputError(
                    f"init_constants: the model has no weight {name!r}. {suggestion(name, known)}"
                )
        generator = torch.Generator().manual_seed(seed)
        for name, weight in weights.items():
            short = short_name(name)
            std = arch.init_std
            if arch.init_scaled and short in ("W_O", "W_out"):
                std /= sqrt(2 * arch.layers)
            if short.startswith("W_") or short in ("e", "a"):
                nn.init.normal_(weight, std=std, generator=generator)
            constant = arch.init_constants.get(name, arch.init_constants.get(short))
            if constant is not None:
                nn.init.constant_(weight, constant)
        # A planted head ignores its queries. At zero, they show that to a probe that reads them.
        for layer, head in (clamp.place for clamp in arch.plant):
            self.blocks[layer].attn.W_Q.data[head] = 0
