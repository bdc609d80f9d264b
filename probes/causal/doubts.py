"""The usual doubt about a verdict: an interval that reaches across a threshold."""

from probes.core import Estimate, Note


def doubt_if_across(name: str, estimate: Estimate, threshold: float, topic: str) -> list[Note]:
    """One note if the interval of the quantity `name` covers `threshold`, and otherwise none."""
    if not estimate.covers(threshold):
        return []
    return [Note(f"The {name} is {estimate}, which reaches across {threshold:g}.", topic)]
