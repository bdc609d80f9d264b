"""The built-in measurements give what their probes give, and say why when they cannot."""

import pandas as pd
import pytest

import interp
import probes
from interp.analysis import behaviour, budget, hidden, history, measure, mechanism, prepare
from tests.known import Recurrent, built


@pytest.mark.parametrize(
    ("measured", "probe"),
    [
        (behaviour.algorithm, probes.algorithm),
        (behaviour.strategy, probes.strategy),
        (mechanism.induction, probes.induction),
        (mechanism.reliance, probes.reliance),
        (mechanism.counting, probes.counting),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_measurement_is_its_probe_on_the_batch(measured, probe):
    model, batch = built("counter", count=8, length=24)
    analysis = measure(*prepare(model, batch), [measured])
    pd.testing.assert_frame_equal(analysis[measured].to_frame(), probe(model, batch).to_frame())


def test_probes_get_one_batch_and_not_copies_so_that_they_share_what_is_cached(monkeypatch):
    seen = {"blend": [], "induction": [], "reliance": []}
    for name, calls in seen.items():
        monkeypatch.setattr(probes, name, lambda model, batch, to=calls, **_: to.append(batch))
    models = {step: interp.build_model(2, 8, layers=1) for step in range(3)}
    wanted = [hidden.blends, mechanism.induction, mechanism.reliance]
    analysis = measure(*prepare(models, "pool:states=2,size=3", length=8, sequences=8), wanted)
    first, second, third = seen["blend"]
    assert first is second is third
    assert seen["induction"][0] is seen["reliance"][0] is analysis.batch


def test_the_timeline_is_that_of_the_probe(tiny_run):
    analysis = measure(*prepare(tiny_run, sequences=8), [history.timeline])
    expected = probes.transitions(tiny_run.checkpoints(), analysis.batch)
    found = analysis[history.timeline]
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), atol=1e-6)
    assert found.phases == expected.phases


def test_on_a_new_source_the_algorithm_is_judged_on_the_training_source(tmp_path):
    run = interp.construct("kernel", tmp_path, source="binary:p=0.7,q=0.9", length=16)
    at_home = measure(*prepare(run), [behaviour.algorithm])
    elsewhere = measure(*prepare(run, "binary:p=0.2,q=0.3"), [behaviour.algorithm])
    assert (at_home.is_on_new_source, elsewhere.is_on_new_source) == (False, True)
    assert elsewhere[behaviour.algorithm] == at_home[behaviour.algorithm]
    assert "trained kernel" in elsewhere.trained_strategies


@pytest.mark.parametrize(
    ("measured", "reason", "applies"),
    [
        (history.timeline, "Phases need at least two checkpoints.", True),
        (history.reliance, "Reliance over training needs at least two checkpoints.", True),
        (history.attention, "The model has no attention heads.", True),
        (mechanism.token_tables, "The model has no attention heads.", True),
        (hidden.beliefs, "The source hides a kernel, which only `--only beliefs` reads.", False),
        (hidden.blends, "The source is no pool of chains.", False),
    ],
)
def test_why_a_measurement_is_skipped(measured, reason, applies):
    model = interp.build_model(2, 8, layers=1, heads=0)
    analysis = measure(*prepare(model, "iid", length=8, sequences=8), [measured])
    skipped = analysis.skipped(measured)
    assert (skipped.reason, skipped.applies, analysis.assumptions) == (reason, applies, [])


def test_all_that_needs_heads_is_left_out_for_one_reason():
    models = {0: Recurrent(2), 1: Recurrent(2)}
    wanted = [history.attention, history.reliance, mechanism.circuit]
    analysis = measure(*prepare(models, "even", length=8, sequences=8), wanted)
    assert {analysis.skipped(each).reason for each in wanted} == set(analysis.assumptions)
    assert len(analysis.assumptions) == 1


def test_a_large_model_is_told_only_of_the_savings_that_were_made(monkeypatch):
    monkeypatch.setattr(budget, "LARGE_HEADS", 1)
    prepared = prepare(*built("counter", count=16, length=24))
    assert measure(*prepared, [behaviour.strategy]).assumptions == []
    (note,) = measure(*prepared, [mechanism.reliance]).assumptions
    assert note == "The model is large, so reliance is measured on 16 sequences."
