"""Splitting a user's text into sequences of symbols."""

import re
from dataclasses import dataclass
from functools import cache
from statistics import median

from interp.chain_files.cells import label, lookalikes
from interp.chain_files.logs import check_header_order, logged_rows, nested_rows, refuse_table
from interp.chain_files.options import TextOptions
from interp.chain_files.printed import parse_literal
from interp.chain_files.splits import SAMPLED, count_titles, guess_split, joiner, symbol_rows
from interp.support.limits import MAX_STATES, check_limit
from interp.support.settings import first_few
from probes import InputError

_FIRST_CODE = 0x100


@dataclass(frozen=True)
class Sequences:
    """`text` has a character for each symbol, and a line for each sequence."""

    text: str
    labels: dict[str, str]
    """Each state's character and label, in the states' order."""


def split_text(text: str, options: TextOptions, notes: list[str]) -> Sequences:
    content = _content(text, options, notes)
    alphabet = options.alphabet
    kind = options.split or (
        "symbols" if isinstance(content, list) else guess_split(content, options)
    )
    if kind == "symbols":
        rows = content if isinstance(content, list) else _as_sequences(content, options, notes)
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
    is_json = options.path.lower().endswith((".json", ".jsonl"))
    if (is_json or not is_literal) and (content := parse_literal(text, options.path)) is not None:
        if isinstance(found := nested_rows(content), list):
            return found
        text = found
    elif not is_literal and re.match(r" *\[1\] ", text):
        # R numbers the lines of a long vector, and lists a factor's levels.
        text = re.sub(r"\n *\[(?!1\])\d+\]|(?m:^ *\[1\] )|\n(\d+ )?Levels: .*", " ", text)
    if options.column or options.group:
        return logged_rows(text, options, notes)
    rows = symbol_rows(text[: 16 * SAMPLED], options)[:200]
    is_open = options.split is None or (options.split == "symbols" and options.header is None)
    if is_open and not joiner(text, options):
        refuse_table([*filter(None, rows)], options.header)
    if options.header:
        # A title above it has fewer cells.
        usual = median([len(row) for row in rows if row] or [0])
        line = next((i for i, row in enumerate(rows) if 2 * len(row) > usual), 0)
        check_header_order(rows[line], options)
        text = text.split("\n", line + 1)[-1]
    return text


def _natural(name: str) -> tuple[bool, int, str]:
    is_whole = re.fullmatch(r"-?[0-9]{1,18}", name) is not None
    return not is_whole, int(name) if is_whole else 0, name


def _join_records(text: str) -> str:
    """Lower case only marks repeats in a FASTA file."""
    records = re.split(r"(?m)^\s*>.*$", re.sub(r"(?m)^;.*$", "", text))
    return "\n".join("".join(record.split()).upper() for record in records)


def _as_sequences(text: str, options: TextOptions, notes: list[str]) -> list[list[str]]:
    rows = symbol_rows(text, options)
    titles = count_titles(rows)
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
