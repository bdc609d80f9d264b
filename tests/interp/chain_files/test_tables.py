"""Edge lists, crosstabs, workbooks and event logs, and the keys that settle what is ambiguous."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import interp
from probes import InputError

STATES = ["sun", "rain", "fog"]
COUNTS = pd.DataFrame([[1400, 400, 200], [600, 900, 500], [300, 700, 1000]], STATES, STATES)
P = COUNTS / 2000
ROWS = [["sun", "sun", "rain", "fog", "sun"], ["fog", "fog", "rain", "rain", "sun", "fog"]] * 2
FITTED = pd.DataFrame(1 / 3, STATES, STATES)
LOG = pd.DataFrame(
    [(f"u{i}", t, state) for i, row in enumerate(ROWS) for t, state in enumerate(row)],
    columns=["id", "time", "state"],
)


def edges(frame, *names):
    return frame.stack().reset_index().set_axis(names, axis=1).to_csv(index=False)


def with_totals(name):
    frame = COUNTS.assign(**{name: COUNTS.sum(axis=1)})
    return pd.concat([frame, frame.sum().to_frame(name).T]).to_csv()


def workbook(**sheets):
    with pd.ExcelWriter(stream := io.BytesIO()) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name)
    return stream.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(kind, content, keys=""):
        path = tmp_path / ("saved.xlsx" if isinstance(content, bytes) else "saved.txt")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return interp.source(f"{kind}:{path}{keys}")

    return read


def by_state(source):
    return pd.DataFrame(source.matrix, source.labels, source.labels).loc[STATES, STATES]


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (edges(P, "from", "to", "probability"), ""),
        (edges(COUNTS, "from", "to", "count"), ",normalise=true"),
        (edges(COUNTS.T, "target", "source", "weight"), ",normalise=true"),
        (with_totals("All"), ",normalise=true"),
        (with_totals("合計"), ",normalise=true"),
        ("# weather chain v2\n" + P.to_csv() + "# by a diary\n", ""),
        (workbook(weather=P), ""),
    ],
    ids=[
        "edges",
        "edge counts",
        "edges turned",
        "totals",
        "totals in Japanese",
        "comments",
        "xlsx",
    ],
)
def test_a_table_in_another_form(content, keys, read):
    np.testing.assert_allclose(by_state(read("file", content, keys)), P)


def test_a_comments_words_are_no_labels(read):
    np.savetxt(stream := io.StringIO(), P, header="my weather chain", footer="seed 3")
    source = read("file", stream.getvalue())
    assert source.labels == ("0", "1", "2")
    np.testing.assert_allclose(source.matrix, P)


@pytest.mark.parametrize(
    ("content", "message", "key"),
    [
        (COUNTS.map("{:,}".format).to_csv(), "'1,400'.*thousands", "decimal=point"),
        (COUNTS.to_json(), "transposed", "transpose=true"),
        (edges(COUNTS, "a", "b", "n"), "which way", "edges=[1,2,3]"),
        (workbook(notes=P.T, weather=COUNTS), "notes.*weather", "sheet=weather"),
    ],
    ids=["thousands", "pandas JSON", "unnamed edges", "sheets"],
)
def test_an_ambiguous_table_names_the_key_that_settles_it(content, message, key, read):
    for keys in ("", ",normalise=true"):
        with pytest.raises(InputError, match=f"{message}.*{key.split('=')[0]}=") as caught:
            read("file", content, keys)
        assert "normalise" not in str(caught.value)
    np.testing.assert_allclose(by_state(read("file", content, f",normalise=true,{key}")), P)


def test_a_stray_cell_in_an_edge_list_is_no_state(read):
    content = edges(COUNTS, "from", "to", "n").replace("rain,fog", "#REF!,fog")
    with pytest.raises(InputError, match="No move leads to '#REF!', in row 7"):
        read("file", content, ",normalise=true")
    assert (
        "#REF!" in read("file", content, ",normalise=true,edges=[from,to,n],start=uniform").labels
    )


def test_normalise_is_not_advised_for_a_mistyped_probability(read):
    with pytest.raises(InputError, match=r"Row 2 \(sun\) sums to 0.37.*Correct the row"):
        read("file", P.to_csv().replace("0.7,", "0.07,"))


def test_a_damaged_npy_header_is_named(tmp_path):
    np.save(path := tmp_path / "P.npy", P)
    whole = path.read_bytes()
    for at in range(70):
        path.write_bytes(whole[:at] + b"(" + whole[at + 1 :])
        try:
            np.testing.assert_allclose(interp.source(f"file:{path}").matrix, P)
        except InputError as error:
            assert re.search("P.npy.*damaged", str(error))


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (json.dumps(ROWS), ""),
        (LOG.to_csv(index=False), ",column=state,group=id"),
        (LOG.sort_values("time").to_csv(sep=";"), ",column=state,group=id"),
        (LOG.to_json(orient="records"), ",column=state,group=id"),
        (workbook(events=LOG), ",column=state,group=id"),
    ],
    ids=["JSON", "log", "interleaved log", "records", "xlsx"],
)
def test_sequences_in_another_form(content, keys, read):
    np.testing.assert_allclose(by_state(read("text", content, keys)), FITTED)


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (LOG.to_csv(index=False), "", "table.*'id', 'time'.*'state'.*column=state,group=id"),
        (LOG["state"].to_csv(), "", "table.*'index'.*'state'"),
        (pd.DataFrame(ROWS[::2] * 3).to_csv(index=False), "", "header or first row is '0', '1'"),
        (LOG.to_csv(index=False), ",column=state", "'time' goes back at row 7.*group="),
        (LOG.to_csv(index=False), ",column=status", "no columns called 'status'"),
    ],
    ids=["log", "series", "wide", "no group", "no such column"],
)
def test_a_table_is_not_taken_for_text(content, keys, message, read):
    with pytest.raises(InputError, match=message):
        read("text", content, keys)


def test_json_with_no_row_of_entries_is_refused(read_saved):
    with pytest.raises(InputError, match="It must hold rows"):
        read_saved("file", '[0.5, {"a": {}}]', name="saved.json")


@pytest.mark.parametrize(
    ("key", "name", "text", "message"),
    [
        ("transition", "t.csv", ",0,1,2\n0,0.7,0.3,0.0\n1,0.1,0.2,0.7\n", "a row may be lost"),
        ("matrices", "m.json", '[{"1": ["a"]}, {}]', "a square matrix for each symbol"),
    ],
)
def test_a_hidden_chains_misshapen_file_is_refused(key, name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        interp.source("hmm", **{key: str(tmp_path / name)})
