"""Loops that numba compiles on first use."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numba
from numba.core.errors import NumbaError

from probes.core.messages import summarise_error

P = ParamSpec("P")
R = TypeVar("R")


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile with numba, without the GIL, and cache on disk if the package or HOME is writable."""
    try:
        return numba.njit(function, nogil=True, cache=True, **options)
    except RuntimeError:
        return numba.njit(function, nogil=True, **options)


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function on first use. If numba cannot, warn and run it in Python."""
    chosen = jit(function)

    @wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> R:
        nonlocal chosen
        try:
            return chosen(*arguments, **options)
        # LLVM's own failures are RuntimeErrors, and a cache over its quota is an OSError.
        except (NumbaError, OSError, RuntimeError) as error:
            report_compile_failure(error, f"running {function.__name__} in Python")
            chosen = function
            return function(*arguments, **options)

    return run


def report_compile_failure(error: Exception, instead: str) -> None:
    """Warn that numba failed, and say what is done `instead`."""
    message = f"numba could not compile ({summarise_error(error)}): {instead}, which is slower."
    logging.getLogger("interp").warning(message)
