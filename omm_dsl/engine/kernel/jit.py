"""The decorators through which the kernel is compiled and cached."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# numba checks only a function's own file, but its cache holds the callees from other files too.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]
# Kernels never allocate. Without reference counting, passing their tuples of arrays is free.
_OPTIONS = {"error_model": "numpy", "nogil": True, "_nrt": False}


_INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}


def inner(function: Function) -> Function:
    """Compile a function that only other compiled code calls."""
    return numba.njit(**_INNER)(function)


def hot(function: Function) -> Function:
    """Compile a step of every round into its caller, and let its sums vectorise in any order."""
    return numba.njit(forceinline=True, fastmath={"reassoc", "nsz"}, **_INNER)(function)


def spliced(function: Function) -> Function:
    """Copy a function into its caller. Each level of calls optimises all below it once more."""
    return numba.njit(inline="always", **_INNER)(function)


def entry(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk where there is a place to."""
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def specialised(function: Any, *arguments: Any) -> Callable[..., Any]:
    """An entry for arguments of just these types. Checking them costs more than a round."""
    if numba.config.DISABLE_JIT:
        return function
    return function.compile(tuple(map(numba.typeof, arguments)))


@hot
def clear(array: np.ndarray) -> None:
    for k in range(len(array)):
        array[k] = 0.0
