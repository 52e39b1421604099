"""Where the catalogue's files are."""

from functools import cache
from pathlib import Path

import omm_dsl as omm

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.omm"))


@cache
def load(name, **params):
    return omm.load(EXAMPLES / f"{name}.omm", **params)
