"""Play the rows of a table in order, a chunk at a time."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.schema import Schema, Waiting
from omm_dsl.engine.inputs import Known, Where, row_of, rows_of
from omm_dsl.engine.kernel.arrays import Rounds
from omm_dsl.online.session import Session
from omm_dsl.online.trace import Trace
from omm_dsl.runs.played_rows import Fingerprint, Journal
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.reading import Chunk, ReadOptions, read_table

# A chunk's working arrays hold about this many numbers, so memory stays flat for any spec.
NUMBERS_IN_A_CHUNK = 2_000_000
LONGEST_CHUNK = 8192
Output = Callable[[Chunk, dict[str, np.ndarray]], None]


def chunk_rows(form: Form) -> int:
    widths = (form.layout.selectors, form.columns, form.track_layout.lines, form.checked.variables)
    masks = len(form.actions.joint.allowed or ()) + len(form.outcomes.joint.allowed or ())
    return max(16, min(LONGEST_CHUNK, NUMBERS_IN_A_CHUNK // (sum(map(len, widths)) + masks)))


@dataclass
class Table:
    """Rows that can be read more than once. A `key` column, if named, is decoded last, as text."""

    source: object
    columns: Sequence[Column]
    rows_at_once: int
    key: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    warn: Callable[[str], None] = warnings.warn
    may_lack: Sequence[str] = ()
    _kept: list[Chunk] | None = None

    def _read(self, warn: Callable[[str], None]) -> Iterator[Chunk]:
        columns = [*self.columns, *([Column(self.key, Kind.TEXT)] if self.key else [])]
        return read_table(
            self.source,
            columns,
            may_lack=self.may_lack,
            options=self.options,
            chunk_rows=self.rows_at_once,
            warn=warn,
        )

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self._kept or self._read(self.warn))

    def preview(self) -> Iterator[Chunk]:
        """A pass before the run. Standard input has to be kept for the next."""
        if isinstance(self.source, str) and self.source == "-" and not self._kept:
            self._kept = list(self)
        return iter(self._kept or self._read(lambda _: None))

    def measure(self) -> tuple[int, int]:
        """The number of rows, and of those in the longest run that shares a key."""
        if not self.key:
            return sum(map(len, self.preview())), 1
        return longest_run(key for chunk in self.preview() for key in chunk.values[-1].tolist())

    def with_text_column(self, name: str) -> Table:
        return replace(self, columns=[*self.columns, Column(name, Kind.TEXT)])


def longest_run(keys: Iterable[str]) -> tuple[int, int]:
    """The number of keys, and the most equal ones in a row."""
    count = longest = 0
    for _, run in itertools.groupby(keys):
        length = sum(1 for _ in run)
        count, longest = count + length, max(longest, length)
    return count, longest


class TableRun:
    """With a `journal`, the rows that it covers keep their actions, and it is kept up to date."""

    def __init__(
        self,
        session: Session,
        schema: Schema,
        trace: Trace | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.session, self.schema, self.trace = session, schema, trace
        self.journal, self._keeps = journal or Journal(session.issued + 1), journal is not None
        self._seen = 0
        self._waiting = Waiting(schema)
        self._prints = Fingerprint(), Fingerprint()

    @property
    def can_save(self) -> bool:
        """Whether stopping here is safe: a later row may yet show a blank to be a mistake."""
        return self._waiting.first is None and self._seen >= self.journal.rows

    def play(self, table: Table, output: Output) -> None:
        for chunk, following in itertools.pairwise(itertools.chain(table, [None])):
            assert chunk is not None
            keys = chunk.values[-1] if table.key else None
            output(
                chunk,
                self.play_chunk(
                    self.schema.of_chunk(chunk), len(chunk), chunk.where, keys, not following
                ),
            )

    def play_chunk(
        self,
        values: Known,
        rows: int,
        where: Where,
        keys: np.ndarray | None = None,
        is_last: bool = True,
    ) -> dict[str, np.ndarray]:
        """The action and `emit` columns of some rows: first old ones, then new, then waiting."""
        session, journal = self.session, self.journal
        known = self._waiting.rows_before(values, rows, where)
        old, first = min(max(journal.rows - self._seen, 0), rows), journal.first + self._seen
        values[session.form.checked.round] = first + np.arange(rows, dtype=float)
        played = _Played(
            np.zeros(rows, np.int32), np.zeros((len(session.form.actions.continuous), rows))
        )
        if old:
            played.drawn[:old], played.points[:, :old] = journal.played(
                slice(self._seen, self._seen + old)
            )
        for k in range(max(journal.settled - self._seen, 0), min(old, known)):
            session.settle(
                first + k, row_of({v: values[v] for v in self.schema.revealed}, k), where(k)
            )
        starts = (
            None if keys is None else keys != np.append(np.array([journal.batch_key]), keys[:-1])
        )
        try:
            if known > old:
                new = slice(old, known)
                marks = None if starts is None else starts[new]
                block = session.prepare(
                    rows_of(values, new), known - old, lambda k: where(old + k), marks
                )
                try:
                    session.feed(block, self.trace, is_last or known < rows)
                finally:
                    played.enter(old, block.rounds)
            for k in range(max(old, known), rows):
                # The weights must not move under a play that is still waiting.
                if not session.pending and (starts is None or starts[k]):
                    session.engine.end_batch()
                given = {
                    v: x for v, x in row_of(values, k).items() if v not in self.schema.revealed
                }
                played.enter(k, session.look(given, where(k), issue=True).rounds)
        finally:
            # If a solver gave up, the journal still covers every round that was played.
            done = min(session.issued - first + 1, rows)
            self._note(values, played, slice(old, done), min(known, done))
            if keys is not None and done:
                journal.batch_key = keys[done - 1]
        return session.moves.columns(values | session.moves.values(*played), rows)

    def _note(self, values: Known, played: _Played, new: slice, settled: int) -> None:
        journal, (given, revealed) = self.journal, self._prints
        journal.settled = max(journal.settled, self._seen + settled) if settled else journal.settled
        self._seen += new.stop
        journal.rows = max(journal.rows, self._seen)
        if self._keeps:
            given.add([values[variable][: new.stop] for variable in self.schema.given])
            revealed.add([values[variable][:settled] for variable in self.schema.revealed])
            journal.contexts, journal.outcomes = str(given), str(revealed)
            journal.drawn.append(played.drawn[new])
            journal.points.append(played.points[:, new])


class _Played(NamedTuple):
    drawn: np.ndarray
    points: np.ndarray

    def enter(self, start: int, rounds: Rounds) -> None:
        rows = slice(start, start + len(rounds.tickets))
        self.drawn[rows] = rounds.tickets["drawn"]
        self.points[:, rows] = rounds.points[: len(self.points)]
