"""The pieces in which a table is read.

Every kind of source is read into `Block`s: consecutive rows, with their cells as they came. A
`Chunk` is part of a block, together with the decoded values of the wanted columns.
"""

from __future__ import annotations

import importlib
import pickle
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from omm_dsl.base.labels import without_numeral_codes
from omm_dsl.errors import DataError
from omm_dsl.tables.cells import as_float64, as_text, is_blank, is_missing_marker
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.spellings import EPOCH, parse_number

# The most cells in a block or a chunk whose size comes from `rows_at_once`.
CELLS_AT_ONCE = 300_000


@dataclass(frozen=True)
class Origin:
    """A table's header, and where the table comes from.

    name: the file's name for messages, or "" for a table in memory.
    unit: the word for a position in messages, "row" or "line".
    header_line: the header's position, from 1, if the source is text or a workbook.
    delimiter: the delimiter, if the source is text.
    is_typed: whether the source keeps its columns as arrays, as a frame or a Parquet file does.
    """

    header: list[str]
    name: str = ""
    unit: str = "row"
    header_line: int | None = None
    delimiter: str | None = None
    is_typed: bool = False

    def where(self, line: int | None) -> str:
        """Describe a line, as in `data.csv, line 17`, or the whole table if `line` is None."""
        if line is None:
            return self.name or "the table"
        return f"{self.name}, {self.unit} {line}".removeprefix(", ")


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table, with their raw cells.

    lines: each row's position in the source, for messages.
    column: `column(j)` gives the cells of column `j`. It is lazy, so unused columns cost nothing.
    progress: the share of the source that has been read, if that is known.
    arrow: `arrow(j)` gives column `j` as an Arrow array, or None if the source has no type for it.
    is_categorical: `is_categorical(j)` says whether that type is like pandas' `category`.
    """

    origin: Origin
    lines: np.ndarray
    column: Callable[[int], np.ndarray]
    progress: float | None = None
    arrow: Callable[[int], Any] = lambda j: None
    is_categorical: Callable[[int], bool] = lambda j: False


def rows_at_once(origin: Origin, most: int) -> int:
    """Return how many rows to hold at once: `most`, or fewer if the table is wide."""
    return max(1, min(most, CELLS_AT_ONCE // max(len(origin.header), 1)))


def pack_block(block: Block) -> Callable[[], Block]:
    """Pickle a block's cells to save memory, and return a function that restores the block."""
    origin = block.origin
    lines = block.lines
    progress = block.progress
    packed = pickle.dumps([block.column(j) for j in range(len(origin.header))])
    return lambda: Block(origin, lines, pickle.loads(packed).__getitem__, progress)


def object_array(values: Collection[Any]) -> np.ndarray:
    """Return a flat object array of the values, which `np.array` might coerce or nest."""
    return np.fromiter(values, object, len(values))


def grid_block(origin: Origin, lines: list[int], cells: list[Any], progress: float | None) -> Block:
    """Return a block from a flat list of its cells, row after row."""
    grid = object_array(cells).reshape(len(lines), len(origin.header))
    return Block(origin, np.array(lines, dtype=int), lambda j: grid[:, j], progress)


def import_extra(module: str, extra: str, name: str) -> Any:
    """Import an optional library, or raise an error that says which `extra` the file needs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DataError(
            f"{name}: {extra} files need {module.partition('.')[0]}, which is not installed.\n"
            f"Install it with: pip install 'omm-dsl[{extra}]'"
        ) from None


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a table has the wanted columns, and how it spells values. All its chunks share one.

    columns: the wanted columns.
    positions: the position of each in the header, or None if it is absent.
    decimal: the table's decimal mark, or "" if it shows both.
    na: the user's words for a blank.
    first: the table's first block, which decides the types of a text file's columns.
    """

    origin: Origin
    columns: Sequence[Column]
    positions: Sequence[int | None]
    decimal: str
    na: Collection[str]
    first: Block

    def typed_values(self, j: int, cells: np.ndarray) -> list[Any]:
        """Return cells of column `j` as a frame would hold them, with None for a blank.

        A text file has only strings, so their types are inferred.
        """
        values = plain_values(cells)
        if self.na:
            values = [None if as_text(value).strip() in self.na else value for value in values]
        if not self.origin.delimiter:
            return values
        texts = [None if value is None else value.strip() for value in values]
        if j in self._text_columns:
            return texts
        inferred: dict[str | None, object] = {
            text: _infer_value(text, self.decimal) for text in set(texts) if text
        }
        return [inferred.get(text) for text in texts]

    @cached_property
    def _text_columns(self) -> set[int]:
        """The positions of the columns that have any text in the first block.

        A frame's column has one type, so a 12 in the same column as an A1 stays text.
        """
        positions = set()
        for j in range(len(self.origin.header)):
            texts = {cell.strip() for cell in self.first.column(j)} - {"", *self.na}
            if any(isinstance(_infer_value(text, self.decimal), str) for text in texts):
                positions.add(j)
        return positions


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive rows of a table. `values` has a decoded array for each wanted column."""

    values: list[np.ndarray]
    placement: Placement
    _block: Block
    _rows: range

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def header(self) -> list[str]:
        return self.placement.origin.header

    @property
    def progress(self) -> float | None:
        """The share of the input read so far, or None if its size is not known."""
        return self._block.progress

    def where(self, i: int) -> str:
        """Describe the position of this chunk's row `i`, as in `data.csv, line 17`."""
        return self.placement.origin.where(int(self._block.lines[self._rows[i]]))

    def head(self, n: int) -> Chunk:
        """Return the first `n` rows."""
        return self._cut(slice(n))

    def tail_from(self, n: int) -> Chunk:
        """Return all but the first `n` rows."""
        return self._cut(slice(n, None))

    def cells(self) -> list[np.ndarray]:
        """Return the raw cells of every column, in the order of `header`."""
        return [self.column(j) for j in range(len(self.header))]

    def column(self, j: int) -> np.ndarray:
        """Return the raw cells of column `j`."""
        return self._block.column(j)[self._rows.start : self._rows.stop]

    def arrow(self, j: int) -> Any:
        """Return column `j` as an Arrow array of the input's type, or None if it has no type."""
        array = self._block.arrow(j)
        return None if array is None else array[self._rows.start : self._rows.stop]

    def records(self, undecoded: Collection[str] = ()) -> list[dict[str, Any]]:
        """Return each row as a dict, with the values that a frame would hold, and None for a blank.

        A wanted column appears under its title and under the spec's spelling of that title. It is
        decoded, unless it is named in `undecoded`. Other columns are left out if they share a
        title, so that none is taken for another.
        """
        placement = self.placement
        title_counts = Counter(self.header)
        table = {
            title: placement.typed_values(j, self.column(j))
            for j, title in enumerate(self.header)
            if title_counts[title] == 1
        }
        for column, j, values in zip(
            placement.columns, placement.positions, self.values, strict=True
        ):
            title = column.name if j is None else self.header[j]
            if j is None or column.name not in undecoded:
                plain = without_numeral_codes(values) if column.is_mixed else values
                table[title] = _restore_types(plain_values(plain), column.kind)
            table[column.name] = table[title]
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]

    def _cut(self, rows: slice) -> Chunk:
        return replace(self, values=[array[rows] for array in self.values], _rows=self._rows[rows])


def plain_values(cells: np.ndarray) -> list[Any]:
    """Return the cells as a list of Python values, with None for each blank."""
    if cells.dtype.kind == "M":
        cells = cells.astype("datetime64[us]")
    elif cells.dtype.kind == "f":
        cells = as_float64(cells)
    return [None if is_blank(cell) else cell for cell in cells.tolist()]


def _restore_types(values: list[Any], kind: Kind) -> list[Any]:
    """Turn decoded floats back into bools or datetimes, if the column is of that `kind`."""
    if kind is Kind.BOOL:
        return [None if x is None else bool(x) for x in values]
    if kind is Kind.DATE:
        return [None if x is None else EPOCH + timedelta(seconds=x) for x in values]
    return values


def _infer_value(text: str, decimal: str) -> object:
    """Return the bool, number or None that `text` spells, or else the text. 007 stays text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    digits = text.lstrip("+-")
    if digits[:1] == "0" and digits[1:2].isdigit():
        return text
    with suppress(ValueError):
        if digits.lower() in ("inf", "infinity"):
            return float(text)
        return int(text) if digits.isdigit() else parse_number(text, decimal)
    return None if is_missing_marker(text) else text
