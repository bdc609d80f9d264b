import pytest
import torch

import interp
from interp.figures.machine_plots import diagram
from interp.report import build
from tests.machines import FOUR_STATES, MERGED, filter_of

pytestmark = pytest.mark.slow
ONLY = ["algorithm", "strategy", "machine", "separation"]


def said(report):
    return " ".join(report.summary.split())


def test_with_no_source_it_finds_the_machine_and_its_beliefs():
    model = interp.load("bundled:mess3").model()
    report = build(model, only=[*ONLY, "beliefs"])
    found = report.findings
    assert (found["algorithm"]["kind"], found["algorithm"]["certain"]) == ("inference", True)
    assert (found["machine"]["states"], found["machine"]["certain"]) == (3, True)
    assert interp.source(found["machine"]["spec"]).hidden_states == 3
    assert found["beliefs"]["r2"]["value"] > 0.98
    assert found["bayes_gap"] is None
    assert "The machine that it believes in" in report.html
    assert "source&#39;s machine" not in report.html


def test_with_a_source_it_names_the_states_that_were_merged():
    report = build(filter_of(MERGED), FOUR_STATES, length=16, only=ONLY)
    assert report.findings["machine"]["states"] == 3
    assert report.findings["separation"]["merged"] == [[0, 1]]
    assert "the source has 4" in said(report)
    assert "it has merged 0 with 1." in said(report)
    assert "source&#39;s machine" in report.html


def test_with_a_source_it_names_a_wrong_chance():
    report = build(filter_of("mess3:a=0.95"), "mess3", length=16, only=["separation"])
    assert "where the source has 0.77" in said(report)
    right = build(filter_of("mess3"), "mess3", length=16, only=["separation"])
    assert "where the source has" not in said(right)


def test_each_state_is_dated():
    models = {
        0: lambda tokens: torch.zeros(*tokens.shape, 4),
        100: filter_of(MERGED),
        200: filter_of(MERGED),
        300: filter_of(FOUR_STATES),
    }
    report = build(models, FOUR_STATES, length=16, only=["separation"])
    learnt = report.findings["separation"]["learnt"]
    between = {each["state"]: (each["step"]["low"], each["step"]["high"]) for each in learnt}
    assert between == {0: (200, 300), 1: (200, 300), 2: (0, 100), 3: (0, 100)}
    assert "states 2 and 3 between steps 0 and 100" in said(report)


def test_a_model_that_its_source_does_not_explain_gets_its_machine():
    report = build(filter_of("rrxor"), "binary:p=0.4,q=0.5", length=16, only=ONLY)
    assert report.findings["algorithm"]["kind"] == "unexplained"
    assert report.findings["machine"]["states"] == 5
    assert report.findings["separation"] is None


def test_on_any_other_source_it_is_found_if_it_is_asked_for():
    found = build("bundled:skip", sequences=32, only="machine").findings["machine"]
    assert (found["states"], found["order"]) == (2, 1)


def test_a_diagram_has_an_arrow_for_each_move_with_its_token():
    chart = diagram(interp.source("even").symbol_matrices, ["a", "b"], 290).to_dict()
    texts = [row["text"] for rows in chart["datasets"].values() for row in rows if "text" in row]
    assert sorted(texts) == ["a: 0.50", "b: 0.50", "b: 1.00"]
