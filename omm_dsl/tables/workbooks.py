"""Reading an Excel workbook."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any, BinaryIO

from omm_dsl.errors import DataError
from omm_dsl.tables.blocks import Block, Origin, grid_block, import_extra, rows_at_once
from omm_dsl.tables.cells import Formula, as_text, is_blank
from omm_dsl.tables.headers import HEADER_SEARCH_ROWS, find_header, fold


def read_workbook(file: BinaryIO, name: str, wanted: Collection[str], size: int) -> Iterator[Block]:
    """Blocks of at most `size` rows, from the first visible sheet with the most wanted columns."""
    openpyxl = import_extra("openpyxl", "xlsx", name)

    def load(data_only: bool) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles, which are not read.
            return openpyxl.load_workbook(file, read_only=True, data_only=data_only)

    try:
        sheet, origin, claimed = _find_table(load(data_only=True), name, wanted)
        rows = _rows(sheet, lambda: load(data_only=False)[sheet.title], origin, wanted)
        yield from _blocks(rows, origin, claimed, rows_at_once(origin, size))
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise DataError(
            f"{name}: this is not a readable xlsx file ({error}).\nSave it again as xlsx or CSV."
        ) from error


def _find_table(book: Any, name: str, wanted: Collection[str]) -> tuple[Any, Origin, int | None]:
    """The sheet to read, its header, and the number of rows that it claims to have."""
    tables = []
    for sheet in book.worksheets:
        claimed = sheet.max_row
        sheet.reset_dimensions()  # Some programs understate them, which would drop rows.
        rows = [
            ["" if is_blank(cell) else as_text(cell).strip() for cell in row]
            for row in sheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True)
        ]
        if sheet.sheet_state == "visible" and (found := find_header(rows, wanted)):
            score, index = found
            header = rows[index] + [""] * (max(map(len, rows[index:])) - len(rows[index]))
            label = name if len(book.worksheets) == 1 else f"{name}, sheet {sheet.title!r}"
            tables.append((score[0], sheet, Origin(header, label, "row", index + 1), claimed))
    if not tables:
        raise DataError(
            f"{name}, row 1: the file is empty.\nIt needs a header, then a row a round."
        )
    return max(tables, key=lambda table: table[0])[1:]


def _rows(
    sheet: Any, as_written: Callable[[], Any], origin: Origin, wanted: Collection[str]
) -> Iterator[tuple[int, list[Any]]]:
    """The rows that are not blank, with their numbers."""
    first, names = (origin.header_line or 0) + 1, set(map(fold, wanted))
    is_wanted = [fold(title) in names for title in origin.header]

    def numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
        sheet.reset_dimensions()
        return enumerate(sheet.iter_rows(min_row=first, max_col=len(origin.header)), first)

    # Formulas take a second reading, which starts only once a cell may hold one.
    second = None
    for line, cells in numbered(sheet):
        row = [cell.value for cell in cells]
        is_filled = not all(map(is_blank, row))
        if suspects := [j for j, cell in enumerate(cells) if _may_lack_its_value(cell)]:
            second = second or numbered(as_written())
            written = next(cells for number, cells in second if number == line)
            for j in suspects:
                if written[j].data_type == "f":
                    row[j] = Formula(str(getattr(written[j].value, "text", written[j].value)))
                    is_filled |= is_wanted[j]
        if is_filled:
            yield line, row


def _may_lack_its_value(cell: Any) -> bool:
    """A cell that the file leaves out has no row, and one that gave "" has the type of text."""
    return cell.value is None and hasattr(cell, "row") and cell.data_type != "str"


def _blocks(
    rows: Iterator[tuple[int, list[Any]]], origin: Origin, claimed: int | None, size: int
) -> Iterator[Block]:
    lines: list[int] = []
    cells: list[Any] = []
    for line, row in rows:
        lines.append(line)
        cells += row
        if len(lines) == size:
            yield grid_block(origin, lines, cells, min(1.0, line / claimed) if claimed else None)
            lines, cells = [], []
    yield grid_block(origin, lines, cells, 1.0)
