"""`probes=`: a user's own function in a sweep."""

import pandas as pd
import pytest

import interp
import probes
from interp.analysis import held_out
from interp.sweeps import workers
from tests.known import TINY, confidence, contents

GRID = {"recipe": TINY, "seeds": [0, 1], "insides": False, "probe_on": ["iid"]}


def by_lag(model, batch):
    return pd.DataFrame({"lag": [1, 2], "x": [0.0, 2.0], "x_low": -1.0, "x_high": 3.0, "n": 7.0})


def broken(model, batch):
    raise ValueError("not today")


@pytest.fixture
def in_this_process(monkeypatch):
    def locally(function, calls, count):
        return enumerate(function(*call) for call in calls)

    monkeypatch.setattr(workers, "locally", locally)


@pytest.mark.slow
def test_a_probe_has_rows_at_each_step_and_one_that_raises_is_named(tmp_path, capsys):
    table = interp.sweep(GRID, tmp_path, probes=[confidence, by_lag, broken], workers=1)
    rows = table.query("measure == 'confidence' and seed == 1 and probed_on == 'training'")
    run = interp.load(tmp_path / "runs" / rows["run"].iloc[0])
    expected = run.map(confidence, held_out(run.source, run.states, run.length))
    assert rows["step"].tolist() == run.steps
    assert rows["value"].tolist() == pytest.approx(expected["value"].tolist())
    assert rows["low"].tolist() == pytest.approx(expected["value_low"].tolist())
    assert table.query("measure == 'confidence'")["probed_on"].nunique() == 2

    cells = table.query("measure == 'by_lag'").drop_duplicates("label").set_index("label")
    assert cells["value"].to_dict() == {"lag=1 x": 0, "lag=1 n": 7, "lag=2 x": 2, "lag=2 n": 7}
    assert cells.loc["lag=1 x", ["low", "high"]].tolist() == [-1, 3]
    drawn = interp.plot(table.query("measure == 'by_lag'")).to_json()
    assert "by_lag of lag=2 x" in drawn

    page = (tmp_path / "report.html").read_text()
    assert "confidence over training" in page and "error" not in set(table["measure"])
    for told in (page, capsys.readouterr().err):
        assert "In 2 run(s): The probe broken failed" in told and "not today" in told
    assert len(pd.read_csv(tmp_path / "results.csv")) == len(table)


@pytest.mark.slow
def test_a_finished_sweep_gets_a_new_or_changed_probe_without_training(tmp_path, in_this_process):
    plain = interp.sweep(GRID, tmp_path, progress=False)
    stored = contents(tmp_path / "runs")
    for value in (1.0, 2.0):
        own = {"mine": lambda model, batch, value=value: value}
        table = interp.sweep(GRID, tmp_path, probes=own, progress=False)
        assert set(table.query("measure == 'mine'")["value"]) == {value}
        pd.testing.assert_frame_equal(table.query("measure != 'mine'"), plain, check_dtype=False)
    assert contents(tmp_path / "runs") == stored


@pytest.mark.parametrize("name", ["loss", "error", "kl bigram"])
def test_a_built_in_measures_name_is_refused_before_training(name, tmp_path):
    with pytest.raises(probes.InputError, match="measure of its own"):
        interp.sweep(GRID, tmp_path / "out", probes={name: confidence})
    assert not (tmp_path / "out").exists()
