"""Splitting a user's text into sequences of symbols."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from statistics import median

from interp.limits import MAX_STATES, check_limit
from interp.settings import first_few
from interp.sources.reading.cells import label, lookalikes
from interp.sources.reading.logs import json_rows, logged_rows, refuse_table
from interp.sources.reading.options import Split, TextOptions
from probes import InputError

_SAMPLED = 2**16
_MOST_GUESSED_SYMBOLS = 64
_MOST_TITLES = 8
_FIRST_CODE = 0x100
_WORD = re.compile(r'"[^"]*"(?!\S)|[^\s,;]+')
_FIELD = re.compile(r'(?:^|[\t,;]) *("[^"]*"|[^\t,;]*)')
_JSON = re.compile(r"""\s*[\[{][\s\[{]*(["']|-?[\d.]+\s*,)""")


@dataclass(frozen=True)
class Sequences:
    """`text` has a character for each symbol, and a line for each sequence."""

    text: str
    labels: dict[str, str]
    """Each state's character and label, in the states' order."""


def split_text(text: str, options: TextOptions, notes: list[str]) -> Sequences:
    content, alphabet = _content(text, options, notes), options.alphabet
    kind = options.split or (_guess(content[:_SAMPLED]) if isinstance(content, str) else "symbols")
    if kind == "symbols":
        rows = content if isinstance(content, list) else _as_sequences(_symbols(content), notes)
        text, labels = _encoded(rows, alphabet, notes)
    else:
        text = content if isinstance(content, str) else "\n".join(map("\n".join, content))
        text = _join_records(text) if kind == "fasta" else text
        text = "\n".join(map(str.strip, text.split("\n")))
        labels = {character: character for character in set(text) - {"\n"}}
    if alphabet is None:
        labels = dict(sorted(labels.items(), key=lambda pair: _natural(pair[1])))
    else:
        codes = {name: code for code, name in labels.items()}
        if absent := [name for name in alphabet if label(name) not in codes]:
            raise InputError(f"The alphabet's {absent[0]!r} never occurs in it, read as {kind}.")
        labels = {codes[label(name)]: name for name in alphabet}
    check_limit(len(labels), MAX_STATES, "Its states", "Set alphabet, or another split.")
    if len(labels) < 2:
        raise InputError(f"Read as {kind}, it has {len(labels)} symbol(s); a chain needs 2.")
    if alphabet is None and (alike := lookalikes(labels.values())):
        if isinstance(content, list):
            raise InputError(f"{alike} Correct that or, if they differ, set alphabet.")
        notes.append(alike)
    if options.split is None:
        if isinstance(content, list) and 4 * len(labels) > 3 * sum(map(len, content)):
            raise InputError("Few cells repeat. If each is a whole sequence, add split=characters.")
        shown = first_few(map(repr, labels.values()))
        notes.append(
            f"The text was read as {kind}, with the {len(labels)} states {shown} (to change that, "
            "set split or alphabet)."
        )
    return Sequences(text, labels)


def _content(text: str, options: TextOptions, notes: list[str]) -> str | list[list[str]]:
    """Sequences, if the file's form sets them apart; otherwise plain text."""
    is_literal = options.split == "characters"
    # Where # is a symbol, it stands within lines too.
    bare = text if is_literal else re.sub(r"(?m)^# .*", "", text)
    text = bare if bare.strip() and not re.search(r"#(?!\w)", bare) else text
    if options.path.lower().endswith((".json", ".jsonl")) or (_JSON.match(text) and not is_literal):
        if isinstance(found := json_rows(text), list):
            return found
        text = found
    if options.column or options.group:
        return logged_rows(text, options, notes)
    rows = _symbols(text[: 16 * _SAMPLED])[:200]
    if options.split is None or (options.split == "symbols" and options.header is None):
        refuse_table([*filter(None, rows)], options.header)
    if options.header:
        # A title above it has fewer cells.
        usual = median([len(row) for row in rows if row] or [0])
        line = next((i for i, row in enumerate(rows) if 2 * len(row) > usual), 0)
        text = text.split("\n", line + 1)[-1]
    return text


def _natural(name: str) -> tuple[bool, int, str]:
    is_whole = re.fullmatch(r"-?[0-9]{1,18}", name) is not None
    return not is_whole, int(name) if is_whole else 0, name


def _guess(sample: str) -> Split:
    if re.match(r"\s*(;.*\n\s*)*>", sample) and re.search(r"(?m)^[A-Za-z*-]+\s*$", sample):
        return "fasta"
    rows = [re.findall(r"[^\s,;]+", line) for line in sample.split("\n") if line.strip()]
    rows = rows[_titles(rows) :]
    symbols = [label(symbol) for row in rows for symbol in row]
    distinct, lines = set(symbols), len(rows)
    is_short = all(len(symbol) == 1 or re.fullmatch(r"-?\d{1,2}", symbol) for symbol in distinct)
    if is_short and len(symbols) > 1:
        return "symbols"
    repeats = len(distinct) <= min(_MOST_GUESSED_SYMBOLS, len(symbols) / 3)
    # One word to a line is a column of names; unless few letters spell many words, as in 0110.
    is_column = len(symbols) <= lines + 1
    are_names = len({*"".join(distinct)}) >= len(distinct) and max(map(len, distinct or [""])) <= 24
    return "symbols" if repeats and (are_names or not is_column) else "characters"


def _join_records(text: str) -> str:
    """Lower case only marks repeats in a FASTA file."""
    records = re.split(r"(?m)^\s*>.*$", re.sub(r"(?m)^;.*$", "", text))
    return "\n".join("".join(record.split()).upper() for record in records)


def _symbols(text: str) -> list[list[str]]:
    """Symbols may hold spaces if other marks part them, or if a few short lines keep recurring."""
    sample = text[:_SAMPLED]
    marks, lines = len(re.findall("[\t,;]", sample)), {*sample.split("\n")}
    is_delimited = marks and 3 * marks >= len(re.findall(r"[^\s,;] +[^\s,;]", sample))
    are_names = len(lines) <= min(len({*sample.split()}) + 2, sample.count("\n") / 3)
    are_names &= all(len(line.split()) <= 3 for line in lines)
    find = (_FIELD if is_delimited or are_names else _WORD).findall
    trimmed = (line.rstrip(" \t,;") for line in text.split("\n"))
    return [[each.strip().strip('"') for each in find(line)] if line else [] for line in trimmed]


def _titles(rows: list[list[str]]) -> int:
    """How many lines at the top are titles or a header, whose symbols occur only once."""
    uses = Counter(cell for row in rows for cell in row)
    most = min(_MOST_TITLES, len(rows) // 2)
    return next((i for i in range(most) if any(uses[cell] > 1 for cell in rows[i])), most)


def _as_sequences(rows: list[list[str]], notes: list[str]) -> list[list[str]]:
    titles = _titles(rows)
    for row in filter(None, rows[:titles]):
        notes.append(f"The text's first line, {row[0]!r}, was taken for a header.")
    rows = rows[titles:]
    # In a column, a sequence runs down the lines, and ends at a blank one.
    return [[*map("".join, rows)]] if all(len(row) <= 1 for row in rows) else rows


def _encoded(
    rows: list[list[str]], alphabet: tuple[str, ...] | None, notes: list[str]
) -> tuple[str, dict[str, str]]:
    """A missing entry ends a sequence."""
    codes: dict[str, str] = {}

    @cache
    def encode(cell: str) -> str:
        if cell in ("NA", "NaN", "nan", "#N/A") and cell not in (alphabet or ()):
            notes.append(f"{cell!r} was taken for a missing entry; alphabet can make it a state.")
        elif cell:
            check_limit(len(codes) + 1, 50 * MAX_STATES, "Its distinct symbols", "Set split.")
            return codes.setdefault(label(cell), chr(_FIRST_CODE + len(codes)))
        return "\n"

    return "\n".join("".join(map(encode, row)) for row in rows), {c: n for n, c in codes.items()}
