"""Loops that numba compiles on first use."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numba
from numba.core.errors import NumbaError

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """If numba cannot compile it, a message says so and Python runs it."""
    chosen = numba.njit(function, cache=True, nogil=True)

    @wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> R:
        nonlocal chosen
        try:
            return chosen(*arguments, **options)
        # LLVM's own failures are RuntimeErrors.
        except (NumbaError, RuntimeError) as error:
            report_compile_failure(error, f"running {function.__name__} in Python")
            chosen = function
            return function(*arguments, **options)

    return run


def report_compile_failure(error: Exception, instead: str) -> None:
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:120]}"
    logging.getLogger("interp").warning(
        f"numba could not compile ({cause}): {instead}, which is slower."
    )
