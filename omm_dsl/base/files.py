"""Write a file atomically, and find the files that ship with the package.

An atomic write goes to a *draft*, a temporary file in the same folder, which is then renamed. The
writer locks its draft. So a draft that is not locked is an *orphan*, whose writer was killed.
"""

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
    """Yield a file that replaces `path` when the block ends without an exception.

    A device or a pipe cannot be replaced, so it is written directly. Faults are `OSError`s.
    """
    if descriptor := DESCRIPTORS.get(os.fspath(path)):
        # The shell may have redirected these to a file, which must be written and not replaced.
        with open(descriptor, "wb", closefd=False) as device:
            yield device
        return

    mode = None
    with suppress(FileNotFoundError):
        mode = os.stat(path).st_mode
    if mode is not None and not stat.S_ISREG(mode):
        with open(path, "wb") as device:
            yield device
        return

    target = Path(os.path.realpath(path))
    prefix = f".{target.name[:40]}."
    _discard_orphans(target.parent, prefix)
    draft, file = _new_draft(target, prefix)
    try:
        with file:
            if mode is not None:
                draft.chmod(stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            # Windows cannot rename an open file. Elsewhere, keep the lock until after the rename.
            if sys.platform == "win32":
                file.close()
            draft.replace(target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
    _sync_folder(target.parent)


def _new_draft(target: Path, prefix: str) -> tuple[Path, BinaryIO]:
    """Create a draft beside `target`, and return its path and the open, locked file."""
    while True:
        draft = target.with_name(f"{prefix}{secrets.token_hex(6)}.tmp")
        file = open(draft, "xb")  # noqa: SIM115
        _lock(file, waits=True)
        # Before it was locked, another writer may have removed it as an orphan.
        if draft.exists():
            return draft, file
        file.close()


def _lock(draft: BinaryIO, waits: bool = False) -> bool:
    """Lock a draft until it is closed or its process dies. False if another process has it."""
    # Windows needs no lock, because it does not let an open file be deleted.
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(draft, fcntl.LOCK_EX if waits else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _discard_orphans(folder: Path, prefix: str) -> None:
    """Remove the drafts that killed writers left behind."""
    for draft in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 12}.tmp"):
        with suppress(OSError):
            if sys.platform == "win32":
                draft.unlink()
                continue
            with open(draft, "rb") as file:
                if _lock(file):
                    draft.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on systems that can open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def shipped(folder: str) -> Path:
    """Return the path of the folder "grammars" or "examples".

    It is inside the package, or in an editable install beside it.
    """
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
