"""How a run, and each of its checkpoints, describes itself."""

import json
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from interp.models import AnyModelSpec, ModelSpec
from interp.support.limits import MAX_LENGTH
from interp.support.settings import Settings, optional
from probes import InputError

FORMAT = 3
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


class StageRecord(Settings):
    """One stage of training. A source of the user's own is known by a digest of its sample."""

    source: dict[str, Any] | None
    source_name: str
    sample_sha256: str | None = optional(None)
    length: int = Field(ge=2, le=MAX_LENGTH)
    steps: int = Field(ge=1)
    training: dict[str, Any]


class Manifest(Settings):
    """`source` is None for a user's own, of which the run keeps a sample instead.

    `length` is that of the training sequences. With `stages`, both are the last stage's.
    `step` is set only in a checkpoint's copy.
    """

    format: int = 1
    model: AnyModelSpec
    source: dict[str, Any] | None
    source_name: str
    length: int = Field(ge=2, le=MAX_LENGTH)
    seed: int | None = None
    training: dict[str, Any] | None = None
    construction: str | None = None
    parent: Parent | None = None
    versions: dict[str, str] = Field(default_factory=installed_versions)
    step: int | None = Field(default=None, ge=0)
    tokens: TokenMap | None = optional(None)
    stages: tuple[StageRecord, ...] = optional(())
    prepared_sha256: str | None = optional(None)

    @classmethod
    def of(cls, **values: Any) -> Self:
        """In the oldest format that can hold it."""
        manifest = cls(**values)
        shape = manifest.model.architecture if isinstance(manifest.model, ModelSpec) else None
        has_new_model = shape is not None and (shape.clamps or shape.init_scaled)
        if manifest.stages or manifest.prepared_sha256 or has_new_model:
            return manifest.model_copy(update={"format": 3})
        return manifest.model_copy(update={"format": 2 if manifest.tokens else 1})

    def identity(self) -> dict[str, Any]:
        """What must agree for two checkpoints to belong to one run."""
        ignored: Any = {"versions": True, "step": True, "source": {"path"}}
        ignored["stages"] = {"__all__": {"source": {"path"}}}
        return self.model_dump(mode="json", exclude=ignored)

    @classmethod
    def from_json(cls, text: str | bytes, path: Path) -> "Manifest":
        try:
            values = json.loads(text)
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path} is damaged: its description is not JSON ({error}).") from None
        found = values.get("format") if isinstance(values, dict) else None
        if type(found) is not int or found < 1:
            raise InputError(f"{path} has no format version, so it does not describe a run.")
        if found > FORMAT:
            raise InputError(
                f"{path} has format {found}, which is newer than this release reads ({FORMAT}). "
                "Upgrade markov-interp."
            )
        return cls.parse(values, f"{path} is damaged")
