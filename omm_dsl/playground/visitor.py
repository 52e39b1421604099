"""One visitor's settings and running jobs, and the marking of answers that are out of date."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from nicegui import ui

from omm_dsl.playground import jobs
from omm_dsl.playground.messages import Message, Refusal
from omm_dsl.playground.settings import RunInputs, Settings, Upload
from omm_dsl.playground.workers import Workers

Answer = TypeVar("Answer")
LOST_CONNECTION = Message("The connection was lost, so this was stopped.", "Try again.")


class Visitor:
    """The state of one open page. `settings` and `upload` are always what the screen shows.

    A visitor has at most one job at a time in each pool of workers, so none can crowd out others.
    """

    def __init__(self, settings: Settings, upload: Upload | None, workers: Workers) -> None:
        self.settings = settings
        self.upload = upload
        self._workers = workers
        self._client = ui.context.client
        self._listeners: list[Callable[[], None]] = []
        self._jobs: dict[Callable[..., Any], asyncio.Task[Any]] = {}
        self._pool_locks = {pool: asyncio.Lock() for pool in (workers.reading, workers.playing)}
        self.has_left = False

    def run_inputs(self) -> RunInputs:
        return self.settings.run_inputs(self.upload)

    def on_change(self, listener: Callable[[], None]) -> None:
        """Call a `listener` whenever the settings or the upload have changed."""
        self._listeners.append(listener)

    def change_settings(self, **chosen: Any) -> None:
        """Change some settings, update the page's address, and tell the listeners."""
        self.settings = self.settings.model_copy(update=chosen)
        with self._client:
            ui.navigate.history.replace(f"#{self.settings.to_link()}")
        for listener in self._listeners:
            listener()

    def set_upload(self, upload: Upload) -> None:
        """Replace the uploaded table, and tell the listeners."""
        self.upload = upload
        self.change_settings()

    async def run_job(self, job: Callable[..., Answer], *arguments: Any) -> Answer | None:
        """Run a job in a worker, and return its answer or raise a `Refusal`.

        It cancels any earlier call with the same `job`. A call that was cancelled, by a later one,
        by `cancel_job` or by `leave`, returns None.
        """
        if self.has_left:
            return None
        if not self._client.has_socket_connection:
            raise Refusal(LOST_CONNECTION)
        self.cancel_job(job)
        task = asyncio.create_task(self._run_in_pool(job, arguments))
        self._jobs[job] = task
        await asyncio.wait([task])
        failure = Refusal(LOST_CONNECTION) if task.cancelled() else task.exception()
        if self._jobs.get(job) is not task:
            return None
        del self._jobs[job]
        if failure:
            raise failure
        return task.result()

    async def _run_in_pool(self, job: Callable[..., Answer], arguments: tuple[Any, ...]) -> Answer:
        is_quick = job in (jobs.diagnose, jobs.spec_file)
        pool = self._workers.reading if is_quick else self._workers.playing
        async with self._pool_locks[pool]:
            return await pool.run_job(job, *arguments)

    def cancel_job(self, job: Callable[..., Any]) -> None:
        """Cancel the running call of this `job`, if there is one."""
        if task := self._jobs.pop(job, None):
            task.cancel()

    def disconnect(self) -> None:
        """Stop every job, since a page that is reloaded or closed never asks for the answers."""
        if not self._client.has_socket_connection:
            for task in self._jobs.values():
                task.cancel()

    def leave(self) -> None:
        """Cancel every job and accept no more, since a new `Visitor` has taken over the page."""
        self.has_left = True
        for job in list(self._jobs):
            self.cancel_job(job)


class Output:
    """An area that shows a job's answer, and fades under a `warning` while that is out of date.

    The function `inputs` returns the job's inputs as they now stand on the screen. The answer is
    out of date while they differ from those for which it was computed.
    """

    def __init__(
        self, visitor: Visitor, name: str, inputs: Callable[[], Any], warning: str
    ) -> None:
        self._inputs = inputs
        self._shown_inputs: Any = None
        self._warning = ui.label(warning).classes("note warning outdated").props("role=status")
        self.body = ui.column().classes("w-full output").props(f"id={name}")
        self._update_fading()
        visitor.on_change(self._update_fading)

    @property
    def is_old(self) -> bool:
        return self._shown_inputs is not None and self._shown_inputs != self._inputs()

    def body_for(self, inputs: Any) -> ui.element:
        """Note that the `body` is about to show the answer for these `inputs`, and return it."""
        self._shown_inputs = inputs
        self._update_fading()
        return self.body

    def _update_fading(self) -> None:
        self._warning.visible = self.is_old
        if self.is_old:
            self.body.classes("old")
        else:
            self.body.classes(remove="old")
