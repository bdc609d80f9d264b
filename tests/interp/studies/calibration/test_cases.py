from dataclasses import replace

import pytest
from typer.testing import CliRunner

from interp.cli.commands import app
from interp.constructions.catalogue import CATALOGUE
from interp.studies.calibration import running
from interp.studies.calibration.cases import CASES


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_probes_find_the_known_answers(case):
    """On under half of the command's sequences, which is quicker and no easier."""
    assert running.run_case(case, sequences=48) == case.expected


def test_every_construction_and_decoy_has_a_case():
    assert {case.construction for case in CASES} == set(CATALOGUE)


@pytest.mark.parametrize(
    ("expected", "status", "mark"), [("kernel", 0, "ok"), ("bigram", 1, "WRONG")]
)
def test_the_command_fails_on_a_wrong_answer(expected, status, mark, monkeypatch):
    monkeypatch.setattr(running, "CASES", [replace(CASES[0], expected={"strategy": expected})])
    result = CliRunner().invoke(app, ["calibrate"])
    assert result.exit_code == status
    assert [mark, "strategy", expected, "kernel"] in [
        line.split() for line in result.stdout.split("\n")
    ]
