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
@click.option(
    "--as",
    "role",
    type=click.Choice(["adversary", "learner"]),
    default="adversary",
    show_default=True,
    help="Your side. As the learner you play 30 rounds, unless --rounds says otherwise.",
)
@options.learning
def command(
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
