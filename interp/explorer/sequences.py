"""Sequences as a user types them."""

import re
from collections.abc import Sequence

from interp.support.settings import first_few
from probes import InputError

_SEPARATOR = re.compile(r"""(tensor|array)\(|[\s,\[\]()"']""")
"""Enough to paste a list as Python prints it."""
_WORD = re.compile(r"""[^\s,\[\]"']{0,40}""")


def write_sequence(tokens: Sequence[int], labels: Sequence[str]) -> str:
    """The tokens as text that `read_sequence` reads back."""
    separator = " "
    if " " in labels or "," in labels:
        separator = ""
    elif any(" " in label for label in labels):
        separator = ", "
    return separator.join(labels[token] for token in tokens)


def _must_separate_numbers(text: str, labels: Sequence[str]) -> bool:
    """In "0 10 12", or among the states 0 to 11, digits side by side read as one number."""
    if " " in labels or "," in labels:
        return False
    has_long_number = any(label.isdigit() and len(label) > 1 for label in labels)
    return has_long_number or len(_SEPARATOR.sub(" ", text).split()) > 1


def read_sequence(text: str, labels: Sequence[str], longest: int) -> list[int]:
    """The states that the text names. Spaces are optional where that is not ambiguous."""
    states = {label: state for state, label in enumerate(labels) if label}
    label = re.compile("|".join(map(re.escape, sorted(states, key=len, reverse=True))))
    must_separate = _must_separate_numbers(text, labels)
    tokens: list[int] = []
    place = word_start = before_word = 0
    while place < len(text):
        may_be_one_number = place > word_start and text[place - 1 : place + 1].isdigit()
        if may_be_one_number and must_separate:
            word = _WORD.findall(text, word_start)[0]
            raise InputError(
                f"Token {before_word + 1}, {word!r}, is not a state. If it is several, put a space "
                f"between them. The states are {first_few(labels, 12)}."
            )
        if found := label.match(text, place):
            tokens.append(states[found[0]])
            place = found.end()
        elif found := _SEPARATOR.match(text, place):
            place = word_start = found.end()
            before_word = len(tokens)
        else:
            number = before_word + 1
            word = _WORD.findall(text, word_start)[0]
            # In a run of letters such as ACGXT, the letter is at fault and not the run.
            if place > word_start and max(map(len, states)) == 1:
                number = len(tokens) + 1
                word = text[place]
            known = first_few(labels, 12)
            raise InputError(f"Token {number}, {word!r}, is not a state. The states are {known}.")
    if not tokens:
        raise InputError("Type a sequence, or sample one.")
    if len(tokens) > longest:
        raise InputError(f"The sequence has {len(tokens):,} tokens; the limit is {longest:,}.")
    return tokens
