"""The commands that need only a spec: new, check, explain, fmt and lsp."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import omm_dsl as omm
from omm_dsl.base.files import shipped
from omm_dsl.cli import options, terminal
from omm_dsl.errors import OmmError, nearest

FIRST_EXAMPLE = "doctor_visits"


@click.command()
@click.argument("template", required=False)
def new(template: str | None) -> None:
    """List the templates, or write one into this folder with its sample data."""
    paths = (path for path in shipped("examples").iterdir() if path.suffix in (".omm", ".py"))
    templates = {path.stem: path for path in sorted(paths) if not path.stem.startswith("make_")}
    if template is None:
        _list_templates(templates)
        return
    name = template.removesuffix(".omm").removesuffix(".py")
    if name not in templates:
        near = nearest(name, templates)
        fix = f"Did you mean '{near}'?" if near else "`omm new` lists them."
        raise OmmError(f"There is no template '{template}'. {fix}")
    spec = templates[name]
    data = spec.with_suffix(".csv")
    if spec.suffix == ".py":
        _copy_here(spec)
        click.echo(f"Wrote {spec.name}. Next:\n\n  python {spec.name}")
        return
    _copy_here(spec, data)
    click.echo(f"Wrote {spec.name} and {data.name}. Next:\n\n  omm run {spec.name} {data.name}")


def _list_templates(templates: dict[str, Path]) -> None:
    width = max(map(len, templates))
    for name, path in templates.items():
        title = path.read_text("utf-8").partition("\n")[0].lstrip('#" ')
        click.echo(f"{name:{width}}  {title}")
    click.echo(f"\nWrite one into this folder, as in `omm new {FIRST_EXAMPLE}`.")


def _copy_here(*sources: Path) -> None:
    """Copy all the files or none, and never over a file that is there."""
    with ExitStack() as undo:
        for source in sources:
            target = Path(source.name)
            try:
                target.touch(exist_ok=False)
            except FileExistsError:
                raise OmmError(
                    f"{target} already exists, so nothing was written. Move it, or use another "
                    "folder."
                ) from None
            undo.callback(target.unlink)
            target.write_bytes(source.read_bytes())
        undo.pop_all()


@click.command()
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
def check(spec_path: str, params: dict[str, str], as_json: bool, **given: Any) -> None:
    """Prove, without data, whether a spec can be met."""
    spec = options.load_spec(spec_path, params)
    settings = {name: value for name, value in given.items() if value is not None}
    with terminal.progress_bar("Checking") as advance:
        analysis = spec.check(progress=advance, **settings)
    terminal.show(analysis, as_json)
    if analysis.verdict == "infeasible" or analysis.response_fault:
        sys.exit(terminal.BROKEN)


@click.command()
@click.argument("spec_path", metavar="[SPEC]", required=False)
@options.params
@click.option("--latex", is_flag=True, help="Print LaTeX, for slides.")
@click.option(
    "--rounds",
    type=click.IntRange(1),
    metavar="T",
    help="State the guarantee for so many.  [default: 10000]",
)
@click.option("--data", metavar="FILE", help="The rows for --round or --state.")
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
@click.option("--state", metavar="FILE", help="Say why this learner would give a row its action.")
@options.pairs("--context", "context", "With --state: one value of the row.")
@click.option(
    "--row",
    type=click.IntRange(1),
    metavar="N",
    help="With --state: of --data.  [default: the last]",
)
@options.learning
@options.reading
def explain(
    *,
    spec_path: str | None,
    params: dict[str, str],
    latex: bool,
    state: str | None,
    **settings: Any,
) -> None:
    """Show the game that a spec stands for, or why a saved learner would choose an action."""
    context = settings.pop("context")
    row = settings.pop("row")
    spec = options.load_spec(spec_path, params) if spec_path else None
    if state:
        from omm_dsl.base.options import READING

        if settings["round"] or settings["adversary"]:
            raise click.UsageError("With --state, choose the row with --row or --context.")
        terminal.announce_compiling()
        reading = {name: settings[name] for name in READING if name in settings}
        learner = omm.Learner.load(state, spec)
        explanation = learner.explain(context or None, data=settings["data"], row=row, **reading)
    elif context or row or not spec:
        raise click.UsageError("Give a SPEC, or else --state with --context or --data.")
    elif settings["round"] is None and (settings["data"] or settings["adversary"]):
        raise click.UsageError("Say which --round to show, as in --data rows.csv --round 50.")
    else:
        explanation = spec.explain(**settings)
    click.echo(explanation.to_latex() if latex else explanation)


@click.command()
@click.argument(
    "paths", metavar="SPEC...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--check", is_flag=True, help="Only report, and exit with 1 if a file would change.")
def fmt(paths: tuple[Path, ...], check: bool) -> None:
    """Lay specs out in the one style, keeping their comments."""
    from omm_dsl.api.tools import format_files

    changed = format_files(paths, rewrite=not check)
    for path in changed:
        click.echo(f"{'Would reformat' if check else 'Reformatted'} {path}")
    if check and changed:
        sys.exit(terminal.BROKEN)


@click.command()
# Editors pass this flag by convention, so it is accepted and ignored.
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)
def lsp() -> None:
    """Serve an editor, over standard input and output."""
    from omm_dsl.api.tools import serve_language

    serve_language()
