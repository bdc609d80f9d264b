"""Only our own earlier output is replaced, whatever a file is named."""

import json
import os
from io import BytesIO
from xml.etree import ElementTree

import altair as alt
import pandas as pd
import pytest
import torch
from PIL import Image
from pypdf import PdfReader
from typer.testing import CliRunner

import interp
from interp.cli.report import app
from probes import InputError
from tests.known import TINY, contents, stock_model

CHART = alt.Chart(pd.DataFrame({"x": [1, 2]})).mark_bar().encode(x="x")
FORMATS = ["svg", "png", "pdf", "html", "json"]
KEPT = "was left as it is"


@pytest.fixture(scope="module")
def writers():
    report = interp.report.build(lambda t: torch.zeros(*t.shape, 2), "iid", length=8, sequences=8)
    found = {
        "report": report.save,
        "findings": report.save_json,
        "viewer": interp.attention(stock_model(), [0, 1, 1]).save,
    }
    for name in FORMATS:
        found[name] = lambda path, name=name: interp.plot(CHART).save(path, name)
    return found


WRITERS = ["report", "findings", "viewer", *FORMATS]


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
def test_a_writer_replaces_its_own_output_and_an_empty_file(writer, writers, tmp_path):
    (path := tmp_path / "best.pth.tar").touch()
    for _ in range(2):
        before = path.stat().st_ino
        writers[writer](path)
        assert path.stat().st_ino != before


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    "content",
    [
        b"PK\x03\x04\xff\xfe",
        b"0.9,0.1\n0.2,0.8\n",
        b'{"format": 1, "step": 3}',
        b"{" * 5000,
        b"<!doctype html><title>What I has learnt</title>markov-interp</html>",
        b"%PDF-1.7\n\xff",
    ],
    ids=["zip", "matrix", "json", "braces", "page", "pdf"],
)
def test_no_writer_replaces_another_file(writer, content, writers, tmp_path):
    (path := tmp_path / "report.html").write_bytes(content)
    with pytest.raises(InputError, match=KEPT):
        writers[writer](path)
    assert contents(tmp_path) == {"report.html": content}


@pytest.mark.slow
@pytest.mark.parametrize("writer", [each for each in WRITERS if each not in ("findings", "json")])
def test_an_output_that_was_edited_is_kept(writer, writers, tmp_path):
    writers[writer](path := tmp_path / "out")
    ours = path.read_bytes()
    for edited in (ours + b"mine", ours[:300] + b"mine" + ours[300:]):
        path.write_bytes(edited)
        with pytest.raises(InputError, match=KEPT):
            writers[writer](path)


def test_findings_with_a_key_of_the_users_are_kept(writers, tmp_path):
    path = writers["findings"](tmp_path / "found.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"my notes": "odd"}))
    with pytest.raises(InputError, match=KEPT):
        writers["findings"](path)


def test_findings_that_the_user_has_cut_down_are_kept(writers, tmp_path):
    path = writers["findings"](tmp_path / "found.json")
    found = json.loads(path.read_text())
    kept = ("format", "step", "assumptions", "batch", "algorithm")
    path.write_text(json.dumps({key: found[key] for key in kept}))
    with pytest.raises(InputError, match=KEPT):
        writers["findings"](path)


def test_one_kind_does_not_replace_another(writers, tmp_path):
    kinds = {"report", "findings", "viewer", "html"}
    for first in kinds:
        writers[first](tmp_path / first)
        for second in kinds - {first}:
            with pytest.raises(InputError, match=KEPT):
                writers[second](tmp_path / first)


@pytest.mark.parametrize("writer", ["report", "viewer", "svg", "html"])
def test_an_output_from_before_there_were_stamps_is_ours(writer, writers, tmp_path):
    writers[writer](path := tmp_path / "out")
    path.write_bytes(path.read_bytes().rpartition(b"\n<!--")[0])
    writers[writer](path)
    assert path.read_bytes().endswith(b" -->\n")


@pytest.mark.parametrize("name", FORMATS)
def test_a_users_own_altair_figure_is_kept(name, writers, tmp_path):
    CHART.save(path := tmp_path / f"mine.{name}")
    with pytest.raises(InputError, match=KEPT):
        writers[name](path)


def test_a_stamped_figure_is_a_sound_file(tmp_path):
    for name in ("a.svg", "a.png", "a.pdf"):
        interp.plot(CHART).save(tmp_path / name)
    interp.plot(CHART).save(stream := BytesIO(), "png")
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
    assert len(PdfReader(tmp_path / "a.pdf", strict=True).pages) == 1
    with Image.open(tmp_path / "a.png") as image:
        image.verify()
    with Image.open(tmp_path / "a.png") as image:
        assert image.tobytes() == Image.open(stream).tobytes()


def test_a_link_is_followed_and_stays(writers, tmp_path):
    (link := tmp_path / "latest.html").symlink_to(target := tmp_path / "pages" / "a.html")
    for _ in range(2):
        writers["report"](link)
    assert link.is_symlink()
    assert "has learnt" in target.read_text(encoding="utf-8")
    target.write_text("mine")
    with pytest.raises(InputError, match=KEPT):
        writers["report"](link)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "notes.docx"], KEPT),
        (["--json", "notes.docx"], KEPT),
        (["-o", "."], "is a folder"),
        (["-o", "pipe"], "not a plain file"),
        (["-o", "notes.docx/report.html"], "Cannot write"),
        (["-o", "loop"], "Cannot write"),
        (["-o", "a", "--json", "link-to-a"], "cannot both"),
        (["-o", "a", "--json", "a/found.json"], "cannot both"),
    ],
)
def test_the_command_refuses_before_it_opens_the_model(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.docx").write_text("mine")
    (tmp_path / "link-to-a").symlink_to("a")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo("pipe")
    result = CliRunner().invoke(app, ["absent.pt", *arguments])
    assert result.exit_code == 2
    assert message in result.stderr
    assert contents(tmp_path) == {"notes.docx": b"mine"}


@pytest.mark.slow
def test_training_clears_only_its_own_leftovers(tmp_path):
    for name in (".thesis.partial", ".metrics.csv.123.partial"):
        (tmp_path / name).write_text("half")
    interp.train(TINY, tmp_path, progress=False)
    assert [path.name for path in tmp_path.glob(".*.partial")] == [".thesis.partial"]
