"""Text is Unicode, else Windows-1252, or in the user's `encoding`."""

import numpy as np
import pandas as pd
import pytest

import interp
from probes import InputError

P = [[0.7, 0.2, 0.1], [0.35, 0.6, 0.05], [0.25, 0.25, 0.5]]
SCRIPTS = [
    ("shift_jis", ["晴れ", "雨", "雪"]),
    ("shift_jis", ["ポスト", "カメラ", "テスト"]),
    ("gbk", ["晴", "雨", "雪"]),
    ("big5", ["晴天", "下雨", "下雪"]),
    ("euc_kr", ["맑음", "비", "눈"]),
    ("cp1251", ["солнце", "дождь", "снег"]),
]


def files(labels):
    """Each reader's kind, a text on these states, and its keys."""
    steps = labels * 9
    return [
        ("file", pd.DataFrame(P, labels, labels).to_csv(), ""),
        ("text", ",".join(steps), ""),
        ("text", pd.DataFrame({"state": steps}).to_csv(), ",column=state"),
    ]


@pytest.mark.parametrize(("encoding", "labels"), SCRIPTS)
def test_another_script_needs_its_encoding(encoding, labels, read_saved):
    for kind, text, keys in files(labels):
        with pytest.raises(InputError, match="encoding="):
            read_saved(kind, text.encode(encoding), keys)
        source = read_saved(kind, text.encode(encoding), f"{keys},encoding={encoding}")
        assert sorted(source.labels) == sorted(labels)
        assert interp.source(str(source)) == source


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_unicode_and_western_text_need_none(encoding, read_saved):
    labels = ["grêle", "pluie", "été"]
    for kind, text, keys in files(labels):
        assert sorted(read_saved(kind, text.encode(encoding), keys).labels) == labels


def test_characters_are_not_cut_in_half(read_saved):
    with pytest.raises(InputError, match="encoding="):
        read_saved("text", ("晴雨雪雨" * 20).encode("gbk"))
    with pytest.raises(InputError, match="byte 118 is not utf-8"):
        read_saved("text", ("λμπ" * 20).encode()[:-1])


def test_a_wrong_encoding_is_named(read_saved):
    with pytest.raises(InputError, match="no encoding 'klingon'"):
        read_saved("text", "abab", ",encoding=klingon")
    with pytest.raises(InputError, match="byte 3 is not ascii"):
        read_saved("text", "abaé", ",encoding=ascii")


def test_a_hidden_chains_files_take_an_encoding(tmp_path):
    labels = ["晴", "雨", "雪"]
    pd.DataFrame(P, labels, labels).to_csv(path := tmp_path / "P.csv", encoding="gbk")
    with pytest.raises(InputError, match="encoding="):
        interp.source("hmm", transition=path, emission=path)
    source = interp.source("hmm", transition=path, emission=path, encoding="gbk")
    assert source.labels == tuple(labels)
    np.testing.assert_allclose(source.transition, P)
