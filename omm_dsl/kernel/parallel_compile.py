"""Compile the entries that a command needs in several processes at once.

Every process goes through the same requests, and skips those that another has locked. All share
numba's cache on disk.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from omm_dsl.kernel import jit

MOST_WORKERS = 3


def compile_in_parallel(announce: Callable[[], None]) -> None:
    """From now on, start other processes when pieces are not cached. `announce` is called once."""
    workers: list[subprocess.Popen[bytes]] = []
    pieces: list[str] = []

    def on_first_miss(piece: str) -> None:
        if not pieces:
            announce()
        pieces.append(piece)
        if all(worker.poll() is not None for worker in workers):
            requests = jit.requests()
            count = min((os.cpu_count() or 1) - 1, len(requests) - 1, MOST_WORKERS)
            workers.extend(_start_worker(requests) for _ in range(count))

    jit.on_compile(on_first_miss)


def _start_worker(requests: list[jit.Request]) -> subprocess.Popen[bytes]:
    """Whatever a worker fails to do is done by this process, so its output is dropped."""
    paths = [str(Path(__file__).parents[2]), *sys.path]
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    named = [
        (each.function.__module__, each.function.__name__, each.signature) for each in requests
    ]
    assert worker.stdin
    with worker.stdin:
        pickle.dump(named, worker.stdin)
    return worker


if __name__ == "__main__":
    for module, name, signature in pickle.loads(sys.stdin.buffer.read()):
        jit.compile_unless_taken(jit.Request(getattr(import_module(module), name), signature))
