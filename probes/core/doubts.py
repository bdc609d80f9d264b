"""How a verdict holds its doubts, and how they are shown."""

from probes.core.messages import Note
from probes.core.results import Estimate


class Verdict:
    """A finding that can be in doubt. Its `notes` hold the doubts, and with none it is certain."""

    notes: tuple[Note, ...]

    @property
    def certain(self) -> bool:
        """Whether the verdict holds over the whole of every interval behind it."""
        return not self.notes


def hedged(text: object, certain: bool) -> str:
    """A verdict as every sentence, table and label shows it: "skip", or "skip (uncertain)"."""
    return str(text) if certain else f"{text} (uncertain)"


def doubt_if_across(name: str, estimate: Estimate, threshold: float, topic: str) -> list[Note]:
    """One note if the interval of the quantity `name` covers `threshold`, and otherwise none."""
    if not estimate.covers(threshold):
        return []
    return [Note(f"The {name} is {estimate}, which reaches across {threshold:g}.", topic)]
