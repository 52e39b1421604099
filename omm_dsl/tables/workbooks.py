"""Reading an Excel workbook."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO

from omm_dsl.errors import DataError
from omm_dsl.tables.blocks import Block, Origin, grid_block, import_extra
from omm_dsl.tables.cells import as_text, is_blank
from omm_dsl.tables.headers import HEADER_SEARCH_ROWS, find_header


def read_workbook(file: BinaryIO, name: str, wanted: Collection[str], size: int) -> Iterator[Block]:
    """Blocks of `size` rows, from the first visible sheet that has the most wanted columns."""
    openpyxl = import_extra("openpyxl", "xlsx", name)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles, which are not read.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        yield from _blocks(*_find_table(book, name, wanted), size)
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


def _blocks(sheet: Any, origin: Origin, claimed: int | None, size: int) -> Iterator[Block]:
    lines: list[int] = []
    cells: list[Any] = []
    first = (origin.header_line or 0) + 1
    rows = sheet.iter_rows(min_row=first, max_col=len(origin.header), values_only=True)
    for line, row in enumerate(rows, first):
        if all(map(is_blank, row)):
            continue
        lines.append(line)
        cells += row
        if len(lines) == size:
            yield grid_block(origin, lines, cells, min(1.0, line / claimed) if claimed else None)
            lines, cells = [], []
    yield grid_block(origin, lines, cells, 1.0)
