"""One line that says what is under way, once that has taken a while."""

import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from threading import Event, Lock, Thread
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")

DELAY = 2.0
_INTERVAL = 0.5
"""In seconds."""

_FORMAT = "[{elapsed}] {desc}"
_CURSOR_UP = "\x1b[A"
_OUT_OF_THE_WAY = 9


@dataclass(eq=False)
class Task:
    """Work that is under way. Add to `done` as its steps end."""

    label: str
    total: int | None = None
    done: int = 0

    def __str__(self) -> str:
        if self.total is not None:
            return f"{self.label} {self.done}/{self.total}"
        return f"{self.label} {self.done}" if self.done else self.label


_tasks: list[Task] = []
_lines: list[tqdm] = []
_drawing = Lock()


def is_watched() -> bool:
    """True on a terminal and in a notebook. A log file is no place for a line that changes."""
    if sys.stderr is None:
        return False
    return sys.stderr.isatty() or _is_in_notebook()


def _is_in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


class _NotebookLine:
    """A file for tqdm, as one output that changes. Erased, standard error leaves a red bar."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._output: Any = None

    def write(self, text: str) -> None:
        """Show the line. Spaces erase it, and a move of the cursor changes nothing."""
        if not text.replace(_CURSOR_UP, "").strip("\r\n"):
            return
        shown = {"text/plain": text.strip()} if text.strip() else {}
        options = {"raw": True, "metadata": {"progress": True}}
        if self._output is not None:
            self._output.update(shown, **options)
        elif shown:
            display = import_module("IPython.display").display
            self._output = display(shown, display_id=True, **options)


def progress_file() -> Any:
    """Where tqdm should draw a line."""
    return _NotebookLine() if _is_in_notebook() else sys.stderr


@contextmanager
def working(label: str, total: int | None = None) -> Iterator[Task]:
    """Name the work of a block on the progress line, after that of the blocks around it."""
    task = Task(label, total)
    _tasks.append(task)
    with ExitStack() as stack:
        stack.callback(_tasks.remove, task)
        if is_watched() and _drawing.acquire(blocking=False):
            stack.callback(_drawing.release)
            _draw_line(until=stack)
        yield task


def counted(label: str, items: Collection[T]) -> Iterator[T]:
    """Iterate over the items, and count on the progress line those that are done."""
    with working(label, len(items)) as task:
        for item in items:
            yield item
            task.done += 1


@contextmanager
def line_cleared() -> Iterator[None]:
    """A block that prints. The progress line comes back at its next tick."""
    with tqdm.get_lock():
        for line in _lines:
            if line.format_dict["elapsed"] >= DELAY:
                line.clear(nolock=True)
        yield


def _draw_line(until: ExitStack) -> None:
    line = tqdm(
        file=progress_file(),
        # Otherwise another library's bar would start with an empty line, to get below ours.
        position=_OUT_OF_THE_WAY if _is_in_notebook() else None,
        delay=DELAY,
        bar_format=_FORMAT,
        leave=False,
        miniters=0,
        mininterval=0,
    )
    until.callback(line.close)
    _lines.append(line)
    until.callback(_lines.remove, line)
    finished = Event()

    # tqdm draws only when it is updated, and the clock must run during one long step too.
    def tick() -> None:
        while not finished.wait(_INTERVAL):
            labels = dict.fromkeys(map(str, _tasks.copy()))
            line.set_description_str(" > ".join(labels), refresh=False)
            line.update(0)

    ticker = Thread(target=tick, daemon=True)
    ticker.start()
    until.callback(ticker.join)
    until.callback(finished.set)
