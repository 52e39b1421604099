"""The table that a run reads, and the output that it writes.

A table is read in *chunks* of rows, so that memory does not grow with its length. A run may read it
several times: to count its rows or compare it with a saved state, and then to play it.
"""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.expressions.values import joined
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.passes import Compiled
from omm_dsl.compiler.schema import Schema
from omm_dsl.errors import DataError, DataWarning
from omm_dsl.online.ledger import ROUNDED_ID, id_key, is_rounded_id
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.headers import ExplainMissing
from omm_dsl.tables.output import TableWriter
from omm_dsl.tables.reading import Chunk, ReadOptions, read_table

# A chunk's working arrays hold about this many numbers, so memory stays flat for any spec.
NUMBERS_IN_A_CHUNK = 2_000_000
LONGEST_CHUNK = 8192
SHORTEST_CHUNK = 16
# The function that a run calls with each chunk, and the action and `emit` columns of its rows.
ChunkOutput = Callable[[Chunk, dict[str, np.ndarray]], None]


def rows_per_chunk(form: Form, extra: int = 0) -> int:
    """Return how many rows to read at once, from an estimate of the numbers that a row needs.

    `extra` is how many numbers the caller needs for each row, beyond those of the spec.
    """
    numbers_in_a_row = extra
    numbers_in_a_row += len(form.layout.selectors)
    numbers_in_a_row += len(form.track_layout.lines)
    numbers_in_a_row += len(form.variables)
    for estimate in form.estimates:
        numbers_in_a_row += 20 + 3 * len(estimate.inputs) + len(estimate.groups)
    for subgame in form.subgames:
        masks = len(subgame.actions.joint.allowed or ()) + len(subgame.outcomes.joint.allowed or ())
        numbers_in_a_row += len(subgame.coefficients) + len(subgame.start) + masks
    return max(SHORTEST_CHUNK, min(LONGEST_CHUNK, NUMBERS_IN_A_CHUNK // numbers_in_a_row))


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


@dataclass
class InputTable:
    """A file or a table in memory, which yields decoded chunks each time it is iterated over.

    source: a path, "-" for standard input, a frame, a dict of columns or a list of rows.
    columns: the columns that the spec reads.
    rows_at_once: the most rows in a chunk.
    reading: the encoding, the format of dates, and the words that mean a blank.
    option_columns: the columns that options name, under "batch", "id", "delay" and "by".
    may_lack: the names of the spec's columns that the source need not have.
    explain_missing: a function that may word the error for a missing column better.
    needs_all_columns: whether `--out`, a state or a Python predicate needs the other columns too.
    """

    source: object
    columns: Sequence[Column]
    rows_at_once: int
    reading: ReadOptions
    option_columns: dict[str, Column] = field(default_factory=dict)
    may_lack: Collection[str] = ()
    explain_missing: ExplainMissing | None = None
    needs_all_columns: bool = True
    _cached_chunks: list[Chunk] | None = None

    @classmethod
    def of(cls, source: object, schema: Schema, rows_at_once: int, options: Options) -> InputTable:
        """Return the table in `source`, to be read as a spec's `schema` and a run's options say."""
        reading = ReadOptions(options.encoding, options.date_format, options.na)
        table = cls(schema.spread(source), schema.columns, rows_at_once, reading)
        table.add_option_columns(options)
        writes_a_file = options.out is not None or options.state is not None
        table.needs_all_columns = writes_a_file or schema.has_predicates
        if options.id:
            # A row may bring just the outcome of an old play, or just the context of a new one.
            table.columns = [replace(column, optional=True) for column in table.columns]
            names = {column.name for column in table.columns}
            table.may_lack = names - {options.batch_column, options.id}
        return table

    def add_option_columns(self, options: Options) -> None:
        """Have the table also read the columns that the options `batch`, `id` and `delay` name."""
        for option, name in (("batch", options.batch_column), ("id", options.id)):
            if name:
                self.option_columns[option] = Column(name, Kind.TEXT)
        if name := options.delay_column:
            self.option_columns["delay"] = Column(
                name, Kind.NUMBER, 0, 2**53, optional=bool(options.id)
            )

    def option_values(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """Return a chunk's checked values in the `option_columns`, under the same keys.

        "id" has each id in its canonical spelling, and "written" has it as the table spells it.
        """
        values = dict(zip(self.option_columns, chunk.values[len(self.columns) :], strict=True))
        if "delay" in values:
            self._check_delays(chunk, values["delay"])
        if "id" in values:
            self._check_ids(chunk)
            values["written"] = values["id"]
            values["id"] = np.array([id_key(name) for name in values["written"]], object)
        return values

    def _check_delays(self, chunk: Chunk, delays: np.ndarray) -> None:
        fractional = np.flatnonzero(delays % 1 > 0)
        if len(fractional):
            row = int(fractional[0])
            raise DataError(
                f"{chunk.where(row)}: column '{self.option_columns['delay'].name}': the delay "
                f"{delays[row]:g} is not a whole number.\nCount it in rows, or in "
                "batches if a column makes them."
            )

    def _check_ids(self, chunk: Chunk) -> None:
        """Refuse an id that has lost digits, since it may now equal another."""
        index = len(self.columns) + list(self.option_columns).index("id")
        position = chunk.placement.positions[index]
        assert position is not None
        for row, cell in enumerate(chunk.column(position)):
            if is_rounded_id(cell):
                raise DataError(f"{chunk.where(row)}: the id {cell} {ROUNDED_ID}")

    def _read(self, warn: Callable[[str], None]) -> Iterator[Chunk]:
        optional = [column.name for column in self.option_columns.values() if column.optional]
        return read_table(
            self.source,
            [*self.columns, *self.option_columns.values()],
            may_lack=[*self.may_lack, *optional],
            explain_missing=self.explain_missing,
            options=self.reading,
            chunk_rows=self.rows_at_once,
            is_whole=self.needs_all_columns,
            warn=warn,
        )

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self._cached_chunks or self._read(warn))

    def chunks_marking_last(self) -> Iterator[tuple[Chunk, bool]]:
        """Yield each chunk, and whether it is the last."""
        for chunk, following in itertools.pairwise(itertools.chain(self, [None])):
            assert chunk is not None
            yield chunk, following is None

    def cache_if_read_once(self) -> None:
        """Hold the rows in memory if they come from standard input or a pipe."""
        source = self.source
        if not isinstance(source, str | os.PathLike) or self._cached_chunks:
            return
        if source == "-" or not os.path.isfile(source):
            self._cached_chunks = list(self)

    def extra_pass(self) -> Iterator[Chunk]:
        """Return the chunks without warnings, for a pass beside the one that plays them."""
        self.cache_if_read_once()
        return iter(self._cached_chunks or self._read(lambda _: None))

    def extra_pass_over(self, columns: Sequence[Column]) -> Iterator[Chunk]:
        """Like `extra_pass`, but decode these `columns` in place of the spec's."""
        self.cache_if_read_once()
        if not self._cached_chunks:
            return replace(self, columns=columns, option_columns={}).extra_pass()
        # The source cannot be read again, so decode the raw cells of the cached chunks.
        cells = joined(
            dict(zip(chunk.header, chunk.cells(), strict=True)) for chunk in self.extra_pass()
        )
        table = replace(self, source=cells, columns=columns, option_columns={}, _cached_chunks=None)
        return table.extra_pass()

    def count_rows_and_longest_batch(self, batch_column: str | None) -> tuple[int, int]:
        """Return the number of rows, and the length of the longest batch in any `batch_column`."""
        if batch_column is None:
            return sum(map(len, self.extra_pass())), 1
        keys_by_chunk = (self.option_values(chunk)["batch"] for chunk in self.extra_pass())
        return longest_run(key for keys in keys_by_chunk for key in keys.tolist())


def longest_run(keys: Iterable[str]) -> tuple[int, int]:
    """Return the number of keys, and the length of the longest run of equal neighbours."""
    count = 0
    longest = 0
    for _, run in itertools.groupby(keys):
        length = sum(1 for _ in run)
        count += length
        longest = max(longest, length)
    return count, longest


def _is_same_file(path: str, other: str) -> bool:
    if os.path.realpath(path) == os.path.realpath(other):
        return True
    return os.path.exists(path) and os.path.exists(other) and os.path.samefile(path, other)


def check_paths(compiled: Compiled, source: object, options: Options) -> None:
    """Refuse, before any work, an output that would replace an input or cannot be written."""
    inputs = (compiled.file, source)
    taken = [os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike)]
    taken = [path for path in taken if path != "-"]
    written = {"--state": options.state, "--out": options.out, "--report": options.report}
    for flag, given in written.items():
        if given is None or (given == "-" and flag == "--out"):
            continue
        path = os.fspath(given)
        for other in taken:
            if _is_same_file(path, other):
                raise DataError(f"{path}: {flag} would overwrite {other}.\nChoose another name.")
        folder = os.path.dirname(os.path.abspath(path))
        if path in ("", "-") or os.path.isdir(path) or not os.path.isdir(folder):
            raise DataError(
                f"{path or repr(path)}: {flag} needs a file name in a folder that exists."
            )
        taken.append(path)


@contextmanager
def open_output(
    names: Sequence[str], source: object, options: Options, kept: list[Mapping[str, np.ndarray]]
) -> Iterator[ChunkOutput]:
    """Yield the function to which a run hands each chunk with its actions.

    That function writes the file `options.out`, appends the actions to `kept` if `options.keep`,
    and reports progress. `names` are the action and `emit` columns. The file appears only if the
    block ends without an exception.
    """
    with ExitStack() as stack:
        writer = None
        if options.out is not None:
            writer = TableWriter(options.out, names, escape=options.escape, source=source)
            stack.enter_context(writer)

        def output(chunk: Chunk, columns: dict[str, np.ndarray]) -> None:
            if writer:
                writer.write(chunk, list(columns.values()))
            if options.keep:
                kept.append(columns)
            if options.progress:
                options.progress(chunk.progress)

        yield output
