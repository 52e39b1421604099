from __future__ import annotations

from typing import Any

import click

from omm_dsl.cli import options


@click.command("explain")
@options.spec
@click.option("--latex", is_flag=True, help="Print LaTeX, for slides.")
@click.option(
    "--rounds",
    type=click.IntRange(1),
    metavar="T",
    help="State the guarantee for so many.  [default: 10000]",
)
@click.option("--data", metavar="FILE", help="With --round: the rows to play.")
@click.option(
    "--round",
    type=click.IntRange(1),
    metavar="N",
    help="Show this round of --data, or of a simulation.",
)
@click.option(
    "--adversary",
    type=click.Choice(["worst", "random", "drift"]),
    help="With --round: simulate against this one.  [default: worst]",
)
@options.learning
@options.reading
def command(*, spec_path: str, params: dict[str, str], latex: bool, **chosen: Any) -> None:
    """Show the game that a spec stands for, and how it is solved."""
    if chosen["round"] is None and (chosen["data"] or chosen["adversary"]):
        raise click.UsageError("Say which --round to show, as in --data rows.csv --round 50.")
    explanation = options.load_spec(spec_path, params).explain(**chosen)
    click.echo(explanation.to_latex() if latex else explanation)
