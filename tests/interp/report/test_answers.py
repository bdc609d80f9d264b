import subprocess
import sys
from dataclasses import replace

import pytest

import interp
import probes
from interp.report import build
from interp.report.answers import Announcer, Questions
from interp.report.topics import algorithm

pytestmark = pytest.mark.slow


def paragraphs(text):
    return sorted(each.strip() for each in text.split("\n\n") if each.strip())


@pytest.mark.parametrize("name", ["skip", "mess3"])
def test_the_answers_that_are_printed_early_are_the_final_ones(name, capsys):
    report = build(f"bundled:{name}", sequences=32, verbose=True)
    printed = capsys.readouterr()
    assert paragraphs(printed.out) == paragraphs(report.summary.replace("→", "->"))
    notes = [line.removeprefix("note: ") for line in printed.err.splitlines()]
    assert sorted(notes) == sorted(report.findings["assumptions"])


def test_the_first_answers_do_not_wait_for_the_circuit(capsys, monkeypatch):
    before = []

    def circuit(*arguments, **options):
        before.append(capsys.readouterr().out)
        raise probes.core.OutOfScope("It was only timed.")

    monkeypatch.setattr(probes, "circuit", circuit)
    run = interp.load()
    build({0: run.model(0), 9: run.model()}, run.source, length=24, sequences=16, verbose=True)
    assert "Which algorithm" in before[0]
    assert "Does it need attention" in before[0]
    assert "When did it learn" in before[0]
    assert "Through which heads" in capsys.readouterr().out


def test_an_answer_is_printed_once_all_of_it_is_known(capsys):
    analysis = build("bundled:skip", sequences=16, only="algorithm")._analysis
    announce = Announcer(Questions([algorithm.TOPIC], were_chosen=False))
    announce(replace(analysis, results={}))
    assert capsys.readouterr().out == ""
    announce(analysis)
    announce(analysis)
    assert capsys.readouterr().out.count("It is a table") == 1


def test_the_page_is_written_though_nobody_reads_the_answers(tmp_path):
    options = ["bundled:skip", "--only", "algorithm", "--sequences", "16"]
    command = [sys.executable, "-m", "interp.report", *options, "-o", tmp_path / "report.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert (tmp_path / "report.html").exists()
