"""Reading any table, a chunk at a time, into the columns that a spec asks for."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain

import numpy as np

from omm_dsl.errors import DataError, nearest
from omm_dsl.tables.arrays import BadCell, decode_array
from omm_dsl.tables.blocks import Block
from omm_dsl.tables.cells import DEFAULT_OPTIONS, CellDecoder, ReadOptions, show_value
from omm_dsl.tables.chunks import Chunk, Placement
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.delimited import read_delimited
from omm_dsl.tables.frames import read_memory, read_parquet
from omm_dsl.tables.headers import ExplainMissing, locate
from omm_dsl.tables.numerals import decimal_mark
from omm_dsl.tables.workbooks import read_workbook

__all__ = ["Chunk", "ReadOptions", "read_table"]

# These first rows, whatever the size of a chunk, settle decimal marks and day-month order.
SAMPLE_ROWS = 4096
# Text is read twice as fast in blocks small enough for their cells to stay in the CPU's cache.
TEXT_ROWS = SAMPLE_ROWS


def read_table(
    source: object,
    columns: Sequence[Column],
    *,
    may_lack: Collection[str] = (),
    explain_missing: ExplainMissing | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    chunk_rows: int = 65536,
    warn: Callable[[str], None] = warnings.warn,
) -> Iterator[Chunk]:
    """The rows of `source` in order, in chunks of 1 to `chunk_rows` rows.

    `source` is a path, "-" for standard input, a pandas or polars frame, a dict of columns or
    a list of rows. Columns named in `may_lack` are all blank if the table does not have them.
    """
    names = [column.name for column in columns]
    size = max(chunk_rows, SAMPLE_ROWS)
    with closing(_blocks(source, names, options.encoding, size)) as blocks:
        first = next(blocks)
        origin = first.origin
        positions = locate(origin, names, may_lack, explain_missing) if origin.header else []
        table = None
        for block in chain([first], blocks):
            if not len(block.lines):
                continue
            if table is None:
                placement = Placement(origin, columns, positions, _decimal_mark(block))
                table = _TableDecoder(placement, block, options, warn)
            chunk = table.decode(block)
            for start in range(0, len(chunk), chunk_rows):
                yield chunk.tail_from(start).head(chunk_rows)
    if table is None:
        cause = "there is a header but no rows" if origin.header else "there are no rows"
        raise DataError(f"{origin.where(origin.header_line)}: {cause}.\nAdd a row for each round.")


def _blocks(
    source: object, wanted: Collection[str], encoding: str, size: int
) -> Generator[Block, None, None]:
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
                yield from read_parquet(file, name, size)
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


def _decimal_mark(block: Block) -> str:
    """The table's decimal mark, for the columns whose own cells do not prove one."""
    origin = block.origin
    if origin.delimiter in (None, ",") or len(origin.header) == 1:
        return "."
    sample = chain.from_iterable(block.column(j)[:SAMPLE_ROWS] for j in range(len(origin.header)))
    return decimal_mark(sample, "," if origin.delimiter == ";" else ".")


class _TableDecoder:
    """Decodes a table's blocks in turn, and watches its dates from one to the next."""

    def __init__(
        self, placement: Placement, first: Block, options: ReadOptions, warn: Callable[[str], None]
    ) -> None:
        self._placement = placement
        self._warn = warn
        self._warned: set[tuple[str, str]] = set()
        self._last_dates: dict[str, float] = {}
        self._decoders = []
        for column, j in zip(placement.columns, placement.positions, strict=True):
            cells = None if j is None or column.kind is Kind.TEXT else first.column(j)
            may_be_text = cells is not None and cells.dtype.kind in "OUT"
            sample = cells[:SAMPLE_ROWS].tolist() if cells is not None and may_be_text else []
            self._decoders.append(CellDecoder(column, options, sample, placement.decimal))

    def decode(self, block: Block) -> Chunk:
        count = len(block.lines)
        values: list[np.ndarray] = []
        faults: list[BadCell] = []
        for decoder, j in zip(self._decoders, self._placement.positions, strict=True):
            if j is None:
                values.append(np.full(count, None if decoder.column.kind is Kind.TEXT else np.nan))
                continue
            try:
                values.append(decode_array(decoder, block.column(j)))
            except BadCell as fault:
                faults.append(fault)
        chunk = Chunk(values, self._placement, block, range(count))
        if faults:
            earliest = min(faults, key=lambda fault: fault.row)
            raise DataError(f"{chunk.where(earliest.row)}: {earliest.error}")
        for decoder, array in zip(self._decoders, values, strict=True):
            if decoder.column.kind is Kind.DATE:
                self._watch_zones(decoder)
                self._watch_order(decoder.column.name, array, chunk)
        return chunk

    def _watch_zones(self, decoder: CellDecoder) -> None:
        name = decoder.column.name
        if len(decoder.offsets) > 1 and (name, "zones") not in self._warned:
            self._warned.add((name, "zones"))
            self._warn(
                f"{self._placement.origin.where(None)}: column {name!r} mixes time zones. Each "
                "time counts as the clock shows it; convert them to one zone if that is not meant."
            )

    def _watch_order(self, name: str, seconds: np.ndarray, chunk: Chunk) -> None:
        if (name, "order") in self._warned:
            return
        rows = np.flatnonzero(~np.isnan(seconds))
        dates = np.concatenate([[self._last_dates.get(name, -np.inf)], seconds[rows]])
        self._last_dates[name] = dates[-1]
        if len(falls := np.flatnonzero(dates[1:] < dates[:-1])):
            self._warned.add((name, "order"))
            before, after = (show_value(x, Kind.DATE) for x in dates[falls[0] : falls[0] + 2])
            self._warn(
                f"{chunk.where(rows[falls[0]])}: column {name!r} runs backwards, from {before} to "
                f"{after}. Rows are played in the order given; sort them if that is not meant."
            )
