"""A quick part of `python -m interp calibrate --zoo`."""

from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

import interp
import probes
from interp.cli.commands import app
from interp.studies.calibration import verdicts, zoo
from interp.studies.calibration.black_boxes import basic_boxes, black_boxes
from interp.studies.calibration.hand_tests import label
from interp.studies.calibration.labels import Label
from interp.studies.calibration.varied_boxes import varied_boxes
from interp.studies.calibration.zoo import Mess3, specimens

TUNING = {specimen.name: (specimen, seed) for specimen, seed in specimens("tuning")}
BOXES = {box.name: box for box in basic_boxes("tuning")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("one-layer", "counts"),
        ("skip", "table"),
        ("half-table-order-5", "table"),
        ("coins", "inference"),
        ("untrained", "constant"),
    ],
)
def test_a_trained_model_gets_its_label_and_no_false_carrier(name, kind, tmp_path):
    specimen, seed = TUNING[name]
    found = verdicts.judge_specimen(specimen, specimen.trained(tmp_path, seed))
    assert (found.label.kind, found.mark, found.carried) == (kind, "ok", None)


@pytest.mark.slow
@pytest.mark.parametrize("name", BOXES)
def test_a_black_box_gets_its_label(name):
    assert verdicts.judge_box(BOXES[name]).mark == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("box", varied_boxes("tuning", 1), ids=lambda box: box.name)
def test_a_varied_black_box_is_named(box):
    assert verdicts.judge_box(box).mark in ("ok", "named")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["unigram counter", "counter, on a pool", "table, on fresh chains", "pool's posterior"]
)
def test_the_labelling_inputs_name_a_black_box(name):
    box = BOXES[name]
    found = label(box, box.source.states, box.length, BOXES["pool's posterior"].law)
    assert (found.kind, list(found.orders)) == (
        box.label.kind,
        [len(lags) for lags in box.label.lags],
    )


@pytest.mark.slow
def test_a_head_that_only_reads_recent_tokens_carries_no_counts(tmp_path):
    """Head 0.0 reads lags 2 and 3 here, and the logits depend on them beyond the counts."""
    specimen, seed = next(each for each in specimens("tuning") if each[0].name == "order-2")
    batch = interp.source(specimen.source).sample(64, specimen.length, seed=1)
    found = probes.carriers(specimen.trained(tmp_path, seed), batch)
    assert (found.order, found.heads) == (2, ((1, 0),))
    assert abs(found.shares[0, 0].value) < 0.05


def test_there_is_no_label_where_the_inputs_would_misname_the_bayes_law():
    counter = BOXES["counter, on a pool"]
    for name in ("pool-of-2", "pool-of-64"):
        specimen = next(each for each, _ in specimens("judging") if each.name == name)
        assert label(counter, 3, specimen.length, specimen.hidden_law) is None


def test_mess3_samples_from_its_law_which_is_the_built_in_ones():
    batch = Mess3(0.05, 0.85).sample(2000, 20, 0)
    torch.testing.assert_close(interp.source("mess3").bayes_law(batch.tokens), batch.bayes_law)
    seen = torch.nn.functional.one_hot(batch.tokens[:, 1:]).double()
    law = batch.true_law[:, :-1]
    assert abs(((seen - law) * law).sum(-1).mean()) < 0.01


@pytest.mark.parametrize(("order", "status", "mark"), [(0, 0, "1 ok"), (1, 1, "1 WRONG")])
def test_the_command_fails_on_a_wrong_verdict(order, status, mark, monkeypatch, tmp_path):
    box = replace(BOXES["unigram counter"], label=Label("counts", [order]))
    monkeypatch.setattr(verdicts, "specimens", lambda which, seed: [])
    monkeypatch.setattr(verdicts, "black_boxes", lambda which, seed: [box])
    result = CliRunner().invoke(app, ["calibrate", "--zoo", str(tmp_path)])
    assert (result.exit_code, mark in result.stdout) == (status, True)


def test_a_gru_is_kept_and_not_trained_twice(tmp_path, monkeypatch):
    specimen = replace(TUNING["gru-counter"][0], steps=2, length=8)
    tokens = torch.tensor([[0, 1, 1, 0]])
    trained = specimen.trained(tmp_path, 3)(tokens)
    monkeypatch.setattr(zoo, "_train_gru", lambda *_: None)
    assert torch.equal(specimen.trained(tmp_path, 3)(tokens), trained)
    assert not torch.equal(specimen.trained(tmp_path / "empty", 3)(tokens), trained)


def test_boxes_are_judged_by_name():
    judged = list(verdicts.judge_boxes("tuning", names=["unigram counter"]))
    assert [each.name for each in judged] == ["unigram counter"]
    assert verdicts.totals(judged) == "1 ok, 0 named, 0 unsure, 0 WRONG, 0 no label"


def labelled(law, source):
    return str(label(lambda x: torch.as_tensor(law(x)).log(), source.states, 48, source=source))


@pytest.mark.slow
def test_on_a_switching_source_the_label_says_whether_a_counter_forgets():
    source = interp.source(TUNING["switching"][0].source)
    laws = {box.name: box.law for box in black_boxes("tuning")}
    assert labelled(source.bayes_law, source) == "counts 1 forgets or inference"
    assert labelled(laws["counter, on a pool"], source) == "counts 1"
    assert labelled(laws["table, order 3"], source) == "None"


@pytest.mark.parametrize("name", ["two-lags", "three-lags"])
def test_on_mixed_lags_only_a_choice_among_the_kernels_is_labelled_inference(name):
    source = interp.source(TUNING[name][0].source)
    counter = next(box for box in black_boxes("tuning") if box.name == "picks a lag, as Bayes")

    def averaged(tokens):
        return torch.stack([part.bayes_law(tokens) for part in source.parts]).mean(0)

    assert labelled(source.bayes_law, source) == "inference"
    assert labelled(averaged, source) == labelled(counter.law, source) == "None"
