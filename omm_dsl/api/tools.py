"""What `--set`, `omm fmt` and `omm lsp` need from packages that cli/ may not import."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from omm_dsl.base.files import atomic_write
from omm_dsl.errors import OmmError
from omm_dsl.language.formatter import format_text
from omm_dsl.language.parser import parse_expression, read_spec


def written_params(texts: Mapping[str, str]) -> dict[str, Any]:
    """Parse the values of `--set`, which are expressions of the language, for `load`."""
    return {name: parse_expression(text, f"--set {name}") for name, text in texts.items()}


def format_files(paths: Sequence[Path], rewrite: bool) -> list[Path]:
    """Return the files that the formatter would change, and change them if `rewrite`.

    If any file has a syntax error, none is changed.
    """
    texts = {path: read_spec(path) for path in paths}
    changed = {}
    for path, text in texts.items():
        formatted = format_text(text, str(path))
        if formatted != text:
            changed[path] = formatted
    if rewrite:
        for path, formatted in changed.items():
            with atomic_write(path) as file:
                file.write(formatted.encode())
    return list(changed)


def serve_language() -> None:
    """Speak the language server protocol on standard input and output."""
    if find_spec("pygls") is None:
        raise OmmError('The language server needs pygls.\nRun `pip install "omm-dsl[lsp]"`.')
    from omm_dsl.editor.server import serve

    serve()
