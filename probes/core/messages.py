"""What is said to a user: an error that stops a request, or a note that qualifies its answer."""

from dataclasses import dataclass


class InputError(ValueError):
    """A request that cannot be met. The message names the cause and any fix."""


class OutOfScope(InputError):
    """The input is sound, but this one probe cannot take it. A report goes on without the probe."""


def summarise_error(error: Exception) -> str:
    """A library's error in one short line, to quote in a message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:120]}"


@dataclass(frozen=True)
class Note:
    """A caveat: something that was assumed, is approximate or was left out.

    `topic` is the setting that would settle it ("source", "length"), or the probe that it is
    about. A note that is not `prominent` is shown only in that probe's section of a report.
    """

    text: str
    topic: str = ""
    prominent: bool = True

    def __str__(self) -> str:
        return self.text
