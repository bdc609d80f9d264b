"""Recipes: everything that decides a run, read from TOML."""

import tomllib
from collections.abc import Mapping
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, GetPydanticSchema, field_validator, model_validator

from interp.models import Architecture
from interp.sources.specs import SourceLike, as_table, with_files_beside
from interp.support import bundled
from interp.support.fields import Seed
from interp.support.limits import MAX_LENGTH
from interp.support.settings import Settings, read_toml, suggestion
from probes import InputError

Beta = Annotated[float, Field(ge=0, lt=1)]
_UNCHECKED = GetPydanticSchema(lambda _, schema_of: schema_of(Any))
"""A source is checked when it is made, where its errors are plainer."""


class Training(Settings):
    """The [training] table of a recipe. docs/recipes.md describes each key."""

    steps: int = Field(default=1000, ge=1, le=10**8 - 1)
    batch: int = Field(default=64, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup: int = Field(default=0, ge=0)
    decay_fraction: float = Field(default=1.0, gt=0, le=1)
    weight_decay: float = Field(default=0.0, ge=0)
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    clip: float = Field(default=0.0, ge=0)
    checkpoints: int = Field(default=50, ge=2, le=10_000)
    tuned: bool = True
    learning_rate_floor: float = Field(default=0.0, ge=0, le=1)
    weight_decay_on: Literal["all", "matrices"] = "all"
    dropout: float = Field(default=0.0, ge=0, lt=1)
    freeze: tuple[str, ...] = ()

    @field_validator("freeze", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value


class Stage(Training):
    """A part of training, with a new optimiser. It has every key of [training], and these."""

    source: Annotated[SourceLike, _UNCHECKED]
    length: int = Field(ge=2, le=MAX_LENGTH)


class Recipe(Settings):
    """All that decides a run: the source, the model and how it is trained."""

    description: str = ""
    source: Annotated[SourceLike | None, _UNCHECKED] = None
    length: int = Field(default=100, ge=2, le=MAX_LENGTH)
    context: int | None = Field(default=None, ge=2, le=MAX_LENGTH)
    seed: Seed = 0
    model: Architecture = Architecture()
    training: Training = Training()
    stages: tuple[dict[str, Any], ...] = ()

    @model_validator(mode="after")
    def _stages_are_sound(self) -> Self:
        if self.source is None and not self.stages:
            raise InputError("source is missing.")
        longest = max(stage.length for stage in self.whole_stages())
        if self.context is not None and self.context < longest:
            raise InputError(f"context is {self.context}, less than the length {longest}.")
        return self

    def whole_stages(self) -> list[Stage]:
        """The stages, at least one, with the recipe's values for the keys that they leave out."""
        shared = self.training.model_dump() | {"length": self.length}
        if self.source is not None:
            shared["source"] = self.source
        return [
            Stage.parse(shared | own, f"stage {index}")
            for index, own in enumerate(self.stages or [{}])
        ]


_SECTIONS: dict[str, type[Settings]] = {"model": Architecture, "training": Training}


def built_in_recipes() -> list[str]:
    """The names of the recipes that ship with the package."""
    return sorted(path.stem for path in bundled.RECIPES.glob("*.toml"))


def read_recipe(
    recipe: str | PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Recipe:
    """A built-in recipe, a TOML file or a table, with keys such as `model.layers` overridden."""
    if isinstance(recipe, Mapping):
        table = deepcopy(dict(recipe))
        name = "Recipe"
    else:
        table = _read_named(recipe)
        name = f"Recipe {recipe}"
    for key, value in (overrides or {}).items():
        _override(table, key, value)
    _check_stages(table)
    for key in table:
        if section := _section_of(key):
            raise InputError(f"In a recipe, {key} belongs under [{section}].")
    return Recipe.parse(table, name)


def _read_named(name: str | PathLike[str]) -> dict[str, Any]:
    if name in built_in_recipes():
        name = bundled.RECIPES / f"{name}.toml"
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(
            f"{name} is neither a built-in recipe nor a file. "
            f"{suggestion(str(name), built_in_recipes())}"
        )
    table = read_toml(path)
    _check_stages(table)
    for part in (table, *table.get("stages", ())):
        if "source" in part:
            part["source"] = with_files_beside(part["source"], path.parent)
    return table


def _check_stages(table: dict[str, Any]) -> None:
    stages = table.get("stages", [])
    if not isinstance(stages, list | tuple) or not all(isinstance(each, dict) for each in stages):
        raise InputError("stages must be a list of tables: in TOML, put [[stages]] above each.")


def _section_of(key: str) -> str | None:
    return next((name for name, keys in _SECTIONS.items() if key in keys.model_fields), None)


def refuse_model_keys(overrides: Mapping[str, Any]) -> None:
    """Refuse overrides that describe the model, when the model itself is given."""
    for key in overrides:
        if _full_key(key)[0] in ("model", "context"):
            raise InputError(f"{key} cannot be set, since model= decides the whole model.")


def _full_key(key: str) -> list[str]:
    """The path to a key in a recipe: `layers` is `model.layers`."""
    path = key.split(".")
    if section := _section_of(path[0]):
        path.insert(0, section)
    if path[0] not in Recipe.model_fields:
        known = [*Recipe.model_fields, *Architecture.model_fields, *Training.model_fields]
        raise InputError(f"A recipe has no key {key!r}. {suggestion(path[0], known)}")
    # The name of a weight has dots of its own.
    if path[:2] == ["model", "init_constants"] and len(path) > 2:
        return [*path[:2], ".".join(path[2:])]
    return path


def _override(table: dict[str, Any], key: str, value: Any) -> None:
    """Set a key, in the stages too: a stage's own value would silently outweigh it."""
    path = _full_key(key)
    _check_stages(table)
    stages = table.get("stages", ())
    if path[0] == "stages" and len(path) > 1:
        places = [str(index) for index in range(-len(stages), len(stages))]
        if len(path) == 2 or path[1] not in places:
            raise InputError(
                f"Cannot set {key}: the recipe has {len(stages)} stages, counted from 0. "
                "Name one and its key, as in stages.0.steps."
            )
        stage = stages[int(path[1])]
        if path[2] == "source" and "source" in table:
            stage.setdefault("source", deepcopy(table["source"]))
        _set(stage, path[2:], value, key)
        return
    in_stage = path
    if path[0] == "training" and len(path) > 1:
        in_stage = path[1:]
    for stage in stages:
        if in_stage[0] in stage:
            _set(stage, in_stage, value, key)
    is_source_setting = path[0] == "source" and len(path) > 1
    only_stages_have_sources = bool(stages) and "source" not in table
    if path == ["stages"]:
        table["stages"] = deepcopy(value)
    elif not (is_source_setting and only_stages_have_sources):
        _set(table, path, value, key)


def _set(table: dict[str, Any], path: list[str], value: Any, key: str) -> None:
    if path[0] == "source" and len(path) > 1:
        table["source"] = as_table(table.get("source", {}))
    for name in path[:-1]:
        table = table.setdefault(name, {})
        if not isinstance(table, dict):
            raise InputError(f"Cannot set {key}: {name} has no keys of its own.")
    table[path[-1]] = value


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split KEY=VALUE, where the value is TOML or else plain text."""
    key, equals, value = (piece.strip() for piece in text.partition("="))
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as model.layers=1, not {text!r}.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
