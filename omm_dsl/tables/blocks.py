"""What every kind of source is read into: blocks of cells, as yet undecoded, under a header."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.errors import DataError


@dataclass(frozen=True)
class Origin:
    """A table's header, and where it comes from. A table in memory has no `name`."""

    header: list[str]
    name: str = ""
    unit: str = "row"
    header_line: int | None = None
    delimiter: str | None = None
    arrow_schema: Any = None

    def where(self, line: int | None) -> str:
        """A line, such as `data.csv, line 17`, or the whole table for None."""
        if line is None:
            return self.name or "the table"
        return f"{self.name}, {self.unit} {line}".removeprefix(", ")


@dataclass(frozen=True)
class Block:
    """Some consecutive rows. `column(j)` is a call so that unused columns cost nothing."""

    origin: Origin
    lines: np.ndarray
    column: Callable[[int], np.ndarray]
    progress: float | None = None


def objects(values: Collection[Any]) -> np.ndarray:
    """A flat array of the values as they are, where `np.array` would coerce or nest them."""
    return np.fromiter(values, object, len(values))


def grid_block(origin: Origin, lines: list[int], cells: list[Any], progress: float | None) -> Block:
    """A block from its cells in reading order."""
    grid = objects(cells).reshape(len(lines), len(origin.header))
    return Block(origin, np.array(lines, dtype=int), lambda j: grid[:, j], progress)


def import_extra(module: str, extra: str, name: str) -> Any:
    """The optional library that the file called `name` needs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DataError(
            f"{name}: {extra} files need {module.partition('.')[0]}, which is not installed.\n"
            f"Install it with: pip install 'omm-dsl[{extra}]'"
        ) from None
