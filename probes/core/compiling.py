"""Loops that numba compiles on first use."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numba
from numba.core.errors import NumbaError

P = ParamSpec("P")
R = TypeVar("R")


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compiled without the GIL, and cached on disk if the package or HOME can be written to."""
    try:
        return numba.njit(function, nogil=True, cache=True, **options)
    except RuntimeError:
        return numba.njit(function, nogil=True, **options)


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """If numba cannot compile it, a message says so and Python runs it."""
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
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:120]}"
    logging.getLogger("interp").warning(
        f"numba could not compile ({cause}): {instead}, which is slower."
    )
