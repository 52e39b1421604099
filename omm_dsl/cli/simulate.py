from __future__ import annotations

import sys
from typing import Any

import click

from omm_dsl.cli import options, terminal


@click.command("simulate")
@options.spec
@click.option("--rounds", type=click.IntRange(1), default=2000, show_default=True, metavar="T")
@click.option(
    "--adversary",
    type=click.Choice(["worst", "random", "drift"]),
    default="worst",
    show_default=True,
)
@options.out
@options.as_json
@options.report
@options.learning
def command(*, spec_path: str, params: dict[str, str], as_json: bool, **chosen: Any) -> None:
    """Play against an adversary, on made-up contexts."""
    spec = options.load_spec(spec_path, params)
    with terminal.progress_bar("Playing") as advance:
        result = spec.simulate(keep=False, progress=advance, **chosen)
    terminal.show(result, as_json, to_error=chosen["out"] == "-")
    if not result.certificate.holds:
        sys.exit(terminal.BROKEN)
