import json
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from probes import InputError
from tests.known import TINY

WEATHER = [[0.7, 0.2, 0.1], [0.25, 0.5, 0.25], [0.0, 0.4, 0.6]]
NAMES = ("sun", "café", "rain")
CLEAN = "from,sun,café,rain\nsun,0.7,0.2,0.1\ncafé,0.25,0.5,0.25\nrain,0,0.4,0.6\n"
BARE = "0.7,0.2,0.1\n0.25,0.5,0.25\n0,0.4,0.6\n"


@pytest.fixture
def read(tmp_path):
    def read(content, options="", kind="file", name="my chain, v2.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return interp.source(f"{kind}:{tmp_path / name}{options}")

    return read


LABELLED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs in UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title and notes": f"Weather in 2020,,,\n,,,\n{CLEAN}\nSource: a diary\n",
    "blank rows": CLEAN.replace("\n", "\n\n"),
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "percent": ",sun,café,rain\nsun,70%,20%,10%\ncafé,25 %,50 %,25 %\nrain,0%,40%,60%",
    "percent without signs": "sun,café,rain\n70,20,10\n25,50,25\n0,40,60",
    "quoted commas": 'sun,café,rain\n"0,7","0,2","0,1"\n1/4,1/2,1/4\n0,"0,4",6e-1',
    "index": pd.DataFrame(WEATHER, columns=NAMES).to_csv(),
    "index and names": pd.DataFrame(WEATHER, NAMES, NAMES).reset_index().to_csv(),
    "rows out of order": pd.DataFrame(WEATHER, NAMES, NAMES)[::-1].to_csv(),
    "names only on rows": CLEAN.split("\n", 1)[1],
    "printed": pd.DataFrame(WEATHER, NAMES, NAMES).to_string(),
    "remarks": pd.DataFrame(WEATHER, NAMES, NAMES).assign(note="checked").to_csv(),
    "names last": pd.DataFrame(WEATHER, columns=NAMES).assign(state=NAMES).to_csv(index=False),
    "R, column names": "   sun café rain\n[1,] .7 .2 .1\n[2,] .25 .5 .25\n[3,] 0 .4 .6\n",
    "R, row names": "   [,1] [,2] [,3]\nsun .7 .2 .1\ncafé .25 .5 .25\nrain 0 .4 .6\n",
    "capitals": CLEAN.replace("\nsun", "\nSUN"),
    "totals": pd.DataFrame(WEATHER, NAMES, NAMES).assign(Total=1).to_csv(),
    "json": json.dumps({"labels": NAMES, "matrix": WEATHER}),
    "json by state": pd.DataFrame(WEATHER, NAMES, NAMES).to_json(orient="index"),
}
NUMBERED = {
    "bare": BARE,
    "printed by R": "   [,1] [,2] [,3]\n[1,] 0.7 0.2 0.1\n[2,] 0.25 0.5 0.25\n[3,] 0 0.4 0.6\n",
    "spaces": BARE.replace(",", "  ").replace(".", ","),
    "pandas": pd.DataFrame(WEATHER).to_csv(),
    "pandas without index": pd.DataFrame(WEATHER).to_csv(index=False),
    "pandas without header": pd.DataFrame(WEATHER).to_csv(header=False),
    "named corner": pd.DataFrame(WEATHER).to_csv(index_label="state"),
    "title": f"Transition matrix\n{BARE}",
    "json": json.dumps(WEATHER),
}


@pytest.mark.parametrize("content", LABELLED.values(), ids=LABELLED)
def test_a_labelled_matrix_as_people_save_it(content, read):
    source = read(content)
    np.testing.assert_allclose(source.matrix, WEATHER)
    assert source.sample(1, 2).labels == NAMES


@pytest.mark.parametrize("content", NUMBERED.values(), ids=NUMBERED)
def test_a_plain_matrix_as_people_save_it(content, read):
    source = read(content)
    np.testing.assert_allclose(source.matrix, WEATHER)
    assert source.labels == ("0", "1", "2")


@given(st.integers(2, 5), st.integers(1, 3), st.booleans(), st.booleans(), st.integers(0, 99))
def test_any_kernel_comes_back(tmp_path_factory, states, order, header, index, seed):
    kernel = np.random.default_rng(seed).dirichlet(np.ones(states), states**order)
    path = tmp_path_factory.mktemp("kernel") / "kernel.csv"
    pd.DataFrame(kernel).to_csv(path, header=header, index=index)
    np.save(path.with_suffix(".npy"), kernel.reshape((states,) * (order + 1)))
    for source in map(interp.source, (f"file:{path}", f"file:{path.with_suffix('.npy')}")):
        assert source.order == order
        np.testing.assert_allclose(source.matrix, kernel)


@pytest.mark.parametrize("between", ["", " ", "-", ","])
@pytest.mark.parametrize("labels", ["HT", "01"])
def test_named_contexts_are_put_in_order(between, labels, read):
    rows = [
        f"{between.join(c)},{i / 8},{1 - i / 8}" for i, c in enumerate(product(labels, labels), 1)
    ]
    header = "before," * (1 + (between == ",")) + ",".join(labels)
    source = read("\n".join([header, *reversed(rows)]))
    np.testing.assert_allclose(source.matrix[:, 0], [1 / 8, 2 / 8, 3 / 8, 4 / 8])


def test_rounded_rows_are_rescaled_and_that_is_said(read):
    source = read("0.33,0.33,0.33\n0.17,0.17,0.67\n0.5,0.25,0.25")
    np.testing.assert_allclose(source.matrix[0], 1 / 3)
    assert "rescaled" in source.notes[0].text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0.8,0.3\n0.2,0.7", r"Row 1 sums to 1.1: its columns sum to 1.*transpose=true"),
        ("0.51,0.5\n0.49,0.5", "its columns sum to 1"),
        ("0.8,0.2\n0.3,0.6", "Row 2 sums to 0.9, not 1"),
        ("80,20\n30,60\n50,50", "3 row"),
        (CLEAN.replace("0.5,", "-0.5,"), r"Row 3 \(café\) has a negative entry"),
        (CLEAN.replace("0.5,", ","), r"Row 3 \(café\) has a missing entry in column 3"),
        (CLEAN.replace("0.6", "NaN"), r"Row 4 \(rain\) has a missing entry"),
        (BARE.replace("0.7", ""), "Row 1 has a missing entry in column 1"),
        (BARE.replace("0.1", "O.1"), "Row 1 has 'O.1', which is not a number"),
        (CLEAN.replace(",0.5", ""), "Row 3 is ragged"),
        (CLEAN.replace("0.6", "0.3,0.3"), "Row 4 is ragged"),
        (CLEAN.replace("\nrain", "\nsnow"), r"Row 4 \(snow\) must be named by one of the states"),
        (CLEAN.replace("\nrain", "\nsun"), r"Row 4 \(sun\) has the same name"),
        ("a,a\n0.5,0.5\n0.5,0.5", "Two states have the label 'a'"),
        ("0.5,0.5\n0,0", "Row 2 is all zeros"),
        ("a,b\n1,0\n0,1", "reducible.*'a'.*'b'"),
        ("[[0.5, 0.5], [1]]", "Row 2 is ragged"),
        ("[[0.5, 0.5], [1, null]]", "Row 2 has a missing entry"),
        ("some words", "no row of two or more numbers"),
        (b"PK\x03\x04\x00\x00\x81\x00", "not plain text"),
        ("", "is empty"),
    ],
)
def test_what_is_wrong_is_named(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


def test_columns_and_counts_on_request(read):
    expected = [[0.8, 0.2], [0.3, 0.7]]
    np.testing.assert_allclose(read("0.8,0.3\n0.2,0.7", ",transpose=true").matrix, expected)
    np.testing.assert_allclose(read("4,1\n6,14", ",normalise=true").matrix, expected)


def test_an_npy_file_is_never_unpickled_or_read_past_the_limit(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]), allow_pickle=True)
    np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.uint8, (4096, 4096))
    with (tmp_path / "huge.npy").open("wb") as file:
        file.truncate(2**28)
    for name, message in [("objects", "of numbers"), ("large", "states"), ("huge", "bytes")]:
        with pytest.raises(InputError, match=message):
            interp.source(f"file:{tmp_path / name}.npy")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "stationary", "floor"),
    [
        ("0,1,0\n0,0,1\n1,0,0", [1 / 3] * 3, 0),
        ("0.5,0.5,0\n0,0.5,0.5\n0,0.5,0.5", [0, 0.5, 0.5], np.log(2)),
    ],
    ids=["periodic", "transient"],
)
def test_chains_with_zeros_give_finite_and_right_results(
    content, stationary, floor, read, tmp_path
):
    source = read(content, ",start=stationary")
    np.testing.assert_allclose(source.stationary, stationary)
    fast = {"steps": 150, "learning_rate": 0.03, "width": 8}
    run = interp.train(TINY, tmp_path / "run", source=source, overrides=fast, progress=False)
    report = interp.report.build(run, sequences=16)
    found = json.loads(report.save_json(tmp_path / "found.json").read_text())
    assert found["loss"]["value"] - found["bayes_gap"]["value"] == pytest.approx(floor, abs=1e-9)
    assert found["bayes_gap"]["value"] < 0.02
    assert any("leaves '0' for good" in note for note in found["assumptions"]) == (floor > 0)
    assert not re.search(r"[ >\"(,]-?(NaN|nan|inf)[ <\",)]", report.html.split("<iframe")[0])


def test_a_run_needs_the_file_no_more_and_a_recipe_finds_it_beside_itself(tmp_path):
    (tmp_path / "chain.csv").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "r.toml").write_text('source = "file:chain.csv"\nlength = 8\ntraining.steps = 2')
    interp.train(tmp_path / "r.toml", tmp_path / "run", progress=False)
    (tmp_path / "chain.csv").write_text(BARE)
    with pytest.raises(InputError, match="a different run"):
        interp.train(tmp_path / "r.toml", tmp_path / "run", progress=False)
    (tmp_path / "chain.csv").unlink()
    assert interp.load(tmp_path / "run").source.sample(1, 4).labels == NAMES


SEQUENCES = ["AABABBBAAB", "BBAAB"]
COUNTED = [[3 / 7, 4 / 7], [3 / 6, 3 / 6]]
TEXTS = {
    "characters": "\r\n".join(SEQUENCES).encode("utf-16"),
    "spaces": "\n".join(map(" ".join, SEQUENCES)),
    "commas": "\n\n".join(map(", ".join, SEQUENCES)),
    "column": "state\n" + "\n\n".join(map("\n".join, SEQUENCES)),
    "fasta": ">one, first\nAABab\nBBAAB\n\n>two\nBBAAB\n",
}


@pytest.mark.parametrize("content", TEXTS.values(), ids=TEXTS)
def test_text_is_counted_within_its_sequences(content, read):
    source = read(content, kind="text")
    assert source.labels == ("A", "B")
    np.testing.assert_allclose(source.matrix, COUNTED)


def test_a_fit_recovers_the_chain_that_wrote_the_text(read):
    chain = interp.source("chain:states=3,order=2,alpha=5")
    words = np.array(["light rain", "sun", "=1+1"])[chain.sample(20, 5000).tokens]
    options = ",order=2,alphabet=[light rain,sun,=1+1]"
    fitted = read("\n".join(map(",".join, words)), options, "text")
    np.testing.assert_allclose(fitted.matrix, chain.matrix, atol=0.03)
    assert interp.source(str(fitted)) == fitted


def test_an_unseen_context_backs_off_and_other_symbols_break_a_sequence(read):
    source = read(">x\nACACCANNAC\n", ",order=2,alphabet=AC", "text")
    np.testing.assert_allclose(source.matrix, [[0, 1], [0.5, 0.5], [0, 1], [1, 0]])


def test_text_that_gives_no_usable_chain(read):
    for content, options, message in [
        ("aaaa\nbbbb", "", "reducible.*smoothing=1"),
        ("aaaa", "", "1 symbol"),
        ("ab\nba", ",order=2", "No sequence"),
        ("abcdefghij", ",order=12", "the limit is"),
        ("abab", ",ordr=2", "Did you mean 'order'"),
    ]:
        with pytest.raises(InputError, match=message):
            read(content, options, "text")
    np.testing.assert_allclose(read("aaaa\nbbbb", ",smoothing=1", "text").stationary, 0.5)
    assert "far from the text's" in str(read("abababcc", ",start=stationary", "text").notes)
