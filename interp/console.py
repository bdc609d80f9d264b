"""What the commands share: their look, and how they report a user's mistake."""

import csv
import gc
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

OUT_OF_MEMORY = (
    "There is not enough memory. What was written is intact. Use fewer or shorter sequences or a "
    "smaller model, or raise the limit (ulimit -v, or the job's)."
)
_NO_ROOM = re.compile(
    "(can't|cannot) allocate memory|out of memory|bad_alloc|failed to map segment|start new thread",
    re.IGNORECASE,
)

# What the commands that open a model have in common. A name is no Path, as hf:a/b is none.
Checkpoint = Annotated[
    str | None,
    typer.Argument(
        metavar="[CKPT]",
        help="A run folder, a checkpoint, a folder of them, hf:NAME[@REVISION] or "
        "bundled:NAME. Default: bundled:bigram.",
    ),
]
Source = Annotated[
    str | None,
    typer.Option(metavar="SPEC", help="The source to probe on, such as binary:p=0.2,q=0.3."),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="JSON or TOML with what another code base's file lacks."),
]
Tokens = Annotated[
    str | None,
    typer.Option(
        metavar="LIST", help='Each state\'s token: ids, or text for a tokenizer, as in " A, B".'
    ),
]
Bos = Annotated[
    int | None, typer.Option(metavar="ID", min=0, help="A token to put before every sequence.")
]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:N or mps.")]


def split_tokens(tokens: str | None) -> list[str] | None:
    """Spaces are kept, since they are part of a token. A comma needs double quotes."""
    return None if tokens is None else next(csv.reader(io.StringIO(tokens)), [])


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


def say(message: str) -> None:
    print(message, file=sys.stderr)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether that is what lies behind it. Each library has its own way to say so."""
    if error is None:
        return False
    says_so = isinstance(error, RuntimeError | OSError | ImportError) and _NO_ROOM.search(
        str(error)
    )
    return isinstance(error, MemoryError) or bool(says_so) or is_out_of_memory(error.__context__)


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
