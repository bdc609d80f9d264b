import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import interp
from interp.analysis.takeovers import takeovers
from interp.cli.commands import app
from interp.figures.sweep_plots import transition_rows
from interp.sweeps import workers
from interp.sweeps.grid import read_jobs
from interp.sweeps.measuring import measure_run
from interp.sweeps.rows import of_takeovers
from interp.sweeps.tables import by_run
from probes import InputError
from tests.known import TINY, contents

GRID = """
recipe = "skip"
seeds = [0, 1]
probe_on = ["binary:p=0.9,q=0.9"]

[set]
steps = 300
length = 32
checkpoints = 8
learning_rate = 1e-2

[grid]
source.p = [0.2, 1.5]

[variants."=1+1<script>"]
tied = false

[variants.reckless]
learning_rate = 1e6
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "grid.toml").write_text(GRID)
    arguments = ["sweep", str(folder / "grid.toml"), "--out", str(folder / "out")]
    return folder, CliRunner().invoke(app, arguments)


@pytest.mark.slow
def test_failures_are_recorded_and_the_other_runs_measured(swept):
    folder, result = swept
    assert result.exit_code == 1
    table = pd.read_csv(folder / "out" / "results.csv")
    errors = table.query("measure == 'error'")["label"]
    assert (errors.str.contains("p = 1.5").sum(), errors.str.contains("diverged").sum()) == (4, 2)
    own, other = by_run(table), by_run(table, "binary:p=0.9,q=0.9")
    assert own[["seed", "closest label", "layer 0 verdict label"]].to_numpy().tolist() == [
        [0, "kernel", "skip"],
        [1, "kernel", "skip"],
    ]
    assert own["bayes gap"].max() < 0.01 < 0.5 < other["bayes gap"].min()


@pytest.mark.slow
def test_a_memorised_table_keeps_its_name_on_another_source(swept):
    other = by_run(pd.read_csv(swept[0] / "out" / "results.csv"), "binary:p=0.9,q=0.9")
    assert set(other["closest label"]) == {"trained kernel"}
    assert set(other["algorithm label"]) == {"table"}
    assert other["checked phases label"].str.endswith("> trained kernel").all()


@pytest.mark.slow
def test_a_sweep_of_two_checkpoints_gives_no_step_between_them(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "locally", lambda work, calls, count: [(0, work(*calls[0]))])
    settings = {"steps": 300, "length": 32, "checkpoints": 2, "learning_rate": 1e-2}
    grid = {"recipe": "skip", "seeds": [0], "insides": False, "set": settings}
    table = interp.sweep(grid, tmp_path, progress=False)
    assert "between 0 and 300" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert transition_rows(table, [])["step"].isna().tolist() == [True]


@pytest.mark.slow
def test_a_sweep_names_and_dates_phases_as_the_report_does():
    run = interp.load("bundled:mess3")
    found = measure_run(run, run.source, [takeovers], insides=False)[takeovers]
    _, change = of_takeovers(run.steps[-1], found)
    assert (change["label"], change["low"], change["high"]) == ("uniform > bayes", 36, 144)


@pytest.mark.slow
def test_the_report_has_its_figures_and_names_stay_text(swept):
    page = (swept[0] / "out" / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") >= 5
    assert "6 run(s) failed" in page
    assert page.count("<script>") == 1
    assert ",'=1+1<script>," in (swept[0] / "out" / "results.csv").read_text()


@pytest.mark.slow
def test_finished_runs_are_skipped_and_give_the_same_table(swept, monkeypatch):
    folder, tried = swept[0] / "out", []

    def only_failures(function, calls, count):
        tried.extend(job.keys for job, *_ in calls)
        return enumerate(function(*call) for call in calls)

    monkeypatch.setattr(workers, "locally", only_failures)
    before = contents(folder)
    table = interp.sweep(swept[0] / "grid.toml", folder, progress=False)
    assert all(keys["variant"] == "reckless" or keys["source.p"] == 1.5 for keys in tried)
    # Vega numbers the ids in its SVG by how many it has drawn.
    assert contents(folder) | {"report.html": before["report.html"]} == before
    assert set(table["variant"]) == {"=1+1<script>", "reckless"}
    name = by_run(table)["run"][0]
    assert torch.isfinite(interp.load(folder / "runs" / name).model().W_E).all()


def test_a_run_is_named_by_what_decides_it():
    def names(**sweep):
        return [job.name for job in read_jobs({"recipe": TINY, "seeds": [0], **sweep})]

    assert names(grid={"width": [4, 8]})[1] == names(set={"model": {"width": 8}})[0]
    assert names() != names(set={"steps": 13})


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"grid": {"widht": [4]}}, "Did you mean 'width'"),
        ({"grid": {"width": 4}}, "must be a list"),
        ({"grid": {"width": [4, 4]}}, "twice"),
        ({"grid": {"seed": [1]}}, "seeds go at its top"),
        ({"seed": [1]}, "Did you mean 'seeds'"),
        ({"probe_on": ["binry"]}, "Did you mean 'binary'"),
        ({"grid": {key: list(range(1, 100)) for key in ("width", "steps")}}, "the limit is"),
    ],
)
def test_a_faulty_sweep_is_refused_before_anything_runs(sweep, message, tmp_path):
    with pytest.raises(InputError, match=message):
        interp.sweep({"recipe": TINY, **sweep}, tmp_path / "out")
    assert not (tmp_path / "out").exists()
