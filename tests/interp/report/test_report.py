import json
import re
import shlex
from base64 import b64decode
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import interp
from interp.analysis import budget
from interp.cli.report import app
from tests.known import built, contents, counted, with_law


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.mark.slow
def test_the_bundled_run_has_the_known_findings(default_report):
    _, found = default_report
    assert (found["format"], found["step"], found["assumptions"]) == (1, 1000, [])
    assert found["strategy"]["closest"] == "bigram"
    assert found["strategy"]["kl"]["bigram"]["high"] <= 0.03
    moves = [(each["from"], each["to"]) for each in found["transitions"]]
    assert moves == [("uniform", "unigram"), ("unigram", "bigram")]
    first, second = found["heads"]
    assert (first["order"], first["lags"].index(max(first["lags"]))) == (0, 1)
    assert (second["layer"], second["order"]) == (1, 1)
    assert {head["ablation"]["closest"] for head in found["heads"]} <= {"uniform", "unigram"}


@pytest.mark.slow
def test_the_findings_keep_their_keys(default_report):
    _, found = default_report
    assert set(found["loss"]) == set(found["bayes_gap"]) == {"value", "low", "high"}
    assert {"layer", "verdict", "norm_ratio", "attention_share", "skip_share"} <= {
        *found["reliance"][0]
    }
    assert {"layer", "head", "order", "gains", "lags", "formed", "ablation"} <= {*found["heads"][0]}
    assert {"from", "to", "step", "low", "high", "width"} <= {*found["transitions"][0]}


@pytest.mark.slow
def test_the_page_opens_with_sentences_and_needs_no_network(default_report):
    page = default_report[0].read_text(encoding="utf-8")
    assert len(page.encode()) < 10**7
    opening = page[: page.index("<section")]
    assert "It counts what followed the current token." in opening
    assert "Bigram took over at step" in opening
    assert "uniform → unigram → bigram" in page
    assert page.count("<svg") >= 5
    assert "CircuitsVis.render" in page
    assert not re.search(r"""(src|href)=(["']|&quot;)(https?:)?//""", page)


@pytest.mark.slow
def test_every_figure_has_a_caption_and_both_downloads(default_report):
    page = default_report[0].read_text(encoding="utf-8")
    figures = [each for each in page.split("<figure")[1:] if not each.startswith(' class="table')]
    assert len(figures) == 19
    for figure in figures:
        assert re.search(r"<figcaption>\s*\w", figure)
        svg, csv = map(b64decode, re.findall(r'href="data:[^,]*,([^"]*)"', figure))
        assert ElementTree.fromstring(svg).tag.endswith("svg")
        assert csv.count(b"\n") > 2


@pytest.mark.slow
def test_the_command_in_the_page_remakes_it(tiny_run, tmp_path):
    first = interp.report.build(tiny_run, "binary:p=0.2,q=0.3", length=10, sequences=8)
    words = shlex.split(unescape(re.search("<pre><code>(.*)</code>", first.html)[1]))
    assert words[:3] == ["python", "-m", "interp.report"]
    invoke(*words[3:], "-o", tmp_path / "page.html", "--json", tmp_path / "found.json")
    assert json.loads((tmp_path / "found.json").read_text()) == json.loads(
        json.dumps(first.findings)
    )


@pytest.mark.slow
def test_one_checkpoint_has_no_phases(bundled):
    report = interp.report.build(min(bundled.path.glob("checkpoints/*")), sequences=16)
    assert (report.findings["step"], report.findings["transitions"]) == (0, [])
    assert report.findings["reliance"][0]["skip_share"] is None
    assert "Phases need at least two checkpoints" in report.html


def test_behaviour_without_a_mechanism_is_said_to_disagree():
    model = with_law(lambda tokens: counted(tokens, 2, 1), length=24)
    assert "disagree" in interp.report.build(model, "dirichlet", sequences=16).summary


def test_a_pattern_without_an_effect_is_said_to_disagree():
    model, batch = built("disconnected", count=16)
    assert "Pattern and effect disagree" in interp.report.build(model, batch).summary


@pytest.mark.slow
def test_a_large_model_gets_its_candidates_ablated_and_says_so(monkeypatch):
    monkeypatch.setattr(budget, "LARGE_HEADS", 2)
    model, batch = built("redundant", count=32)
    report = interp.report.build(model, batch)
    assert "The model is large" in report.findings["assumptions"][0]
    assert (report.findings["carriers"], len(report.findings["circuit"]["heads"])) == (None, 2)
    assert report.findings["matching_heads"]["ablation"]["closest"] != "bigram"
    assert "2 heads match the context. Without them all" in report.summary
    assert "too large for a report to patch" in report.html


@pytest.mark.slow
def test_a_model_far_from_every_strategy_is_said_to_be():
    model = with_law(lambda tokens: counted(tokens, 2, 0)[..., ::-1].copy(), length=24)
    assert "none of the reference" in interp.report.build(model, "iid", sequences=16).summary


@pytest.mark.slow
def test_labels_stay_text(bundled, batch):
    hostile = replace(batch[:8], labels=("</script><img src=x onerror=alert(1)>", '"', "&"))
    assert "<img src=x" not in interp.report.build(bundled.model(), hostile).html
    assert "<img src=x" not in interp.attention(bundled.model(), [0, 1, 2], hostile.labels).html


def test_a_model_without_heads_gets_a_page():
    report = interp.report.build(interp.build_model(2, 8, heads=0), "iid", sequences=8)
    assert "no attention heads" in report.html


def test_mistakes_exit_with_2_and_lose_nothing(tiny_run, tmp_path):
    before, page = contents(tiny_run.path), tmp_path / "new.html"
    for arguments, message in [
        ([tmp_path / "absent"], "does not exist"),
        ([tiny_run.path, "--source", "dirichlet:states=5"], "does not fit the model"),
        ([tiny_run.path, "--source", "binary:p=1.5,q=0.3"], "p = '1.5'"),
        ([tiny_run.path, "--length", 13], "context is 12"),
        ([tiny_run.path, "--json", tiny_run.path / "run.json"], "was left as it is"),
        ([tiny_run.path, "--json", page], "cannot both"),
    ]:
        result = invoke(*arguments, "-o", page)
        assert result.exit_code == 2
        assert message in result.stderr
    assert (contents(tiny_run.path), page.exists()) == (before, False)
