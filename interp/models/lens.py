"""Where interp imports TransformerLens. That takes seconds, so import this module late."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from interp.models.lens_version import has_hooked_transformer
from probes import InputError

if not has_hooked_transformer():
    raise InputError(
        f"TransformerLens {version('transformer-lens')} has no HookedTransformer: "
        'run pip install "transformer-lens>=3.9,<4".'
    )

from transformer_lens import HookedTransformer, HookedTransformerConfig, loading_from_pretrained
from transformer_lens.components import MLP, Attention, LayerNorm, TransformerBlock
from transformer_lens.hook_points import HookPoint

__all__ = [
    "MLP",
    "Attention",
    "HookPoint",
    "HookedTransformer",
    "HookedTransformerConfig",
    "LayerNorm",
    "TransformerBlock",
    "loading_from_pretrained",
    "without_deprecation_warning",
]


@contextmanager
def without_deprecation_warning() -> Iterator[None]:
    """Silence the warning that TransformerLens 3 gives for each `HookedTransformer`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated", DeprecationWarning)
        yield
