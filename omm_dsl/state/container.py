"""The file of a saved state: a zip of a JSON header and NumPy arrays. Opening it runs no code."""

from __future__ import annotations

import errno
import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from omm_dsl.base import limits
from omm_dsl.base.files import atomic_write
from omm_dsl.base.options import PathLike
from omm_dsl.engine.rules.rule import Saved
from omm_dsl.errors import StateError

FORMAT = 4
Arrays = dict[str, np.ndarray]
Header = dict[str, Any]
Components = dict[str, Saved]


def flatten(header: Header, components: Components) -> tuple[Header, Arrays]:
    """Return the header and the arrays that hold some named components."""
    arrays: Arrays = {}
    for name, saved in components.items():
        arrays |= {f"{name}/by_coordinate/{key}": x for key, x in saved.by_coordinate.items()}
        arrays |= {f"{name}/arrays/{key}": x for key, x in saved.arrays.items()}
    return header | {"components": {name: s.fields for name, s in components.items()}}, arrays


def unflatten(header: Header, arrays: Arrays) -> Components:
    """Return the named components that `flatten` put into a header and arrays."""
    components = {name: Saved(fields) for name, fields in header["components"].items()}
    for path, array in arrays.items():
        name, kind, key = path.split("/", 2)
        saved = components[name]
        by_kind = {"by_coordinate": saved.by_coordinate, "arrays": saved.arrays}
        by_kind[kind][key] = array
    return components


def checked_count(value: object, name: str) -> int:
    """Return a saved count. Raise `ValueError` unless it is a whole number that can be one."""
    if not isinstance(value, int) or isinstance(value, bool) or not 0 <= value < 2**62:
        raise ValueError(f"its count '{name}' is impossible")
    return value


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Be the only writer of a state file within this block. The lock dies with its process."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise StateError(f"{path}: its folder does not exist.\nCreate it, or choose another path.")
    lock = FileLock(f"{target}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise StateError(f"{path}: another run is using this state.\nWait for it to end.") from None
    except OSError as error:
        raise StateError(f"{path}: it cannot be locked ({error.strerror}).") from None
    try:
        yield
    finally:
        lock.release()


def write_state(path: PathLike, header: Header, arrays: Arrays) -> None:
    """Replace the file at `path`, whole or not at all."""
    try:
        with atomic_write(path) as file:
            _pack(path, file, header, arrays)
    except OSError as error:
        cause = error.strerror or error
        raise StateError(f"{path}: the state was not saved ({cause}). It is as it was.") from None


def to_bytes(header: Header, arrays: Arrays) -> bytes:
    """Return the bytes that `write_state` would write."""
    file = io.BytesIO()
    _pack("a pickle", file, header, arrays)
    return file.getvalue()


def _pack(path: PathLike, file: BinaryIO, header: Header, arrays: Arrays) -> None:
    # The quickest level already removes the zeros and the repeats that fill most states.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        contents = {"format": FORMAT, "arrays": list(arrays), **header}
        # Unlike `writestr`, `open` leaves the time out, so one state always gives the same bytes.
        with archive.open("header.json", "w", force_zip64=True) as member:
            member.write(json.dumps(contents).encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        _check_size(path, archive)


def _check_size(path: PathLike, archive: zipfile.ZipFile) -> None:
    """Refuse a state that is too large. `zipfile` reads no member past the size that it states."""
    if (size := sum(member.file_size for member in archive.infolist())) > limits.STATE_BYTES:
        raise StateError(
            f"{path}: unpacked, this state takes {size:,} bytes, and the limit is "
            f"{limits.STATE_BYTES:,}.\nThe file is as it was. Start again with another path."
        )


def read_state(path: PathLike, contents: bytes | None = None) -> tuple[Header, Arrays]:
    """Return the header and the arrays of a file, or of the `contents` that `to_bytes` gave."""
    with _opened(path, contents) as archive:
        header = _read_header(archive)
        if header["format"] > FORMAT:
            cause = f"it has format {header['format']}, and this release reads up to {FORMAT}"
            raise StateError(f"{path}: {cause}.\nUpgrade omm-dsl.")
        return header, {name: _read_array(archive, name) for name in header["arrays"]}


def read_header(path: PathLike) -> Header:
    """Return only the header of a file, whatever its format."""
    with _opened(path, None) as archive:
        return _read_header(archive)


@contextmanager
def _opened(path: PathLike, contents: bytes | None) -> Iterator[zipfile.ZipFile]:
    """Open a state's archive, and check its compression and its size."""
    if contents is None and not os.path.isfile(path):
        raise StateError(f"{path}: there is no such state file.\nCheck the path.")
    try:
        file: BinaryIO = open(path, "rb") if contents is None else io.BytesIO(contents)  # noqa: SIM115
    except OSError as error:
        raise StateError(f"{path}: it cannot be read ({error.strerror}).") from None
    with file, errors_mean_damage(path), zipfile.ZipFile(file) as archive:
        # Other methods may unpack without limit before `zipfile` looks at the size.
        methods = {member.compress_type for member in archive.infolist()}
        if not methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise ValueError("it is compressed in another way")
        _check_size(path, archive)
        yield archive


def _read_header(archive: zipfile.ZipFile) -> Header:
    text = archive.read("header.json")
    # Before format 4 a state had no revision, so a digest of its header stands for one.
    return {"revision": hashlib.blake2b(text, digest_size=8).hexdigest(), **json.loads(text)}


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as member:
        # A damaged shape could ask for any amount of memory, and be reported as a lack of it.
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize != entry.file_size - member.tell():
            raise ValueError(f"{name} is not as long as it says")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
        # Only at the end of a member is its checksum tested.
        member.read()
    return array


@contextmanager
def errors_mean_damage(path: PathLike) -> Iterator[None]:
    """Turn any error in this block into a `StateError` that calls the file damaged.

    A lack of memory or of a library passes through, since that is the machine's fault.
    """
    try:
        yield
    except (StateError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            raise MemoryError(error.strerror) from None
        raise StateError(
            f"{path}: this is damaged, or is not saved state ({error}).\n"
            "It was left untouched. Restore a copy, or start again with another path."
        ) from None
