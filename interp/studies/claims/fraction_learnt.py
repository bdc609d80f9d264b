"""Checks on how much of a fixed chain a model has learnt."""

from interp.studies.claims.claim import Check, Evidence

TRAPPED, STALLED, LEARNT = 0.1, 0.5, 0.9


def learns(found: Evidence, sweep: str, variant: str, control: bool = False) -> Check:
    values = found.values(sweep, "learnt", variant)
    return Check(f"{variant}: fraction learnt", values, low=LEARNT, reference="1", control=control)


def sticks(found: Evidence, sweep: str, variant: str, control: bool = False) -> Check:
    values = found.values(sweep, "learnt", variant)
    return Check(
        f"{variant}: fraction learnt", values, high=TRAPPED, reference="0", control=control
    )


def stalls(found: Evidence, sweep: str, variant: str, theirs: str) -> Check:
    values = found.values(sweep, "learnt", variant)
    return Check(f"{variant}: fraction learnt", values, high=STALLED, reference=theirs)
