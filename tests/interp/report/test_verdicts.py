"""What the report says of models on which "closest" alone would mislead."""

import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import interp
from interp.constructions import assemble
from interp.studies.calibration.black_boxes import black_boxes
from probes import InputError
from tests.known import TINY, built, lag_of, shifted_counter, with_pattern

BOXES = {box.name: box for box in black_boxes("tuning")}


def uniform(states):
    return lambda tokens: torch.zeros(*tokens.shape, states)


def told(report):
    return " ".join(report.findings["assumptions"])


@dataclass
class Sticky:
    switch: float

    def sample(self, count, length, seed):
        return (np.random.default_rng(seed).random((count, length)) < self.switch).cumsum(1) % 2

    def __str__(self):
        return "Sticky"


@pytest.mark.slow
def test_the_default_report_leads_with_the_algorithm_and_names_the_carrier(default_report):
    page, found = default_report
    assert [found["algorithm"][key] for key in ("kind", "order", "certain")] == ["counts", 1, True]
    assert [(head["carries"], head["reads"]) for head in found["heads"]] == [(None, [1]), (1, [])]
    assert [phase["counts"] for phase in found["phases"]] == [None, True, True]
    text = page.read_text(encoding="utf-8")
    assert text.index("It counts in context, at order 1") < text.index("closest to bigram")


def test_a_hidden_chain_gets_inference_and_a_transition():
    box = BOXES["hidden chain's filter"]
    series = {0: uniform(3), 1: uniform(3), 2: box, 3: box}
    found = interp.report.build(series, box.source, length=40, sequences=64).findings
    assert (found["algorithm"]["kind"], found["algorithm"]["nearest"]) == ("inference", "bayes")
    assert [each["to"] for each in found["transitions"]] == ["bayes"]


def test_a_pick_between_two_chains_is_only_nearest_to_a_counter():
    box = BOXES["mixture's posterior"]
    series = {0: uniform(2), 1: box, 2: box}
    report = interp.report.build(series, "dirichlet", length=40, sequences=64)
    assert report.findings["algorithm"]["kind"] != "counts"
    assert [report.findings["phases"][-1][key] for key in ("strategy", "counts")] == [
        "bigram",
        False,
    ]
    assert "only nearest to bigram" in report.summary
    assert "took over" not in report.summary


def test_an_unexplained_model_is_told_on_which_data_it_is_nearest_to_what():
    box = BOXES["parity"]
    summary = interp.report.build(box, box.source, length=40, sequences=64).summary
    assert "It is unexplained" in summary
    assert "On held-out data it is nearest to" in summary
    assert "It is nearest to" not in summary


def test_with_no_source_a_table_is_printed():
    chain = interp.source("binary:p=0.2,q=0.3")
    report = interp.report.build(
        lambda tokens: torch.as_tensor(chain.strategies["kernel"](tokens)).log(), length=24
    )
    assert "After 0 it predicts 0: 0.800, 1: 0.200." in report.summary
    assert "inferred from the model" in told(report)


@pytest.mark.slow
def test_the_negative_image_is_explained():
    summary = interp.report.build(*built("negative-image", count=16, length=128)).summary
    assert "Head 1.0 carries the order-1 counts" in summary
    assert "Head 0.0 averages the recent tokens, except the previous one." in summary
    assert "disagree" not in summary


@pytest.mark.slow
def test_a_shifted_induction_head_is_named_as_one():
    report = interp.report.build(*shifted_counter(1, count=16))
    assert "Head 1.0 is a shifted induction head: it attends one place after" in report.summary
    assert report.findings["carriers"]["shifted"]["shift"] == 1


@pytest.mark.slow
def test_a_head_that_finds_no_match_in_random_tokens_is_named():
    summary = interp.report.build(*built("constant-depth", count=16, length=128, order=10)).summary
    assert "Head 2.0 carries the order-10 counts" in summary
    assert "Head 2.0 has an order-10 induction pattern" in summary


@pytest.mark.slow
def test_a_head_that_shares_lags_is_named_by_them_all():
    summary = interp.report.build(*built("log-depth", count=32, length=32, order=3)).summary
    assert "Head 1.0 looks at lags 0 and 2 (100% of its attention) and skips lag 1" in summary


def test_another_source_is_said_to_be_new_and_the_training_law_competes(tmp_path):
    run = interp.construct("kernel", tmp_path / "run", source="binary:p=0.2,q=0.3", length=24)
    report = interp.report.build(run, "binary:p=0.7,q=0.9", sequences=16)
    assert "which it has not seen" in told(report)
    assert report.findings["strategy"]["closest"] == "trained kernel"
    assert "memorised" not in report.summary
    assert told(interp.report.build(run, "binary:q=0.3,p=0.2", sequences=16)) == ""


def test_an_unfinished_run_says_so(tiny_run):
    assert tiny_run.assumptions == ()
    max(tiny_run.path.glob("checkpoints/*")).unlink()
    assert "unfinished" in interp.load(tiny_run.path).assumptions[0]


def test_a_change_of_source_is_remembered_down_the_line(tiny_run, tmp_path):
    def further(name, start, **options):
        return interp.train(TINY, tmp_path / name, start_from=start.path, progress=False, **options)

    assert further("same", tiny_run).assumptions == ()
    changed = further("changed", tiny_run, source="binary:p=0.2,q=0.3")
    shutil.rmtree(tiny_run.path)
    last = further("last", changed, source="binary:p=0.2,q=0.3")
    (note,) = last.assumptions
    assert note.startswith("The source changed at step 12: until then it was dirichlet")
    (last.path / "earlier-sources.json").write_text("[3]")
    with pytest.raises(InputError, match="json is damaged"):
        interp.load(last.path)


def test_few_sequences_are_flagged():
    report = interp.report.build(uniform(2), "iid", length=8, sequences=7)
    assert "intervals are unreliable" in told(report)


def test_compare_tells_two_instances_of_one_class_apart(tmp_path):
    slow, same, fast = (
        interp.train(TINY, tmp_path / str(seed), seed=seed, source=Sticky(switch), progress=False)
        for seed, switch in enumerate([0.1, 0.1, 0.12])
    )
    assert set(interp.compare({"slow": slow, "same": same}).results) == {"slow", "same"}
    with pytest.raises(InputError, match="different sources"):
        interp.compare({"slow": slow, "fast": fast})


@pytest.mark.slow
def test_a_faint_counter_of_many_states_is_not_said_to_match_nothing():
    model, source = assemble("compressed", states=32, code_width=12, length=40)
    summary = " ".join(interp.report.build(model, source, length=40, sequences=16).summary.split())
    assert "That formula counts what followed the current token" in summary
    assert "Head 1.0 has an order-1 induction pattern" in summary


def test_a_head_that_cannot_be_scored_is_a_doubt():
    model = with_pattern(lambda tokens: lag_of(tokens) == lag_of(tokens)[:, :1], length=16)
    report = interp.report.build(model, "dirichlet", length=16, sequences=16, only=["heads"])
    summary = " ".join(report.summary.split())
    assert "For head 0.0, a gain could not be measured, so the order is not known." in summary
    assert not report.findings["heads"][0]["certain"]


@pytest.mark.slow
def test_a_needed_head_has_its_cost_said_though_the_closest_strategy_stays():
    report = interp.report.build("bundled:mess3", sequences=64, only=["heads"])
    summary = " ".join(report.summary.split())
    cut = report.findings["heads"][0]["ablation"]
    assert "Cutting any one head leaves" not in summary
    assert f"stays closest to bayes (loss +{cut['loss_increase']['value']:.3f} nats" in summary
    assert "its KL from the Bayes law goes from 0.000" in summary
