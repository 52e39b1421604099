"""The one adapter to numba: how the kernel is compiled, cached and handed its arguments.

Three devices keep both compiling and calling cheap.

- Only an `entry` is optimised and made into machine code, with all that it calls. A function that
  it calls is marked `inner`, or `spliced`, `hot` or `finite` to be inlined. These differ only in
  speed and in rounding.
- A `Packed` tuple of arrays is passed as one pointer, so no call copies its fifty arrays. Compiled
  code opens it with `unpack`, or takes an item of a `PackedList` with `nth`.
- A `Linked` function is called by its address, with `call`. So the loop is compiled once for all
  rules and solvers, and each of those only if a spec needs it.

With NUMBA_DISABLE_JIT=1 all of it is plain Python. If a new numba fails and that passes, suspect
one of its private parts that are used here:

- `compiler.compile_extra`, `compiler.Flags`, and two methods of `JITCodeLibrary`, in `_callable`
  and `_Draft`. They spare every inner function its own optimisation, which is most of the time of
  compiling. Try `numba.extending.register_jitable(**options)` as the body of `_callable`: it should
  give the same results, after a longer wait.
- The option `_nrt=False`, which leaves out reference counts. Drop it, at some cost in each round.
- A dispatcher's `compile` and `stats.cache_path`, and `global_compiler_lock`, in `entry` and
  `_compile_alone`. They keep two processes from writing one cache at once. Without them, run `omm
  warm` before starting several.
- `_numba_type_`, by which numba types a `Packed` at no cost. `extending.typeof_impl` is the public
  way.
- The layout of an array and `cgutils`, in `_read`, and a compiled function's `library` and
  `fndesc`, in `_address` and `_generate_call`. These have no public equal. Compare them with
  `np/arrayobj.py` and `call_internal` in numba's own source.
"""

from __future__ import annotations

import gc
import hashlib
import os
import struct
import warnings
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numba
import numpy as np
from filelock import FileLock, Timeout
from numba import extending
from numba.core import cgutils, compiler, event, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global

from omm_dsl.errors import CacheWarning

Function = TypeVar("Function", bound=Callable[..., Any])
Value = TypeVar("Value", bound=tuple[Any, ...])

IS_COMPILED = not numba.config.DISABLE_JIT
# Kernels never allocate, so they need no reference counts.
_OPTIONS = {"error_model": "numpy", "nogil": True, "_nrt": False, "no_cfunc_wrapper": True}
_ANY_ORDER = {"reassoc", "nsz"}
# C-contiguous, F-contiguous, aligned and writeable.
_TYPED_FLAGS = 0x1 | 0x2 | 0x100 | 0x400
# Every entry, with the name of the piece that it belongs to.
ENTRIES: dict[Any, str] = {}
_types: dict[Hashable, Any] = {}
_lock_paths: dict[Any, Path] = {}
_specialised: dict[Hashable, Callable[..., Any]] = {}


# Compiling


def inner(function: Function) -> Function:
    """Let compiled code call a function. Called from Python, it stays plain Python."""
    return _callable(function)


def hot(function: Function) -> Function:
    """Compile a step of every round into its caller, and let its sums vectorise in any order."""
    return _callable(function, forceinline=True, fastmath=_ANY_ORDER)


def finite(function: Function) -> Function:
    """Like `hot`, for code that never meets a NaN, so that a minimum vectorises too."""
    return _callable(function, forceinline=True, fastmath={*_ANY_ORDER, "nnan"})


def spliced(function: Function) -> Function:
    """Compile a function into its caller, with its arithmetic in the order written."""
    return _callable(function, forceinline=True)


class _Draft(JITCodeLibrary):
    """Code that is only ever linked into an entry.

    numba would optimise it and make machine code of it, and do both again at each level of calls.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _callable(function: Function, **options: Any) -> Function:
    """Teach numba to type a call of `function`, and to link in its draft."""

    @cache
    def draft(kinds: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        target = cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, {"nopython": True, **_OPTIONS, **options})
        flags.no_compile = flags.no_cpython_wrapper = True
        library = _Draft(target.codegen(), function.__name__)
        typing = cpu_target.typing_context
        return compiler.compile_extra(typing, target, function, kinds, None, flags, {}, library)

    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, kinds: tuple[Any, ...], _: Any) -> Any:
            return draft(tuple(map(types.unliteral, kinds))).signature

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        drafted = draft(signature.args)
        context.add_linking_libs([drafted.library])
        return context.call_internal(builder, drafted.fndesc, signature, values)

    infer_global(function, types.Function(Typing))
    extending.lower_builtin(function, types.VarArg(types.Any))(generate)
    return function


def entry(function: Function) -> Function:
    """Compile a function when Python first calls or links it, and keep it on disk if possible.

    The `PIECE` of its module is what users are told is being compiled, and any `EFFORT` there is
    about how many seconds that takes.
    """
    if not IS_COMPILED:
        return np.errstate(all="ignore")(function)
    piece = function.__globals__.get("PIECE", "the kernel")
    # numba checks only a function's own file, but its cache holds the callees from other files too.
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        _warn_of_no_cache()
        compiled = numba.njit(**_OPTIONS)(function)
    else:
        name = f"{function.__module__}.{function.__name__}.lock"
        _lock_paths[compiled] = Path(compiled.stats.cache_path, name)
        compiled.compile = partial(_compile_alone, compiled.compile, _lock_paths[compiled])
    ENTRIES[compiled] = piece
    return compiled


@cache
def _lock(path: Path, process: int) -> Any:
    """The lock on a file. A forked `process` may not use its parent's, so it has its own."""
    return FileLock(path)


def _compile_alone(compile: Callable[[Any], Any], lock_path: Path, signature: Any) -> Any:
    """Compile under a lock. numba's cache has none, so two processes could spoil its index.

    The second waits instead, and then finds the first one's work.
    """
    with global_compiler_lock, _lock(lock_path, os.getpid()):
        # Collecting garbage as it goes would only slow the compiler.
        resume = gc.enable if gc.isenabled() else gc.disable
        gc.disable()
        try:
            return compile(signature)
        finally:
            resume()


@cache
def _digest(folder: Path) -> str:
    paths = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "there is no folder where the kernel can be cached, so every process compiles it anew. "
        "Set NUMBA_CACHE_DIR to a folder that can be written.",
        CacheWarning,
        stacklevel=1,
    )


def on_compile(notify: Callable[[str], None]) -> None:
    """Call `notify` once with the name of each piece that turns out not to be cached."""
    told = set[str]()

    class Announcer(event.Listener):
        def on_start(self, started: Any) -> None:
            piece = ENTRIES.get(started.data["dispatcher"])
            if piece and piece not in told:
                told.add(piece)
                notify(piece)

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Announcer())


def specialised(function: Any, *arguments: Any) -> Callable[..., Any]:
    """An entry for arguments of just these types. Checking them costs more than a round.

    Every other entry that has been requested or linked is compiled with it.
    """
    if not IS_COMPILED:
        return function
    key = request(function, *arguments)
    if _requests:
        _compile_requests()
    return _specialised[key]


class Request(NamedTuple):
    """An entry that will be needed, with the types of its arguments."""

    function: Any
    signature: tuple[Any, ...]


_requests: dict[Hashable, Request] = {}
# For each entry that is linked, a word that holds its address once it is compiled.
_addresses: dict[Hashable, np.ndarray] = {}


def request(function: Any, *arguments: Any) -> Hashable:
    """Note that an entry will be needed for such `arguments`, and return a key for that.

    Requests are compiled together, so that other processes can take some of them.
    """
    if not IS_COMPILED:
        return None
    key = function, *map(_type_key, arguments)
    if key not in _specialised:
        _requests[key] = Request(function, tuple(map(_type_of, arguments)))
    return key


def requests() -> list[Request]:
    """The requests that are still to be compiled, the longest to compile first."""
    return [_requests[key] for key in _in_order()]


def _in_order() -> list[Hashable]:
    waiting = dict(_requests)
    return sorted(
        waiting, key=lambda key: -waiting[key].function.py_func.__globals__.get("EFFORT", 0)
    )


def compile_unless_taken(wanted: Request) -> None:
    """Compile an entry, unless another process is at it."""
    path = _lock_paths.get(wanted.function)
    lock = _lock(path, os.getpid()) if path else None
    with suppress(Timeout), lock.acquire(blocking=False) if lock else nullcontext():
        wanted.function.compile(wanted.signature)


def _compile_requests() -> None:
    with global_compiler_lock:
        keys = _in_order()
        for key in keys:
            compile_unless_taken(_requests[key])
        for key in keys:
            function, signature = _requests[key]
            entry_point = function.compile(signature)
            if key in _addresses:
                _addresses[key][0] = _address(function, entry_point)
            _specialised[key] = entry_point
            del _requests[key]


def _type_of(value: Any) -> Any:
    """`numba.typeof`, which takes longer than a short run, asked once for each kind of value."""
    if (key := _type_key(value)) not in _types:
        _types[key] = numba.typeof(value)
    return _types[key]


def _type_key(value: Any) -> Any:
    """All that a value's type depends on."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num & _TYPED_FLAGS
    if isinstance(value, np.generic):
        return value.dtype
    return value._numba_type_.name if isinstance(value, Packed) else type(value)


# Packed arguments


class Packed(Generic[Value]):
    """A tuple of arrays, numbers and named tuples, laid out in memory for compiled code.

    There `unpack` gives it back. The fields of a named tuple can then be read, but only by name.
    """

    def __init__(self, value: Value) -> None:
        self.value = value
        if IS_COMPILED:
            self._numba_type_, words = self._lay_out(value)
            self._memory = np.array(words, np.int64)
            self.address = self._memory.ctypes.data

    def refill(self, value: Value) -> None:
        """Hold another value of the same types at the same address, for all that point to it."""
        self.value = value
        if IS_COMPILED:
            kind, words = self._lay_out(value)
            if kind != self._numba_type_:
                raise TypeError("a packed value cannot change its type")
            self._memory[:] = words

    def _lay_out(self, value: Value) -> tuple[Any, list[int]]:
        """The value's type and its words. An array has its address, its shape and its strides."""
        # Holding the fields keeps alive all that the words point to.
        self._fields = [Packed(x) if isinstance(x, tuple) else x for x in value]
        words: list[int] = []
        for field in self._fields:
            if isinstance(field, np.ndarray):
                words += field.ctypes.data, *field.shape, *field.strides
            elif isinstance(field, float):
                words += struct.unpack("q", struct.pack("d", field))
            else:
                words.append(field.address if isinstance(field, Packed) else int(field))
        key = type(value), *map(_type_key, self._fields)
        if key not in _types:
            names = getattr(value, "_fields", ())
            _types[key] = _PackedType(names, tuple(map(_type_of, self._fields)))
        return _types[key], words


class PackedList(Packed[Value]):
    """Named tuples of one type, side by side in memory. Compiled code takes one with `nth`."""

    def __init__(self, values: list[Value]) -> None:
        self.values = values
        if IS_COMPILED:
            self._each = [Packed(value) for value in values]
            (self._numba_type_,) = {each._numba_type_ for each in self._each}
            self._memory = np.concatenate([each._memory for each in self._each])
            self.address = self._memory.ctypes.data


class _PackedType(types.Type):
    """`names` is empty for a plain tuple."""

    def __init__(self, names: tuple[str, ...], kinds: tuple[Any, ...]) -> None:
        self.names = names
        self.kinds = kinds
        digest = hashlib.sha256(f"{names}{list(map(str, kinds))}".encode()).hexdigest()
        super().__init__(f"Packed_{digest[:16]}")


@extending.register_model(_PackedType)
class _PackedModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, manager[types.int64].get_value_type().as_pointer())


@extending.unbox(_PackedType)
def _unbox(kind: Any, packed: Any, boxer: Any) -> Any:
    address = boxer.pyapi.object_getattr_string(packed, "address")
    pointer = boxer.pyapi.long_as_voidptr(address)
    boxer.pyapi.decref(address)
    return extending.NativeValue(boxer.builder.bitcast(pointer, boxer.context.get_value_type(kind)))


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = _PackedType

    def generic_resolve(self, packed: _PackedType, name: str) -> Any:
        return packed.kinds[packed.names.index(name)] if name in packed.names else None


@extending.lower_getattr_generic(_PackedType)
def _read_by_name(context: Any, builder: Any, packed: _PackedType, pointer: Any, name: str) -> Any:
    return _read(context, builder, packed, pointer, packed.names.index(name))


def _words(kinds: tuple[Any, ...]) -> int:
    return sum(1 + 2 * getattr(kind, "ndim", 0) for kind in kinds)


def _read(context: Any, builder: Any, packed: _PackedType, pointer: Any, number: int) -> Any:
    """Generate the code that reads one field."""
    start = _words(packed.kinds[:number])
    kind = packed.kinds[number]

    def word(place: int, stored: Any) -> Any:
        address = cgutils.gep_inbounds(builder, pointer, start + place)
        loaded = builder.load(builder.bitcast(address, context.get_value_type(stored).as_pointer()))
        # Compiled code never writes the words, so LLVM may read them once, outside any loop.
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    if isinstance(kind, types.Integer | types.Boolean):
        return context.cast(builder, word(0, types.int64), types.int64, kind)
    if not isinstance(kind, types.Array):
        return word(0, kind)
    model = context.data_model_manager[kind]
    sizes = [word(1 + k, types.intp) for k in range(2 * kind.ndim)]
    item_size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    members = {
        "data": word(0, types.CPointer(kind.dtype)),
        "nitems": reduce(builder.mul, sizes[: kind.ndim]),
        "itemsize": context.get_constant(types.intp, item_size),
        "shape": cgutils.pack_array(builder, sizes[: kind.ndim]),
        "strides": cgutils.pack_array(builder, sizes[kind.ndim :]),
    }
    # The members that name an owner stay null.
    array = context.get_constant_null(kind)
    for name, member in members.items():
        array = builder.insert_value(array, member, model.get_field_position(name))
    return array


def _compiled_as(typer: Callable[..., Any]) -> Callable[[Function], Function]:
    """Put generated code in place of a function, which then serves only without the compiler."""
    return lambda plain: extending.intrinsic(typer) if IS_COMPILED else plain


def _generate_unpack(_: Any, packed: Any) -> Any:
    if packed.names:
        return packed(packed), lambda _, __, ___, values: values[0]
    whole = types.Tuple(packed.kinds)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        fields = [_read(context, builder, packed, values[0], k) for k in range(len(whole))]
        return context.make_tuple(builder, whole, fields)

    return whole(packed), generate


@_compiled_as(_generate_unpack)
def unpack(packed: Packed[Value]) -> Value:
    """In compiled code, the tuple that was packed."""
    return packed.value


def _generate_nth(_: Any, packed: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        size = context.get_constant(types.int64, _words(packed.kinds))
        return builder.gep(values[0], [builder.mul(values[1], size)])

    return packed(packed, types.int64), generate


@_compiled_as(_generate_nth)
def nth(packed: PackedList[Value], place: int | np.int64) -> Value:
    """In compiled code, one of the tuples of a list."""
    return packed.values[place]


# Linked functions


class Linked(NamedTuple):
    """An entry that returns a bool, with its first argument.

    Compiled, both are addresses: of the word that holds the entry's address, and of the argument.
    """

    function: Any
    first: Any


UNLINKED = Linked(0, 0)


def link(function: Any, first: Packed[Any], *others: Any) -> Linked:
    """Bind an entry to its `first` argument, which the caller must keep alive.

    The `others` are examples. `call` must be given arguments of exactly their types. The entry is
    compiled by the next call of `specialised`, which must come before any `call`.
    """
    if not IS_COMPILED:
        return Linked(function, first)
    key = function, *map(_type_key, (first, *others))
    with global_compiler_lock:
        if key not in _addresses:
            _addresses[key] = np.zeros(1, np.int64)
            _requests[key] = Request(function, tuple(map(_type_of, (first, *others))))
    return Linked(_addresses[key].ctypes.data, first.address)


def _address(function: Any, entry_point: Any) -> int:
    compiled = next(c for c in function.overloads.values() if c.entry_point is entry_point)
    if not isinstance(compiled.signature.return_type, types.Boolean):
        raise TypeError(f"{function.__name__} must return a bool to be linked")
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _generate_call(_: Any, linked: Any, others: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        function, first = (_read(context, builder, linked, values[0], k) for k in range(2))
        # All packed types are pointers alike, so any can stand for that of the first argument.
        kinds = (linked, *others)
        convention = context.call_conv
        arguments = [builder.inttoptr(first, values[0].type)]
        arguments += cgutils.unpack_tuple(builder, values[1], len(others))
        pointer = convention.get_function_type(types.boolean, kinds).as_pointer()
        target = builder.load(builder.inttoptr(function, pointer.as_pointer()))
        return convention.call_function(builder, target, types.boolean, kinds, arguments)[1]

    return types.boolean(linked, others), generate


@_compiled_as(_generate_call)
def call(linked: Linked, others: tuple[Any, ...]) -> bool:
    """In compiled code, call a linked function. It must not be `UNLINKED`, whose function is 0."""
    return linked.function(linked.first, *others)


@hot
def clear(array: np.ndarray) -> None:
    for k in range(len(array)):
        array[k] = 0.0
