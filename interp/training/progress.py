"""The progress bar of training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from interp.support.console import say
from probes.core import is_watched, progress_file

_LOG_LINES = 10
_FORMAT = "{bar:16} {n}/{total} {desc} [{elapsed}<{remaining}]"

Show = Callable[[int, float, str], None]


@contextmanager
def progress_bar(done: int, total: int, visible: bool) -> Iterator[Show]:
    """Show a bar, and yield a function to call with the steps done, the loss and a caption."""
    animated = visible and is_watched()
    smoothed: float | None = None

    def update(step: int, loss: float, caption: str) -> None:
        nonlocal smoothed
        smoothed = loss if smoothed is None else 0.95 * smoothed + 0.05 * loss
        text = f"loss {smoothed:.4f}, {caption}"
        bar.set_description_str(text, refresh=False)
        bar.update()
        # A log file cannot show a bar, so it gets a few lines instead.
        if visible and not animated and step * _LOG_LINES % total < _LOG_LINES:
            say(f"step {step}/{total}: {text}")

    with tqdm(
        file=progress_file(),
        total=total,
        initial=done,
        bar_format=_FORMAT,
        mininterval=0.5,
        disable=not animated,
    ) as bar:
        yield update
