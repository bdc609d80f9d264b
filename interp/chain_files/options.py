"""The keys of `file:` and `text:`. docs/your-data.md says what each one settles."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import ConfigDict, Field, field_validator

from interp.support.fields import Order
from interp.support.settings import Settings, optional

Split: TypeAlias = Literal["characters", "symbols", "fasta"]


class FileOptions(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: str
    sheet: str | None = optional(None)
    encoding: str | None = optional(None)
    header: bool | None = optional(None)


class MatrixOptions(FileOptions):
    transpose: bool | None = None
    normalise: bool = False
    decimal: Literal["point", "comma"] | None = optional(None)
    edges: Annotated[tuple[str, ...], Field(min_length=3)] | bool = optional(True)
    totals: bool = optional(True)


class TextOptions(FileOptions):
    order: Order = 1
    split: Split | None = None
    alphabet: tuple[str, ...] | None = None
    smoothing: float = Field(default=0.0, ge=0)
    column: str | None = optional(None)
    group: str | Literal[False] | None = optional(None)
    time: str | Literal[False] | None = optional(None)
    dates: Literal["dmy", "mdy", "ymd"] | None = optional(None)

    @field_validator("alphabet", mode="before")
    @classmethod
    def _letters(cls, value: Any) -> Any:
        return tuple(value) if isinstance(value, str) else value

    @field_validator("group", "time", mode="before")
    @classmethod
    def _false_is_no_column(cls, value: Any) -> Any:
        return False if str(value).lower() == "false" else value
