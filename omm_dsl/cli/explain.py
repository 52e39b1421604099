from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from omm_dsl.cli import options, terminal

if TYPE_CHECKING:
    from omm_dsl.api.spec import Spec
    from omm_dsl.present.explain.document import Section
    from omm_dsl.runs.running import Request

DEFAULT_ROUNDS = 10_000


@click.command("explain")
@options.spec
@click.option("--latex", is_flag=True, help="Print LaTeX, for slides.")
@click.option(
    "--rounds",
    "horizon",
    type=click.IntRange(1),
    metavar="T",
    help=f"State the guarantee for so many.  [default: {DEFAULT_ROUNDS}]",
)
@click.option("--data", metavar="FILE", help="With --round: the rows to play.")
@click.option(
    "--round", "number", type=click.IntRange(1), metavar="N", help="Show this round of --data."
)
@options.learning
@options.reading
def command(
    *,
    spec_path: str,
    params: dict[str, str],
    latex: bool,
    data: str | None,
    number: int | None,
    encoding: str,
    date_format: str | None,
    **settings: Any,
) -> None:
    """Show the game that a spec stands for, and how it is solved."""
    if (data is None) != (number is None):
        raise click.UsageError("--data and --round go together, as in --data rows.csv --round 50.")
    spec = options.load_spec(spec_path, params)

    from omm_dsl.present.explain.document import as_latex, as_text
    from omm_dsl.present.explain.one_round import one_round
    from omm_dsl.runs import running

    request = running.Request(**settings)
    if number is None:
        sections = _overview(spec, request)
    else:
        table = running.open_table(
            spec._compiled, data, encoding=encoding, date_format=date_format, warn=terminal.warn
        )
        sections = one_round(spec._compiled, table, request, number)
    click.echo((as_latex if latex else as_text)(sections))


def _overview(spec: Spec, request: Request) -> list[Section]:
    from omm_dsl.engine.engine import Engine
    from omm_dsl.online.options import Settings
    from omm_dsl.present.explain import method, problem, statements

    rounds, compiled = request.horizon or DEFAULT_ROUNDS, spec._compiled
    settings, choice = (
        Settings(**replace(request, horizon=rounds).named()),
        request.backend or "auto",
    )
    # A real engine, so that what `run` would refuse is refused here too.
    engine = Engine(compiled.form, settings, choice)
    return [
        statements.game(compiled),
        statements.coordinates(compiled),
        method.normal_form(compiled.form),
        method.surrogate_game(compiled.form, settings),
        problem.cvxpy_problem(engine.players),
        method.backend(engine, asked=choice != "auto"),
        method.guarantee(spec.check(rounds=rounds, rule=settings.rule, delta=settings.delta)),
    ]
