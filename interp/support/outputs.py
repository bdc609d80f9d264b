"""The one rule for outputs: a file is replaced only if its content shows that we wrote it.

Pages and figures end with a stamp that holds their digest, so one that was edited since is kept.
Tables and JSON have no room for a stamp, and are known by their layout. So are the pages and
figures of release 0.1.0.
"""

import os
import re
import stat
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256
from itertools import combinations
from os import W_OK, PathLike
from pathlib import Path

from interp.support.files import write_atomically
from probes import InputError

PNG = b"\x89PNG"
PDF = b"%PDF"

_LONGEST_START = 256
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_STAMP = re.compile(rb"Written by markov-interp: [a-z ]+, sha256 [0-9a-f]{64}")


@dataclass(frozen=True)
class Kind:
    """A kind of output. It replaces only its own kind.

    Such a file begins with one of `starts`. If it has no stamp, `has_layout` judges its content.
    """

    name: str
    starts: tuple[bytes, ...]
    has_layout: Callable[[bytes], bool]


def check_outputs(outputs: Iterable[tuple[Path, Kind]]) -> None:
    """Refuse, before any slow work, what `write_output` would refuse after it."""
    planned = list(outputs)
    for (one, one_kind), (other, other_kind) in combinations(planned, 2):
        first = _real(one)
        second = _real(other)
        if first.is_relative_to(second) or second.is_relative_to(first):
            raise InputError(
                f"The {one_kind.name} and the {other_kind.name} cannot both go to "
                f"{min(first, second)}."
            )
    for path, kind in planned:
        check_output(path, kind)


def check_output(path: Path, kind: Kind) -> None:
    """Refuse a path that cannot be written, or that holds anything but our own earlier output."""
    target = _real(path)
    try:
        _check_replaceable(path, target, kind)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    folder = next(each for each in target.parents if each.exists())
    if not os.access(folder, W_OK):
        raise InputError(f"Cannot write {path}: the folder {folder} is read-only.")


def write_output(path: str | PathLike[str], kind: Kind, content: bytes) -> Path:
    """Write the file whole or not at all. A link stays, and the file that it names is written."""
    given = Path(path).expanduser()
    check_output(given, kind)
    write_atomically(_real(given), content)
    return given


def _real(path: Path) -> Path:
    # `Path.resolve` raises on a loop of links in some versions of Python.
    return Path(os.path.realpath(path.expanduser()))


def _check_replaceable(path: Path, target: Path, kind: Kind) -> None:
    try:
        status = target.stat()
    except FileNotFoundError:
        return
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a folder. Give the name of a file for the {kind.name}.")
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a plain file. Give a file's name for the {kind.name}.")
    if status.st_size > 0 and not _is_ours(target, kind):
        raise InputError(
            f"{path} was left as it is: it is not plainly the {kind.name} that markov-interp "
            "wrote earlier, or it was edited since. Write elsewhere, or move or delete that file."
        )


def _is_ours(path: Path, kind: Kind) -> bool:
    with path.open("rb") as file:
        # A checkpoint may be larger than the memory.
        if not file.read(_LONGEST_START).startswith(kind.starts):
            return False
    content = path.read_bytes()
    if stamps := list(_STAMP.finditer(content)):
        stamp = stamps[-1]
        before, after = _comment_delimiters(stamp[0], content)
        unstamped = content[: stamp.start() - len(before)] + content[stamp.end() + len(after) :]
        return stamped(unstamped, kind) == content
    try:
        return kind.has_layout(content)
    except (ValueError, RecursionError):
        return False


def stamped(content: bytes, kind: Kind) -> bytes:
    """A PNG, a PDF, an SVG or a page, with a stamp where its readers pass over it."""
    stamp = f"Written by markov-interp: {kind.name}, sha256 {sha256(content).hexdigest()}".encode()
    before, after = _comment_delimiters(stamp, content)
    place = len(content)
    if content.startswith(PNG):
        place -= len(_PNG_END)
    elif content.startswith(PDF):
        place = content.rfind(b"startxref")
    return content[:place] + before + stamp + after + content[place:]


def stamped_page(page: str, kind: Kind) -> str:
    """`stamped`, for HTML as text."""
    return stamped(page.encode(errors="replace"), kind).decode()


def _comment_delimiters(stamp: bytes, content: bytes) -> tuple[bytes, bytes]:
    """What goes before and after the stamp to make it a comment, in the content's format."""
    if content.startswith(PNG):
        chunk = b"tEXt"
        keyword = b"Comment\0"
        length = len(keyword + stamp).to_bytes(4, "big")
        checksum = zlib.crc32(chunk + keyword + stamp).to_bytes(4, "big")
        return length + chunk + keyword, checksum
    if content.startswith(PDF):
        return b"% ", b"\n"
    return b"\n<!-- ", b" -->\n"


def page_kind(name: str, title: str, markup: str) -> Kind:
    """A kind of HTML page. With no stamp, it must be whole, match `title` and hold `markup`."""

    def has_layout(content: bytes) -> bool:
        page = content.decode()
        found = re.search("<title>(.*?)</title>", page)
        has_title = found is not None and re.fullmatch(title, found[1]) is not None
        return has_title and markup in page and page.rstrip().endswith("</html>")

    return Kind(name, (b"<!doctype html>",), has_layout)
