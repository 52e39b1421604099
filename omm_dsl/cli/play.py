from __future__ import annotations

import io
import sys
from contextlib import suppress
from typing import Any

import click

from omm_dsl.cli import options, terminal


@click.command("play")
@options.spec
@click.option(
    "--rounds", type=click.IntRange(1), metavar="T", help="Stop after so many.  [default: no limit]"
)
@options.learning
def command(*, spec_path: str, params: dict[str, str], rounds: int | None, **settings: Any) -> None:
    """Be the adversary, and try to break the guarantee."""
    if settings["rule"] == "fixed" and rounds is None:
        raise click.UsageError("--rule fixed needs --rounds.")
    spec = options.load_spec(spec_path, params)

    from omm_dsl.api.game import TerminalGame

    learner = spec.learner(horizon=rounds if settings["rule"] == "fixed" else None, **settings)
    _prepare_input()
    certificate = TerminalGame(spec, learner, _ask, click.echo).play(rounds)
    click.echo(f"\n{certificate}")
    if not certificate.holds:
        sys.exit(terminal.BROKEN)


def _prepare_input() -> None:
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
