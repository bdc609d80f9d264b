"""Models. TransformerLens is imported only when one is built."""

from interp.models.architecture import Architecture, Blueprint
from interp.models.building import (
    AnyBlueprint,
    Weights,
    blueprint_of,
    build,
    build_model,
    build_with,
    has_hooked_transformer,
    same_weights,
    set_weights,
    weights_of,
)
from interp.models.devices import checked_device, moved
from interp.models.lags import swap_keys_and_lags
from interp.models.lens_blueprint import NEVER_STORED, LensBlueprint, plain

__all__ = [
    "NEVER_STORED",
    "AnyBlueprint",
    "Architecture",
    "Blueprint",
    "LensBlueprint",
    "Weights",
    "blueprint_of",
    "build",
    "build_model",
    "build_with",
    "checked_device",
    "has_hooked_transformer",
    "moved",
    "plain",
    "same_weights",
    "set_weights",
    "swap_keys_and_lags",
    "weights_of",
]
