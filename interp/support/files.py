"""Reading a user's file as text, and writing files whole or not at all."""

import json
import os
import re
import warnings
import zipfile
from calendar import month_abbr, month_name
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from interp.support.limits import MAX_CONFIG_BYTES, check_limit
from probes import InputError

PARTIAL = ".partial"
BYTE_ORDER_MARK = "\ufeff"
READ_AS_WINDOWS = "The file was read as windows-1252. If it is not, save it as UTF-8."

_ASK_ENCODING = (
    "Save it as UTF-8 or, in a source, name its encoding, as in encoding=shift_jis, encoding=gbk "
    "or encoding=cp1252."
)
_PREVIEWED_ROWS = 20

_PLAIN_NUMBER = re.compile(r"(0|[1-9]\d{0,5})(\.\d{0,3}[1-9])?")
_MONTH = "(" + "|".join([*month_name[1:], *month_abbr[1:], "sept"]) + ")"
_NUMBER_OR_DATE = re.compile(
    rf"[$(.]?\d[\d.,:/-]*(e[+-]?\d+|%|\))?|{_MONTH}[ -]?\d{{1,4}}|\d{{1,2}}[ -]?{_MONTH}",
    re.IGNORECASE,
)
"""What a spreadsheet would rewrite, as it does 007, 7.10, 1e5, 1-2 and SEPT2."""


@contextmanager
def errors_about(path: Path) -> Iterator[None]:
    """Put the path before the message of any `InputError` raised in this block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def check_file(path: Path, limit: int) -> None:
    """Refuse a file that is missing, empty or over `limit` bytes."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty.")
    check_limit(path.stat().st_size, limit, f"The bytes to read from {path}", "Use a smaller file.")


def read_text(
    path: Path, limit: int, notes: list[str] | None = None, encoding: str | None = None
) -> str:
    """Read text in `encoding`, else Unicode, else Windows-1252. Its lines end in newlines."""
    check_file(path, limit)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    codec = encoding or _default_encoding(content)
    try:
        text = content.decode(codec)
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. {_ASK_ENCODING}") from None
    except UnicodeError as error:
        where = f"byte {getattr(error, 'start', 0):,} is not {codec}"
        raise InputError(
            f"{path} is damaged, not plain text, or in another encoding: {where}. {_ASK_ENCODING}"
        ) from None
    if "\0" in text:
        raise InputError(f"{path} is not plain text. Save it as UTF-8 text or CSV.")
    if notes is not None and not encoding and codec == "windows-1252":
        notes.append(READ_AS_WINDOWS)
    return text.removeprefix(BYTE_ORDER_MARK).replace("\r\n", "\n").replace("\r", "\n")


def _default_encoding(content: bytes) -> str:
    # One letter in UTF-8 makes it UTF-8, so that a cut or mixed file is refused, not garbled.
    unicode = json.detect_encoding(content)
    if unicode == "utf-8" and not content.isascii() and content.decode(errors="ignore").isascii():
        return "windows-1252"
    return unicode


def check_decoded(labels: Iterable[str], notes: list[str]) -> None:
    """Refuse labels that Windows-1252 has garbled: it turns other scripts into accents."""
    text = " ".join(labels)
    foreign = len(re.findall(r"[^\x00-\x7f]", text))
    if READ_AS_WINDOWS in notes and foreign and foreign >= len(re.findall("[A-Za-z]", text)):
        raise InputError(
            f"It is not Unicode, and as Windows-1252 its states read {text[:40]!r}. {_ASK_ENCODING}"
        )


def read_sheet(
    path: Path, limit: int, sheet: str | None, check_top: Callable[[str], None] | None = None
) -> str:
    """Read one sheet of a workbook, as tab-separated text. Formulas give their saved values.

    Reading is slow, so `check_top` may refuse a sheet by its first rows.
    """
    check_file(path, limit)
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_limit(size, limit, f"The bytes packed in {path}", "Use a smaller file.")
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, "openpyxl") as book:
            names = [name for name in book.sheet_names if name == sheet] or book.sheet_names
            if check_top:
                for name in names:
                    check_top(_sheet_text(book, name, _PREVIEWED_ROWS))
            texts = {name: _sheet_text(book, name) for name in names}
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(f"To read {path}, run `pip install -U openpyxl`. {error}") from None
    except Exception as error:
        raise InputError(f"{path} is damaged, or not an .xlsx workbook ({error}).") from None
    filled = [name for name, text in texts.items() if text]
    if sheet in texts or (sheet is None and len(filled) == 1):
        return texts[sheet or filled[0]]
    raise InputError(f"{path} has cells in the sheets {filled}. Choose one with sheet=NAME.")


def _sheet_text(book: pd.ExcelFile, name: str, rows: int | None = None) -> str:
    cells = book.parse(name, header=None, nrows=rows, dtype=object, na_filter=False)
    text = cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")
    return re.sub(r'(?m)^""$', "", text)


def parse_json(text: str | bytes) -> Any:
    """Parse JSON, and refuse a key that has two different values."""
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
    """Read a JSON file of settings."""
    text = read_text(path, MAX_CONFIG_BYTES)
    with errors_about(path):
        return parse_json(text)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, even after a crash or on a full disk."""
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
    """The table as CSV, whose text a spreadsheet shows as it is, and never runs."""
    safe = table.rename(columns=_kept_as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_kept_as_text)
    text = safe.to_csv(index=False, lineterminator="\n", float_format=float_format)
    # Without the mark, Excel reads UTF-8 in the system's own encoding.
    return text if text.isascii() else BYTE_ORDER_MARK + text


def _kept_as_text(cell: Any) -> Any:
    if not isinstance(cell, str) or _PLAIN_NUMBER.fullmatch(cell):
        return cell
    if cell.startswith(("=", "+", "-", "@", "\t", "\r")) or _NUMBER_OR_DATE.fullmatch(cell):
        return f"'{cell}"
    return cell
