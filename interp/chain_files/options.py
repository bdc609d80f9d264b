"""The keys of `file:` and `text:`. docs/your-data.md says what each one settles."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import ConfigDict, Field, field_validator

from interp.support.fields import Order
from interp.support.settings import Settings

Split: TypeAlias = Literal["characters", "symbols", "fasta"]


class FileOptions(Settings):
    """The keys that `file:` and `text:` share."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: str
    sheet: str | None = None
    encoding: str | None = None
    header: bool | None = None


class MatrixOptions(FileOptions):
    """The keys of `file:`, which reads a transition matrix."""

    transpose: bool | None = None
    normalise: bool = False
    decimal: Literal["point", "comma"] | None = None
    edges: Annotated[tuple[str, ...], Field(min_length=3)] | bool = True
    totals: bool = True


class TextOptions(FileOptions):
    """The keys of `text:`, which fits a chain to sequences."""

    order: Order = 1
    split: Split | None = None
    alphabet: tuple[str, ...] | None = None
    smoothing: float = Field(default=0.0, ge=0)
    column: str | None = None
    group: str | Literal[False] | None = None
    time: str | Literal[False] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None

    @field_validator("alphabet", mode="before")
    @classmethod
    def _letters(cls, value: Any) -> Any:
        return tuple(value) if isinstance(value, str) else value

    @field_validator("group", "time", mode="before")
    @classmethod
    def _false_is_no_column(cls, value: Any) -> Any:
        return False if str(value).lower() == "false" else value
