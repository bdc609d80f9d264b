"""What the results about one head have in common."""

from probes.core import Head


class PerHead:
    """A result about the attention head number `head` of `layer`."""

    layer: int
    head: int

    @property
    def id(self) -> Head:
        """The head that the result is about."""
        return Head(self.layer, self.head)
