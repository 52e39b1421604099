"""Writes results: the input's rows with columns added, as text, Parquet, xlsx or a frame.

`TableWriter` manages the file, and a `Sink` writes one format. Text that a spreadsheet would run as
a formula is escaped, to prevent CSV injection.
"""

from __future__ import annotations

import csv
import errno
import gzip
import io
import itertools
import math
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, BinaryIO, Protocol

import numpy as np

from omm_dsl.base.files import atomic_write
from omm_dsl.errors import DataError
from omm_dsl.tables.cells import as_text, is_blank
from omm_dsl.tables.chunks import Chunk, import_extra, plain_values
from omm_dsl.tables.columns import Kind
from omm_dsl.tables.headers import folded_name
from omm_dsl.tables.spellings import is_number


class TableWriter:
    """A context manager that writes each input row, followed by the `added` columns.

    path: the file, whose suffix decides the format, or "-" for standard output. A file appears only
        if the `with` block ends without an exception.
    added: the names of the new columns.
    escape: whether to escape text that a spreadsheet would run as a formula.
    source: the input, so that the writer can refuse to overwrite it.

    An `OSError` becomes a `DataError`, except for `BrokenPipeError`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        added: Sequence[str],
        *,
        escape: bool = True,
        source: object = None,
    ) -> None:
        self._name = os.fspath(path)
        self._added = list(added)
        self._escape = escape
        self._header: list[str] | None = None
        if self._name != "-":
            _check_path(self._name, source)

    def __enter__(self) -> TableWriter:
        with self._explaining_os_errors(), ExitStack() as stack:
            if self._name == "-":
                sys.stdout.flush()
                self._file: BinaryIO = sys.stdout.buffer
            else:
                self._file = stack.enter_context(atomic_write(self._name))
            self._sink = self._open_sink()
            stack.push(self._finish)
            self._stack = stack.pop_all()
        return self

    def write(self, chunk: Chunk, added_values: Sequence[np.ndarray]) -> None:
        """Write the chunk's rows, with one array of values for each added column."""
        if self._header is None:
            self._check_clashes(chunk)
            self._header = [*chunk.header, *self._added]
        with self._explaining_os_errors():
            self._sink.write(self._header, chunk, [np.asarray(array) for array in added_values])

    def __exit__(self, *exception: Any) -> None:
        # If the block raised an exception, an error in cleaning up must not hide it.
        has_failed = exception[0] is not None
        with suppress(OSError) if has_failed else self._explaining_os_errors():
            self._stack.__exit__(*exception)

    def _finish(self, failure: type[BaseException] | None, *_: object) -> None:
        """Close the sink. If no row was written, write a header of the added columns first."""
        if failure is None and self._header is None:
            self._sink.write(self._added, None, [np.empty(0)] * len(self._added))
        self._sink.close(complete=failure is None)
        self._file.flush()

    def _open_sink(self) -> Sink:
        name = self._name.lower()
        if name.endswith((".parquet", ".pq")):
            return ParquetSink(self._file, self._name)
        if name.endswith(".xlsx"):
            return WorkbookSink(self._file, self._name)
        delimiter = "\t" if name.endswith((".tsv", ".tsv.gz")) else None
        return TextSink(self._file, delimiter, self._escape, zipped=name.endswith(".gz"))

    def _check_clashes(self, chunk: Chunk) -> None:
        origin = chunk.placement.origin
        titles = {folded_name(title): title for title in chunk.header}
        for name in self._added:
            if folded_name(name) in titles:
                raise DataError(
                    f"{origin.where(origin.header_line)}: column {titles[folded_name(name)]!r} "
                    f"clashes with the output column {name!r}.\n"
                    "Rename it in the data or in the spec."
                )

    @contextmanager
    def _explaining_os_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                detail = "the disk is full.\nFree some space, or write somewhere else."
            else:
                detail = f"{error.strerror or error}.\nWrite somewhere else."
            raise DataError(f"cannot write {self._name}: {detail}") from None


def _check_path(name: str, source: object) -> None:
    folder = os.path.dirname(name) or "."
    if os.path.isdir(name or "."):
        detail = "it is a folder.\nName a file inside it."
    elif not os.path.isdir(folder):
        detail = f"there is no folder {folder}.\nCreate it first."
    elif _is_input(name, source):
        detail = "it is the same file as the input.\nChoose another name for the output."
    else:
        return
    raise DataError(f"cannot write {name}: {detail}")


def _is_input(name: str, source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    try:
        read = os.fstat(sys.stdin.fileno()) if os.fspath(source) == "-" else os.stat(source)
        return stat.S_ISREG(read.st_mode) and os.path.samestat(read, os.stat(name))
    except (OSError, ValueError):
        return False


def frame_like(source: Any, columns: dict[str, np.ndarray]) -> Any:
    """Return the columns as a frame: of polars if `source` is one, and otherwise of pandas.

    If `source` is a pandas frame, the result has its index.
    """
    polars = sys.modules.get("polars")
    if polars and isinstance(source, polars.DataFrame | polars.LazyFrame):
        # From a list polars infers text; from an array of objects it may keep opaque objects.
        lists = {name: x.tolist() if x.dtype == object else x for name, x in columns.items()}
        return polars.DataFrame(lists, strict=False)

    import pandas as pd

    return pd.DataFrame(columns, index=source.index if isinstance(source, pd.DataFrame) else None)


# Excel's limits.
SHEET_ROWS = 1_048_576
SHEET_CELL_LENGTH = 32_767

# The start of a text that a spreadsheet may run as a formula.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
# The same, among texts that each follow a \0, so that one search covers a whole column.
_FORMULA_IN_JOINED = re.compile(r"\0(?:[\t\r]|\s*[=+\-@])")
# Characters that an xlsx file cannot hold.
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# These start like a formula, but need no escape.
_HARMLESS_TEXTS = {"-", "+", "-inf", "+inf", "-infinity", "+infinity"}


class Sink(Protocol):
    """A writer of rows in one file format."""

    def write(self, header: list[str], chunk: Chunk | None, added: Sequence[np.ndarray]) -> None:
        """Write the chunk's rows and the `added` columns. The first call also writes the header."""

    def close(self, complete: bool) -> None:
        """Finish the format if `complete`, and else only clean up. The file stays open."""


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run. Numbers stay as they are."""
    if not _FORMULA.match(text):
        return text
    stripped = text.strip()
    if is_number(stripped.removesuffix("%")) or stripped.lower() in _HARMLESS_TEXTS:
        return text
    return "'" + text


class TextSink:
    """Writes delimited text in UTF-8. With no `delimiter`, it uses the input's, or else a comma."""

    def __init__(self, file: BinaryIO, delimiter: str | None, escape: bool, zipped: bool) -> None:
        self._zip = None
        if zipped:
            # With no name and no time in it, the same rows always give the same bytes.
            self._zip = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
        self._file = self._zip or file
        self._delimiter = delimiter
        self._escape = escape
        self._started = False

    def write(self, header: list[str], chunk: Chunk | None, added: Sequence[np.ndarray]) -> None:
        if not self._started:
            self._started = True
            if chunk and not self._delimiter:
                self._delimiter = chunk.placement.origin.delimiter
            self._write_columns([[title] for title in self._escaped(header)])
        if chunk:
            decimal = chunk.placement.decimal or "."
            self._write_columns([self._texts(cells, decimal) for cells in (*chunk.cells(), *added)])

    def close(self, complete: bool) -> None:
        if self._zip:
            self._zip.close()

    def _texts(self, cells: np.ndarray, decimal: str) -> list[str]:
        """Return the text to write for each cell of a column."""
        if cells.dtype.kind in "biuf":
            # Each distinct number is formatted once. `tolist` would spoil a float32's decimal.
            distinct, inverse = np.unique(cells, return_inverse=True)
            values = distinct.tolist() if distinct.itemsize == 8 else distinct
            distinct_texts = np.array([_cell_text(value, decimal) for value in values], object)
            return distinct_texts[inverse].tolist()
        # `tolist` would turn times in nanoseconds into integers.
        texts = list(cells) if cells.dtype.kind in "Mm" else cells.tolist()
        if set(map(type, texts)) != {str}:
            texts = [_cell_text(cell, decimal) for cell in texts]
        return self._escaped(texts)

    def _escaped(self, texts: list[str]) -> list[str]:
        if self._escape and _FORMULA_IN_JOINED.search("\0" + "\0".join(texts)):
            return list(map(escape_formula, texts))
        return texts

    def _write_columns(self, columns: list[list[str]]) -> None:
        delimiter = self._delimiter or ","
        rows = zip(*columns, strict=True)
        everything = "".join(map("".join, columns))
        has_special_characters = any(mark in everything for mark in (delimiter, '"', "\r", "\n"))
        # Joining is faster than the csv module. But a lone blank cell needs quotes to be a row.
        if len(columns) > 1 and not has_special_characters:
            text = "\n".join(map(delimiter.join, rows)) + "\n"
        else:
            # With lines that end in \n, the csv module leaves a lone \r unquoted.
            quoting: Any = csv.QUOTE_ALL if "\r" in everything else csv.QUOTE_MINIMAL
            buffer = io.StringIO()
            writer = csv.writer(buffer, delimiter=delimiter, lineterminator="\n", quoting=quoting)
            writer.writerows(rows)
            text = buffer.getvalue()
        self._file.write(text.encode(errors="backslashreplace"))


def _cell_text(value: Any, decimal: str) -> str:
    if isinstance(value, str):
        return value
    if is_blank(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    text = as_text(value)
    return text.replace(".", decimal) if isinstance(value, float | np.floating) else text


def _typed_cells(chunk: Chunk) -> list[np.ndarray]:
    """Return the input's columns, with numbers in place of text that the spec read as numbers."""
    cells = chunk.cells()
    placement = chunk.placement
    for column, j, values in zip(placement.columns, placement.positions, chunk.values, strict=True):
        if j is not None and cells[j].dtype == object and column.kind is Kind.NUMBER:
            cells[j] = values
    return cells


def _unique_names(header: list[str]) -> list[str]:
    """Rename repeated titles, a second `n` to `n.1`. Parquet with a name twice is unreadable."""
    names: dict[str, None] = {}  # An ordered set.
    for title in header:
        name = title
        if title in names:
            numbered = (f"{title}.{k}" for k in itertools.count(1))
            name = next(new for new in numbered if new not in names and new not in header)
        names[name] = None
    return list(names)


class ParquetSink:
    """Writes Parquet. A typed column keeps its type. Nothing is escaped, as no program runs it."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._parquet = import_extra("pyarrow.parquet", "parquet", name)
        self._file = file
        self._name = name
        self._writer: Any = None

    def write(self, header: list[str], chunk: Chunk | None, added: Sequence[np.ndarray]) -> None:
        import pyarrow as pa

        columns: list[Any] = []  # Each is an Arrow array or a NumPy array.
        if chunk is not None:
            for j, cells in enumerate(_typed_cells(chunk)):
                arrow_column = chunk.arrow(j)
                columns.append(cells if arrow_column is None else arrow_column)
        columns += added
        if self._writer is None:
            schema = pa.schema(
                zip(_unique_names(header), map(self._type_for, columns), strict=True)
            )
            self._writer = self._parquet.ParquetWriter(self._file, schema)
        schema = self._writer.schema
        arrays = [self._array(cells, field) for cells, field in zip(columns, schema, strict=True)]
        self._writer.write_table(pa.Table.from_arrays(arrays, schema=schema))

    def close(self, complete: bool) -> None:
        if self._writer is not None:
            self._writer.close()

    @staticmethod
    def _type_for(cells: Any) -> Any:
        import pyarrow as pa

        if not isinstance(cells, np.ndarray):
            return cells.type
        # Later rows of an array of objects may be of any type, and only text holds them all.
        return pa.from_numpy_dtype(cells.dtype) if cells.dtype.kind in "biufM" else pa.string()

    def _array(self, cells: Any, field: Any) -> Any:
        import pyarrow as pa

        if not isinstance(cells, np.ndarray):
            return cells
        values: Any = cells
        if field.type == pa.string():
            # A missing value becomes a null, but an empty string stays one.
            values = [x if isinstance(x, str) else (_cell_text(x, ".") or None) for x in cells]
        try:
            return pa.array(values, field.type, from_pandas=True)
        except (pa.ArrowException, UnicodeError) as error:
            raise DataError(
                f"{self._name}: column {field.name!r} does not keep to one type ({error}).\n"
                "Write a .csv instead."
            ) from None


def _sheet_values(cells: np.ndarray) -> list[Any]:
    """Return a column as Python values. Times finer than a `datetime` can hold become text."""
    values = plain_values(cells)
    if cells.dtype.kind == "M":
        for row in np.flatnonzero((cells != cells.astype("M8[us]")) & ~np.isnat(cells)):
            values[row] = as_text(cells[row])
    return values


def _fits_a_sheet(moment: date | time) -> bool:
    """Whether a sheet can hold a time exactly. It counts milliseconds from 1900, with no zone."""
    is_too_fine = getattr(moment, "microsecond", 0) % 1000 or getattr(moment, "nanosecond", 0)
    has_zone = getattr(moment, "tzinfo", None)
    is_too_early = getattr(moment, "year", 1900) < 1900
    return not (is_too_fine or has_zone or is_too_early)


def _is_sheet_number(value: Any) -> bool:
    """Whether a sheet's number can hold a value: a finite float, or at most 15 exact digits."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return value == Decimal(f"{value:.15g}")
    return isinstance(value, int) and abs(value) < 1e15


class WorkbookSink:
    """Writes an xlsx file of one sheet. Text is marked as text, so it needs no escape."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._openpyxl = import_extra("openpyxl", "xlsx", name)
        self._file = file
        self._name = name
        self._book = self._openpyxl.Workbook(write_only=True)
        self._sheet = self._book.create_sheet("rounds")
        self._rows = 0

    def write(self, header: list[str], chunk: Chunk | None, added: Sequence[np.ndarray]) -> None:
        if not self._rows:
            self._append(header)
        if chunk:
            if self._rows + len(chunk) > SHEET_ROWS:
                raise self._cannot_hold(f"more than {SHEET_ROWS:,} rows")
            for row in zip(*map(_sheet_values, (*_typed_cells(chunk), *added)), strict=True):
                self._append(row)

    def close(self, complete: bool) -> None:
        if complete:
            self._book.save(self._file)
        else:
            with suppress(Exception):  # The exception that stopped the writing matters more.
                self._sheet.close()

    def _append(self, row: Sequence[Any]) -> None:
        self._rows += 1
        self._sheet.append([self._cell(value) for value in row])

    def _cell(self, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, date | time) and _fits_a_sheet(value):
            return value
        text = value.isoformat() if isinstance(value, datetime) else as_text(value)
        if len(text) > SHEET_CELL_LENGTH or _NOT_XML.search(text):
            raise self._cannot_hold(f"the text {text[:40]!r} in row {self._rows}")
        # A number too is passed as text, because openpyxl would round it to 16 digits.
        cell = self._openpyxl.cell.cell.WriteOnlyCell(self._sheet, text)
        cell.data_type = "n" if _is_sheet_number(value) else "s"
        return cell

    def _cannot_hold(self, what: str) -> DataError:
        return DataError(f"{self._name}: a sheet cannot hold {what}.\nWrite a .csv instead.")
