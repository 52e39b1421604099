"""The top-level folders that ship inside the wheel."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """Return `grammars` or `examples`. An editable install has only the checkout's copy."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
