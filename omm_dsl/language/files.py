"""Read the text of a spec file."""

from __future__ import annotations

from pathlib import Path

from omm_dsl.base import limits
from omm_dsl.errors import SpecError


def read_spec(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            # One character too many is enough for the parser to refuse it.
            return file.read(limits.SPEC_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise SpecError(f"{path}: this is not UTF-8 text", fix="Save the spec as UTF-8.") from None
    except OSError as error:
        raise SpecError(f"{path}: {error.strerror}", fix="Check the path.") from None
