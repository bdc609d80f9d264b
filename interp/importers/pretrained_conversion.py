"""A transformers model as a `HookedTransformer`, but only where the two agree."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from interp import models
from interp.models import LensSpec
from interp.support.files import read_config
from interp.support.limits import MAX_LENGTH
from probes.models import same_logits


def lens_model_spec(config_file: Path, config: Any, name: str) -> LensSpec | None:
    """The spec as a `HookedTransformer`; None if its architecture or window would be lost."""
    fields = read_config(config_file)
    # From a copy: TransformerLens guesses from a folder's name, and needs GPT-2's old n_ctx.
    if "n_positions" in fields:
        fields["n_ctx"] = fields["n_positions"]
    try:
        from interp.models.lens import loading_from_pretrained

        with TemporaryDirectory() as copy:
            Path(copy, "config.json").write_text(json.dumps(fields))
            cfg = loading_from_pretrained.get_pretrained_model_config(copy, trust_remote_code=False)
        if cfg.positional_embedding_type == "rotary":
            cfg.n_ctx = min(cfg.n_ctx, MAX_LENGTH)
        cfg.model_name = name
        model_spec = LensSpec.of_config(cfg)
    # What it raises for an architecture that it does not know varies.
    except Exception:
        return None
    window = getattr(config, "sliding_window", None) or cfg.n_ctx
    if window < cfg.n_ctx and not cfg.use_local_attn:
        return None
    return model_spec


@torch.no_grad()
def converted(
    original: Any, model_spec: LensSpec, ids: Int[Tensor, "1 position"], states: list[int]
) -> Any | None:
    """The `HookedTransformer`, if it gives the original's logits of `states` along `ids`."""
    from interp.models.lens import loading_from_pretrained
    from interp.models.wide_layers import use_wide_layers

    try:
        model = model_spec.build()
        use_wide_layers(model)
        with TemporaryDirectory() as unused:
            given = loading_from_pretrained.get_pretrained_state_dict(unused, model.cfg, original)
        # The converters leave out the biases that a model does not have.
        weights = {
            name: given[name] if name in given else 0 * own
            for name, own in model.named_parameters()
        }
        models.set_weights(model, weights, "The conversion")
        found = model(ids)[..., states]
    except Exception:
        return None
    if not same_logits(found, original(ids).logits[..., states]):
        return None
    return model
