"""Checkpoints that this suite did not write, and pretrained language models."""

from interp.importers.configs import GivenConfig, Unknown
from interp.importers.converting import SourceHint
from interp.importers.native_layout import from_bridge, is_native_bridge, rebuilt_bridge
from interp.importers.pretrained import (
    PREFIX,
    Pretrained,
    is_transformers_folder,
    open_pretrained,
)
from interp.importers.pretrained_conversion import converted
from interp.importers.series import Series, checkpoints_in, open_series
