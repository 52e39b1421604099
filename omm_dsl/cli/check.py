from __future__ import annotations

import sys
from typing import Any

import click

from omm_dsl.cli import options, terminal


@click.command("check")
@options.spec
@options.pairs("--context", "context", "Consider only contexts with this value.")
@click.option(
    "--rounds",
    type=click.IntRange(1),
    metavar="T",
    help="State the guarantee for so many.  [default: 10000]",
)
@click.option(
    "--steps", type=click.IntRange(1), metavar="N", help="The search's budget.  [default: 120000]"
)
@options.rule
@options.delta
@options.as_json
def command(spec_path: str, params: dict[str, str], as_json: bool, **given: Any) -> None:
    """Prove, without data, whether a spec can be met."""
    spec = options.load_spec(spec_path, params)
    chosen = {name: value for name, value in given.items() if value is not None}
    with terminal.progress_bar("Checking") as advance:
        found = spec.check(progress=advance, **chosen)
    terminal.show(found, as_json)
    if found.verdict == "infeasible" or found.response_fault:
        sys.exit(terminal.BROKEN)
