"""Reading any table, a chunk at a time, into the columns that a spec asks for."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from omm_dsl.errors import DataError, nearest
from omm_dsl.tables.arrays import BadCell, decode_array
from omm_dsl.tables.blocks import Block, Origin, rows_at_once, shelved
from omm_dsl.tables.cells import DEFAULT_OPTIONS, CellDecoder, ReadOptions
from omm_dsl.tables.chunks import Chunk, Placement
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.delimited import read_delimited
from omm_dsl.tables.frames import read_memory, read_parquet
from omm_dsl.tables.headers import ExplainMissing, locate
from omm_dsl.tables.numerals import one_mark, proved_marks
from omm_dsl.tables.watches import WATCHES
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
    is_whole: bool = True,
    warn: Callable[[str], None] = warnings.warn,
) -> Iterator[Chunk]:
    """The rows of `source` in order, in chunks of 1 to `chunk_rows` rows.

    `source` is a path, "-" for standard input, a pandas or polars frame, a dict of columns or
    a list of rows. Columns named in `may_lack` are all blank if the table does not have them.
    Unless it `is_whole`, a chunk may lack the cells of the columns that were not asked for.
    """
    names = [column.name for column in columns]
    size = max(chunk_rows, SAMPLE_ROWS)
    with closing(_blocks(source, names, options.encoding, size, is_whole)) as blocks:
        first = next(blocks)
        origin = first.origin
        positions = locate(origin, names, may_lack, explain_missing) if origin.header else []
        filled = (block for block in chain([first], blocks) if len(block.lines))
        sample = _Sample(filled, origin, positions)
        if not sample.rows:
            cause = "there is a header but no rows" if origin.header else "there are no rows"
            place = origin.where(origin.header_line)
            raise DataError(f"{place}: {cause}.\nAdd a row for each round.")
        table = _TableDecoder(
            Placement(origin, columns, positions, sample.decimal), sample, options, warn
        )
        step = rows_at_once(origin, chunk_rows) if is_whole else chunk_rows
        for block in chain(sample.blocks(), filled):
            chunk = table.decode(block)
            for start in range(0, len(chunk), step):
                yield chunk.tail_from(start).head(step)


def _blocks(
    source: object, wanted: Collection[str], encoding: str, size: int, is_whole: bool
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
    """A table's first rows: the text in some of their columns, and their decimal mark."""

    def __init__(
        self, blocks: Iterator[Block], origin: Origin, positions: Sequence[int | None]
    ) -> None:
        self.rows = 0
        self.texts: dict[int | None, list[Any]] = {j: [] for j in positions}
        self._kept: list[Callable[[], Block]] = []
        may_vary = origin.delimiter not in (None, ",") and len(origin.header) > 1
        marks: set[str] = set()
        for block in blocks:
            room, self.rows = SAMPLE_ROWS - self.rows, self.rows + len(block.lines)
            for j, texts in self.texts.items():
                if j is not None and (cells := block.column(j)).dtype.kind in "OUT":
                    texts += cells[:room].tolist()
            for j in range(len(origin.header) * may_vary):
                marks |= proved_marks(block.column(j)[:room])
            is_bulky = len(self._kept) > 0 and not origin.is_typed
            self._kept.append(shelved(block) if is_bulky else partial(replace, block))
            if self.rows >= SAMPLE_ROWS:
                break
        # For the columns whose own cells do not prove one.
        self.decimal = one_mark(marks, "," if may_vary and origin.delimiter == ";" else ".")

    def blocks(self) -> Iterator[Block]:
        while self._kept:
            yield self._kept.pop(0)()


class _TableDecoder:
    """Decodes a table's blocks in turn."""

    def __init__(
        self,
        placement: Placement,
        sample: _Sample,
        options: ReadOptions,
        warn: Callable[[str], None],
    ) -> None:
        self._placement = placement
        self._decoders = [
            CellDecoder(column, options, sample.texts[j], placement.decimal)
            for column, j in zip(placement.columns, placement.positions, strict=True)
        ]
        self._watches = [
            (place, watch(decoder, j, warn))
            for place, (decoder, j) in enumerate(
                zip(self._decoders, placement.positions, strict=True)
            )
            if j is not None and (watch := WATCHES.get(decoder.column.kind))
        ]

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
        for place, watch in self._watches:
            watch.see(chunk, values[place])
        return chunk
