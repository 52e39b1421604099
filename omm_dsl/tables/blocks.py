"""What every kind of source is read into: blocks of cells, as yet undecoded, under a header."""

from __future__ import annotations

import importlib
import pickle
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.errors import DataError

CELLS_AT_ONCE = 300_000


@dataclass(frozen=True)
class Origin:
    """A table's header, and where it comes from. A table in memory has no `name`.

    If it `is_typed`, its columns are arrays, and not an object for each cell.
    """

    header: list[str]
    name: str = ""
    unit: str = "row"
    header_line: int | None = None
    delimiter: str | None = None
    is_typed: bool = False

    def where(self, line: int | None) -> str:
        """A line, such as `data.csv, line 17`, or the whole table for None."""
        if line is None:
            return self.name or "the table"
        return f"{self.name}, {self.unit} {line}".removeprefix(", ")


@dataclass(frozen=True)
class Block:
    """Some consecutive rows. `column(j)` is a call so that unused columns cost nothing.

    `arrow(j)` is the same column as an Arrow array, if the source has a type for it.
    """

    origin: Origin
    lines: np.ndarray
    column: Callable[[int], np.ndarray]
    progress: float | None = None
    arrow: Callable[[int], Any] = lambda j: None


def rows_at_once(origin: Origin, most: int) -> int:
    """Fewer rows of a wide table, so that a block's memory does not grow with its columns."""
    return max(1, min(most, CELLS_AT_ONCE // max(len(origin.header), 1)))


def shelved(block: Block) -> Callable[[], Block]:
    """A way to get the block back. Meanwhile its cells take a fraction of the memory."""
    origin, lines, progress = block.origin, block.lines, block.progress
    packed = pickle.dumps([block.column(j) for j in range(len(origin.header))])
    return lambda: Block(origin, lines, pickle.loads(packed).__getitem__, progress)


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
