"""`interp.plot` of a sweep's table and of what `run.map` returns."""

from itertools import product

import pandas as pd
import pytest

import interp
import probes
from interp.figures.images import to_svg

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
