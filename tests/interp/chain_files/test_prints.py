"""Matrices as NumPy, pandas, R and MATLAB print and export them."""

import io

import numpy as np
import pandas as pd
import pytest
import torch

import interp
from interp.chain_files import cells
from probes import InputError

NAMES = ["sun", "rain", "snow"]
P = np.array([[0.7, 0.2, 0.1], [0.35, 0.6, 0.05], [0.25, 0.25, 0.5]])
FRAME = pd.DataFrame(P, NAMES, NAMES)
CROSSTAB = FRAME.rename_axis(index="from", columns="to")
COUNTS = (CROSSTAB * 2000).round().astype(int)
ROWS = "".join(f"    {a:.4f}    {b:.4f}    {c:.4f}\n" for a, b, c in P)
WIDE = np.random.default_rng(0).multinomial(1000, np.ones(12) / 12, 12) / 1000


def savetxt(**options):
    np.savetxt(stream := io.StringIO(), P, **options)
    return stream.getvalue()


BARE = {
    "NumPy's print": str(P),
    "NumPy's repr": repr(P.astype("float32")),
    "NumPy's scalars": str([list(row) for row in P]),
    "torch": repr(torch.tensor(P, requires_grad=True)),
    "IPython": f"In [1]: P\nOut[1]: \n{P!r}",
    "tuples": str(tuple(map(tuple, P.tolist()))),
    "MATLAB's live editor": f"P = 3\N{MULTIPLICATION SIGN}3\n{ROWS}",
    "stack of numbered states": pd.DataFrame(P).stack().to_csv(),
    "Python": f"P = {P.tolist()}",
    "MATLAB's display": f">> P\n\nP =\n\n{ROWS}",
    "MATLAB's literal": "P = [0.7 0.2 0.1; 0.35 0.6 0.05; 0.25 0.25 0.5];",
    "MATLAB's literal in lines": f"P = [\n{ROWS}];",
    "Octave": f"# name: P\n# type: matrix\n# rows: 3\n# columns: 3\n{ROWS}",
    "Julia": f"3\N{MULTIPLICATION SIGN}3 Matrix{{Float64}}:\n{ROWS}",
    "R": "> P\n     [,1] [,2] [,3]\n[1,] 0.70 0.20 0.10\n[2,] .35 .6 .05\n[3,] .25 .25 .5\n",
    "pandas": str(pd.DataFrame(P).rename_axis(index="row_0", columns="col_0")),
    "a title over spaces": f"Transition matrix\n{ROWS}",
}
LABELLED = {
    "savetxt": savetxt(header="sun rain snow"),
    "savetxt with commas": savetxt(header="sun,rain,snow", delimiter=","),
    "savetxt with both": savetxt(header="sun rain snow", delimiter=","),
    "tibble": "# A tibble: 3 x 3\n  sun rain snow\n  <dbl> <dbl> <dbl>\n" + ROWS,
    "crosstab": str(CROSSTAB.iloc[::-1]),
    "stack": CROSSTAB.stack().to_csv(),
    "unnamed stack": FRAME.stack().to_csv(),
    "stack with an index": CROSSTAB.stack().reset_index().to_csv(),
    "printed stack": str(CROSSTAB.stack()),
    "a code fence": f"```csv\n{FRAME.to_csv()}```\n",
    "dict": str(FRAME.to_dict("index")),
    "R's table": "      to\n" + FRAME.reset_index(names="from").to_string(index=False),
}
LABELLED["Markdown"] = "".join(
    f"| {' | '.join(map(str, row))} |\n"
    for row in [["", *NAMES], [":---"] * 4, *FRAME.reset_index().to_numpy()]
)


@pytest.mark.parametrize("name", BARE | LABELLED)
def test_a_printed_matrix(name, read_saved):
    source = read_saved("file", (BARE | LABELLED)[name])
    np.testing.assert_allclose(source.matrix, P, atol=1e-7)
    assert [*source.labels] == (NAMES if name in LABELLED else ["0", "1", "2"])


def in_blocks(header, name):
    blocks = (range(7), range(7, 12))
    return "".join(
        header(block)
        + "".join(f"{name(i)} {' '.join(map(str, row[block]))}\n" for i, row in enumerate(WIDE, 1))
        for block in blocks
    )


@pytest.mark.parametrize(
    "text",
    [
        np.array2string(WIDE, max_line_width=40),
        pd.DataFrame(WIDE).to_string(line_width=50),
        pd.DataFrame(WIDE).add_prefix("S").add_prefix("S", axis=0).to_string(line_width=50),
        in_blocks(lambda b: f"\n  Columns {b[0] + 1} through {b[-1] + 1}\n\n", lambda _: "  "),
        in_blocks(
            lambda b: "".join(f"  [,{j + 1}]" for j in b) + "\n", lambda i: f"[{i},]".rjust(5)
        ),
    ],
    ids=["NumPy", "pandas", "pandas with names", "MATLAB", "R"],
)
def test_a_matrix_that_was_too_wide_for_the_console(text, read_saved):
    np.testing.assert_allclose(read_saved("file", text).matrix, WIDE)


@pytest.mark.parametrize(
    "text",
    [
        COUNTS.stack().to_csv(),
        f"P =\n\n   1.0e+03 *\n\n{ROWS}",
        *(
            COUNTS.map(lambda count, mark=mark: f"{count:,}".replace(",", mark)).to_csv(sep=";")
            for mark in " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
        ),
    ],
)
def test_counts(text, read_saved):
    np.testing.assert_allclose(read_saved("file", text, ",normalise=true").matrix, P)


def test_unnamed_counts_do_not_say_which_way_moves_go(read_saved):
    text = COUNTS.rename_axis(index=None, columns=None).unstack().to_csv()
    with pytest.raises(InputError, match="edges="):
        read_saved("file", text, ",normalise=true")
    np.testing.assert_allclose(read_saved("file", text, ",normalise=true,edges=[2,1,3]").matrix, P)


def test_a_workbooks_merged_names(tmp_path):
    CROSSTAB.stack().to_excel(path := tmp_path / "moves.xlsx")
    np.testing.assert_allclose(interp.source(f"file:{path}").matrix, P)


def test_a_comment_is_labels_or_a_title_on_request(read_saved):
    assert read_saved("file", LABELLED["savetxt"], ",header=false").labels == ("0", "1", "2")
    assert read_saved("file", savetxt(header="in out of"), ",header=true").labels[0] == "in"


def test_rounding_is_no_negative_entry(read_saved):
    rows = [[1 - 0.9 - 0.1, 0.9, 0.1], [1 + 2e-16, 0, 0], [0.2, 0.3, 0.5]]
    for source in (interp.source("chain", kernel=rows), read_saved("file", str(rows))):
        assert source.matrix[:2, 0].tolist() == [0, 1]
    assert interp.source("hmm", transition=rows, emission=rows).symbol_matrices.min() == 0
    with pytest.raises(InputError, match="greater than or equal to 0"):
        interp.source("chain", kernel=[[-0.001, 1.001], [0.5, 0.5]])


@pytest.mark.parametrize("form", ["csv", "json", "edges"])
def test_too_many_states_are_refused_before_their_entries_are_parsed(form, read_saved):
    row = ",".join(map(str, range(1100)))
    texts = {
        "csv": f"{row}\n" * 1100,
        "json": f"[{','.join([f'[{row}]'] * 1100)}]",
        "edges": "from,to,p\n" + "".join(f"s{i // 1100},s{i % 1100},1\n" for i in range(50_000)),
    }
    cells.number.cache_clear()
    with pytest.raises(InputError, match=r"states.*1,10.; the limit is 1,024"):
        read_saved("file", texts[form])
    assert sum(cells.number.cache_info()[:2]) < 50_000


def test_a_wide_workbook_is_refused_by_its_first_rows(tmp_path):
    pd.DataFrame(np.ones((3, 1100))).to_excel(path := tmp_path / "P.xlsx")
    with pytest.raises(InputError, match="in a row would be 1,10"):
        interp.source(f"file:{path}")


def test_a_missing_library_is_not_called_damage(tmp_path, monkeypatch):
    FRAME.to_excel(path := tmp_path / "P.xlsx")
    monkeypatch.setattr("openpyxl.__version__", "3.0.0")
    with pytest.raises(InputError, match="pip install -U openpyxl") as caught:
        interp.source(f"file:{path}")
    assert "damaged" not in str(caught.value).replace(str(path), "")
