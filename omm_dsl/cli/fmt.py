from __future__ import annotations

import sys
from pathlib import Path

import click

from omm_dsl.cli import terminal


@click.command("fmt")
@click.argument(
    "paths", metavar="SPEC...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--check", is_flag=True, help="Only report, and exit with 1 if a file would change.")
def command(paths: tuple[Path, ...], check: bool) -> None:
    """Lay specs out in the one style, keeping their comments."""
    from omm_dsl.api.tools import format_files

    changed = format_files(paths, rewrite=not check)
    for path in changed:
        click.echo(f"{'Would reformat' if check else 'Reformatted'} {path}")
    if check and changed:
        sys.exit(terminal.BROKEN)
