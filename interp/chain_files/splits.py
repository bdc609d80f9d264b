"""Where one symbol of a plain text ends and the next begins."""

import re
from collections import Counter
from statistics import median

from interp.chain_files.cells import MISSING, label
from interp.chain_files.options import Split, TextOptions
from interp.support.limits import MAX_STATES
from probes import InputError

SAMPLED = 2**16

_MOST_TITLES = 8
_WORD = re.compile(r'"[^"]*"(?!\S)|[^\s,;]+')
_FIELD = re.compile(r'(?:^|[\t,;]) *("[^"]*"|[^\t,;]*)')
_ARROWS = ("-->", "->", "=>", "→", ">")


def guess_split(text: str, options: TextOptions) -> Split:
    """Only where the other reading makes no sense."""
    sample = text[:SAMPLED]
    if re.match(r"\s*(;.*\n\s*)*>", sample) and re.search(r"(?m)^[A-Za-z*-]+\s*$", sample):
        return "fasta"
    if _is_prose(sample):
        return "characters"
    rows = [*filter(None, symbol_rows(sample, options))]
    body = rows[count_titles(rows) :]
    symbols = [label(each) for row in body for each in row if each.lower() not in MISSING]
    is_column = len(symbols) <= len(body) + 1
    if joiner(sample, options) in (None, *_ARROWS) and _are_states(symbols, is_column):
        return "symbols"
    lines = [row[0] for row in rows]
    if not (rows and all(len(row) == 1 for row in rows) and _are_sequences(lines)):
        example = max(symbols, key=len, default=sample)[:40]
        raise InputError(
            f"It can be read in two ways. If {example!r} is one state, add split=symbols. If each "
            "character is one, add split=characters."
        )
    only_in_first = {*lines[0]}.difference(*lines[1:])
    if options.header is None and len(lines) > 2 and len(only_in_first) > 2:
        raise InputError(f"{lines[0][:40]!r} may be a header. Add header=true or header=false.")
    return "characters"


def _is_prose(sample: str) -> bool:
    """Sentences, whose words mostly occur once."""
    words = sample.split()
    uses = Counter(word for word in words if not re.search(r"\d", word))
    stops = len(re.findall(r"[^\W\d]{2}[.!?:](\s|$)|[。\uff01\uff1f]", sample))
    is_varied = 2 * [*uses.values()].count(1) > len({*words})
    return is_varied and stops > max(1, len(words) / 100)


def _are_states(symbols: list[str], is_column: bool) -> bool:
    distinct = {*symbols}
    letters = {*"".join(distinct)}
    longest = max(map(len, distinct), default=0)
    is_short_or_numbered = re.compile(r".|-?\d\d?|\D+\d{1,4}").fullmatch
    if len(symbols) > 1 and all(map(is_short_or_numbered, distinct)):
        return True
    if longest <= 4 and letters >= {*"0123456789"}:
        return True
    # A few letters that spell many words, as in 0110, may be the states themselves.
    are_names = len(letters) >= min(len(distinct), 12) and longest < min(2 * len(letters), 25)
    return 2 * len(distinct) <= len(symbols) and (are_names or not is_column)


def _are_sequences(lines: list[str]) -> bool:
    letters = {*"".join(lines)}
    length = median(map(len, lines))
    marks = {letter for letter in letters if not letter.isalnum()}
    are_joined = len(marks) == 1 and all(all(line.split(*marks)) for line in lines)
    are_numbered = re.fullmatch(r"(\D+)\d{1,3}(\1\d{1,3}){9,}\D*", lines[0])
    if are_joined or are_numbered:
        return False
    if len({*lines}) > 0.9 * len(lines):
        are_too_many = len(lines) > MAX_STATES and "".join(letters).isalpha()
        return length >= min(len(letters), 25) or are_too_many
    return len(letters) <= 4 < len({*lines}) and length > 6


def joiner(text: str, options: TextOptions) -> str | None:
    """A mark that stands only between symbols, as in a > b > a or a-b-a."""
    lines = [*filter(str.strip, text[:SAMPLED].split("\n"))]
    for mark in (*_ARROWS, *"|-/:_.+、\N{FULLWIDTH COMMA}"):
        pieces = [each.strip() for line in lines for each in line.rstrip(mark + " ").split(mark)]
        # Names, dates and UUIDs hold the other marks too, but only a few.
        fewest = len(lines) + 1 if mark in _ARROWS else 5 * len(lines)
        symbol = re.compile(r"[^,;\t]+" if mark in _ARROWS else r"[^\s,;]+")
        if len(pieces) > fewest and all(map(symbol.fullmatch, pieces)):
            return None if mark in (options.alphabet or ()) else mark
    return None


def symbol_rows(text: str, options: TextOptions) -> list[list[str]]:
    """Symbols may hold spaces if other marks part them, or if they stand in a column."""
    if mark := joiner(text, options):
        text = text.replace(mark, "\t")
    sample = text[:SAMPLED]
    marks = len(re.findall("[\t,;]", sample))
    is_delimited = marks and 3 * marks >= len(re.findall(r"[^\s,;] +[^\s,;]", sample))
    find = (_FIELD if is_delimited or _is_column_of_names(sample) else _WORD).findall
    trimmed = (line.rstrip(" \t,;") for line in text.split("\n"))
    return [[each.strip().strip('"') for each in find(line)] if line else [] for line in trimmed]


def _is_column_of_names(sample: str) -> bool:
    """A few short lines keep recurring, as light rain and heavy rain do."""
    lines = {tuple(line.split()) for line in sample.split("\n")}
    if 3 * len(lines) > sample.count("\n") or max(map(len, lines)) > 3:
        return False
    phrases = [words for words in lines if len(words) > 1]
    keep_their_places = {words[0] for words in phrases}.isdisjoint(words[-1] for words in phrases)
    has_single_words = any(len(words) == 1 for words in lines)
    return len(lines) <= len({*sample.split()}) + 2 or (keep_their_places and has_single_words)


def count_titles(rows: list[list[str]]) -> int:
    """How many lines at the top are titles or a header, whose symbols occur only once."""
    uses = Counter(cell for row in rows for cell in row)
    most = min(_MOST_TITLES, len(rows) // 2)
    # Among many numbered states, one may well be rare.
    shapes = {re.sub(r"[1-9]\d*", "#", cell) for cell in set().union(*rows[most:])}

    def is_state(cell: str) -> bool:
        return uses[cell] > 1 or re.sub(r"[1-9]\d{0,2}", "#", cell) in shapes

    return next((i for i in range(most) if any(map(is_state, rows[i]))), most)
