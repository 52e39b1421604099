from __future__ import annotations

import sys
from typing import Any

import click

from omm_dsl.cli import options, terminal


@click.command("audit")
@options.spec
@click.argument("data")
@options.pairs(
    "--action", "actions", "Read an action from another column, as in p=model.", "NAME=COLUMN"
)
@options.as_json
@options.report
@options.delta
@options.state
@options.timing
@options.reading
def command(
    *,
    spec_path: str,
    params: dict[str, str],
    data: str,
    actions: dict[str, str],
    as_json: bool,
    **chosen: Any,
) -> None:
    """Score the actions already in DATA against a spec."""
    if chosen["new_rows"] and not chosen["state"]:
        raise click.UsageError("--new-rows needs --state.")
    result = options.load_spec(spec_path, params).audit(data, actions, **chosen)
    terminal.show(result, as_json)
    if not result.certificate.holds:
        sys.exit(terminal.BROKEN)
