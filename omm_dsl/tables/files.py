"""Reads delimited text, such as CSV, and Excel workbooks into blocks.

Both kinds of file may have titles or notes above the header, which `headers.find_header` finds.
"""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import os
import warnings
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, tee
from typing import Any, BinaryIO

from omm_dsl.errors import DataError
from omm_dsl.tables.cells import Formula, as_text, is_blank
from omm_dsl.tables.chunks import Block, Origin, grid_block, import_extra, rows_at_once
from omm_dsl.tables.headers import HEADER_SEARCH_ROWS, find_header, folded_name, usual_width

DELIMITERS = ",;\t|"
# Rows are parsed this many at a time, so that too few lists exist to trigger garbage collection.
BATCH_ROWS = 256
LONGEST_CELL = 1 << 24
_EMPTY = "the file is empty.\nIt needs a header, then a row a round."


def read_delimited(
    file: BinaryIO, name: str, wanted: Collection[str], encoding: str, size: int
) -> Iterator[Block]:
    """Yield a text file's rows in blocks of at most `size`. The last block may be empty."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    text = _open_text(file, name, encoding)
    reader = _DelimitedReader(name)
    try:
        origin = reader.start(text, wanted)
        size = rows_at_once(origin, size)
        while True:
            lines, cells = reader.read(size)
            yield grid_block(origin, lines, cells, _progress(file))
            if len(lines) < size:
                return
    except UnicodeError as error:
        raise DataError(
            f"{name}, line {reader.line_of(error)}: the text is not valid {encoding}.\n"
            "Save it as UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(
            f"{name}: this is not a whole gzip file ({error}).\n"
            "Copy it again, or drop the .gz from its name if it is plain text."
        ) from None
    except csv.Error as error:
        raise DataError(
            f"{name}, line {reader.line + 1} or soon after: {error}.\n"
            "Look for a quote that is never closed."
        ) from None
    finally:
        with suppress(ValueError):
            text.detach()  # The file is the caller's to close; it may be standard input.


def _open_text(file: BinaryIO, name: str, encoding: str) -> io.TextIOWrapper:
    """Return the file as text, unzipped if its name ends in .gz. A UTF-8 BOM is skipped."""
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if name.lower().endswith(".gz") else file
    try:
        "".encode(encoding)  # Refuses codecs that are not for text, such as hex.
        codec = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise DataError(
            f"{name}: there is no encoding called {encoding!r}.\n"
            "Give --encoding a name such as utf-8, cp1252 or utf-16."
        ) from None
    return io.TextIOWrapper(stream, "utf-8-sig" if codec == "utf-8" else codec, newline="")


def _progress(file: BinaryIO) -> float | None:
    """Return the share of the file that has been read, or None if it has no size, as in a pipe."""
    try:
        return min(1.0, file.tell() / os.fstat(file.fileno()).st_size)
    except (OSError, ZeroDivisionError):
        return None


def _csv_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


class _DelimitedReader:
    """Parses lines into rows of the header's width, and keeps the line number of each row."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.line = 0  # The last line of the last row that was taken.
        self._first_lines: list[str] = []
        self._rows: Any = None

    def start(self, text: Iterable[str], wanted: Collection[str]) -> Origin:
        """Choose the delimiter, and read up to the end of the header."""
        self._first_lines.extend(islice(text, HEADER_SEARCH_ROWS))
        if self._first_lines and "\0" in self._first_lines[0]:
            raise DataError(
                f"{self.name}, line 1: this is not plain text, as it holds zero bytes.\n"
                "Save it as CSV in UTF-8, or name its encoding with --encoding, such as utf-16-le."
            )
        rows_above_header = self._choose_delimiter(wanted)

        # The second copy of the lines is for `_read_carefully`.
        lines, self._raw_lines = tee(chain(self._first_lines, text))
        self._rows = _csv_reader(lines, self._delimiter)
        self._take_rows(rows_above_header)
        header_line = self.line + 1
        (header,), source = self._take_rows(1)
        self._check_quotes(source, header_line)
        self._header = [title.strip() for title in header]
        return Origin(self._header, self.name, "line", header_line, self._delimiter)

    def _choose_delimiter(self, wanted: Collection[str]) -> int:
        """Set the delimiter to the one that gives the best header. Return that header's index."""
        rows_by_delimiter = {
            delimiter: list(_csv_reader(self._first_lines, delimiter)) for delimiter in DELIMITERS
        }
        scores = {}
        indices = {}
        for delimiter, rows in rows_by_delimiter.items():
            header_match = find_header(rows, wanted)
            if header_match is None:
                raise DataError(f"{self.name}, line 1: {_EMPTY}")
            scores[delimiter], indices[delimiter] = header_match
        best = max(scores, key=scores.__getitem__)
        if not scores[best].wanted_names:
            self._refuse_spaces(wanted)
        rows = rows_by_delimiter[best]
        index = indices[best]
        # A spreadsheet that saves a single column leaves 0,5 unquoted. That comma is no delimiter.
        has_commas = any(len(row) > 1 for row in rows_by_delimiter[","][index:])
        self._delimiter: str = ";" if len(rows[index]) == 1 and has_commas else best
        self._usual_width = usual_width(rows[index + 1 :])
        return index

    def _refuse_spaces(self, wanted: Collection[str]) -> None:
        """Raise an error if the columns seem to be separated by spaces.

        In such a file, a cell that is blank or holds a space would shift the rest of its row.
        """
        rows = [line.replace('"', "").split() for line in self._first_lines]
        header_match = find_header(rows, wanted)
        if header_match is None:
            return
        score, index = header_match
        # A header may have a # before its names, or no name above the rows' labels.
        fits_the_rows = abs(usual_width(rows[index + 1 :]) - len(rows[index])) <= 1
        has_delimiter = any(delimiter in self._first_lines[index] for delimiter in ",;|")
        if score.wanted_names and score.width > 1 and fits_the_rows and not has_delimiter:
            raise DataError(
                f"{self.name}, line {index + 1}: the columns are separated by spaces, which "
                "cannot show a blank cell.\nSeparate them by commas, semicolons, tabs or bars."
            )

    def read(self, size: int) -> tuple[list[int], list[str]]:
        """Return the line numbers and the flat cells of the next `size` rows that are not blank."""
        lines: list[int] = []
        cells: list[str] = []
        width = len(self._header)
        while len(lines) < size:
            first = self.line + 1
            rows, source = self._take_rows(min(BATCH_ROWS, size - len(lines)))
            if not rows:
                break
            # The fast path: each row is one line, of the right width, with its first cell filled.
            if len(rows) == len(source) and set(map(len, rows)) == {width}:
                flat = list(chain.from_iterable(rows))
                if all(map(str.strip, flat[::width])):
                    lines += range(first, self.line + 1)
                    cells += flat
                    continue
            for line, row in self._read_carefully(source, first):
                lines.append(line)
                cells += row
        return lines, cells

    def line_of(self, error: UnicodeError) -> int:
        """Return the number of the line with the byte that could not be decoded."""
        lines_in_spec = max(len(self._first_lines), self._rows.line_num if self._rows else 0)
        if isinstance(error, UnicodeDecodeError):
            lines_in_spec += error.object[: error.start].count(b"\n")
        return lines_in_spec + 1

    def _take_rows(self, count: int) -> tuple[list[list[str]], list[str]]:
        """Return the next `count` rows, and the lines of text that they were parsed from."""
        rows = list(islice(self._rows, count))
        source = list(islice(self._raw_lines, self._rows.line_num - self.line))
        self.line = self._rows.line_num
        return rows, source

    def _read_carefully(self, source: list[str], first: int) -> Iterator[tuple[int, list[str]]]:
        """Parse the lines again, checking each row. Yield the rows that are not blank, by line.

        `first` is the number of the first line in `source`.
        """
        rows = _csv_reader(source, self._delimiter)
        start = 0
        for row in rows:
            self._check_quotes(source[start : rows.line_num], first + start)
            # A lone "" is how a file of one column spells a blank cell, not a blank row.
            if any(map(str.strip, row)) or (len(self._header) == 1 and source[start][0] == '"'):
                yield first + start, self._fit_to_header(row, first + start)
            start = rows.line_num

    def _check_quotes(self, source: list[str], line: int) -> None:
        """Parse a row of several lines strictly, since a stray quote swallows the rows after it."""
        if len(source) > 1:
            try:
                list(_csv_reader(source, self._delimiter, strict=True))
            except csv.Error:
                raise DataError(
                    f"{self.name}, line {line}: a quote opens here and is not closed properly.\n"
                    'Close it. A quote inside a quoted cell is written twice: "".'
                ) from None

    def _fit_to_header(self, row: list[str], line: int) -> list[str]:
        """Return the row at the header's width, or raise an error.

        A short row may lack only columns with no title. A long row may have only blanks to spare,
        and only if most rows are that long, as when each line ends with a delimiter.
        """
        header = self._header
        width = len(self._header)
        if len(row) == width:
            return row
        if len(row) < width:
            if not any(header[len(row) :]):
                return row + [""] * (width - len(row))
            detail = f"it ends before column {header[len(row)]!r}.\nFill in or remove the row."
        else:
            if len(row) == self._usual_width and not any(map(str.strip, row[width:])):
                return row[:width]
            detail = (
                f"it runs on past column {header[-1]!r}.\n"
                f"Put quotes around any cell that holds a {self._delimiter!r}."
            )
        noun = "cells" if len(row) > 1 else "cell"
        raise DataError(
            f"{self.name}, line {line}: the row has {len(row)} {noun} "
            f"and the header has {width}: {detail}"
        )


def read_workbook(file: BinaryIO, name: str, wanted: Collection[str], size: int) -> Iterator[Block]:
    """Yield blocks of at most `size` rows, from the visible sheet with the most wanted columns."""
    openpyxl = import_extra("openpyxl", "xlsx", name)

    def load(data_only: bool) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles, which are not read.
            return openpyxl.load_workbook(file, read_only=True, data_only=data_only)

    try:
        sheet, origin, stated_rows = _find_table(load(data_only=True), name, wanted)
        rows = _sheet_rows(sheet, lambda: load(data_only=False)[sheet.title], origin, wanted)
        yield from _sheet_blocks(rows, origin, stated_rows, rows_at_once(origin, size))
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise DataError(
            f"{name}: this is not a readable xlsx file ({error}).\nSave it again as xlsx or CSV."
        ) from error


def _find_table(book: Any, name: str, wanted: Collection[str]) -> tuple[Any, Origin, int | None]:
    """Return the sheet to read, its `Origin`, and the number of rows that the file states."""
    tables = []
    for sheet in book.worksheets:
        stated_rows = sheet.max_row
        sheet.reset_dimensions()  # Some programs understate them, which would drop rows.
        rows = [
            ["" if is_blank(cell) else as_text(cell).strip() for cell in row]
            for row in sheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True)
        ]
        if sheet.sheet_state == "visible" and (header_match := find_header(rows, wanted)):
            score, index = header_match
            width = max(map(len, rows[index:]))
            header = rows[index] + [""] * (width - len(rows[index]))
            label = name if len(book.worksheets) == 1 else f"{name}, sheet {sheet.title!r}"
            origin = Origin(header, label, "row", index + 1)
            tables.append((score.wanted_names, sheet, origin, stated_rows))
    if not tables:
        raise DataError(f"{name}, row 1: {_EMPTY}")
    _, sheet, origin, stated_rows = max(tables, key=lambda table: table[0])
    return sheet, origin, stated_rows


def _sheet_rows(
    sheet: Any, load_formulas: Callable[[], Any], origin: Origin, wanted: Collection[str]
) -> Iterator[tuple[int, list[Any]]]:
    """Yield the number and the cells of each row below the header that is not blank.

    `sheet` has the computed values. `load_formulas()` gives the same sheet with its formulas.
    """
    first = (origin.header_line or 0) + 1
    names = set(map(folded_name, wanted))
    is_wanted = [folded_name(title) in names for title in origin.header]

    def numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
        sheet.reset_dimensions()
        return enumerate(sheet.iter_rows(min_row=first, max_col=len(origin.header)), first)

    # A formula with no computed value looks blank. Telling the two apart takes a second pass over
    # the file, which starts only when such a cell is met.
    formula_rows = None
    for line, cells in numbered(sheet):
        row = [cell.value for cell in cells]
        is_filled = not all(map(is_blank, row))
        if valueless := [j for j, cell in enumerate(cells) if _may_lack_its_value(cell)]:
            formula_rows = formula_rows or numbered(load_formulas())
            formula_cells = next(cells for number, cells in formula_rows if number == line)
            for j in valueless:
                if formula_cells[j].data_type == "f":
                    formula = formula_cells[j].value  # An array formula is an object with `text`.
                    row[j] = Formula(str(getattr(formula, "text", formula)))
                    is_filled |= is_wanted[j]
        if is_filled:
            yield line, row


def _may_lack_its_value(cell: Any) -> bool:
    """Whether an empty cell could be a formula whose value was never computed.

    It is not if the file omits the cell, which then has no `row`. Nor is it if a formula gave "",
    since the cell then has the type "str".
    """
    return cell.value is None and hasattr(cell, "row") and cell.data_type != "str"


def _sheet_blocks(
    rows: Iterator[tuple[int, list[Any]]], origin: Origin, stated_rows: int | None, size: int
) -> Iterator[Block]:
    lines: list[int] = []
    cells: list[Any] = []
    for line, row in rows:
        lines.append(line)
        cells += row
        if len(lines) == size:
            progress = min(1.0, line / stated_rows) if stated_rows else None
            yield grid_block(origin, lines, cells, progress)
            lines = []
            cells = []
    yield grid_block(origin, lines, cells, 1.0)
