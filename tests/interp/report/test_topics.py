"""`only=`: a topic says the same alone as among the others, and costs only what it needs."""

import json
import re
import shlex
from html import unescape

import pytest
from typer.testing import CliRunner

import interp
import probes
from interp.cli.report import app
from interp.report.topics import TOPICS
from tests.known import built

ALWAYS = {"format", "assumptions", "step", "commit", "batch", "gain", "worse_than_constant"}


@pytest.fixture(scope="module")
def subject():
    model, batch = built("counter", count=8, length=24)
    return {0: model, 1: built("counter", count=8, length=24)[0]}, batch


@pytest.fixture(scope="module")
def whole(subject):
    return interp.report.build(*subject)


DO_NOT_APPLY = ("blend", "beliefs", "counts", "machine", "selection", "separation", "steering")


def section_ids(report):
    return re.findall('<section id="([^"]*)"', report.html)


@pytest.mark.slow
@pytest.mark.parametrize("topic", TOPICS, ids=lambda topic: topic.name)
def test_a_topic_alone_gives_its_own_part_of_the_whole_report(topic, subject, whole):
    report = interp.report.build(*subject, only=[topic.name])
    keys = {*ALWAYS, "probes", *topic.findings}
    assert report.findings == {key: whole.findings[key] for key in keys}
    assert section_ids(report) == [topic.name.replace("_", "-"), "provenance"]
    if topic.name not in DO_NOT_APPLY:
        assert set(report.summary.splitlines()) <= set(whole.summary.splitlines())
    assert set(re.findall('<a href="#([^"]*)"', report.html)) <= {"top", *section_ids(report)}


@pytest.mark.slow
def test_a_topic_that_does_not_apply_says_so_only_if_it_was_asked_for(subject, whole):
    assert (
        "no beliefs" in interp.report.build(subject[0], "symmetric:p=0.2", only="beliefs").summary
    )
    assert "beliefs" not in whole.summary + " ".join(section_ids(whole))


def test_other_topics_probes_are_not_run(subject, monkeypatch):
    for name in ("circuit", "closed_form", "induction", "reliance", "carriers"):
        monkeypatch.setattr(probes, name, lambda *_, **__: pytest.fail("It was run."))
    report = interp.report.build(*subject, only=["algorithm", "phases"])
    assert report.findings["algorithm"]["kind"] == "counts"


@pytest.mark.slow
def test_the_circuits_figure_shows_the_number_in_its_sentence(bundled, batch):
    html = interp.report.build(bundled.model(), batch[:16, :40], only="circuit").html
    (number,) = re.findall(r"of the 3 edges between them cut, is ([\d.]+) nats", html)
    assert float(number) > 0
    assert f"the circuit: {number}" in html.split('<section id="circuit"')[1]


def test_a_head_has_one_role_in_the_findings_the_circuit_and_the_tables(whole):
    assert [head["role"] for head in whole.findings["heads"]] == ["lag-1", "order-1 induction"]
    circuit, tables = whole.html.split('<section id="circuit"')[1].split('<section id="tables"')
    for role in ("lag-1", "order-1 induction"):
        assert f">{role}<" in circuit
        assert f": {role}." in tables


@pytest.mark.parametrize(
    ("only", "message"),
    [(["phase"], "Did you mean 'phases'"), ("zzz", "Choose from: algorithm"), ([], "at least one")],
)
def test_a_wrong_name_is_refused_before_the_model_is_opened(only, message):
    with pytest.raises(probes.InputError, match=message):
        interp.report.build("no such file", only=only)


def test_the_command_takes_only_and_its_findings_may_be_replaced(tiny_run, tmp_path):
    page, found = tmp_path / "page.html", tmp_path / "found.json"
    outputs = ["-o", str(page), "--json", str(found)]
    words = [str(tiny_run.path), "--sequences", "8", "--only", "strategy, algorithm"]
    assert CliRunner().invoke(app, [*words, *outputs]).exit_code == 0
    first = json.loads(found.read_text())
    assert first.keys() - ALWAYS == {"algorithm", "strategy", "loss", "bayes_gap", "probes"}
    remake = shlex.split(unescape(re.search("<pre><code>(.*)</code>", page.read_text())[1]))
    assert CliRunner().invoke(app, [*remake[3:], *outputs]).exit_code == 0
    assert json.loads(found.read_text()) == first


@pytest.mark.slow
@pytest.mark.parametrize("name", ["algorithm", "induction", "circuit"])
def test_a_built_in_probe_that_raises_is_named_and_the_rest_stands(
    name, subject, monkeypatch, caplog
):
    monkeypatch.setattr(probes, name, lambda *_, **__: 1 / 0)
    report = interp.report.build(*subject, only="algorithm,strategy,reliance,heads,circuit")
    caplog.clear()
    (failure,) = report.failures
    assert name in failure and "ZeroDivisionError" in failure
    assert failure in report.findings["assumptions"] and failure in report.html
    assert report.findings["strategy"]["closest"] == "bigram"
    assert len(report.findings["reliance"]) == 2


def test_the_command_then_writes_the_page_and_exits_with_1(tiny_run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(probes, "algorithm", lambda *_, **__: 1 / 0)
    words = [str(tiny_run.path), "--only", "algorithm", "-o", str(tmp_path / "page.html")]
    result = CliRunner().invoke(app, words)
    caplog.clear()
    assert result.exit_code == 1
    assert "That was not measured." in (tmp_path / "page.html").read_text()
