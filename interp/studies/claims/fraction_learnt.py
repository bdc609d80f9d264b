"""Checks on how much of a fixed chain a model has learnt."""

from interp.studies.claims.claim import Check, Evidence

TRAPPED = 0.1
STALLED = 0.5
LEARNT = 0.9


def learns(found: Evidence, sweep: str, variant: str, control: bool = False) -> Check:
    """Check that a variant learns nearly all of the chain."""
    values = found.values(sweep, "learnt", variant)
    return Check(f"{variant}: fraction learnt", values, low=LEARNT, reference="1", control=control)


def is_trapped(found: Evidence, sweep: str, variant: str, control: bool = False) -> Check:
    """Check that a variant learns next to nothing."""
    learnt = found.values(sweep, "learnt", variant)
    what = f"{variant}: fraction learnt"
    return Check(what, learnt, high=TRAPPED, reference="0", control=control)


def stalls(found: Evidence, sweep: str, variant: str, theirs: str) -> Check:
    """Check that a variant learns half at most. `theirs` is the fraction in the paper."""
    values = found.values(sweep, "learnt", variant)
    return Check(f"{variant}: fraction learnt", values, high=STALLED, reference=theirs)
