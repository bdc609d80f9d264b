"""What a report says of whether beliefs and counts are used."""

import json

import pytest

import interp
from tests.networks import Counter, Filter, SideChannel

pytestmark = pytest.mark.slow

RRXOR = interp.source("rrxor")


def test_the_answer_on_beliefs_says_that_a_filter_uses_them(tmp_path):
    report = interp.report.build(Filter(RRXOR), RRXOR, length=10, only="beliefs,steering")
    found = json.loads(report.save_json(tmp_path / "found.json").read_text())["steering"]
    (site,) = found["sites"]
    assert (found["verdict"], site["site"]) == ("used", "cells.0")
    assert site["control"]["high"] < 0.5 < min(site["moved"]["low"], site["carried"]["low"])
    assert report.summary.count("Does it hold the source's beliefs?") == 1
    assert "It uses the belief." in report.summary
    assert "a random edit of that size" in report.html.split('<section id="steering"')[1]


def test_a_side_channel_is_named():
    report = interp.report.build(SideChannel(RRXOR, "site"), RRXOR, length=10, only="steering")
    assert "Whether it uses the belief is unclear." in report.summary
    assert "do not carry the belief forward" in report.summary
    assert "At side, the belief can be read, but an edit is not followed." in report.summary


def test_the_answer_on_counts_says_that_a_counter_uses_them():
    report = interp.report.build(Counter(), "dirichlet:states=3", length=32, only="counts")
    assert report.findings["counts"]["steering"]["verdict"] == "used"
    assert "It uses the counts." in report.summary
