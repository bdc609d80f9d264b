"""Which TransformerLens is installed, found without importing it."""

from importlib.metadata import version


def has_hooked_transformer() -> bool:
    """Whether TransformerLens is older than 4, under which probes run but no model is built."""
    return int(version("transformer-lens").split(".")[0]) < 4
