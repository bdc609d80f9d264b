"""Reading a user's file as text, and writing files whole or not at all."""

import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from bs4 import UnicodeDammit

from interp.limits import MAX_CONFIG_BYTES, check_limit
from probes import InputError

PARTIAL = ".partial"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Errors in this block say which file they are about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def check_file(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty.")
    check_limit(path.stat().st_size, limit, f"The bytes to read from {path}", "Use a smaller file.")


def read_text(path: Path, limit: int, notes: list[str] | None = None) -> str:
    """The text, with newlines for its line ends."""
    check_file(path, limit)
    try:
        # Libraries that go by statistics misread short tables, so the encodings are given.
        found = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    text = found.unicode_markup or ""
    if "\0" in text or found.contains_replacement_characters:
        raise InputError(f"{path} is not plain text. Save it as UTF-8 text or CSV.")
    if notes is not None and not str(found.original_encoding).startswith("utf"):
        notes.append(
            f"The file was read as {found.original_encoding}. If it is not, save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_sheet(path: Path, limit: int, sheet: str | None) -> str:
    """One sheet of a workbook, as tab-separated text. Formulas give their saved values."""
    check_file(path, limit)
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_limit(size, limit, f"The bytes packed in {path}", "Use a smaller file.")
        with warnings.catch_warnings(action="ignore"):
            sheets = pd.read_excel(
                path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} is damaged, or not an .xlsx workbook ({error}).") from None
    filled = [name for name, cells in sheets.items() if not cells.empty]
    chosen = [name for name in filled if sheet in (None, name)]
    if len(chosen) != 1:
        raise InputError(f"{path} has cells in the sheets {filled}. Choose one with sheet=NAME.")
    text = sheets[chosen[0]].to_csv(sep="\t", header=False, index=False, lineterminator="\n")
    return re.sub(r'(?m)^""$', "", text)


def parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not valid JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and table[key] != value:
            raise ValueError(f"it has the key {key!r} twice")
        table[key] = value
    return table


def read_config(path: Path) -> Any:
    text = read_text(path, MAX_CONFIG_BYTES)
    with naming(path):
        return parse_json(text)


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash or on a full disk, `path` holds either its old content or all of the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. What was written before is intact; "
            "mend that and run the same command again."
        ) from error


def csv_text(table: pd.DataFrame, float_format: str | None = None) -> str:
    """Users' text stays text."""
    safe = table.rename(columns=_as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_as_text)
    return safe.to_csv(index=False, lineterminator="\n", float_format=float_format)


def write_csv(path: Path, table: pd.DataFrame, float_format: str | None = None) -> None:
    write_atomically(path, csv_text(table, float_format).encode())


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
