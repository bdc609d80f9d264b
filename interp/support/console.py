"""Messages and results on the console, and the one for a lack of memory."""

import os
import re
import sys

OUT_OF_MEMORY = (
    "There is not enough memory. What was written is intact. Use fewer or shorter sequences or a "
    "smaller model, or raise the limit (ulimit -v, or the job's)."
)
_ALLOCATION_FAILURE = re.compile(
    "(can't|cannot) allocate memory|out of memory|bad_alloc|failed to map segment|start new thread",
    re.IGNORECASE,
)


def say(message: str) -> None:
    """Print a message on standard error."""
    print(message, file=sys.stderr)


def show(result: str) -> None:
    """Print on standard output at once. The work goes on if that has closed, or lacks a letter."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        print(result.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether a lack of memory lies behind the error. Each library has its own way to say so."""
    if error is None:
        return False
    is_generic = isinstance(error, RuntimeError | OSError | ImportError)
    if is_generic and _ALLOCATION_FAILURE.search(str(error)):
        return True
    return isinstance(error, MemoryError) or is_out_of_memory(error.__context__)
