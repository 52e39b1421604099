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
    from omm_dsl.base.atomic import atomic_write
    from omm_dsl.language.files import read_spec
    from omm_dsl.language.formatter import format_text

    # All are formatted before any is written, so one mistake changes nothing.
    texts = {path: read_spec(path) for path in paths}
    changed = {
        path: new for path, old in texts.items() if (new := format_text(old, str(path))) != old
    }
    for path, text in changed.items():
        if not check:
            with atomic_write(path) as file:
                file.write(text.encode())
        click.echo(f"{'Would reformat' if check else 'Reformatted'} {path}")
    if check and changed:
        sys.exit(terminal.BROKEN)
