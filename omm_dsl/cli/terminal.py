"""How the commands print and exit. Results go to standard output, the rest to standard error."""

from __future__ import annotations

import io
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

import click

from omm_dsl.errors import CacheWarning, DataWarning, OmmError, SolverError

# Exit statuses
BROKEN = 1  # the command worked, and its answer is no: infeasible, or a bound was broken
MISTAKE = 2  # a bad spec, file or option
NO_SOLVER = 3
CLOSED_PIPE = 141  # 128 + SIGPIPE, as a shell reports it


def say(message: object) -> None:
    """Print a message to standard error."""
    click.echo(message, err=True)


def warn(message: object) -> None:
    say(f"warning: {message}")


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Within this block, print the library's own warnings without Python's file and line."""
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
            if issubclass(category, DataWarning | CacheWarning):
                warn(message)
            else:
                usual(message, category, *place, **more)

        warnings.showwarning = show
        warnings.simplefilter("always", DataWarning)
        yield


def _stop(message: str, status: int) -> NoReturn:
    say(message)
    sys.exit(status)


class CleanExit(click.Group):
    """A group of commands that turns every expected failure into one message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            with _plain_warnings():
                return super().invoke(ctx)
        except OmmError as error:
            _stop(f"error: {error}", NO_SOLVER if isinstance(error, SolverError) else MISTAKE)
        except MemoryError:
            advice = "Free some memory, use smaller sets or fewer groups, or let fewer plays wait."
            _stop(f"error: out of memory. No file was left half written.\n{advice}", MISTAKE)
        except KeyboardInterrupt:
            _stop("\nInterrupted. No file was left half written.", 128 + signal.SIGINT)
        except OSError as error:
            if error.strerror is None:
                # This is no failed system call. A library may have failed to load, for instance.
                _stop(f"error: {error}", MISTAKE)
            # Standard output may be at fault. Discard it, or Python's flush at exit fails again.
            if isinstance(error, BrokenPipeError) or error.filename is None:
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            if isinstance(error, BrokenPipeError):
                sys.exit(CLOSED_PIPE)
            _stop(f"error: {error.filename or 'the output'}: {error.strerror}.", MISTAKE)


def show(result: Any, as_json: bool, details: bool = False, to_error: bool = False) -> None:
    """Print a result. `to_error` sends it to standard error, when `--out -` takes the output."""
    if as_json:
        text = json.dumps(result.to_dict(), allow_nan=False, indent=2)
    elif details:
        text = result.details()
    else:
        text = str(result)
    click.echo(text, err=to_error)


@cache
def announce_compiling() -> None:
    """If the kernel turns out not to be cached, say so once, and compile it on all cores."""
    from omm_dsl.api.warming import compile_in_parallel

    message = "Compiling what this needs of the kernel, once. `omm warm` does all of it ahead."
    compile_in_parallel(lambda: say(message))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float | None], None]]:
    """Yield a function that takes the share done. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)

        def advance(share: float | None) -> None:
            if share is not None:
                bar.update(task, total=1, completed=share)

        yield advance
