"""Reports, figures and sweeps on hidden chains and pools."""

import json

import numpy as np
import pandas as pd
import pytest
from torch.nn.functional import one_hot

import interp
import probes
from interp.figures.belief_plots import _Plane, beliefs_frame
from interp.figures.blend_plots import leading_algorithms
from interp.figures.images import as_image
from interp.sweeps.grid import read_jobs
from interp.sweeps.measuring import perform
from tests.known import TINY
from tests.networks import Counter


@pytest.mark.slow
def test_the_mess3_report_says_inference_dates_it_and_draws_the_beliefs():
    run = interp.load("bundled:mess3")
    steps = run.steps[0], run.steps[-1]
    report = interp.report.build({step: run.model(step) for step in steps}, run.source, length=16)
    found = json.loads(json.dumps(report.findings, allow_nan=False))
    assert (found["algorithm"]["kind"], found["phases"][-1]["strategy"]) == ("inference", "bayes")
    beliefs = found["beliefs"]
    assert (beliefs["verdict"], len(beliefs["layers"]), found["blend"]) == ("nothing more", 2, None)
    assert 0.99 < beliefs["r2"]["low"] < beliefs["null"]["value"] == pytest.approx(1)
    assert "the next-token law fixes it" in report.summary
    assert "does not give its order" not in repr(report)
    assert "Decoded beliefs over training" in report.html
    assert report.html.count('href="data:image/png') >= 2 + 1 + len(steps)


@pytest.mark.slow
def test_a_pools_report_gives_the_blend_even_without_insides():
    pool = interp.source("pool:states=3,size=4")
    models = {
        0: lambda tokens: pool.strategies["unigram retrieval"](tokens).log(),
        9: lambda tokens: pool.bayes_law(tokens).log(),
    }
    report = interp.report.build(models, pool, length=12, sequences=64)
    assert report.findings["blend"]["fresh"]["weights"]["pool"]["value"] == pytest.approx(1)
    assert [each["strategy"] for each in report.findings["phases"]] == ["unigram retrieval", "pool"]
    assert report.findings["beliefs"] is None
    assert "on fresh ones it is 1.00 pool" in report.summary
    assert "Weights of the competing algorithms" in report.html


@pytest.mark.slow
@pytest.mark.parametrize(("share", "is_said"), [(0.4, True), (0, False)])
def test_timid_retrieval_is_not_passed_off_as_its_null(share, is_said):
    pool = interp.source("pool:states=4,size=16")
    retrieve, smooth = (pool.strategies[n] for n in ("unigram retrieval", "frequency inference"))

    def model(tokens):
        return (share * retrieve(tokens) + 0.3 * smooth(tokens) + (0.7 - share) / 4).log()

    batch = pool.sample(32, 16, 1)
    assert ("unigram retrieval" in probes.blend(model, batch).remembered) == is_said


@pytest.mark.slow
def test_a_report_credits_a_counter_with_no_retrieval():
    def model(tokens):
        return (one_hot(tokens, 3).cumsum(1) + 5.0).log()

    report = interp.report.build(model, "pool:states=3,size=64", length=24, sequences=32)
    found = report.findings["blend"]
    assert found["remembered"] == []
    for chains in ("source", "fresh"):
        assert found[chains]["weights"]["unigram retrieval"]["high"] == 0
    assert "It shows no memory of its pool" in report.summary


@pytest.mark.slow
def test_on_another_pool_the_blend_is_of_the_one_it_was_trained_on(tmp_path):
    recipe = TINY | {"source": "pool:size=3"}
    run = interp.train(recipe, tmp_path, steps=1, progress=False)
    found = interp.report.build(run, "pool:seed=5", sequences=8).findings["blend"]["source"]
    at_home = probes.blend(run.model(), run.source.sample(256, run.length, 1)).source
    assert found["unexplained"]["value"] == pytest.approx(at_home.unexplained.value)


def test_beliefs_that_cannot_be_read_leave_a_note():
    report = interp.report.build(interp.build_model(2, 8, layers=1), "even", sequences=8)
    assert report.findings["beliefs"] is None
    assert "Decoding beliefs needs at least 16 sequences" in repr(report)


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["even", "mess3", "rrxor", "pool:size=12"])
def test_any_number_of_hidden_states_is_drawn_inside_the_frame(spec):
    batch = interp.source(spec).sample(64, 8, 1)
    found = probes.beliefs(interp.build_model(batch.states, 8, layers=1), batch)
    points = _Plane.of(found.true).place(found.true)
    assert 0 < points.min() < points.max() < 1
    assert (points.std(0) > 0.02).all()
    for result in (found, {0: found}):
        assert as_image(interp.plot(result))[0]["image/png"].startswith(b"\x89PNG")


def test_the_figures_data_are_the_true_and_decoded_beliefs():
    source = interp.source("mess3")
    batch = source.sample(64, 8, 1)
    found = probes.beliefs(interp.build_model(3, 8, layers=1), batch)
    row = beliefs_frame(found).set_index(["sequence", "position"]).loc[2, 5]
    np.testing.assert_allclose(row.filter(like="true"), source.beliefs(batch.tokens[1::2])[2, 5])
    np.testing.assert_allclose(row.filter(like="decoded"), found.decoded[2, 5])


@pytest.mark.slow
def test_a_mixtures_report_gives_the_joint_belief_and_its_parts():
    spec = "mixture:parts=[rrxor;even;binary:p=0.2,q=0.3]"
    report = interp.report.build(interp.build_model(2, 8, layers=1), spec, only="beliefs")
    parts = json.loads(json.dumps(report.findings, allow_nan=False))["beliefs"]["parts"]
    assert list(parts) == ["part", "state in part 0", "state in part 1"]
    assert f"For the part, R² is {parts['part']['r2']['value']:.3f}" in report.summary
    assert ">state in part 1</t" in report.html


@pytest.mark.slow
def test_a_kernel_is_read_only_on_request_since_the_counts_say_the_same():
    arguments = Counter(), "dirichlet:states=3"
    whole = interp.report.build(*arguments, length=24)
    assert (whole.findings["beliefs"], whole.findings["counts"]["verdict"]) == (None, "held")
    asked = interp.report.build(*arguments, length=24, only="beliefs")
    assert json.loads(json.dumps(asked.findings, allow_nan=False))["beliefs"]["verdict"] == "more"
    assert "Each row of the kernel has its own simplex" in asked.html


@pytest.mark.slow
def test_decoding_is_drawn_with_both_nulls():
    found = probes.decoding(interp.build_model(2, 8), interp.source("even").sample(32, 8, 1))
    chart = interp.plot(found)
    drawn = chart.data.query("site == 'layer 1' and target == 'bayes'").set_index("from")["r2"]
    readout = found["layer 1", "bayes"]
    assert drawn.to_dict() == {
        "the model": readout.score.value,
        "shuffled weights": readout.shuffled.value,
        "shuffled targets": readout.control.value,
    }
    assert as_image(chart)[0]["image/png"].startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_sweeps_rows_hold_weights_and_beliefs(tmp_path):
    (job,) = read_jobs({"recipe": TINY | {"source": "pool:size=3"}, "seeds": [0]})
    rows = pd.DataFrame(perform(job, tmp_path, "cpu"))
    totals = rows[rows["measure"] == "fresh weight"].groupby("step")["value"].sum()
    np.testing.assert_allclose(totals, [1] * TINY["training"]["checkpoints"])
    assert {"beliefs", "beliefs null"} <= set(rows["measure"])


def test_the_phase_diagram_names_the_leader_over_seeds_or_none():
    rows = [
        ("r", size, seed, 5, *cells)
        for size, misfit in ((2, 0.1), (8, 0.7))
        for seed, pool in enumerate((0.9, 0.4))
        for cells in (
            ("source weight", pool, "pool"),
            ("source weight", 1 - pool, "bigram"),
            ("source unexplained", misfit, None),
        )
    ]
    names = ["run", "source.size", "seed", "step", "measure", "value", "label"]
    found = leading_algorithms(table := pd.DataFrame(rows, columns=names))
    assert found[["setting", "strategy"]].to_numpy().tolist() == [
        ["size=2", "pool"],
        ["size=8", "unexplained"],
    ]
    assert found["weight"][0] == pytest.approx(0.65)
    with pytest.raises(probes.InputError, match="no figure for this DataFrame"):
        interp.plot(table.drop(columns="step"))
