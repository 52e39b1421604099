"""The commands that play rounds: run, predict, audit, simulate, play, playground and warm."""

from __future__ import annotations

import io
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import click

import omm_dsl as omm
from omm_dsl.base.options import RESUMING
from omm_dsl.cli import options, terminal
from omm_dsl.errors import OmmError

MOST_JOBS = 1024


@click.command()
@options.spec
@click.argument("data")
@options.out
@options.summary_format
@options.report
@options.learning
@options.state
@click.option("--adopt", is_flag=True, help="With --state: carry it over to a changed SPEC.")
@click.option(
    "--restart-totals",
    is_flag=True,
    help="With --adopt: let a cap whose total cannot be carried over start again at 0.",
)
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
def run(
    *,
    spec_path: str,
    params: dict[str, str],
    data: str,
    as_json: bool,
    details: bool,
    by: str | None,
    jobs: int,
    **settings: Any,
) -> None:
    """Play the rows of DATA in order, and print the certificate."""
    if settings["new_rows"] and not settings["state"]:
        raise click.UsageError("--new-rows needs --state.")
    if settings["adopt"] and not settings["state"]:
        raise click.UsageError("--adopt needs --state.")
    if settings["restart_totals"] and not settings["adopt"]:
        raise click.UsageError("--restart-totals needs --adopt.")
    single_learner_settings = {name: settings.pop(name) for name in (*RESUMING, "report")}
    if by is not None and any(single_learner_settings.values()):
        raise click.UsageError("--state, --id and --report are for one learner, so not with --by.")
    if jobs > 1 and by is None:
        raise click.UsageError("--jobs needs --by.")
    if jobs > MOST_JOBS:
        raise click.UsageError(f"--jobs is at most {MOST_JOBS}; more than the cores gain nothing.")
    spec = options.load_spec(spec_path, params)
    with ExitStack() as stack:
        settings["keep"] = False
        settings["progress"] = stack.enter_context(terminal.progress_bar("Playing"))
        result: Any
        if by is None:
            result = spec.run(data, **settings, **single_learner_settings)
        else:
            pool = stack.enter_context(_process_pool(jobs)) if jobs > 1 else None
            result = spec.run_by(data, by, executor=pool, **settings)
    terminal.show(result, as_json, details, to_error=settings["out"] == "-")
    holds = result.certificate.holds if by is None else result.holds
    if holds is False:
        sys.exit(terminal.BROKEN)


@contextmanager
def _process_pool(jobs: int) -> Iterator[Executor]:
    """Yield a pool of up to `jobs` processes, which ends cleanly on Ctrl-C or if one is killed."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import active_children, get_context

    earlier_children = set(active_children())
    with ProcessPoolExecutor(
        max_workers=min(jobs, os.cpu_count() or 1),
        mp_context=get_context("spawn"),
        # Workers ignore Ctrl-C. This process stops them, and prints the one message.
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
    ) as pool:
        try:
            yield pool
        except BrokenExecutor:
            raise OmmError(
                "A worker was killed, perhaps for lack of memory.\nTry fewer --jobs."
            ) from None
        except KeyboardInterrupt:
            for worker in set(active_children()) - earlier_children:
                worker.terminate()
            raise


@click.command()
@click.argument("state")
@click.argument("data")
@options.out
@options.backend
@options.reading
def predict(
    *, state: str, data: str, out: str | None, backend: str | None, **settings: Any
) -> None:
    """Write frozen predictions for DATA from a saved STATE, which stays as it is.

    They go to standard output, or to --out. The online guarantee does not cover them.
    """
    terminal.announce_compiling()
    if out and os.path.exists(out) and os.path.exists(state) and os.path.samefile(out, state):
        raise click.UsageError(f"--out would overwrite {state}. Choose another name.")
    learner = omm.Learner.load(state, backend=backend)
    with terminal.progress_bar("Predicting") as advance:
        learner.predict(
            data, out="-" if out is None else out, keep=False, progress=advance, **settings
        )
    terminal.say("These predictions are frozen, so the online guarantee does not cover them.")


@click.command()
@options.spec
@click.argument("data")
@options.pairs(
    "--action", "actions", "Read an action from another column, as in p=model.", "NAME=COLUMN"
)
@options.summary_format
@options.report
@options.delta
@options.state
@options.timing
@options.reading
def audit(
    *,
    spec_path: str,
    params: dict[str, str],
    data: str,
    actions: dict[str, str],
    as_json: bool,
    details: bool,
    **settings: Any,
) -> None:
    """Score the actions already in DATA against a spec."""
    if settings["new_rows"] and not settings["state"]:
        raise click.UsageError("--new-rows needs --state.")
    result = options.load_spec(spec_path, params).audit(data, actions, **settings)
    terminal.show(result, as_json, details)
    if result.certificate.holds is False:
        sys.exit(terminal.BROKEN)


@click.command()
@options.spec
@click.option("--rounds", type=click.IntRange(1), default=2000, show_default=True, metavar="T")
@click.option(
    "--adversary",
    type=click.Choice(["worst", "random", "drift"]),
    default="worst",
    show_default=True,
)
@options.out
@options.summary_format
@options.report
@options.learning
def simulate(
    *, spec_path: str, params: dict[str, str], as_json: bool, details: bool, **settings: Any
) -> None:
    """Play against an adversary, on made-up contexts."""
    spec = options.load_spec(spec_path, params)
    with terminal.progress_bar("Playing") as advance:
        result = spec.simulate(keep=False, progress=advance, **settings)
    terminal.show(result, as_json, details, to_error=settings["out"] == "-")
    if result.certificate.holds is False:
        sys.exit(terminal.BROKEN)


@click.command()
@options.spec
@click.option(
    "--rounds", type=click.IntRange(1), metavar="T", help="Stop after so many.  [default: no limit]"
)
@click.option(
    "--as",
    "role",
    type=click.Choice(["adversary", "learner"]),
    default="adversary",
    show_default=True,
    help="Your side. As the learner you play 30 rounds, unless --rounds says otherwise.",
)
@options.learning
def play(
    *, spec_path: str, params: dict[str, str], rounds: int | None, role: str, **settings: Any
) -> None:
    """Play against the learner, or take its place."""
    if settings["rule"] == "fixed" and rounds is None:
        raise click.UsageError("--rule fixed needs --rounds.")
    spec = options.load_spec(spec_path, params)

    from omm_dsl.api.game import play_adversary, play_learner
    from omm_dsl.api.prompts import Prompter

    game = play_learner if role == "learner" else play_adversary
    horizon = rounds if settings["rule"] == "fixed" else None
    _prepare_input()
    certificate = game(spec, Prompter(_ask, click.echo), rounds, horizon=horizon, **settings)
    click.echo(f"\n{certificate}")
    if certificate.holds is False:
        sys.exit(terminal.BROKEN)


def _prepare_input() -> None:
    """Let `input` survive bytes that it cannot decode, and edit lines at a terminal."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if sys.stdin.isatty():
        # Importing it gives `input` line editing and history, where the platform has it.
        with suppress(ImportError):
            import readline  # noqa: F401


def _ask(prompt: str) -> str:
    from omm_dsl.base.display import printable

    try:
        answer = input(prompt)
    except (EOFError, KeyboardInterrupt):
        click.echo()
        raise
    if not sys.stdin.isatty():
        # No terminal has echoed it, and the transcript should read the same.
        click.echo(printable(answer))
    return answer


@click.command()
def warm() -> None:
    """Compile every piece of the kernel now, on all cores, so that no later command waits."""
    _warm()
    click.echo("Every piece is compiled.")


def _warm() -> None:
    from omm_dsl.api import warming

    with _process_pool(len(warming.EXERCISES)) as pool:
        for piece in warming.warm(pool):
            terminal.say(f"Compiled {piece}.")


@click.command()
@click.argument("spec_path", metavar="[SPEC]", required=False)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    help="0 takes any free one.",
)
@click.option("--host", metavar="ADDRESS", help="Serve others too, by a link with a random token.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def playground(spec_path: str | None, port: int, host: str | None, no_browser: bool) -> None:
    """Open a page on which to write a spec, watch it and fight it."""
    if not (find_spec("nicegui") and find_spec("pebble")):
        raise OmmError('The playground is an extra.\nRun `pip install "omm-dsl[playground]"`.')
    from omm_dsl.playground import server

    first = server.first_settings(spec_path)
    terminal.say("Warming the kernel. The first time, this takes up to a minute.")
    _warm()
    terminal.say("Starting the workers.")
    server.serve(first, host, port, not no_browser, click.echo)
