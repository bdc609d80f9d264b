"""How a run, and each of its checkpoints, describes itself."""

import json
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from pydantic import Field

from interp.limits import MAX_LENGTH
from interp.models import AnyBlueprint
from interp.settings import Settings
from probes import InputError

FORMAT = 2
"""The newest. A run is written in the oldest that can hold it, so that more releases open it."""


def installed_versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("markov-interp", "torch", "transformer-lens", "numpy"):
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            found[name] = "not installed"
    return found


class Parent(Settings):
    """The checkpoint that a run started from."""

    step: int
    sha256: str


class TokenMap(Settings):
    """The arguments of the `Adapter` that a model was recorded in. It needs format 2."""

    ids: tuple[int, ...] | None
    bos: int | None


class Manifest(Settings):
    """`source` is None for a user's own, of which the run keeps a sample instead.

    `length` is that of the training sequences. `step` is set only in a checkpoint's copy.
    """

    format: int = 1
    model: AnyBlueprint
    source: dict[str, Any] | None
    source_name: str
    length: int = Field(ge=2, le=MAX_LENGTH)
    seed: int | None = None
    training: dict[str, Any] | None = None
    construction: str | None = None
    parent: Parent | None = None
    versions: dict[str, str] = Field(default_factory=installed_versions)
    step: int | None = Field(default=None, ge=0)
    tokens: TokenMap | None = Field(default=None, exclude_if=lambda tokens: tokens is None)

    def identity(self) -> dict[str, Any]:
        """What must agree for two checkpoints to belong to one run."""
        ignored: Any = {"versions": True, "step": True, "source": {"path"}}
        return self.model_dump(mode="json", exclude=ignored)

    @classmethod
    def from_json(cls, text: str | bytes, path: Path) -> "Manifest":
        try:
            values = json.loads(text)
        except ValueError as error:
            raise InputError(f"{path} is damaged: its description is not JSON ({error}).") from None
        found = values.get("format") if isinstance(values, dict) else None
        if not isinstance(found, int) or found < 1:
            raise InputError(f"{path} has no format version, so it does not describe a run.")
        if found > FORMAT:
            raise InputError(
                f"{path} has format {found}, which is newer than this release reads ({FORMAT}). "
                "Upgrade markov-interp."
            )
        return cls.parse(values, f"{path} is damaged")
