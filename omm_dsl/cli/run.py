from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from omm_dsl.cli import options, terminal
from omm_dsl.errors import OmmError

MOST_JOBS = 1024


@click.command("run")
@options.spec
@click.argument("data")
@options.out
@options.as_json
@options.report
@options.learning
@options.state
@click.option("--adopt", is_flag=True, help="With --state: carry it over to a changed SPEC.")
@options.timing
@click.option(
    "--horizon",
    type=click.IntRange(1),
    metavar="T",
    help="For --rule fixed.  [default: the rows of DATA]",
)
@click.option("--by", metavar="COLUMN", help="Run an independent learner for each value.")
@click.option(
    "--jobs", type=click.IntRange(1), default=1, metavar="N", help="With --by: how many processes."
)
@options.reading
def command(
    *,
    spec_path: str,
    params: dict[str, str],
    data: str,
    as_json: bool,
    by: str | None,
    jobs: int,
    **chosen: Any,
) -> None:
    """Play the rows of DATA in order, and print the certificate."""
    for flag, is_given in {"--new-rows": chosen["new_rows"], "--adopt": chosen["adopt"]}.items():
        if is_given and not chosen["state"]:
            raise click.UsageError(f"{flag} needs --state.")
    alone = {name: chosen.pop(name) for name in ("state", "new_rows", "id", "adopt", "report")}
    if by is not None and any(alone.values()):
        raise click.UsageError("--state, --id and --report are for one learner, so not with --by.")
    if jobs > 1 and by is None:
        raise click.UsageError("--jobs needs --by.")
    if jobs > MOST_JOBS:
        raise click.UsageError(f"--jobs is at most {MOST_JOBS}; more than the cores gain nothing.")
    spec = options.load_spec(spec_path, params)
    with ExitStack() as stack:
        chosen |= {"keep": False, "progress": stack.enter_context(terminal.progress_bar("Playing"))}
        result: Any
        if by is None:
            result = spec.run(data, **chosen, **alone)
        else:
            pool = stack.enter_context(_workers(jobs)) if jobs > 1 else None
            result = spec.run_by(data, by, executor=pool, **chosen)
    terminal.show(result, as_json, to_error=chosen["out"] == "-")
    if not (result.certificate if by is None else result).holds:
        sys.exit(terminal.BROKEN)


@contextmanager
def _workers(jobs: int) -> Iterator[Executor]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import active_children, get_context

    # Workers leave Ctrl-C to this process, which stops them and does the talking.
    deaf, others = (signal.SIGINT, signal.SIG_IGN), set(active_children())
    jobs = min(jobs, os.cpu_count() or 1)
    with ProcessPoolExecutor(jobs, get_context("spawn"), signal.signal, deaf) as pool:
        try:
            yield pool
        except BrokenExecutor:
            raise OmmError(
                "A worker was killed, perhaps for lack of memory.\nTry fewer --jobs."
            ) from None
        except KeyboardInterrupt:
            for worker in set(active_children()) - others:
                worker.terminate()
            raise
