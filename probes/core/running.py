"""What holds while any probe runs."""

from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import numpy as np

from probes.core.progress import working
from probes.core.threads import one_thread

P = ParamSpec("P")
R = TypeVar("R")


def probe(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a probe: it shows its name if slow, and uses one thread but for a large model's pass."""

    @wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> R:
        _reuse_freed_memory()
        with one_thread(), working(function.__name__.replace("_", " ")):
            return function(*arguments, **options)

    return run


@cache
def _reuse_freed_memory() -> None:
    """Free one large block, since glibc keeps freed ones only up to the largest yet (or 32 MB).

    Otherwise every pass gets its activations from the system anew, which takes a third of its time.
    """
    np.empty(31 * 2**20, np.uint8)
