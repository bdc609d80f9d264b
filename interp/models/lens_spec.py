"""A user's plain `HookedTransformer`, described in JSON."""

from dataclasses import fields
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import model_validator

from interp.support.limits import MAX_LAYERS, MAX_LENGTH, MAX_LOADED_PARAMETERS, check_limit
from interp.support.settings import Settings
from probes import InputError

# These reach the network, run remote code, reseed the global generators or name a machine.
NEVER_STORED = {
    "tokenizer_name",
    "trust_remote_code",
    "seed",
    "device",
    "n_devices",
    "init_weights",
}
_SIZES = ("n_layers", "d_model", "d_head", "n_heads", "n_ctx", "d_vocab", "d_vocab_out")
_CHOICES = {
    "positional_embedding_type": ("standard", "shortformer", "rotary", "alibi"),
    "normalization_type": ("LN", "LNPre", "RMS", "RMSPre", None),
    "attention_dir": ("causal", "bidirectional"),
}
_DTYPES = ("float16", "bfloat16", "float32", "float64")


class LensSpec(Settings):
    """The fields of a `HookedTransformerConfig`."""

    kind: Literal["transformer-lens"] = "transformer-lens"
    config: dict[str, Any]

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        config = self.config
        for key in (*_SIZES, "d_mlp", "num_experts", "n_key_value_heads", "rotary_dim"):
            value = config.get(key)
            is_count = type(value) is int and value >= 0
            if not is_count and (key in _SIZES or value is not None):
                raise InputError(f"The model's {key} must be a count, not {value!r}.")
        if config.get("dtype") not in _DTYPES:
            raise InputError(f"The model's dtype must be one of {', '.join(_DTYPES)}.")
        fix = "Use a smaller model."
        check_limit(config["n_layers"], MAX_LAYERS, "The model's layers", fix)
        check_limit(config["n_ctx"], MAX_LENGTH, "The model's context", fix)
        check_limit(self.size, MAX_LOADED_PARAMETERS, "The model's weights", fix)
        if (config.get("rotary_dim") or 0) > config["d_head"]:
            raise InputError("The model's rotary_dim must not exceed its d_head.")
        for key, known in _CHOICES.items():
            if key in config and config[key] not in known:
                raise InputError(f"The model's {key} is {config[key]!r}, not one of {known}.")
        return self

    @property
    def size(self) -> int:
        """About how many weights the model has."""
        config = self.config
        heads = max(config["n_heads"], config.get("n_key_value_heads") or 0)
        layer = 4 * heads * config["d_head"]
        if not config.get("attn_only"):
            layer += 2 * (config.get("d_mlp") or 0) * (config.get("num_experts") or 1)
        rows = config["n_layers"] * layer + config["d_vocab"] + config["d_vocab_out"]
        if config.get("positional_embedding_type") != "rotary":
            rows += config["n_ctx"]
        return rows * config["d_model"]

    @property
    def states(self) -> int:
        return self.config["d_vocab_out"]

    @property
    def length(self) -> int:
        return self.config["n_ctx"]

    @classmethod
    def of_config(cls, cfg: Any) -> "LensSpec":
        """The spec of a `HookedTransformerConfig`."""
        config = {
            field.name: json_value(getattr(cfg, field.name))
            for field in fields(cfg)
            if field.init and field.name not in NEVER_STORED
        }
        return cls.parse({"config": config}, "Its config")

    def build(self) -> Any:
        """Build the model on the CPU, with its weights uninitialised."""
        from interp.models import lens

        config = {key: value for key, value in self.config.items() if key not in NEVER_STORED}
        config |= {"dtype": getattr(torch, config["dtype"]), "device": "cpu", "init_weights": False}
        try:
            with lens.without_deprecation_warning():
                return lens.HookedTransformer(lens.HookedTransformerConfig(**config))
        except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"TransformerLens cannot build the stored model: {error}") from None


def json_value(value: Any) -> Any:
    """A config's value in types that JSON has."""
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
