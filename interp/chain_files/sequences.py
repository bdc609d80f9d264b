"""Splitting a user's text into sequences of symbols."""

import re
from dataclasses import dataclass
from functools import cache
from statistics import median

from interp.chain_files import logs, splits
from interp.chain_files.cells import SAMPLED_ROWS, label, spelling_doubt
from interp.chain_files.options import Split, TextOptions
from interp.chain_files.printed import is_json_file, parse_literal
from interp.support.limits import MAX_STATES, check_limit
from interp.support.settings import first_few
from probes import InputError

_FIRST_CODE = 0x100

_COMMENT = re.compile(r"^# .*", re.MULTILINE)
_LONE_HASH = re.compile(r"#(?!\w)")
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_FASTA_COMMENT = re.compile(r"^;.*$", re.MULTILINE)
_FASTA_TITLE = re.compile(r"^\s*>.*$", re.MULTILINE)
_R_VECTOR_START = re.compile(r" *\[1\] ")
_R_VECTOR_DECORATION = re.compile(
    r"""\n\ *\[(?!1\])\d+\]     # the number before a wrapped line
    | (?m:^\ *\[1\]\ )          # the number before a new vector
    | \n(\d+\ )?Levels:\ .*     # a factor's levels
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Sequences:
    """Sequences as a `text` with a character for each symbol, and a line for each sequence."""

    text: str
    labels: dict[str, str]
    """Each state's character and label, in the states' order."""


def split_text(text: str, options: TextOptions, notes: list[str]) -> Sequences:
    """Find the sequences in a file's text, and their states."""
    content = _content(text, options, notes)
    if isinstance(content, list):
        split = options.split or "symbols"
    else:
        split = options.split or splits.guess_split(content, options)
    if split != "symbols":
        sequences = _from_characters(content, split)
    elif isinstance(content, list):
        sequences = _from_symbols(content, options.alphabet, notes)
    else:
        sequences = _from_symbols(_plain_rows(content, options, notes), options.alphabet, notes)
    labels = _ordered_states(sequences.labels, options.alphabet, split)
    if options.alphabet is None and (doubt := spelling_doubt(labels.values())):
        if isinstance(content, list):
            raise InputError(f"{doubt} Correct that or, if they differ, set alphabet.")
        notes.append(doubt)
    if options.split is None:
        if isinstance(content, list) and 4 * len(labels) > 3 * sum(map(len, content)):
            raise InputError("Few cells repeat. If each is a whole sequence, add split=characters.")
        shown = first_few(map(repr, labels.values()))
        notes.append(
            f"The text was read as {split}, with the {len(labels)} states {shown} (to change that, "
            "set split or alphabet)."
        )
    return Sequences(sequences.text, labels)


def _content(text: str, options: TextOptions, notes: list[str]) -> str | list[list[str]]:
    """Sequences, if the file's form sets them apart; otherwise plain text."""
    is_verbatim = options.split == "characters"
    if not is_verbatim:
        uncommented = _COMMENT.sub("", text)
        # Where # is a symbol, it stands within lines too.
        if uncommented.strip() and not _LONE_HASH.search(uncommented):
            text = uncommented
    literal = None
    if is_json_file(options.path) or not is_verbatim:
        literal = parse_literal(text, options.path)
    if literal is not None:
        found = logs.nested_rows(literal)
        if isinstance(found, list):
            return found
        text = found
    elif not is_verbatim and _R_VECTOR_START.match(text):
        text = _R_VECTOR_DECORATION.sub(" ", text)
    if options.column or options.group:
        return logs.logged_rows(text, options, notes)
    return _without_header(text, options)


def _without_header(text: str, options: TextOptions) -> str:
    """Drop the header that the options declare, and refuse a table that they do not explain."""
    rows = splits.symbol_rows(text[: 16 * splits.SAMPLED_CHARACTERS], options)[:SAMPLED_ROWS]
    may_be_table = options.split is None or (options.split == "symbols" and options.header is None)
    if may_be_table and not splits.find_joiner(text, options):
        logs.refuse_table(list(filter(None, rows)), options.header)
    if not options.header:
        return text
    # A title above the header has fewer cells.
    usual_width = median([len(row) for row in rows if row] or [0])
    line = next((i for i, row in enumerate(rows) if 2 * len(row) > usual_width), 0)
    logs.check_header_order(rows[line], options)
    return text.split("\n", line + 1)[-1]


def _plain_rows(text: str, options: TextOptions, notes: list[str]) -> list[list[str]]:
    """The sequences of symbols in a plain text, below its titles."""
    rows = splits.symbol_rows(text, options)
    titles = splits.count_titles(rows)
    for row in filter(None, rows[:titles]):
        notes.append(f"The text's first line, {row[0]!r}, was taken for a header.")
    rows = rows[titles:]
    if all(len(row) <= 1 for row in rows):
        # In a column, a sequence runs down the lines, and ends at a blank one.
        return [list(map("".join, rows))]
    return rows


def _from_characters(text: str | list[list[str]], split: Split) -> Sequences:
    if isinstance(text, list):
        text = "\n".join(map("\n".join, text))
    if split == "fasta":
        records = _FASTA_TITLE.split(_FASTA_COMMENT.sub("", text))
        # Lower case only marks repeats.
        text = "\n".join("".join(record.split()).upper() for record in records)
    text = "\n".join(map(str.strip, text.split("\n")))
    return Sequences(text, {character: character for character in set(text) - {"\n"}})


def _from_symbols(
    rows: list[list[str]], alphabet: tuple[str, ...] | None, notes: list[str]
) -> Sequences:
    """Give each symbol a character. A missing entry ends a sequence."""
    codes: dict[str, str] = {}

    @cache
    def encode(cell: str) -> str:
        if cell in ("NA", "NaN", "nan", "#N/A") and cell not in (alphabet or ()):
            notes.append(f"{cell!r} was taken for a missing entry; alphabet can make it a state.")
        elif cell:
            check_limit(len(codes) + 1, 50 * MAX_STATES, "Its distinct symbols", "Set split.")
            return codes.setdefault(label(cell), chr(_FIRST_CODE + len(codes)))
        return "\n"

    text = "\n".join("".join(map(encode, row)) for row in rows)
    return Sequences(text, {code: name for name, code in codes.items()})


def _ordered_states(
    labels: dict[str, str], alphabet: tuple[str, ...] | None, split: Split
) -> dict[str, str]:
    """The alphabet's symbols in its order; without one, all symbols, with the numbers first."""
    codes = {name: code for code, name in labels.items()}
    if alphabet is None:
        states = {codes[name]: name for name in sorted(codes, key=_numbers_first)}
    elif absent := [name for name in alphabet if label(name) not in codes]:
        raise InputError(f"The alphabet's {absent[0]!r} never occurs in it, read as {split}.")
    else:
        states = {codes[label(name)]: name for name in alphabet}
    check_limit(len(states), MAX_STATES, "Its states", "Set alphabet, or another split.")
    if len(states) < 2:
        raise InputError(f"Read as {split}, it has {len(states)} symbol(s); a chain needs 2.")
    return states


def _numbers_first(name: str) -> tuple[bool, int, str]:
    if _INTEGER.fullmatch(name):
        return False, int(name), name
    return True, 0, name
