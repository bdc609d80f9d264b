"""One line on standard error that says what is under way, once that has taken a while."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Lock, Thread
from time import monotonic
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

DELAY, _INTERVAL = 2.0, 0.5
"""In seconds."""


@dataclass(eq=False)
class Task:
    label: str
    total: int | None = None
    done: int = 0

    def __str__(self) -> str:
        if self.total is None:
            return f"{self.label} {self.done}" if self.done else self.label
        return f"{self.label} {self.done}/{self.total}"


_tasks: list[Task] = []
_drawing = Lock()


def is_watched() -> bool:
    """True on a terminal and in a notebook. A log file is no place for a line that changes."""
    if sys.stderr is None:
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


@contextmanager
def working(label: str, total: int | None = None) -> Iterator[Task]:
    """The outermost task draws the line, and those inside it add their labels."""
    _tasks.append(task := Task(label, total))
    finished, drawer = Event(), None
    if is_watched() and _drawing.acquire(blocking=False):
        # A thread, since a single step can take long, and the clock should still run.
        drawer = Thread(target=_draw, args=(finished,), daemon=True)
        drawer.start()
    try:
        yield task
    finally:
        _tasks.remove(task)
        if drawer is not None:
            finished.set()
            drawer.join()
            _drawing.release()


def counted(label: str, items: Collection[T]) -> Iterator[T]:
    """The items, with a count of those that are done."""
    with working(label, len(items)) as task:
        for item in items:
            yield item
            task.done += 1


def _draw(finished: Event) -> None:
    start = monotonic()

    def describe() -> str:
        tasks = " > ".join(dict.fromkeys(map(str, tuple(_tasks))))
        return f"[{tqdm.format_interval(monotonic() - start)}] {tasks}"

    if finished.wait(DELAY):
        return
    with tqdm(desc=describe(), bar_format="{desc}", leave=False) as line:
        while not finished.wait(_INTERVAL):
            line.set_description_str(describe())
