"""The log of the rows that a learner has played, by which a table is resumed.

When a table is run again with a saved state, `runs/resuming.py` checks that it fits the log, and
`runs/table_run.py` looks up each row. A row is found by its id or, with no ids, by its position in
the file. It is one of these:

- *New*, if the log lacks it. It is played, and added to the log.
- *A repeat*, if its digests equal the log's. It is not learnt again, and its output is copied from
  the log.
- *A late outcome*, if the log has a blank outcome where the row now has one. The outcome goes to
  the play that waits in the ledger.
- *A contradiction*, if a filled cell differs or, with no ids, a cell has become blank. The table is
  refused.

For each row the log has a *digest* (a hash) of each context variable and of the outcome, and every
action and `emit` that was issued. A *log index* numbers those rows. There are three kinds of log:

    FileLog     every row of one file without ids
    FullIdLog    every row of any number of files with ids
    RecentIdLog   the latest plays that a live loop gave ids to
"""

from __future__ import annotations

import hashlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from omm_dsl.base.labels import canonical_label, without_numeral_codes
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import TRUE, Variable
from omm_dsl.compiler.expressions.values import VariableValues, blanks
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.schema import Schema
from omm_dsl.online.ledger import REMEMBERED_PLAYS, Id, id_key
from omm_dsl.tables.columns import Kind

Arrays = dict[str, np.ndarray]
# Two digests that no value has. The first says that the log has no digest of a cell, as when the
# row was played under a spec that did not read it. The second says that the cell was blank.
NOT_LOGGED = 0
BLANK = 1


def text_digests(texts: Iterable[str]) -> np.ndarray:
    """Return a digest of 64 bits for each text.

    Among ten million texts, the chance that any two collide is 3 in a million.
    """
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    digests = b"".join(hashlib.blake2b(each, digest_size=16).digest()[:8] for each in encoded)
    return np.frombuffer(digests, "<u8")


def cell_digests(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return a digest of 32 bits for each row of some decoded columns.

    A row whose cells are all blank gets `BLANK`.
    """
    mixed = np.zeros(len(columns[0]), np.uint64)
    is_blank = True
    for column in columns:
        is_blank &= blanks(column)
        mixed ^= _as_bits(column)
        # SplitMix64, after which each bit depends on every other.
        mixed += np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    digests = np.maximum(mixed >> 32, BLANK + 1)
    return np.where(is_blank, BLANK, digests).astype(np.uint32)


def _as_bits(column: np.ndarray) -> np.ndarray:
    """Return an integer for each cell, which is the same for cells that mean the same."""
    if column.dtype == object:
        texts = column.tolist()
        checksums = {
            text: zlib.crc32(ascii(text and canonical_label(text)).encode()) for text in set(texts)
        }
        return np.fromiter(map(checksums.__getitem__, texts), np.uint64, len(texts))
    # A label that is spelt with digits is the same cell as its number.
    numbers = without_numeral_codes(column)
    # Blanks get one bit pattern, and adding 0 drops the sign of -0.0.
    return (np.where(np.isnan(numbers), np.inf, numbers) + 0.0).view(np.uint64)


class Digester:
    """Makes the digests of a spec's rows: one for each context variable, and one for the outcome.

    An indexed context counts as one. Each digest has a *key*, such as "context as numbers: age",
    under which the log keeps it. The key names the columns, so it stays valid under a spec that
    adds others.
    """

    def __init__(self, form: Form, schema: Schema) -> None:
        given = set(schema.before_action)
        arrays = [list(array.variables) for array in form.arrays.values()]
        indexed = [variables for variables in arrays if variables and given >= set(variables)]
        in_indexed = {variable for variables in indexed for variable in variables}
        single = [[variable] for variable in schema.before_action if variable not in in_indexed]
        # The variables behind each context's key, and the key of the outcome.
        self.contexts = {self._key("context", each): each for each in [*indexed, *single]}
        self._outcome_variables = schema.revealed
        self.outcome = self._key("outcome", schema.revealed)
        # Under `seen when`, the name of the log's column that says which outcome cells a play
        # observed.
        self.mask_column = f"seen of {self.outcome}" if schema.sometimes_seen else None
        conditions = [form.seen_when.get(variable, TRUE) for variable in schema.revealed]
        self.read_by_seen_when = nodes.variables(*conditions)
        self._are_observed = Evaluator(conditions)

    @staticmethod
    def _key(role: str, variables: Sequence[Variable]) -> str:
        kind = "text" if any(v.kind is Kind.TEXT for v in variables) else "numbers"
        return f"{role} as {kind}: " + ", ".join(v.column_name for v in variables)

    @staticmethod
    def columns_of(key: str) -> str:
        """Return the columns behind a key, in words for a message."""
        first, *others = key.partition(": ")[2].split(", ")
        return f"columns '{first}' to '{others[-1]}'" if others else f"column '{first}'"

    def __call__(
        self,
        values: VariableValues,
        has_outcome: np.ndarray,
        seen: Sequence[str | None] | None = None,
    ) -> Arrays:
        """Return the digests of some rows, by key. The arguments are those of `of_outcomes`."""
        contexts = {
            key: cell_digests([values[v] for v in part]) for key, part in self.contexts.items()
        }
        return contexts | {self.outcome: self.of_outcomes(values, has_outcome, seen)}

    def of_outcomes(
        self,
        values: VariableValues,
        has_outcome: np.ndarray,
        seen: Sequence[str | None] | None = None,
    ) -> np.ndarray:
        """Return the digests of some rows' outcomes. A row that is not `has_outcome` gets `BLANK`.

        `seen` has each row's mask from `observed_masks`, or None if all its cells count. A cell
        that the mask leaves out counts as blank, so a table may fill it or not.
        """
        columns = [values[variable] for variable in self._outcome_variables]
        if not columns:
            columns = [np.zeros(len(has_outcome))]
        if seen is not None:
            flags = "".join(mask or "1" * len(columns) for mask in seen).encode()
            are_observed = np.frombuffer(flags, "S1").reshape(-1, len(columns)).T == b"1"
            columns = [
                np.where(is_observed, column, None if column.dtype == object else np.nan)
                for is_observed, column in zip(are_observed, columns, strict=True)
            ]
        return np.where(has_outcome, cell_digests(columns), np.uint32(BLANK))

    def observed_masks(self, values: VariableValues, count: int) -> Arrays:
        """Return a column for the log, which says what each of `count` played rounds observed.

        A round's *mask* has a digit for each outcome cell, as in "010". If the spec has no `seen
        when`, there is no such column.
        """
        if self.mask_column is None:
            return {}
        flags = np.where(self._are_observed.matrix(values, count).T > 0, "1", "0")
        return {self.mask_column: np.array(["".join(row) for row in flags.tolist()], object)}


class GrowingTable:
    """A table of `size` rows, to which rows can be appended.

    Rows that came without some column are blank in it. In a column of digests, that is
    `NOT_LOGGED`.
    """

    def __init__(self, columns: Mapping[str, np.ndarray] | None = None, size: int = 0) -> None:
        self._columns = dict(columns or {})
        self.size = size

    def append(self, count: int, columns: Mapping[str, np.ndarray]) -> None:
        """Add `count` rows. Their `columns` need not be the ones that the table has."""
        start = self.size
        self.size += count
        for name in dict.fromkeys([*self._columns, *columns]):
            new = columns[name] if name in columns else _blank_like(self._columns[name], count)
            if name not in self._columns:
                self._columns[name] = _blank_like(new, start) if start else new[:0]
            column = self._columns[name]
            if column.dtype != new.dtype:
                are_numbers = column.dtype.kind in "if" and new.dtype.kind in "if"
                column = column.astype(float if are_numbers else object, copy=False)
            if len(column) < self.size:
                # Growing by half keeps the amortised cost of a row constant.
                spare = np.zeros(count + start // 2, column.dtype)
                column = np.concatenate([column[:start], spare])
            column[start : self.size] = new
            self._columns[name] = column

    def column(self, name: str, blank: Any) -> np.ndarray:
        """Return a view of a column. If there is none, first add one filled with `blank`."""
        if name not in self._columns:
            self._columns[name] = np.full(self.size, blank)
        return self._columns[name][: self.size]

    def columns(self, start: int = 0) -> Arrays:
        """Return a view of every column, from the row `start` on."""
        return {name: column[start : self.size] for name, column in self._columns.items()}


def _blank_like(column: np.ndarray, count: int) -> np.ndarray:
    if column.dtype.kind in "ufM":
        blank = {"u": 0, "f": np.nan, "M": "NaT"}[column.dtype.kind]
        return np.full(count, blank, column.dtype)
    return np.full(count, None)


class Log(ABC):
    """The rows that a session has played, in two tables with a row for each.

    `digests` has a column for each of the digester's keys. `outputs` has one for each action and
    `emit`. A table's run appends to both in bulk. A live loop's plays and outcomes come one at a
    time, so they are buffered until `flush`.
    """

    def __init__(self, digester: Digester) -> None:
        self.digester = digester
        self.fill(GrowingTable(), GrowingTable())

    def fill(self, digests: GrowingTable, outputs: GrowingTable) -> None:
        """Replace all the log's rows by those of these tables."""
        self.digests = digests
        self.outputs = outputs
        self._buffered_outcomes: dict[Any, VariableValues] = {}

    @property
    def size(self) -> int:
        return self.digests.size

    def digest(self, key: str) -> np.ndarray:
        """Return a view of every row's digest under one of the digester's keys."""
        return self.digests.column(key, np.uint32(NOT_LOGGED))

    def seen_at(self, log_indices: np.ndarray) -> list[str | None] | None:
        """Return the `Digester.observed_masks` at some log indices, with None for any missing."""
        column = self.outputs.columns().get(self.digester.mask_column or "")
        if column is None:
            return None
        return [
            column[log_index] if 0 <= log_index < len(column) else None
            for log_index in log_indices.tolist()
        ]

    def add_outputs(self, count: int, actions: Arrays, values: VariableValues) -> None:
        """Append the `actions` and `emit`s of `count` rows. `values` has what `seen when` reads."""
        self.outputs.append(count, actions | self.digester.observed_masks(values, count))

    def outputs_at(self, log_indices: np.ndarray, names: Iterable[str]) -> Arrays:
        """Return the actions and `emit`s with these `names` at some log indices."""
        columns = self.outputs.columns()
        return {name: columns[name][log_indices] for name in names}

    @abstractmethod
    def note_outcome(self, name: Id | None, number: int, revealed: VariableValues) -> None:
        """Buffer the outcome of the play that has the id `name` and the round `number`."""

    @abstractmethod
    def _log_indices_of(self, keys: list[Any]) -> np.ndarray:
        """Return the log index of the play behind each key of the buffer, or -1 if it has none."""

    def flush(self) -> None:
        """Write the buffered plays and outcomes to the tables."""
        if not self._buffered_outcomes:
            return
        log_indices = self._log_indices_of(list(self._buffered_outcomes))
        outcomes = list(self._buffered_outcomes.values())
        self._buffered_outcomes = {}
        variables = list(outcomes[0])
        values = dict(zip(variables, _to_columns(outcomes, variables), strict=True))
        has_outcome = np.ones(len(outcomes), bool)
        digests = self.digester.of_outcomes(values, has_outcome, self.seen_at(log_indices))
        is_logged = log_indices >= 0
        self.digest(self.digester.outcome)[log_indices[is_logged]] = digests[is_logged]


class FileLog(Log):
    """The log of one file without ids. The row at the index k was the round `first + k`.

    `unread` has a digest of each column that the spec does not read. They reveal a new file that
    matches the old one in every column that the spec reads.
    """

    def __init__(self, digester: Digester, first: int) -> None:
        super().__init__(digester)
        self.first = first
        self.unread: dict[str, Any] = {}

    def note_outcome(self, name: Id | None, number: int, revealed: VariableValues) -> None:
        if 0 <= number - self.first < self.size:
            self._buffered_outcomes[number - self.first] = revealed

    def _log_indices_of(self, keys: list[Any]) -> np.ndarray:
        return np.array(keys)


class IdLog(Log):
    """A log whose rows are found by their ids. Those are the column "id" of `digests`."""

    def fill(self, digests: GrowingTable, outputs: GrowingTable) -> None:
        super().fill(digests, outputs)
        self._buffered_plays: dict[str, tuple[VariableValues, dict[str, Any]]] = {}
        # An index for binary search: the ids' digests in order, and the log index of each.
        self._log_indices_by_id = np.zeros(0, np.int64)
        self._sorted_ids = np.zeros(0, np.uint64)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Return each id digest's log index, or -1. An id that was reused gives its latest."""
        self._index_new_ids()
        if not self.size:
            return np.full(len(ids), -1)
        last = np.searchsorted(self._sorted_ids, ids, "right") - 1
        return np.where(self._sorted_ids[last] == ids, self._log_indices_by_id[last], -1)

    def _index_new_ids(self) -> None:
        """Merge the rows that were added since the last search into the sorted index."""
        added = self.size - len(self._log_indices_by_id)
        if not added:
            return
        ids = self.digests.column("id", np.uint64(0))
        log_indices = self.size - added + np.argsort(ids[-added:], kind="stable")
        positions = np.searchsorted(self._sorted_ids, ids[log_indices], "right")
        self._log_indices_by_id = np.insert(self._log_indices_by_id, positions, log_indices)
        self._sorted_ids = np.insert(self._sorted_ids, positions, ids[log_indices])

    def _log_indices_of(self, keys: list[Any]) -> np.ndarray:
        return self.find(text_digests(keys))

    def has(self, name: Id) -> bool:
        """Whether some play in the log has this id."""
        return (
            id_key(name) in self._buffered_plays or self._log_indices_of([id_key(name)]).item() >= 0
        )

    def saw_nothing(self, name: Id) -> bool:
        """Whether the log shows that the play with this id had no outcome to observe."""
        if self.digester.mask_column is None:
            return False
        self.flush()
        masks = self.seen_at(self._log_indices_of([id_key(name)]))
        return masks is not None and masks[0] is not None and "1" not in masks[0]

    def note_play(self, name: Id, values: VariableValues, action: dict[str, Any]) -> None:
        """Buffer a play under its id, with the `values` of its contexts and actions."""
        self._buffered_plays[id_key(name)] = values, action
        self._buffered_outcomes.pop(id_key(name), None)
        if len(self._buffered_plays) >= REMEMBERED_PLAYS:
            self.flush()

    def note_outcome(self, name: Id | None, number: int, revealed: VariableValues) -> None:
        if name is not None:
            self._buffered_outcomes[id_key(name)] = revealed

    def flush(self) -> None:
        if self._buffered_plays:
            self._write_plays(self._buffered_plays)
            self._buffered_plays = {}
        super().flush()

    def _write_plays(self, plays: dict[str, tuple[VariableValues, dict[str, Any]]]) -> None:
        digester = self.digester
        values, actions = zip(*plays.values(), strict=True)
        digests = {
            key: cell_digests(_to_columns(values, variables))
            for key, variables in digester.contexts.items()
        }
        digests["id"] = text_digests(plays)
        digests[digester.outcome] = np.full(len(plays), BLANK, np.uint32)
        self.digests.append(len(plays), digests)
        names = dict.fromkeys(name for action in actions for name in action)
        columns = {name: _as_column([each.get(name) for each in actions]) for name in names}
        variables = digester.read_by_seen_when
        read_values = dict(zip(variables, _to_columns(values, variables), strict=True))
        self.add_outputs(len(plays), columns, read_values)


class RecentIdLog(IdLog):
    """The log of a live loop. It keeps only the latest plays with ids, so its memory is bounded."""

    def flush(self) -> None:
        super().flush()
        if self.size > REMEMBERED_PLAYS:
            start = self.size - REMEMBERED_PLAYS
            digests = GrowingTable(self.digests.columns(start), REMEMBERED_PLAYS)
            outputs = GrowingTable(self.outputs.columns(start), REMEMBERED_PLAYS)
            self.fill(digests, outputs)


class FullIdLog(IdLog):
    """The log of files whose rows have ids, in the column `id_column`. It forgets no row."""

    def __init__(self, digester: Digester, id_column: str | None) -> None:
        super().__init__(digester)
        self.id_column = id_column
        # The number of played rounds that the log lacks, but that no later file will repeat, as
        # the user has said with --new-rows.
        self.excused = 0
        # While a file is being played, the last round that was played before that file began. It
        # is saved, so that an interrupted run goes on as it would have.
        self.last_round_before_file: int | None = None


def _to_columns(rows: Sequence[VariableValues], variables: Iterable[Variable]) -> list[np.ndarray]:
    """Return a column for each of the `variables`, from one dictionary for each row."""
    return [
        np.array([row[v] for row in rows], object if v.kind is Kind.TEXT else float)
        for v in variables
    ]


def _as_column(items: list[Any]) -> np.ndarray:
    """Return the values of an action or `emit` as a column, of the dtype that a run gives it."""
    kinds = set(map(type, items))
    if kinds <= {float, type(None)}:
        return np.array(items, float)
    if kinds <= {datetime, type(None)}:
        return np.array(items, "M8[us]")
    return np.array(items, None if kinds in ({int}, {bool}) else object)
