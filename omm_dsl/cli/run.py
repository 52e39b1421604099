from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from omm_dsl.cli import options, terminal
from omm_dsl.errors import OmmError


@click.command("run")
@options.spec
@click.argument("data")
@options.out
@options.as_json
@options.report
@options.learning
@click.option("--state", metavar="FILE", help="Resume from this file if it exists, and save to it.")
@click.option("--new-rows", is_flag=True, help="With --state: DATA holds only rows not yet played.")
@click.option(
    "--batch",
    "key",
    metavar="COLUMN",
    help="Neighbouring rows that share this value wait for their outcomes together.",
)
@click.option(
    "--batch-size", "batch", type=click.IntRange(1), metavar="N", help="The most rows in a batch."
)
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
    out: str | None,
    no_escape: bool,
    as_json: bool,
    report: str | None,
    state: str | None,
    new_rows: bool,
    key: str | None,
    by: str | None,
    jobs: int,
    encoding: str,
    date_format: str | None,
    **settings: Any,
) -> None:
    """Play the rows of DATA in order, and print the certificate."""
    if by and (state or report):
        raise click.UsageError("--state and --report are for one learner, so not with --by.")
    if jobs > 1 and not by:
        raise click.UsageError("--jobs needs --by.")
    if new_rows and not state:
        raise click.UsageError("--new-rows needs --state.")
    options.keep_apart([spec_path, data], {"--state": state, "--out": out, "--report": report})
    compiled = options.load_spec(spec_path, params)._compiled

    from omm_dsl.engine.moves import Moves
    from omm_dsl.runs import running, streams
    from omm_dsl.tables.output import TableWriter

    table = running.open_table(
        compiled, data, key, encoding=encoding, date_format=date_format, warn=terminal.warn
    )
    request = running.Request(**settings)
    with ExitStack() as stack:
        names = Moves(compiled.form).names
        writer = out and stack.enter_context(
            TableWriter(out, names, escape=not no_escape, source=data)
        )
        advance = stack.enter_context(terminal.progress_bar("Playing"))

        def output(chunk: Any, columns: dict[str, Any]) -> None:
            if writer:
                writer.write(chunk, list(columns.values()))
            advance(chunk.progress)

        result: Any
        if by:
            pool = stack.enter_context(_workers(jobs)) if jobs > 1 else None
            result = streams.run_by(compiled, table, by, request, pool, output)
        elif state:
            result = running.run_with_state(
                compiled, table, request, output, state, new_rows, bool(report)
            )
        else:
            result = running.run(compiled, table, request, output, bool(report))
    if report:
        result.report(report)
    terminal.show(result, as_json, to_error=out == "-")
    if not (result if by else result.certificate).holds:
        sys.exit(terminal.BROKEN)


@contextmanager
def _workers(jobs: int) -> Iterator[Executor]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import active_children, get_context

    # Workers leave Ctrl-C to this process, which stops them and does the talking.
    deaf, others = (signal.SIGINT, signal.SIG_IGN), set(active_children())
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
