"""A program written against a release keeps working. A pinned file is never edited."""

import json
from pathlib import Path

import pytest

from tests.release import surface

PINNED = [json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*.json"))]


def accepts_old_calls(old, new):
    """Old parameters keep their place, kind and default, and new ones are optional."""
    by_position = [each for each in old if each[1].startswith("POSITIONAL")]
    added = [each for each in new if each not in old]
    return (
        new[: len(by_position)] == by_position
        and all(each in new for each in old)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_a_changed_signature_is_noticed():
    def was(model, batch, *, seed=0): ...

    old = surface.signature(was)
    for function, accepted in [
        (lambda model, batch, extra=1, *, seed=0, more=None: ..., True),
        (lambda batch, model, *, seed=0: ..., False),
        (lambda model, batch, *, seed=1: ..., False),
        (lambda model, batch, *, seed=0, needed: ..., False),
        (lambda model, batch: ..., False),
    ]:
        assert accepts_old_calls(old, surface.signature(function)) == accepted


@pytest.mark.parametrize("section", ["signatures", "results"])
def test_names_signatures_and_fields(section):
    now = getattr(surface, section)()
    assert PINNED
    for release in PINNED:
        broken = [
            name
            for name, old in release[section].items()
            if name not in now or not accepts_old_calls(old, now[name])
        ]
        assert broken == []


def test_flags_and_sources():
    flags, sources = surface.flags(), surface.sources()
    for release in PINNED:
        assert {flag: flags.get(flag) for flag in release["flags"]} == release["flags"]
        assert all({*keys} <= {*sources[spec]} for spec, keys in release["sources"].items())


@pytest.mark.parametrize("name", surface.BUNDLED)
def test_a_bundled_run_keeps_its_keys_and_verdicts(name):
    now = surface.bundled(name)
    for release in PINNED:
        assert {*release["bundled"][name]["keys"]} - {*now["keys"]} == set()
        assert now["verdicts"] == release["bundled"][name]["verdicts"]
