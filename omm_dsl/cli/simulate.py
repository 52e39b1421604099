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
def command(
    *,
    spec_path: str,
    params: dict[str, str],
    rounds: int,
    adversary: str,
    out: str | None,
    no_escape: bool,
    as_json: bool,
    report: str | None,
    **settings: Any,
) -> None:
    """Play against an adversary, on made-up contexts."""
    options.keep_apart([spec_path], {"--out": out, "--report": report})
    compiled = options.load_spec(spec_path, params)._compiled

    import numpy as np

    from omm_dsl.runs import running
    from omm_dsl.tables.output import TableWriter
    from omm_dsl.tables.reading import read_table

    with terminal.progress_bar("Playing") as advance:
        request = running.Request(**settings)
        result = running.simulate(
            compiled, rounds, adversary, request, bool(report), bool(out), advance
        )
    if out:
        rows, start = result._rows or {"round": np.arange(1, rounds + 1)}, 0
        with TableWriter(out, list(result._actions), escape=not no_escape) as writer:
            for chunk in read_table(rows, []):
                writer.write(
                    chunk,
                    [column[start : start + len(chunk)] for column in result._actions.values()],
                )
                start += len(chunk)
    if report:
        result.report(report)
    terminal.show(result, as_json, to_error=out == "-")
    if not result.certificate.holds:
        sys.exit(terminal.BROKEN)
