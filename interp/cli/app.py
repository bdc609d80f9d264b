"""Starting a command, and turning a user's mistake into one message."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from interp.support.console import OUT_OF_MEMORY, is_out_of_memory, say


def new_app(help_text: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=help_text,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def run(app: typer.Typer, name: str) -> None:
    # Imports make millions of objects that live to the end. Scanning them again and again, and
    # once more on exit, costs seconds.
    gc.set_threshold(50_000)
    # A large model does use several threads. By default they spin for milliseconds at each wait,
    # and a busy machine crawls; with no spin at all, an idle one loses a third. torch reads this
    # when it is imported.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        app(prog_name=name)
    finally:
        gc.freeze()


@contextmanager
def importing() -> Iterator[None]:
    """What is made in this block lives to the end, so the collector need never look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a mistake into one message and exit status 2, with no traceback."""
    try:
        with importing():
            from probes import InputError

        try:
            yield
        except (InputError, OSError) as error:
            if is_out_of_memory(error):
                raise
            say(f"error: {error}")
            raise typer.Exit(2) from None
    except KeyboardInterrupt:
        say("Interrupted. What was written is intact, and training resumes where it stopped.")
        raise typer.Exit(130) from None
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        say(f"error: {OUT_OF_MEMORY}")
        raise typer.Exit(2) from None
