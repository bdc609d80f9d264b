"""Where one symbol of a plain text ends and the next begins."""

import re
from collections import Counter
from statistics import median
from string import digits

from interp.chain_files.cells import MISSING, label
from interp.chain_files.options import Split, TextOptions
from interp.support.limits import MAX_STATES
from probes import InputError

SAMPLED_CHARACTERS = 2**16

_MOST_TITLES = 8
_ARROWS = ("-->", "->", "=>", "→", ">")
_OTHER_JOINERS = "|-/:_.+、\N{FULLWIDTH COMMA}"

_FASTA_START = re.compile(r"\s*(;.*\n\s*)*>")
_FASTA_RESIDUES = re.compile(r"^[A-Za-z*-]+\s*$", re.MULTILINE)
_SENTENCE_END = re.compile(r"[^\W\d]{2}[.!?:](\s|$)|[。\uff01\uff1f]")
_DIGIT = re.compile(r"\d")
_SHORT_OR_NUMBERED_NAME = re.compile(r".|-?\d\d?|\D+\d{1,4}")
_RUN_OF_NUMBERED_NAMES = re.compile(r"(\D+)\d{1,3}(\1\d{1,3}){9,}\D*")
_ANY_NUMBER = re.compile(r"[1-9]\d*")
_SMALL_NUMBER = re.compile(r"[1-9]\d{0,2}")
_DELIMITER = re.compile(r"[\t,;]")
_SPACE_BETWEEN_WORDS = re.compile(r"[^\s,;] +[^\s,;]")
_BARE_WORD = re.compile(r"[^\s,;]+")
_BARE_FIELD = re.compile(r"[^,;\t]+")
_WORD = re.compile(r'"[^"]*"(?!\S)|[^\s,;]+')
_FIELD = re.compile(r'(?:^|[\t,;]) *("[^"]*"|[^\t,;]*)')


def guess_split(text: str, options: TextOptions) -> Split:
    """Guess what a symbol is, but only where the other reading makes no sense."""
    sample = text[:SAMPLED_CHARACTERS]
    if _FASTA_START.match(sample) and _FASTA_RESIDUES.search(sample):
        return "fasta"
    if _is_prose(sample):
        return "characters"
    rows = list(filter(None, symbol_rows(sample, options)))
    body = rows[count_titles(rows) :]
    symbols = [label(each) for row in body for each in row if each.lower() not in MISSING]
    is_column = len(symbols) <= len(body) + 1
    if find_joiner(sample, options) in (None, *_ARROWS) and _are_states(symbols, is_column):
        return "symbols"
    lines = [row[0] for row in rows]
    if not (rows and all(len(row) == 1 for row in rows) and _are_sequences(lines)):
        example = max(symbols, key=len, default=sample)[:40]
        raise InputError(
            f"It can be read in two ways. If {example!r} is one state, add split=symbols. If each "
            "character is one, add split=characters."
        )
    only_in_first = set(lines[0]).difference(*lines[1:])
    if options.header is None and len(lines) > 2 and len(only_in_first) > 2:
        raise InputError(f"{lines[0][:40]!r} may be a header. Add header=true or header=false.")
    return "characters"


def _is_prose(sample: str) -> bool:
    """Whether it is in sentences, whose words mostly occur once."""
    words = sample.split()
    uses = Counter(word for word in words if not _DIGIT.search(word))
    is_varied = 2 * list(uses.values()).count(1) > len(set(words))
    return is_varied and len(_SENTENCE_END.findall(sample)) > max(1, len(words) / 100)


def _are_states(symbols: list[str], is_column: bool) -> bool:
    distinct = set(symbols)
    letters = set("".join(distinct))
    longest = max(map(len, distinct), default=0)
    if len(symbols) > 1 and all(map(_SHORT_OR_NUMBERED_NAME.fullmatch, distinct)):
        return True
    if longest <= 4 and letters.issuperset(digits):
        return True
    # A few letters that spell many words, as in 0110, may be the states themselves.
    are_names = len(letters) >= min(len(distinct), 12) and longest < min(2 * len(letters), 25)
    return 2 * len(distinct) <= len(symbols) and (are_names or not is_column)


def _are_sequences(lines: list[str]) -> bool:
    """Whether each line is a sequence of characters, rather than one state."""
    letters = set("".join(lines))
    length = median(map(len, lines))
    marks = [letter for letter in letters if not letter.isalnum()]
    are_joined = len(marks) == 1 and all("" not in line.split(marks[0]) for line in lines)
    if are_joined or _RUN_OF_NUMBERED_NAMES.fullmatch(lines[0]):
        return False
    if len(set(lines)) > 0.9 * len(lines):
        are_too_many = len(lines) > MAX_STATES and "".join(letters).isalpha()
        return length >= min(len(letters), 25) or are_too_many
    return len(letters) <= 4 < len(set(lines)) and length > 6


def find_joiner(text: str, options: TextOptions) -> str | None:
    """A mark that stands only between symbols, as in a > b > a or a-b-a."""
    lines = list(filter(str.strip, text[:SAMPLED_CHARACTERS].split("\n")))
    # Names, dates and UUIDs hold the marks that are no arrows too, but only a few.
    kinds = ((_ARROWS, _BARE_FIELD, len(lines) + 1), (_OTHER_JOINERS, _BARE_WORD, 5 * len(lines)))
    for marks, symbol, too_few in kinds:
        for mark in marks:
            trimmed = (line.rstrip(mark + " ") for line in lines)
            pieces = [piece.strip() for line in trimmed for piece in line.split(mark)]
            if len(pieces) > too_few and all(map(symbol.fullmatch, pieces)):
                return None if mark in (options.alphabet or ()) else mark
    return None


def symbol_rows(text: str, options: TextOptions) -> list[list[str]]:
    """The symbols of each line. They may hold spaces if other marks part them, or in a column."""
    if joiner := find_joiner(text, options):
        text = text.replace(joiner, "\t")
    sample = text[:SAMPLED_CHARACTERS]
    delimiters = len(_DELIMITER.findall(sample))
    is_delimited = delimiters > 0 and 3 * delimiters >= len(_SPACE_BETWEEN_WORDS.findall(sample))
    symbol = _FIELD if is_delimited or _is_column_of_names(sample) else _WORD

    def split(line: str) -> list[str]:
        if not line:
            return []
        return [each.strip().strip('"') for each in symbol.findall(line)]

    return [split(line.rstrip(" \t,;")) for line in text.split("\n")]


def _is_column_of_names(sample: str) -> bool:
    """Whether a few short lines keep recurring, as light rain and heavy rain do."""
    lines = {tuple(line.split()) for line in sample.split("\n")}
    if 3 * len(lines) > sample.count("\n") or max(map(len, lines)) > 3:
        return False
    phrases = [words for words in lines if len(words) > 1]
    keep_their_places = {words[0] for words in phrases}.isdisjoint(words[-1] for words in phrases)
    has_single_words = any(len(words) == 1 for words in lines)
    return len(lines) <= len(set(sample.split())) + 2 or (keep_their_places and has_single_words)


def count_titles(rows: list[list[str]]) -> int:
    """How many lines at the top are titles or a header, whose symbols occur only once."""
    uses = Counter(cell for row in rows for cell in row)
    most = min(_MOST_TITLES, len(rows) // 2)
    # Among many numbered states, one may well be rare.
    shapes = {_ANY_NUMBER.sub("#", cell) for cell in set().union(*rows[most:])}

    def is_state(cell: str) -> bool:
        return uses[cell] > 1 or _SMALL_NUMBER.sub("#", cell) in shapes

    return next((i for i in range(most) if any(map(is_state, rows[i]))), most)
