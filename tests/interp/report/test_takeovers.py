"""A phase is named and dated by the verdict on the algorithm, and by no more than was measured."""

from dataclasses import replace

import pytest
import torch

import interp
import probes
from interp.analysis import behaviour, measure, prepare
from interp.analysis.agreement import agrees
from interp.analysis.takeovers import takeovers
from interp.figures.phase_plot import phase_plot, phase_table
from probes.core import name_step

MESS3 = interp.source("mess3")
BINARY = interp.source("binary:p=0.2,q=0.3")


def uniform(states):
    return lambda tokens: torch.zeros(*tokens.shape, states)


def following(law):
    return lambda tokens: torch.as_tensor(law(tokens)).log()


def table_near_bayes():
    """Mess3's mean prediction after each token."""
    batch = MESS3.sample(64, 16, 0)
    rows = torch.stack([batch.bayes_law[batch.tokens == state].mean(0) for state in range(3)])
    return lambda tokens: rows[tokens].log()


def phases_of(models, source):
    return interp.report.build(models, source, length=16, sequences=64, only=["phases"])


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """How often the verdict was asked for, in any process."""
    log, algorithm = tmp_path / "calls", probes.algorithm

    def logged(*arguments, **options):
        with log.open("a") as file:
            file.write(".")
        return algorithm(*arguments, **options)

    monkeypatch.setattr(probes, "algorithm", logged)
    return lambda: len(log.read_text())


@pytest.mark.slow
def test_bayes_takes_over_in_mess3_only_once_it_is_no_table(calls):
    report = interp.report.build("bundled:mess3", only=["phases"])
    assert "Bayes took over between steps 36 and 144." in report.summary
    assert "At step 36 it was only nearest to bayes: the verdict there is table" in report.summary
    (change,) = report.findings["transitions"]
    assert (change["low"], change["high"], report.findings["phases"][1]["start"]) == (36, 144, 144)
    assert calls() == 3


@pytest.mark.slow
def test_a_checkpoint_before_the_verdict_is_shaded_as_neither_phase():
    models = {
        0: uniform(3),
        90: uniform(3),
        95: table_near_bayes(),
        100: following(MESS3.bayes_law),
    }
    analysis, checkpoints = prepare(models, MESS3, 16, 64)
    timeline = measure(analysis, checkpoints, [takeovers])[takeovers].timeline
    tables = phase_plot(timeline, 600).to_dict()["datasets"].values()
    shaded = {(row["step"], row["end"]) for rows in tables for row in rows if "end" in row}
    assert {end for _, end in shaded} == {90, 100}
    assert (100, 100) in shaded


@pytest.mark.slow
@pytest.mark.parametrize(("tables", "most_calls"), [(0, 2), (6, 8), (19, 10)])
def test_the_search_finds_the_first_checkpoint_that_agrees(tables, most_calls, calls):
    models = [uniform(3), *[table_near_bayes()] * tables]
    models += [following(MESS3.bayes_law)] * (21 - len(models))
    (change,) = phases_of(dict(enumerate(models)), MESS3).findings["transitions"]
    assert (change["to"], change["low"], change["high"]) == ("bayes", tables, tables + 1)
    assert calls() <= most_calls


@pytest.mark.slow
def test_a_table_that_never_becomes_bayes_is_only_nearest_to_it():
    report = phases_of({0: uniform(3), 10: table_near_bayes(), 20: table_near_bayes()}, MESS3)
    assert "It went uniform → nearest to bayes." in report.summary
    assert "took over" not in report.summary
    assert [each["confirmed"] for each in report.findings["phases"]] == [None, False]


@pytest.mark.slow
def test_a_users_strategy_that_is_a_table_takes_over_as_one():
    def mine(tokens):
        return torch.tensor([[0.1, 0.9], [0.95, 0.05]])[tokens]

    batch = BINARY.sample(64, 16, 0).with_strategies({"mine": mine})
    report = phases_of({0: uniform(2), 1000: following(mine)}, batch)
    assert "Mine took over between steps 0 and 1000." in report.summary


@pytest.mark.slow
def test_the_verdict_decides_for_every_kind_of_strategy():
    analysis, checkpoints = prepare(following(BINARY.strategies["kernel"]), BINARY, 16, 64)
    analysis = measure(analysis, checkpoints, [behaviour.algorithm])

    def agreeing(**verdict):
        found = replace(analysis[behaviour.algorithm], counter="bigram", **verdict)
        names = ("stationary", "kernel", "unigram", "bigram", "pool", "unigram retrieval")
        return [name for name in names if agrees(found, name, analysis)]

    assert agreeing(kind="constant") == ["stationary"]
    assert agreeing(kind="table") == ["kernel"]
    assert agreeing(kind="counts") == ["bigram"]
    assert agreeing(kind="inference", nearest="pool") == ["pool"]
    assert agreeing(kind="copies") == agreeing(kind="unexplained", nearest="pool") == []


@pytest.mark.slow
def test_two_checkpoints_give_no_step_between_them(bundled, batch, calls):
    models = {step: bundled.model(step) for step in (0, 1000)}
    report = interp.report.build(models, batch[:32], only=["phases", "attention"])
    assert "Bigram took over between steps 0 and 1000." in report.summary
    assert report.summary.count("formed between steps 0 and 1000.") == 2
    assert "uniform → bigram between steps 0 and 1000" in report.html
    assert "at step" not in report.summary.partition("When did it learn this?")[2]
    assert calls() == 1
    events = phase_table(interp.timeline(models, batch[:32])).dropna(subset="event")
    assert events["step"].isna().tolist() == [True] * 3


def test_a_step_is_given_only_between_near_checkpoints():
    assert name_step(223.8, 214, 233) == "at step 224 [214, 233]"
    assert name_step(522.0, 0, 1000) == "between steps 0 and 1000"
