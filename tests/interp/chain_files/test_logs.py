"""An event log gives the chain of its times, however they are written, or a question."""

import numpy as np
import pandas as pd
import pytest

from probes import InputError

CYCLE = np.roll(np.eye(3), 1, axis=1)
STATES = list("abc") * 20
MOMENTS = pd.date_range("2023-12-05 09:05", periods=len(STATES), freq="31h")
SECONDS = (MOMENTS - pd.Timestamp(0)).total_seconds().astype(int)
TIMES = {
    form: MOMENTS.strftime(form)
    for form in (
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y",
        "%d.%m.%y %H:%M",
        "%d/%m/%Y %H:%M:%S +0100",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S CET %Y",
        "%Y%m%d",
        "%d%b%Y",
        "%Y. %m. %d.",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%Y年%m月%d日",
    )
} | {
    "summer time": pd.date_range("2024-10-26 23:00", periods=60, freq="25min", tz="Europe/Berlin"),
    "epoch": SECONDS,
    "epoch in ms": SECONDS * 1000,
    "spreadsheet": SECONDS / 86400 + 25569,
    "clock": [f"{8 + i // 6}:{i % 6}0" for i in range(60)],
    "twelve hours": pd.date_range("2024-01-01 9:00", periods=60, freq="9min").strftime("%I:%M %p"),
    "months": pd.period_range("2019-01", periods=60, freq="M").astype(str),
    "years": range(1960, 2020),
    "counter": range(60),
    "named counter": [f"day {i}" for i in range(60)],
}


def log(**columns):
    return pd.DataFrame({**columns, "state": STATES})


@pytest.fixture
def chain(read_saved):
    def chain(frame, keys="", index=False):
        return read_saved("text", frame.to_csv(index=index), f",column=state{keys}").matrix

    return chain


@pytest.mark.slow
@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_a_time_is_known_by_what_it_holds(times, chain):
    frame = log(wann=times)
    np.testing.assert_array_equal(chain(frame), CYCLE)
    for disordered in (frame[::-1], frame.sample(frac=1, random_state=0)):
        with pytest.raises(InputError, match=r"'wann' goes back at row.*time=COLUMN"):
            chain(disordered)
        if ":" in str(times[0])[:3]:
            with pytest.raises(InputError, match="no dates"):
                chain(disordered, ",time=wann")
        else:
            np.testing.assert_array_equal(chain(disordered, ",time=wann"), CYCLE)
    np.testing.assert_array_equal(chain(frame[::-1], ",time=false"), CYCLE.T)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2024-01-20", periods=60).strftime("%d.%m."),
        pd.period_range("2010", periods=60, freq="Q").strftime("Q%q %Y"),
        [f"{15 * i} ms" for i in range(60)],
    ],
    ids=["no year", "quarters", "with a unit"],
)
def test_a_time_in_any_other_form_must_not_go_back(times, chain):
    np.testing.assert_array_equal(chain(log(wann=times)), CYCLE)
    with pytest.raises(InputError, match="'wann' goes back"):
        chain(log(wann=times)[::-1])


def test_a_workbooks_dates_are_times(read_saved, tmp_path):
    log(wann=MOMENTS)[::-1].to_excel(path := tmp_path / "log.xlsx")
    with pytest.raises(InputError, match="'wann' goes back"):
        read_saved("text", path.read_bytes(), ",column=state", "log.xlsx")


@pytest.mark.parametrize("parts", [("%d.%m.%Y", "%H:%M"), ("%d", "%m", "%Y")])
def test_a_time_may_be_spread_over_columns(parts, chain):
    moments = pd.date_range("2023-12-20", periods=60, freq="7h" if len(parts) == 2 else "D")
    frame = log(id="u", **{f"part{i}": moments.strftime(part) for i, part in enumerate(parts)})
    np.testing.assert_array_equal(chain(frame, ",group=id"), CYCLE)
    with pytest.raises(InputError, match="goes back"):
        chain(frame[::-1], ",group=id")
    with pytest.raises(InputError, match="goes back"):
        chain(frame.iloc[[0, 2, 1, *range(3, 60)]], ",group=id")


def test_what_only_looks_like_a_time_gives_way_to_a_date(chain):
    noise = np.random.default_rng(0).random(60)
    frame = log(at=MOMENTS, left=range(60, 0, -1), response_time=noise, born="1990-05-17")
    np.testing.assert_array_equal(chain(frame.set_axis(noise.argsort()), index=True), CYCLE)
    np.testing.assert_array_equal(chain(log(price=noise)), CYCLE)


def test_the_order_of_day_and_month_is_asked_for_only_where_it_matters(chain):
    days = [f"{day}/{month}/2024" for month in range(1, 7) for day in range(1, 11)]
    for keys in ("", ",time=on"):
        with pytest.raises(InputError, match="dates=mdy or dates=dmy"):
            chain(log(on=days), keys)
        np.testing.assert_array_equal(chain(log(on=days), f"{keys},dates=dmy"), CYCLE)
    with pytest.raises(InputError, match="goes back"):
        chain(log(on=days), ",dates=mdy")
    months = [f"1/{month}/{year}" for year in range(2019, 2024) for month in range(1, 13)]
    np.testing.assert_array_equal(chain(log(on=months)), CYCLE)


def test_times_that_cannot_be_read_or_sorted_are_refused(chain):
    with pytest.raises(InputError, match="cannot be read"):
        chain(log(am=[f"{1 + i // 2}. März 2024" for i in range(60)]))
    with pytest.raises(InputError, match="order is unknown"):
        chain(log(on=MOMENTS[:30].repeat(2))[::-1], ",time=on")
    with pytest.raises(InputError, match="Row 61 has '' for its time"):
        chain(log(on=[*MOMENTS[:59], None]), ",time=on")


@pytest.mark.parametrize("name", ["user_id", "wer"])
@pytest.mark.parametrize("ids", [("ann", "bob"), (7, 3)])
def test_interleaved_ids_are_asked_about(name, ids, chain):
    rows = [(2 * i + u, ids[u], "abc"[(i + 2 * u) % 3]) for i in range(30) for u in (0, 1)]
    frame = pd.DataFrame(rows, columns=["time", name, "state"])
    with pytest.raises(InputError, match=f"group={name}.*group=false"):
        chain(frame)
    np.testing.assert_array_equal(chain(frame, f",group={name}"), CYCLE)
    np.testing.assert_array_equal(chain(frame, ",group=false"), CYCLE.T)


def test_a_code_for_the_state_and_a_measure_are_no_ids(chain):
    frame = log(code=[7, 3, 5] * 20, city="Bonn", duration_s=[4, 9] * 30, mm=[0.5, 1.5] * 30)
    np.testing.assert_array_equal(chain(frame), CYCLE)


def test_the_times_over_sequences_in_rows_must_not_go_back(read_saved):
    wide = pd.DataFrame([STATES] * 2, ["ann", "bob"], MOMENTS.strftime("%Y-%m-%d"))
    np.testing.assert_array_equal(read_saved("text", wide.to_csv(), ",group=1").matrix, CYCLE)
    with pytest.raises(InputError, match="goes back at column"):
        read_saved("text", wide.iloc[:, ::-1].to_csv(), ",group=1")


def test_broken_records_are_not_read_as_rows(read_saved):
    with pytest.raises(InputError, match="not valid JSON"):
        read_saved("text", '{"state":"a",}\n{"state":"b"}\n', ",column=state")
