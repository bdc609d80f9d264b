"""How routines are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numba
import numpy as np
from jaxtyping import Float
from numba.extending import intrinsic

from probes.core import jit

Matrix: TypeAlias = Float[np.ndarray, "row column"]

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()[:8]
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def helper(function: Callable[..., Any]) -> Any:
    """Compiled into its callers, with no reference counts. It neither makes nor returns arrays."""
    return numba.njit(function, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)


def view(function: Callable[..., Any]) -> Any:
    """A helper that returns part of an array, which must be `borrowed`."""
    return numba.njit(function, no_cpython_wrapper=True, _nrt=True, forceinline=True, **_OPTIONS)


@intrinsic
def borrowed(_: Any, array: Any) -> Any:
    """The same array with no owner, so that slicing it counts no references. Keep the original."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = context.make_array(array)(context, builder, arguments[0])
        result.meminfo = result.meminfo.type(None)
        return result._getvalue()

    return array.copy(layout="A" if array.ndim > 1 else "C")(array), build


def entry_point(function: Callable[..., Any]) -> Any:
    """Called from Python, without the GIL, and cached on disk."""
    # numba's cache watches only the function's own file, and would miss a change to a helper.
    function.__qualname__ += f"_{_VERSION}"
    return jit(function, **_OPTIONS)
