"""Messages on standard error, and the one for a lack of memory."""

import re
import sys

OUT_OF_MEMORY = (
    "There is not enough memory. What was written is intact. Use fewer or shorter sequences or a "
    "smaller model, or raise the limit (ulimit -v, or the job's)."
)
_NO_ROOM = re.compile(
    "(can't|cannot) allocate memory|out of memory|bad_alloc|failed to map segment|start new thread",
    re.IGNORECASE,
)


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
