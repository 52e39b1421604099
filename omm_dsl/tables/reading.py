"""Reads any table, a chunk at a time, and decodes the columns that a spec asks for.

The first rows are held back as a sample, from which the spelling of numbers and dates is inferred.
Then every block is decoded, and checked for faults that no single cell shows.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from omm_dsl.errors import DataError, nearest
from omm_dsl.tables.cells import (
    DEFAULT_OPTIONS,
    BadCell,
    CellDecoder,
    ReadOptions,
    as_text,
    decode_array,
    decode_categories,
    show_value,
)
from omm_dsl.tables.chunks import Block, Chunk, Origin, Placement, pack_block, rows_at_once
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.files import read_delimited, read_workbook
from omm_dsl.tables.frames import read_memory, read_parquet
from omm_dsl.tables.headers import ExplainMissing, locate
from omm_dsl.tables.spellings import evident_decimal_marks, sole_mark

__all__ = ["Chunk", "ReadOptions", "read_table"]

# This many first rows, whatever the size of a chunk, decide decimal marks and day-month order.
SAMPLE_ROWS = 4096
# Text is read twice as fast in blocks small enough for their cells to stay in the CPU's cache.
TEXT_ROWS = SAMPLE_ROWS
HOUR = 3600
# No place changes its clocks twice within this many seconds.
LEAST_TIME_BETWEEN_CLOCK_CHANGES = 20 * 24 * HOUR


def read_table(
    source: object,
    columns: Sequence[Column],
    *,
    may_lack: Collection[str] = (),
    explain_missing: ExplainMissing | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    chunk_rows: int = 65536,
    is_whole: bool = True,
    warn: Callable[[str], None] = warnings.warn,
) -> Iterator[Chunk]:
    """Yield the rows of `source` in order, in chunks of 1 to `chunk_rows` rows.

    source: a path, "-" for standard input, a pandas or polars frame, a dict of columns or a list
        of rows.
    columns: the wanted columns, which are decoded and checked.
    may_lack: the names of wanted columns that count as all blank if the table lacks them.
    explain_missing: may supply the message for any other column that is missing.
    is_whole: whether chunks must also have the raw cells of the columns that are not wanted.
    warn: takes the text of each warning.
    """
    names = [column.name for column in columns]
    size = max(chunk_rows, SAMPLE_ROWS)
    with closing(_blocks(source, names, options.encoding, size, is_whole)) as blocks:
        first = next(blocks)
        origin = first.origin
        positions = locate(origin, names, may_lack, explain_missing) if origin.header else []
        nonempty = (block for block in chain([first], blocks) if len(block.lines))
        sample = _Sample(nonempty, origin, positions)
        if not sample.rows:
            cause = "there is a header but no rows" if origin.header else "there are no rows"
            place = origin.where(origin.header_line)
            raise DataError(f"{place}: {cause}.\nAdd a row for each round.")
        na = {word.strip() for word in options.na}
        placement = Placement(origin, columns, positions, sample.decimal, na, first)
        decoder = _TableDecoder(placement, sample, options, warn)
        rows_per_chunk = rows_at_once(origin, chunk_rows) if is_whole else chunk_rows
        for block in chain(sample.blocks(), nonempty):
            chunk = decoder.decode(block)
            for start in range(0, len(chunk), rows_per_chunk):
                yield chunk.tail_from(start).head(rows_per_chunk)


def _blocks(
    source: object, wanted: Collection[str], encoding: str, size: int, is_whole: bool
) -> Generator[Block, None, None]:
    """Yield the blocks of a source, by the reader for its type or suffix. There is at least one."""
    if not isinstance(source, str | os.PathLike):
        yield from read_memory(source, size)
        return
    name = os.fsdecode(source)
    suffix = os.path.splitext(name)[1].lower()
    if suffix in (".xls", ".ods", ".numbers", ".zip"):
        raise DataError(f"{name}: {suffix} files cannot be read.\nSave it as CSV or xlsx.")
    try:
        if name == "-":
            stdin = sys.stdin.buffer
            yield from read_delimited(stdin, "standard input", wanted, encoding, TEXT_ROWS)
            return
        with open(name, "rb") as file:
            if suffix in (".parquet", ".pq"):
                yield from read_parquet(file, name, None if is_whole else wanted, size)
            elif suffix in (".xlsx", ".xlsm"):
                yield from read_workbook(file, name, wanted, size)
            else:
                yield from read_delimited(file, name, wanted, encoding, TEXT_ROWS)
    except OSError as error:
        raise DataError(f"{name}: {_describe_unreadable(name, error)}") from None


def _describe_unreadable(name: str, error: OSError) -> str:
    if os.path.isdir(name):
        return "this is a folder, not a file.\nName the data file inside it."
    if not isinstance(error, FileNotFoundError):
        return f"the file cannot be read ({error.strerror or error}).\nCheck its permissions."
    folder, base = os.path.split(name)
    try:
        guess = nearest(base, os.listdir(folder or "."))
    except OSError:
        guess = None
    fix = f"Did you mean {os.path.join(folder, guess)}?" if guess else "Check the path."
    return f"there is no such file.\n{fix}"


class _Sample:
    """A table's first rows, from which the spelling of its numbers and dates is inferred.

    rows: the number of rows in the blocks that were taken.
    texts: by position, the first `SAMPLE_ROWS` cells of each wanted column that may hold text.
    decimal: the table's decimal mark, for the columns whose own cells show none.
    """

    def __init__(
        self, blocks: Iterator[Block], origin: Origin, positions: Sequence[int | None]
    ) -> None:
        self.rows = 0
        self.texts: dict[int | None, list[Any]] = {j: [] for j in positions}
        self._kept: list[Callable[[], Block]] = []
        may_use_decimal_comma = origin.delimiter not in (None, ",") and len(origin.header) > 1
        marks: set[str] = set()
        for block in blocks:
            rows_needed = SAMPLE_ROWS - self.rows
            self.rows += len(block.lines)
            for j, texts in self.texts.items():
                if j is not None and _may_hold_text(cells := block.column(j)):
                    texts += cells[:rows_needed].tolist()
            if may_use_decimal_comma:
                for j in range(len(origin.header)):
                    marks |= evident_decimal_marks(block.column(j)[:rows_needed])
            # Only a wide file needs several blocks, and an object for each cell takes much memory.
            if self._kept and not origin.is_typed:
                self._kept.append(pack_block(block))
            else:
                self._kept.append(partial(replace, block))  # Returns a shallow copy.
            if self.rows >= SAMPLE_ROWS:
                break
        usual_mark = "," if may_use_decimal_comma and origin.delimiter == ";" else "."
        self.decimal = sole_mark(marks, usual_mark)

    def blocks(self) -> Iterator[Block]:
        """Yield the blocks that were taken for the sample, and let go of each."""
        while self._kept:
            restore = self._kept.pop(0)
            yield restore()


def _may_hold_text(cells: np.ndarray) -> bool:
    """Whether an array's type is that of objects or of strings."""
    return cells.dtype.kind in "OUT"


class _TableDecoder:
    """Turns each block of one table into a chunk, by decoding and checking its wanted columns."""

    def __init__(
        self,
        placement: Placement,
        sample: _Sample,
        options: ReadOptions,
        warn: Callable[[str], None],
    ) -> None:
        self._placement = placement
        is_all_text = placement.origin.delimiter is not None
        self._decoders = [
            CellDecoder(column, options, sample.texts[j], placement.decimal, is_all_text)
            for column, j in zip(placement.columns, placement.positions, strict=True)
        ]
        # The checks, by the index of their column among the wanted ones.
        self._checks: dict[int, _ColumnCheck] = {}
        for index, (decoder, j) in enumerate(zip(self._decoders, placement.positions, strict=True)):
            if j is not None and decoder.column.kind is Kind.NUMBER:
                self._checks[index] = _PercentageCheck(decoder, j, warn)
            elif j is not None and decoder.column.kind is Kind.DATE:
                self._checks[index] = _DateCheck(decoder, j, warn)

    def decode(self, block: Block) -> Chunk:
        """Return the chunk of a whole block, or raise a `DataError` for its first bad row."""
        count = len(block.lines)
        values: list[np.ndarray] = []
        faults: list[BadCell] = []
        for decoder, j in zip(self._decoders, self._placement.positions, strict=True):
            if j is None:
                values.append(np.full(count, None if decoder.column.kind is Kind.TEXT else np.nan))
                continue
            is_categorical = decoder.column.is_mixed and block.is_categorical(j)
            decode = decode_categories if is_categorical else decode_array
            try:
                values.append(decode(decoder, block.column(j)))
            except BadCell as fault:
                faults.append(fault)
        chunk = Chunk(values, self._placement, block, range(count))
        if faults:
            earliest = min(faults, key=lambda fault: fault.row)
            raise DataError(f"{chunk.where(earliest.row)}: {earliest.error}")
        for index, column_check in self._checks.items():
            column_check.check(chunk, values[index])
        return chunk


class _ColumnCheck:
    """Finds faults that no single cell shows, in the column at position `j`, a chunk at a time."""

    def __init__(self, decoder: CellDecoder, j: int, warn: Callable[[str], None]) -> None:
        self._decoder = decoder
        self._j = j
        self._warn = warn
        self._name = decoder.column.name

    def check(self, chunk: Chunk, values: np.ndarray) -> None:
        """Check the next chunk. `values` are the column's decoded cells in it."""
        raise NotImplementedError


class _PercentageCheck(_ColumnCheck):
    """Refuses a column that has both percentages and bare numbers above 1 in size.

    Beside 30%, a 45 may stand for 45%.
    """

    # The start of the message about the first such bare number, once there is one.
    _first_bare_number: str | None = None
    _may_be_text: bool | None = None

    def check(self, chunk: Chunk, values: np.ndarray) -> None:
        if self._may_be_text is None:
            self._may_be_text = _may_hold_text(chunk.column(self._j))
        if not self._may_be_text:
            return
        if not self._first_bare_number:
            self._first_bare_number = self._describe_bare_number(chunk, values)
        if self._first_bare_number and self._decoder.has_percentages:
            raise DataError(
                f"{self._first_bare_number} beside percentages, so it may lack its % sign.\n"
                "Write all of its numbers as percentages, or none."
            )

    def _describe_bare_number(self, chunk: Chunk, values: np.ndarray) -> str | None:
        large_rows = np.flatnonzero(np.abs(values) > 1).tolist()
        if not large_rows:
            return None
        cells = chunk.column(self._j)
        for row in large_rows:
            if "%" not in str(cells[row]):
                return f"{chunk.where(row)}: column {self._name!r} has {as_text(cells[row])}"
        return None


class _DateCheck(_ColumnCheck):
    """Warns, once each, of times in several zones and of time that runs backwards.

    A *clock* is a time as it is written, in seconds. Its *offset* is how far it is ahead of UTC,
    and its *instant* is `clock - offset`.
    """

    _last_clock = -np.inf
    _last_offset = 0.0
    _last_offset_change = -np.inf  # The instant before the offset last changed.
    _mixes_zones = False
    _has_run_backwards = False

    def check(self, chunk: Chunk, values: np.ndarray) -> None:
        rows = np.flatnonzero(~np.isnan(values))
        if not len(rows):
            return
        # Both arrays start with the last time of the chunks before.
        offsets = self._offsets(chunk, rows)
        offset_before = offsets[0] if self._last_clock == -np.inf else self._last_offset
        clocks = np.append(self._last_clock, values[rows])
        offsets = np.append(offset_before, offsets)
        self._last_clock = clocks[-1]
        self._last_offset = offsets[-1]
        instants = clocks - offsets
        if not self._mixes_zones and not self._is_one_zone(instants, offsets):
            self._mixes_zones = True
            self._warn(
                f"{chunk.placement.origin.where(None)}: column {self._name!r} mixes time zones. "
                "Each time counts as the clock shows it; convert them to one zone if that is not "
                "meant."
            )
        if self._has_run_backwards:
            return
        # Within one zone, the end of summer time sets the clock back but not the instant.
        times = clocks if self._mixes_zones else instants
        steps_back = np.flatnonzero(times[1:] < times[:-1])
        if len(steps_back):
            self._has_run_backwards = True
            step = steps_back[0]
            high = show_value(clocks[step], Kind.DATE)
            low = show_value(clocks[step + 1], Kind.DATE)
            self._warn(
                f"{chunk.where(rows[step])}: column {self._name!r} runs backwards, from {high} "
                f"to {low}. Rows are played in the order given; sort them if that is not meant."
            )

    def _offsets(self, chunk: Chunk, rows: np.ndarray) -> np.ndarray:
        """Return each row's offset. Cells are parsed again only if their offsets can matter."""
        seen = self._decoder.utc_offsets
        if len(seen) < 2 or None in seen or self._mixes_zones:
            any_offset = next(iter(seen), None)
            return np.full(len(rows), any_offset.total_seconds() if any_offset else 0.0)
        seconds = []
        for cell in chunk.column(self._j)[rows]:
            moment = self._decoder.read_date(cell)
            offset = moment.utcoffset() if isinstance(moment, datetime) else None
            seconds.append(offset.total_seconds() if offset else 0.0)
        return np.array(seconds)

    def _is_one_zone(self, instants: np.ndarray, offsets: np.ndarray) -> bool:
        """Whether every change of offset could be the start or the end of summer time."""
        if len(self._decoder.zones) == 1 and None not in self._decoder.zones:
            return True
        if len(self._decoder.utc_offsets) > 1 and None in self._decoder.utc_offsets:
            return False
        for k in np.flatnonzero(np.diff(offsets)):
            since_last_change = abs(instants[k + 1] - self._last_offset_change)
            is_too_soon = since_last_change < LEAST_TIME_BETWEEN_CLOCK_CHANGES
            if is_too_soon or instants[k] == instants[k + 1] or np.ptp(offsets) > HOUR:
                return False
            self._last_offset_change = instants[k]
        return True
