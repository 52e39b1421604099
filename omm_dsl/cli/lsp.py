from __future__ import annotations

import click


@click.command("lsp")
# Editors' clients add this of their own accord.
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)
def command() -> None:
    """Serve an editor, over standard input and output."""
    from omm_dsl.api.tools import serve_language

    serve_language()
