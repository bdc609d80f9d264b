"""Without `split`, a text gives its own states, or a question."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from probes import InputError

WEATHER = ["sun", "rain", "snow"]
STATES = {
    "120 numbers": [*map(str, range(120))],
    "S1 to S12": [f"S{i}" for i in range(1, 13)],
    "codes": [f"state_{i:03}" for i in range(70)],
    "words": WEATHER,
    "many words": [
        a + b for a in ("sun", "rain", "fog", "hail", "wind") for b in "abcdefghijklmno"
    ],
}


def walk(states, length=1500):
    return np.random.default_rng(0).choice(states, length).tolist()


def assert_fits(source, *sequences):
    moves = pd.DataFrame([move for each in sequences for move in pairwise(each)])
    law = pd.crosstab(moves[0], moves[1], normalize="index")
    assert sorted(source.labels) == sorted(law)
    np.testing.assert_allclose(source.matrix, law.loc[[*source.labels], [*source.labels]])


@pytest.mark.slow
@pytest.mark.parametrize("between", [",", " ", "\n", "; ", "\t", " > ", "->", " → "])
@pytest.mark.parametrize("states", STATES.values(), ids=STATES)
def test_names_are_not_cut_into_characters(states, between, read_saved):
    assert_fits(read_saved("text", between.join(walk(states))), walk(states))


@pytest.mark.parametrize("between", ["-", "|", " - ", "/"])
def test_another_mark_between_states_needs_a_word(between, read_saved):
    text = between.join(walk(WEATHER))
    with pytest.raises(InputError, match=r"split=symbols.*split=characters"):
        read_saved("text", text)
    assert_fits(read_saved("text", text, ",split=symbols"), walk(WEATHER))


def test_a_few_words_and_short_paths(read_saved):
    words = ["sun", "rain", "sun", "snow", "rain", "sun", "sun"]
    assert_fits(read_saved("text", " ".join(words)), words)
    paths = [["paid search", "mail", "direct"], ["direct", "paid search"], ["mail", "mail"]] * 4
    assert_fits(read_saved("text", "\n".join(map(" > ".join, paths))), *paths)


def test_a_column_of_names_with_spaces(read_saved):
    names = [
        "sun",
        *(f"{a} {b}" for a in ("light", "heavy", "wet") for b in ("rain", "fog", "snow")),
    ]
    assert_fits(read_saved("text", "\n".join(walk(names))), walk(names))


def test_a_rare_first_state_is_no_header(read_saved):
    source = read_saved("text", "\n".join(["S13", *walk(STATES["S1 to S12"])]))
    assert "S13" in source.labels


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(walk([f"{i:04b}" for i in range(16)])),
        "ACGTTGCA GGATCCAT TTGACAGT",
        "sun\nrain\nsnow\nfog\nsun",
        "\n".join("-".join(walk(list("ABC"))[i : i + 4]) for i in range(0, 400, 4)),
    ],
    ids=["codes or sequences", "blocks", "few words", "short paths"],
)
def test_a_text_with_two_readings_asks(text, read_saved):
    with pytest.raises(InputError, match=r"split=symbols.*split=characters"):
        read_saved("text", text)


def test_too_many_names_are_not_cut_into_digits(read_saved):
    with pytest.raises(InputError, match="states would be 1,100"):
        read_saved("text", ",".join(map(str, [*range(1100)] * 3)))


def test_prose_and_strings_of_letters_are_characters(read_saved):
    prose = "The rain had stopped by noon, and we went out. Nobody spoke. Then it began again. T"
    assert_fits(read_saved("text", prose), prose)
    reads = ["".join(walk(list("ACGT"), 3000))[i : i + 30] for i in range(0, 3000, 30)]
    assert_fits(read_saved("text", "\n".join(reads)), *reads)
    with pytest.raises(InputError, match="header=true"):
        read_saved("text", "\n".join(["sequence", *reads]))
    assert_fits(read_saved("text", "\n".join(["sequence", *reads]), ",header=true"), *reads)


@pytest.mark.parametrize("states", [WEATHER, [0, 1, 2]])
@pytest.mark.parametrize("form", [str, lambda s: str(np.array(s)), lambda s: repr(np.array(s))])
def test_a_printed_sequence(states, form, read_saved):
    sequence = walk(states, 90)
    assert_fits(read_saved("text", form(sequence)), map(str, sequence))


def test_a_vector_as_r_prints_it(read_saved):
    words = walk(WEATHER, 30)
    lines = [f"{f'[{i + 1}]':>4} {' '.join(words[i : i + 10])}" for i in (0, 10, 20)]
    assert_fits(read_saved("text", "\n".join([*lines, "Levels: rain snow sun"])), words)


def test_a_shortened_print_is_refused(read_saved):
    with pytest.raises(InputError, match="in place of some entries"):
        read_saved("text", str(np.array(walk([0, 1]))))
