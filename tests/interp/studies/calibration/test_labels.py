from types import SimpleNamespace

import pytest

from interp.studies.calibration.labels import (
    IN_DOUBT,
    INFERENCE,
    UNEXPLAINED,
    Label,
    counts,
    depths,
    looks_up,
)
from interp.studies.calibration.verdicts import Judgement

BOTH = counts([1]) | looks_up([1], mentions="count")


def verdict(kind, lags=None, certain=True, memory=None, description=""):
    order = None if lags is None else max(lags, default=0)
    fields = {"certain": certain, "memory": memory, "description": description, "notes": ()}
    return SimpleNamespace(kind=kind, lags=lags, order=order, **fields)


@pytest.mark.parametrize(
    ("label", "found", "mark"),
    [
        (counts([1, 3]), verdict("counts", (1, 3)), "ok"),
        (counts([1, 3]), verdict("counts", (1, 3), certain=False), "named"),
        (counts([1, 3]), verdict("counts", (1, 2, 3)), "WRONG"),
        (counts([1, 3]), verdict("counts", (3,), certain=False), "unsure"),
        (counts([1, 3]), verdict("table", (1, 3)), "WRONG"),
        (counts([1, 3]), verdict("unexplained"), "unsure"),
        (counts([]), verdict("counts", (1,)), "WRONG"),
        (counts(*depths(2, 3)), verdict("counts", (1, 2)), "ok"),
        (counts([1]), verdict("counts", (1,), memory=7.0), "WRONG"),
        (counts([1], forgets=True), verdict("counts", (1,)), "WRONG"),
        (counts([1], forgets=True), verdict("counts", (1,), memory=7.0), "ok"),
        (counts([1], forgets=None), verdict("counts", (1,), memory=7.0), "ok"),
        (BOTH, verdict("table", (1,)), "WRONG"),
        (BOTH, verdict("table", (1,), description="It also counts."), "ok"),
        (UNEXPLAINED, verdict("table", (1,), certain=False), "unsure"),
        (IN_DOUBT, verdict("table", (1,), certain=False), "named"),
        (IN_DOUBT, verdict("table", (1,)), "WRONG"),
        (IN_DOUBT, verdict("unexplained"), "ok"),
        (None, verdict("table", (1,)), "no label"),
    ],
)
def test_a_verdict_is_marked_by_its_kind_lags_and_memory(label, found, mark):
    assert Judgement("model", label, found).mark == mark


@pytest.mark.parametrize(
    ("label", "found", "right"),
    [
        (Label("counts", [2]), verdict("counts", (1, 2)), 2),
        (Label("counts", [0]), verdict("counts", ()), None),
        (Label("counts", [1]) | INFERENCE, verdict("inference"), None),
    ],
)
def test_a_false_or_missed_carrier_is_wrong(label, found, right):
    marks = {each: Judgement("model", label, found, True, each).mark for each in (None, 1, 2)}
    assert marks == dict.fromkeys(marks, "WRONG") | {right: "ok"}
