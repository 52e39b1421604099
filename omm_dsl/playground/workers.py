"""Processes that do the visitors' work, under limits on time and memory."""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from typing import Any, TypeVar

from pebble import ProcessExpired, ProcessPool

from omm_dsl.errors import OmmError
from omm_dsl.playground.messages import Message, Refusal, messages_of_error
from omm_dsl.playground.settings import MOST_MEMORY_BYTES, SECONDS_TO_PLAY, SECONDS_TO_READ

Answer = TypeVar("Answer")
MOST_WORKERS = 8
WARM_MODULE = "omm_dsl.playground.warm"
# A cancelled job gets so long to end by itself. After that, its worker is killed and replaced.
GRACE_SECONDS = 0.3

_ADVICE_TO_SHRINK = "Use fewer rounds or smaller sets."
_OVER_MEMORY_LIMIT = f"more than {MOST_MEMORY_BYTES / 1e9:g} GB, which is the limit here"


class Worker:
    """One process, with a folder that holds all its temporary files.

    It shares no pipe or lock with another, so its death harms no other.
    """

    def __init__(self) -> None:
        context: Any = multiprocessing.get_context(
            "spawn" if sys.platform == "win32" else "forkserver"
        )
        context.set_forkserver_preload([__name__, WARM_MODULE])
        self._folder = tempfile.TemporaryDirectory(prefix="omm-", ignore_cleanup_errors=True)
        self._pool = ProcessPool(
            1, initializer=_prepare_process, initargs=[self._folder.name], context=context
        )
        self.pid: Future[int] = self._pool.schedule(os.getpid)

    def start(self, job: Callable[..., Answer], arguments: Sequence[Any], seconds: float) -> Any:
        """Start a job and return its future. Raise `BrokenProcessPool` if the process has died."""
        if not self._pool.active:
            raise BrokenProcessPool
        return self._pool.schedule(_answer_or_refusal, (job, arguments), timeout=seconds)

    def close(self) -> None:
        """Kill the process, and then remove its files."""
        self._pool.stop()
        self._pool.join()
        self._folder.cleanup()


class Pool:
    """A fixed number of workers, whose jobs may each take so many `seconds`.

    A worker is replaced if it dies, if its job times out, or if its job is cancelled and goes on.
    """

    def __init__(self, size: int, seconds: float) -> None:
        self.workers = [Worker() for _ in range(size)]
        self._seconds = seconds
        # Last in, first out: the worker that was used last has the latest spec in its cache.
        self._idle = asyncio.LifoQueue[int]()
        for index in range(size):
            self._idle.put_nowait(index)

    def wait_until_ready(self) -> None:
        for worker in self.workers:
            worker.pid.result()

    async def run_job(self, job: Callable[..., Answer], *arguments: Any) -> Answer:
        """Return the job's answer, or raise a `Refusal`. Cancelling this call stops the job."""
        index = await self._idle.get()
        try:
            try:
                return await self._run_on_worker(index, job, arguments)
            except BrokenProcessPool:
                # The worker had died while idle, so the job is yet to begin.
                return await self._run_on_worker(index, job, arguments)
        except TimeoutError:
            cause = f"This took more than {self._seconds} seconds, which is the limit here."
            raise Refusal(Message(cause, _ADVICE_TO_SHRINK)) from None
        except (ProcessExpired, BrokenProcessPool):
            cause = (
                f"The process that worked on this died. It may have needed {_OVER_MEMORY_LIMIT}."
            )
            raise Refusal(
                Message(cause, "Try again, or use fewer rounds or smaller sets.")
            ) from None
        finally:
            self._idle.put_nowait(index)

    async def _run_on_worker(
        self, index: int, job: Callable[..., Answer], arguments: Any
    ) -> Answer:
        is_reusable = False
        try:
            future = asyncio.wrap_future(self.workers[index].start(job, arguments, self._seconds))
            try:
                answer = await asyncio.shield(future)
            except asyncio.CancelledError:
                await asyncio.wait([future], timeout=GRACE_SECONDS)
                is_reusable = future.done() and not future.exception()
                future.cancel()
                raise
            is_reusable = True
        finally:
            if not is_reusable:
                threading.Thread(target=self.workers[index].close).start()
                self.workers[index] = Worker()
        if isinstance(answer, Refusal):
            raise answer
        return answer

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


class Workers:
    """The server's two pools: `reading` for quick jobs on a text, and `playing` for the rest.

    They are apart so that typing never waits behind a run.
    """

    def __init__(self) -> None:
        self.reading = Pool(2, SECONDS_TO_READ)
        # One process more than the cores, so that one long job leaves enough for the others.
        self.playing = Pool(min(os.cpu_count() or 1, MOST_WORKERS) + 1, SECONDS_TO_PLAY)

    def close(self) -> None:
        self.reading.close()
        self.playing.close()


def _prepare_process(folder: str) -> None:
    # Let SIGTERM kill at once. A handler in Python would wait for compiled code to return.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    import_module(WARM_MODULE)
    tempfile.tempdir = folder
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))


def _answer_or_refusal(job: Callable[..., Answer], arguments: Sequence[Any]) -> Answer | Refusal:
    """Run a job inside a worker. A failure is returned as a `Refusal`, and not raised."""
    try:
        return job(*arguments)
    except OmmError as error:
        return Refusal(*messages_of_error(error))
    except MemoryError:
        return Refusal(Message(f"This needed {_OVER_MEMORY_LIMIT}.", _ADVICE_TO_SHRINK))
    except Exception as error:
        # Its text could name the host's files, so only the host gets to see it.
        traceback.print_exc()
        cause = f"This failed through a fault of the program's own ({type(error).__name__})."
        return Refusal(Message(cause, "The terminal that serves this page has the details."))
