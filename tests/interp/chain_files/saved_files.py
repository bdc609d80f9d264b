"""Random chains and sequences, saved in the ways that people save them."""

import io
import json
from dataclasses import dataclass
from itertools import pairwise, product

import pandas as pd

LABELS = [
    ["sun", "rain", "fog", "snow", "hail"],
    ["0", "1", "2", "3", "4"],
    ["1", "2", "3", "4", "5"],
    ["A", "C", "G", "T", "U"],
    ["light rain", "café", "=1+1", "none", "#5"],
]


@dataclass
class Saved:
    """`law` maps a context and a next state, by their labels, to a probability.

    `keys` are all that a user who knows the file could add.
    """

    kind: str
    name: str
    content: bytes
    law: dict
    keys: dict


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def as_file(rng, frame, keys, **layout):
    """As a workbook, or as text with some delimiter, encoding, title and footnote."""
    if rng.random() < 0.1:
        stream = io.BytesIO()
        # openpyxl would save such text as a formula.
        frame = frame.map(lambda cell: f" {cell}" if str(cell).startswith("=") else cell)
        frame = frame.rename(index=unformula, columns=unformula)
        frame.to_excel(stream, startrow=pick(rng, 0, 2), merge_cells=False, **layout)
        return "saved.xlsx", stream.getvalue()
    sep, decimal = pick(rng, (",", "."), (",", "."), (";", ","), ("\t", "."), (" ", "."))
    # Between spaces, 1,400 2,500 is refused: it could be three cells.
    sep = "\t" if sep == " " and "decimal" in keys else sep
    text = frame.to_csv(sep=sep, decimal=decimal, lineterminator="\n", **layout)
    text = pick(rng, "", "", "# my transition matrix\n", "# seed 3\n", "Weather\n\n") + text
    text += pick(rng, "", "", "\n\n", "# made in 2020\n")
    encoding = pick(rng, "utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252")
    return "saved.csv", text.replace("\n", pick(rng, "\n", "\r\n")).encode(encoding)


def unformula(name):
    return f" {name}" if str(name).startswith("=") else name


def saved_matrix(rng):
    form = pick(rng, "bare", "labelled", "crosstab", "edges", "json")
    states, order = int(rng.integers(2, 6)), pick(rng, 1, 1, 2) if form != "json" else 1
    labels = pick(rng, *LABELS[: 5 if order == 1 else 4])[:states]
    labels = LABELS[1][:states] if form == "bare" else labels
    contexts = [*product(labels, repeat=order)]
    counts = rng.integers(1, pick(rng, 6, 50, 3000), (len(contexts), states))
    kernel = counts / counts.sum(1, keepdims=True)
    law = {
        (*context, label): kernel[i, j]
        for i, context in enumerate(contexts)
        for j, label in enumerate(labels)
    }
    are_counts = rng.random() < 0.5
    values = counts if are_counts else kernel * pick(rng, 1, 1, 100)
    keys = {"normalise": True} if are_counts else {}
    frame = pd.DataFrame(values, [" ".join(context) for context in contexts], labels)
    if form == "bare":
        frame = pd.DataFrame(values)
        keys["edges"] = False
        name, content = as_file(rng, frame, keys, header=pick(rng, True, False), index=False)
    elif form == "labelled":
        frame = frame.sample(frac=1, random_state=0)
        if are_counts and rng.random() < 0.3:
            frame, keys["decimal"] = frame.map("{:,}".format), "point"
        keys["edges"] = False
        name, content = as_file(rng, frame, keys, index_label=pick(rng, None, "from", "state"))
    elif form == "crosstab":
        total = pick(rng, "All", "Total", "Gesamt", "Sum")
        if rng.random() < 0.8:
            frame[total] = frame.sum(axis=1)
        if rng.random() < 0.8:
            frame.loc[total] = frame.sum() if are_counts else frame.mean()
        keys["edges"] = False
        name, content = as_file(rng, frame, keys, index_label="from")
    elif form == "edges":
        header = pick(
            rng, ["from", "to", "n"], ["Source", "Target", "Weight"], ["von", "nach", "p"]
        )
        frame = frame.stack().reset_index().set_axis(header, axis=1).sample(frac=1, random_state=0)
        has_header = rng.random() < 0.7
        keys["edges"] = header if has_header else [1, 2, 3]
        if has_header and header[0] != "von":
            frame = frame[pick(rng, header, header[::-1])]
        name, content = as_file(rng, frame, keys, header=has_header, index=False)
    else:
        orient = pick(rng, "columns", "index", "split", None)
        text = frame.to_json(orient=orient) if orient else json.dumps(frame.to_dict("index"))
        name, content, keys["transpose"] = "saved.json", text.encode(), orient == "columns"
        keys["edges"] = False
    return Saved("file", name, content, law, keys)


def saved_sequences(rng):
    labels = pick(rng, *LABELS)[: rng.integers(2, 6)]
    length, form = int(rng.integers(20, 40)), pick(rng, "wide", "log", "log", "column", "json")
    count = 1 if form == "column" else int(rng.integers(2, 12))
    length *= 5 if count == 1 else 1
    rows = rng.choice(labels, (count, length)).tolist()
    moves = pd.DataFrame([move for row in rows for move in pairwise(row)])
    law = pd.crosstab(moves[0], moves[1], normalize="index").stack().to_dict()
    keys = {}
    log = pd.DataFrame(
        [(f"{i + 1}", t, state) for i, row in enumerate(rows) for t, state in enumerate(row)],
        columns=["id", "time", "state"],
    )
    if form == "wide":
        names = pick(rng, None, range(length), [f"t{i}" for i in range(length)])
        frame, has_ids = pd.DataFrame(rows, columns=names), rng.random() < 0.3
        keys = {"header": names is not None, "split": "symbols"}
        if has_ids:
            frame.index, keys["group"] = [f"u{i}" for i in range(count)], "index" if names else 1
        name, content = as_file(rng, frame, keys, header=names is not None, index=has_ids)
    elif form == "log":
        log = log.sort_values(pick(rng, "id", "time"), kind="stable")
        has_header, has_index = pick(rng, (True, True), (True, False), (False, False))
        keys = {"column": "state", "group": "id"} if has_header else {"column": 3, "group": 1}
        name, content = as_file(rng, log, keys, header=has_header, index=has_index)
    elif form == "column":
        keys = {"column": "state"}
        name, content = as_file(rng, log[["state"]], keys, index=pick(rng, True, False))
    else:
        texts = [json.dumps(rows), "\n".join(map(json.dumps, rows)), log.to_json(orient="records")]
        name, content = "saved.json", (text := pick(rng, *texts)).encode()
        keys = {"column": "state", "group": "id"} if text is texts[-1] else {}
    return Saved("text", name, content, law, keys)
