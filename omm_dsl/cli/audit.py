from __future__ import annotations

import sys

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
@options.reading
def command(
    *,
    spec_path: str,
    params: dict[str, str],
    data: str,
    actions: dict[str, str],
    as_json: bool,
    report: str | None,
    delta: float | None,
    **reading: str | None,
) -> None:
    """Score the actions already in DATA against a spec."""
    options.keep_apart([spec_path, data], {"--report": report})
    compiled = options.load_spec(spec_path, params)._compiled

    from omm_dsl.runs import running

    table = running.open_table(compiled, data, warn=terminal.warn, **reading)
    result = running.audit(compiled, table, actions, 0.05 if delta is None else delta)
    if report:
        result.report(report)
    terminal.show(result, as_json)
    if not result.certificate.holds:
        sys.exit(terminal.BROKEN)
