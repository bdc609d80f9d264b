"""The place of an attention head in a model."""

from typing import NamedTuple


class Head(NamedTuple):
    """An attention head, by layer and index. It equals `(layer, head)`, and prints as "1.0"."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"{self.layer}.{self.head}"
