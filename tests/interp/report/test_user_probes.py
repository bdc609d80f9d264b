"""`probes=`: a user's own function in a report."""

import json
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import interp
import probes
from interp.analysis import held_out
from tests.known import confidence

MODELS = {step: lambda tokens: torch.zeros(*tokens.shape, 2) for step in (0, 3)}


def report_with(own, **options):
    options = {"length": 8, "sequences": 8, "only": []} | options
    return interp.report.build(MODELS, "iid", probes=own, **options)


def test_a_probe_gets_a_sentence_a_section_a_curve_and_findings(tiny_run):
    report = interp.report.build(tiny_run, probes=[confidence], only=["strategy"])
    expected = confidence(tiny_run.model(), held_out(tiny_run.source, 2, tiny_run.length))
    assert report.findings["probes"] == {"confidence": pytest.approx(asdict(expected))}
    assert f"What does confidence find?\n  It gives {expected}." in report.summary
    section = report.html.split('<section id="probe-confidence"')[1].split("</section>")[0]
    assert confidence.__doc__ in section
    assert "<svg" in section and "confidence-over-training.csv" in section
    assert "no command remakes it" in report.html


@pytest.mark.parametrize(
    ("result", "found"),
    [
        (0.25, [{"value": 0.25}]),
        (torch.tensor(0.25), [{"value": 0.25}]),
        (np.arange(2), [{"value": [0, 1]}]),
        ("fine", [{"value": "fine"}]),
        (float("inf"), [{"value": None}]),
        (probes.Estimate(np.nan, np.nan, np.nan), None),
        (probes.Estimate(*np.float32([1, 0, np.inf])), {"value": 1, "low": 0, "high": None}),
        ({"a": probes.Estimate(1, 0, 2)}, [{"a": 1, "a_low": 0, "a_high": 2}]),
        (pd.DataFrame({"lag": [1, 2], "x": [0.5, 1]}), [{"lag": 1, "x": 0.5}, {"lag": 2, "x": 1}]),
        (pd.DataFrame([[0.5], [1.0]]), [{"0": 0.5}, {"0": 1}]),
        (pd.DataFrame({"set": [[1], [2]], "x": 0.5}), [{"set": [n], "x": 0.5} for n in (1, 2)]),
        (pd.DataFrame(), []),
    ],
)
def test_whatever_it_returns_gives_strict_json_and_a_page(result, found, tmp_path):
    report = report_with({"mine": lambda model, batch: result})
    assert json.loads(report.save_json(tmp_path / "f.json").read_text())["probes"]["mine"] == found
    assert "Your probe: mine" in report.html


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda model, batch: {}["absent"], "KeyError: 'absent'"),
        (lambda model: 0, "TypeError"),
        (lambda model, batch: None, "It returned nothing"),
        (lambda model, batch: {"step": 1}, "other than step"),
        (lambda model, batch: probes.strategy(model, None), "A probe needs a Batch"),
    ],
)
def test_a_probe_that_raises_is_named_and_the_rest_stands(function, reason):
    report = report_with({"broken": function, "sound": confidence}, only=["strategy"])
    (failure,) = report.failures
    assert failure.startswith("The probe broken failed at step 0") and reason in failure
    assert "The probe broken failed" in report.html
    assert report.findings["probes"]["broken"] is None
    assert report.findings["probes"]["sound"]["value"] == pytest.approx(0.5)
    assert report.findings["strategy"]["closest"] == "uniform"


def test_a_built_in_probe_can_be_passed_and_may_refuse_the_model():
    report = report_with([probes.strategy, partial(probes.landscape, iterations=2)])
    assert report.findings["probes"]["strategy"][0]["strategy"] == "uniform"
    assert "The probe landscape is left out." in report.findings["assumptions"][0]
    assert report.failures == []


def test_a_probe_cannot_change_the_tokens_of_the_next():
    def erase(model, batch):
        return batch.tokens.zero_().sum()

    report = report_with({"erase": erase, "ones": lambda model, batch: batch.tokens.sum()})
    assert report.findings["probes"]["ones"][0]["value"] > 0


def test_its_words_stay_text():
    hostile = "</script><img src=x onerror=alert(1)>"

    def probe(model, batch):
        return pd.DataFrame({"name": [hostile, "=1+1"], hostile: [0.5, 1.0]})

    probe.__doc__ = hostile
    assert "<img src=x" not in report_with({hostile: probe}).html


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (confidence, "takes a list"),
        ("confidence", "takes a list"),
        (["confidence"], "is a function of a model and a batch"),
        ([lambda model, batch: 0], "needs a name"),
        ([confidence, partial(confidence)], "Two probes are called confidence"),
    ],
)
def test_mistakes(own, message):
    with pytest.raises(probes.InputError, match=message):
        report_with(own)
