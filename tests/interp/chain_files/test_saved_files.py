"""However a file was saved, it gives its own chain or an InputError."""

import re
from itertools import product

import numpy as np
import pytest

import interp
from probes import InputError
from tests.interp.chain_files.saved_files import pick, saved_matrix, saved_sequences

pytestmark = pytest.mark.slow

SAVERS = pytest.mark.parametrize("save", [saved_matrix, saved_sequences])


def read(saved, folder, keys):
    (folder / saved.name).write_bytes(saved.content)
    return interp.source(saved.kind, path=str(folder / saved.name), **keys)


def assert_right(source, saved):
    moves = product(source.labels, repeat=source.order + 1)
    found = dict(zip(moves, np.ravel(source.matrix), strict=True))
    assert found == pytest.approx(saved.law, abs=1e-6), saved


def check(saved, folder):
    """Whether it read with no keys. Any subset of its true keys is as safe."""
    try:
        assert_right(read(saved, folder, saved.keys), saved)
    except InputError as error:
        # No key says that a bare table has no labels.
        assert "Its first column may hold labels" in str(error), saved
    for keys in ({"normalise": True} if saved.kind == "file" else {"split": "symbols"}, {}):
        try:
            source = read(saved, folder, keys)
        except InputError:
            source = None
        else:
            assert_right(source, saved)
    return source is not None


@SAVERS
def test_a_file_gives_its_chain_or_a_message(save, tmp_path):
    without_keys = [check(save(np.random.default_rng(seed)), tmp_path) for seed in range(100)]
    assert sum(without_keys) >= 15


@SAVERS
def test_a_damaged_file_never_gives_a_traceback(save, tmp_path):
    refused = 0
    for rng in map(np.random.default_rng, range(150)):
        saved = save(rng)
        at = rng.integers(len(saved.content))
        put = pick(rng, b"", b"\n", b'"', b",", b"-", b"[", b"\xff", b"1e999", b"nan")
        saved.content = saved.content[:at] + put + saved.content[at + pick(rng, 0, 1, 9, 9999) :]
        try:
            np.testing.assert_allclose(read(saved, tmp_path, saved.keys).matrix.sum(1), 1)
        except InputError as error:
            refused += bool(re.search(r"saved\.|chain", str(error)))
    assert refused > 20
