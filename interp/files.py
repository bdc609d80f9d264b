"""Reading a user's file as text, and writing files whole or not at all."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd
from charset_normalizer import from_bytes

from interp.limits import MAX_CONFIG_BYTES, check_limit
from probes import InputError

PARTIAL = ".partial"

_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


def check_file(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty.")
    check_limit(path.stat().st_size, limit, f"The bytes to read from {path}", "Use a smaller file.")


def read_text(path: Path, limit: int) -> str:
    """The text, with newlines for its line ends."""
    check_file(path, limit)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    # Tables and sequences look like noise to the language heuristics, so those are switched off.
    found = from_bytes(content, cp_isolation=_ENCODINGS, threshold=float("inf"))
    marked = [each for each in found if each.bom or "utf_8" in each.could_be_from_charset]
    plain = [each for each in found if {"ascii", "cp1252"} & {*each.could_be_from_charset}]
    text = next(map(str, marked + plain), "\0")
    if "\0" in text:
        raise InputError(f"{path} is not plain text. Save it as UTF-8 text or CSV.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_config(path: Path) -> Any:
    try:
        return json.loads(read_text(path, MAX_CONFIG_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"The config {path} is not valid JSON: {error}.") from None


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
