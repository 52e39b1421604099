"""How the kernel is compiled, cached and linked. With NUMBA_DISABLE_JIT=1 it is plain Python."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import types
from numba.extending import intrinsic, overload, overload_method

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate. Without reference counting, passing their tuples of arrays is free.
_OPTIONS = {"error_model": "numpy", "nogil": True, "_nrt": False, "no_cfunc_wrapper": True}
_INNER = {"no_cpython_wrapper": True, **_OPTIONS}
_ANY_ORDER = {"reassoc", "nsz"}
_HOT = {"forceinline": True, "fastmath": _ANY_ORDER, **_INNER}


def inner(function: Function) -> Function:
    """Compile a function that only other compiled code calls."""
    return numba.njit(**_INNER)(function)


def hot(function: Function) -> Function:
    """Compile a step of every round into its caller, and let its sums vectorise in any order."""
    return numba.njit(**_HOT)(function)


def spliced(function: Function) -> Function:
    """Copy a function into its caller. Each level of calls optimises all below it once more."""
    return numba.njit(inline="always", **_INNER)(function)


@cache
def _digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:12]


def entry(function: Function) -> Function:
    """Compile a function on its first call from Python, and keep it on disk where possible."""
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)
    # numba checks only a function's own file, but its cache holds the callees from other files too.
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def specialised(function: Any, *arguments: Any) -> Callable[..., Any]:
    """An entry for arguments of just these types. Checking them costs more than a round."""
    if numba.config.DISABLE_JIT:
        return function
    return function.compile(tuple(map(numba.typeof, arguments)))


def link(function: Any, *arguments: Any) -> Any:
    """What `call` needs to reach an entry that returns a bool, for arguments of these types.

    The caller is compiled without it. So each is compiled once, and only if a spec needs it.
    """
    if numba.config.DISABLE_JIT:
        return function
    signature = tuple(map(numba.typeof, arguments))
    function.compile(signature)
    compiled = function.overloads[signature]
    if compiled.signature.return_type != types.boolean:
        raise TypeError(f"{function.__name__} must return a bool to be linked")
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


UNLINKED = 0


def call(linked: Any, arguments: tuple[Any, ...]) -> bool:
    """Call what `link` returned, with arguments of exactly the types that it was given."""
    return linked(*arguments)


@overload(call, jit_options=_INNER, inline="always")
def _call_compiled(linked, arguments):  # type: ignore[no-untyped-def]
    return lambda linked, arguments: _call_address(linked, arguments)


@intrinsic
def _call_address(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kinds, convention = tuple(arguments), context.call_conv
        pointer = convention.get_function_type(types.boolean, kinds).as_pointer()
        unpacked = [builder.extract_value(values[1], k) for k in range(len(kinds))]
        target = builder.inttoptr(values[0], pointer)
        return convention.call_function(builder, target, types.boolean, kinds, unpacked)[1]

    return types.boolean(address, arguments), generate


def _compile_rule_method(name: str) -> None:
    @overload_method(types.BaseNamedTuple, name, jit_options=_HOT, strict=False)
    def choose(self: Any, state: Any, play: Any, count: Any) -> Any:
        return getattr(self.instance_class, name)


# A rule is a named tuple with these methods, and the loop is compiled for the rule's own.
_compile_rule_method("wait")
_compile_rule_method("learn")


@hot
def clear(array: np.ndarray) -> None:
    for k in range(len(array)):
        array[k] = 0.0
