"""`interp.plot` of a sweep's table and of what `run.map` returns."""

from itertools import product

import pandas as pd
import pytest

import interp
import probes
from interp.figures.images import to_svg
from interp.sweeps.grid import read_grid, read_jobs
from interp.sweeps.sections import sections_of
from interp.sweeps.tables import by_run
from tests.known import TINY

TABLE = pd.DataFrame(
    [
        (f"run-{width}-{seed}", width, seed, "training", step, measure, value, None, None, None)
        for width, seed, step in product((4, 8), (0, 1, 2), (0, 10))
        for measure, value in {
            "kl unigram": 10.0**-width * 1e5 * (1 + seed),
            "loss": seed**2,
        }.items()
    ],
    columns=[
        "run",
        "width",
        "seed",
        "probed_on",
        "step",
        "measure",
        "value",
        "low",
        "high",
        "label",
    ],
)


def panels(frame):
    chart = interp.plot(frame)
    assert "NaN" not in to_svg(chart)
    return [chart.data if len(chart.concat) == 1 else each.data for each in chart.concat]


@pytest.mark.slow
def test_a_sweep_has_a_band_over_seeds_and_a_scale_for_each_panel():
    first, second = panels(TABLE)
    assert first[["low", "value", "high"]].iloc[0].tolist() == pytest.approx([10, 20, 30])
    assert second["value"].tolist() == pytest.approx([0.002] * 2)
    svg = to_svg(interp.plot(TABLE))
    assert all(f">{text}<" in svg for text in ("30", "0.003", "Mean and range over 3 seeds."))


def test_some_rows_of_a_sweep_are_drawn_as_they_are():
    (losses,) = panels(TABLE.query("measure == 'loss'"))
    assert losses["value"].tolist() == pytest.approx([5 / 3] * 4)
    (final,) = panels(TABLE.query("measure == 'loss' and step == 10"))
    assert final["value"].tolist() == [0, 1, 4] * 2


def test_a_map_has_its_own_intervals_and_several_have_their_range(tiny_run):
    frame = tiny_run.map(probes.strategy, tiny_run.source.sample(8, 12, 0))
    (own,) = panels(frame)
    assert (
        own[["series", "low"]].to_numpy().tolist()
        == frame[["strategy", "kl_low"]].to_numpy().tolist()
    )
    (both,) = panels(pd.concat(frame.assign(seed=s, kl=frame["kl"] + s) for s in (0, 1)))
    assert (both["high"] - both["low"]).tolist() == pytest.approx([1] * len(frame))
    with pytest.raises(probes.InputError, match="add a seed column"):
        interp.plot(pd.concat([frame, frame]))


def test_the_weights_of_different_strategies_are_not_taken_for_seeds():
    rows = TABLE.query("measure == 'loss'").assign(measure="fresh weight")
    both = pd.concat([rows.assign(label="pool", value=0.9), rows.assign(label="bigram", value=0.1)])
    pool, bigram = panels(both)
    assert [pool["low"].min(), bigram["high"].max(), pool["seeds"].max()] == [0.9, 0.1, 3]


def own_rows(measure, **cells):
    return TABLE.query("measure == 'loss'").assign(measure=measure, **cells)


def sections(table):
    grid = {"recipe": TINY, "seeds": [0, 1, 2], "grid": {"width": [4, 8]}}
    return {each.id: each for each in sections_of(table, read_grid(grid)[0], read_jobs(grid))}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["confidence", "width", "seed", "it's a.b [c]"])
def test_a_users_measure_is_tabled_and_drawn_under_any_name(name):
    own = own_rows(name, value=0.5)
    table = pd.concat([TABLE, own])
    runs, plain = by_run(table), by_run(TABLE)
    assert runs[plain.columns].equals(plain)
    assert runs.drop(columns=plain.columns).to_numpy().tolist() == [[0.5]] * 6
    assert sections(table)["source-0"].items[0] == sections(TABLE)["source-0"].items[0]
    assert len(panels(table)) == 2
    (drawn,) = panels(own)
    assert drawn["value"].tolist() == [0.5] * 4


def test_the_labelled_rows_of_a_users_measure_are_kept_apart():
    values = {"early": 0.1, "late": 0.9, None: 0.5}
    own = pd.concat(own_rows("mine", label=label, value=value) for label, value in values.items())
    table = pd.concat([TABLE, own])
    assert by_run(table).loc[0, ["mine early", "mine late", "mine"]].tolist() == [0.1, 0.9, 0.5]
    assert "source-0" in sections(table)
    drawn = [[each["low"].min(), each["high"].max(), each["seeds"].max()] for each in panels(own)]
    assert drawn == [[value, value, 3] for value in values.values()]


def test_a_sweeps_page_hedges_a_verdict_in_doubt():
    verdicts = own_rows("layer 0 verdict", label="skip").query("width == 4")
    verdicts["value"] = (verdicts["seed"] > 0).astype(float)
    shown = sections(pd.concat([TABLE, verdicts]))["source-0"].items[0]
    assert shown.rows == [["width=4", "skip (2); skip (uncertain) (1)"], ["width=8", "—"]]
