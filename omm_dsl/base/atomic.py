"""Files that appear whole or not at all."""

from __future__ import annotations

import glob
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that replaces `path` when the block ends without an exception.

    A device or a pipe cannot be replaced, so it is written directly. Faults are `OSError`s.
    """
    if descriptor := DESCRIPTORS.get(os.fspath(path)):
        # These may lead to a file that the shell holds open, which must not be swapped away.
        with open(descriptor, "wb", closefd=False) as file:
            yield file
        return

    mode = None
    with suppress(FileNotFoundError):
        mode = os.stat(path).st_mode
    if mode is not None and not stat.S_ISREG(mode):
        with open(path, "wb") as file:
            yield file
        return

    target = Path(os.path.realpath(path))
    prefix = f".{target.name[:40]}."
    _discard_orphans(target.parent, prefix)
    draft = target.with_name(f"{prefix}{secrets.token_hex(6)}.tmp")
    try:
        with open(draft, "xb") as file:
            _claim(file)
            if mode is not None:
                draft.chmod(stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
    _sync_folder(target.parent)


def _claim(draft: BinaryIO) -> bool:
    """Lock a draft until it is closed or its process dies. False if another process has it."""
    # Windows needs no lock, because it does not let an open file be deleted.
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _discard_orphans(folder: Path, prefix: str) -> None:
    """Remove the drafts that killed writers left behind."""
    for draft in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 12}.tmp"):
        with suppress(OSError):
            with open(draft, "rb") as file:
                is_orphan = _claim(file)
            if is_orphan:
                draft.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on systems that can open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
