"""Play the rows of a table, so that no row is learnt twice.

A run with `--state` or `--id` keeps a *log* (online/log.py). For each row that was played, it has a
digest (a hash) of each context variable, a digest of the outcome, and the actions. A row finds its
entry by its id, or without ids by its position in the file. The row is then one of four things:

- *New*: it has no entry. It is played as the next round, and is added to the log.
- A *late outcome*: its entry has no outcome, and the row has one. The waiting play gets that.
- A *repeat*: it agrees with its entry. Nothing is learnt.
- A *contradiction* of its entry, which is an error.

Every row's output comes from the log, so an old row gets the action that it had the first time.
Before any of this, resuming.py has checked that the table as a whole fits the saved state.

Three kinds of index meet here. A *row* counts within a chunk of the table, a *log index* within the
log, and a *ledger row* within the session's ledger, which holds the plays that wait for outcomes.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from omm_dsl.compiler.expressions.values import RowLocator, VariableValues, blanks
from omm_dsl.compiler.schema import BlankOutcomeFinder
from omm_dsl.errors import DataError, nearest
from omm_dsl.online.feeder import Feeder, Rows
from omm_dsl.online.log import BLANK, NOT_LOGGED, Arrays, FileLog, FullIdLog, text_digests
from omm_dsl.online.session import Session
from omm_dsl.runs.table import ChunkOutput, InputTable, warn
from omm_dsl.runs.unread_columns import UnreadColumns
from omm_dsl.tables.reading import Chunk

# Under `seen when`, an outcome's digest covers only the cells that the action reveals. Until the
# action is drawn, this stands for the digest. It only has to differ from `BLANK` and `NOT_LOGGED`.
PLACEHOLDER_DIGEST = BLANK + 1
# The round of arrival of an outcome that need not wait for any round.
ALREADY_ARRIVED = 0


class TableRun:
    """One pass of a session over one table.

    If it `is_logged`, each row is looked up in the session's log, and new rows are added to that.
    Otherwise every row is new, and memory does not grow with the table.
    """

    def __init__(self, session: Session, is_logged: bool = False) -> None:
        self._session = session
        self._feeder = Feeder(session)
        self._log = session.log
        self._is_logged = is_logged
        self._has_ids = session.options.id is not None
        self._blanks = BlankOutcomeFinder(session.schema, session.options.allows_blanks)
        self._unread = UnreadColumns(len(session.schema.columns))
        self._rows_read = 0

    @property
    def can_save(self) -> bool:
        """Whether the state may be saved now, in the middle of the table."""
        # A blank outcome may be legal only at the table's end. Do not save while a filled row could
        # still follow it.
        if self._blanks.where_first_blank is not None or self._feeder.where_first_blank is not None:
            return False
        # Without ids, the digests of the unread columns must first cover every row in the log.
        return self._has_ids or self._rows_read >= self._log.size

    def play(self, table: InputTable, output: ChunkOutput) -> None:
        """Play the rows in order, and hand each chunk's actions and `emit`s to `output`."""
        session = self._session
        log = self._log
        if self._is_logged and log.size:
            # Appending no rows adds any columns that an adopted spec brings, blank in the old rows.
            log.outputs.append(0, session.actions(slice(0)))
        if isinstance(log, FullIdLog) and self._has_ids:
            # A state that was saved in the middle of this file keeps its `last_round_before_file`.
            if log.last_round_before_file is None:
                log.last_round_before_file = session.issued
            if log.size:
                for chunk in table.extra_pass():
                    self._deliver_outcomes_of_older_plays(log, chunk, table.option_values(chunk))
        for chunk, is_last in table.chunks_marking_last():
            option_values = table.option_values(chunk)
            if self._is_logged:
                log_indices = self._play_logged(chunk, option_values, is_last)
                actions = log.outputs_at(log_indices, session.moves.names)
            else:
                values = session.schema.of_chunk(chunk)
                actions = self.play_rows(values, len(chunk), chunk.where, option_values, is_last)
            output(chunk, actions)
        if isinstance(log, FullIdLog):
            log.last_round_before_file = None

    def play_rows(
        self,
        values: VariableValues,
        count: int,
        where: RowLocator,
        option_values: Arrays | None,
        is_last: bool,
    ) -> Arrays:
        """Play `count` decoded rows as new rounds, and return their actions and `emit`s.

        `where` names a row in messages, and `is_last` says that the table ends with these rows.
        """
        rows = self._make_rows(values, count, where, option_values or {})
        ledger_rows = self._feeder.feed(rows.pick(np.arange(count), is_last))
        return self._session.actions(ledger_rows)

    def _make_rows(
        self, values: VariableValues, count: int, where: RowLocator, option_values: Arrays
    ) -> Rows:
        has_outcome = self._blanks.rows_with_outcomes(values, count, where)
        ids = option_values["id"].tolist() if "id" in option_values else None
        batch_keys = option_values.get("batch")
        delays = option_values.get("delay")
        return Rows(values, has_outcome, where, batch_keys, ids, delays)

    def _deliver_outcomes_of_older_plays(
        self, log: FullIdLog, chunk: Chunk, option_values: Arrays
    ) -> None:
        """In a first pass, check the rows with known ids, and deliver earlier files' late outcomes.

        Those outcomes count as known before the first new row, wherever in the file they stand.
        """
        session = self._session
        ids = option_values["id"]
        values = session.schema.of_chunk(chunk, predicate_rows=[])
        rows = self._make_rows(values, len(chunk), chunk.where, option_values)
        log_indices = log.find(text_digests(ids))
        logged = np.flatnonzero(log_indices >= 0)

        # An interrupted run may have played rows of this very file. The outcomes of those plays are
        # left to the second pass, so that they arrive when they would have without the break.
        # The table has made the ids canonical. An id with no waiting play gets the round 0.
        play_rounds = np.array([session.ledger.by_id.get(name, 0) for name in ids[logged]])
        is_from_this_file = np.zeros(len(rows), bool)
        is_from_this_file[logged] = play_rounds > (log.last_round_before_file or 0)
        rows = replace(rows, has_outcome=rows.has_outcome & ~is_from_this_file)

        digests = log.digester(rows.values, rows.has_outcome, log.seen_at(log_indices))
        late = self._match_with_log(rows, logged, log_indices, digests)
        self._deliver_outcomes(
            rows.pick(late), log_indices[late], arrivals=np.full(len(late), ALREADY_ARRIVED)
        )

    def _play_logged(self, chunk: Chunk, option_values: Arrays, is_last: bool) -> np.ndarray:
        """Play a chunk's new rows and deliver its late outcomes. Return each row's log index.

        `new`, `already_logged` and `late` are arrays of row indices. The last is a subset of the
        second.
        """
        session = self._session
        log = self._log
        first_new_index = log.size

        # Find each row's log index. A row is new if that is beyond the log's end, and no earlier
        # row has it.
        if self._has_ids:
            id_digests = {"id": text_digests(option_values["id"])}
            log_indices = self._log_indices_of_ids(id_digests["id"])
        else:
            id_digests = {}
            log_indices = self._rows_read + np.arange(len(chunk))
        _, first_rows = np.unique(log_indices, return_index=True)
        new = first_rows[log_indices[first_rows] >= first_new_index]
        # The user's predicates are called only on rows that will be played.
        values = session.schema.of_chunk(chunk, predicate_rows=new.tolist())
        rows = self._make_rows(values, len(chunk), chunk.where, option_values)
        if self._has_ids:
            self._check_new_rows(chunk, rows, new)

        # Log the new rows first, since a later row of this chunk may repeat one of them.
        digests = log.digester(values, rows.has_outcome, log.seen_at(log_indices))
        if log.digester.mask_column:
            has_new_outcome = (log_indices >= first_new_index) & rows.has_outcome
            digests[log.digester.outcome][has_new_outcome] = PLACEHOLDER_DIGEST
        new_digests = {key: column[new] for key, column in (digests | id_digests).items()}
        log.digests.append(len(new), new_digests)

        # Compare the other rows with the log. A late outcome's *arrival* is the round after which
        # it becomes known: that of the last new row above it.
        already_logged = np.setdiff1d(np.arange(len(rows)), new)
        late = self._match_with_log(rows, already_logged, log_indices, digests)
        arrivals = session.issued + np.searchsorted(new, late)
        is_of_old_play = log_indices[late] < first_new_index
        of_old_plays = late[is_of_old_play]
        self._deliver_outcomes(
            rows.pick(of_old_plays), log_indices[of_old_plays], arrivals[is_of_old_play]
        )

        # If the play itself is new in this chunk, copy its late outcome into its row.
        new_rows = replace(rows.pick(new, is_last), arrivals=np.full(len(new), ALREADY_ARRIVED))
        of_new_plays = late[~is_of_old_play]
        if len(of_new_plays):
            targets = log_indices[of_new_plays] - first_new_index
            assert new_rows.arrivals is not None
            new_rows.has_outcome[targets] = True
            new_rows.arrivals[targets] = arrivals[~is_of_old_play]
            for variable in session.schema.revealed:
                new_rows.values[variable][targets] = values[variable][of_new_plays]

        issued_before = session.issued
        try:
            if len(new):
                self._feeder.feed(new_rows)
        finally:
            # If a solver gives up, the state is saved. Its log must end at the last round played.
            played = session.issued - issued_before
            self._log_actions(first_new_index, played)
            if log.digester.mask_column:
                self._digest_observed_outcomes(rows, log_indices, first_new_index)
            consumed = len(already_logged) + played
            self._rows_read += consumed
            if not self._has_ids:
                self._unread.add(chunk.head(consumed), rows.has_outcome[:consumed])
        return log_indices

    def _log_actions(self, first_index: int, count: int) -> None:
        """Log the last `count` rounds' actions from `first_index` on, and cut the log there."""
        session = self._session
        self._log.digests.size = first_index + count
        if count:
            latest = slice(session.ledger.size - count, session.ledger.size)
            self._log.add_outputs(count, session.actions(latest), session.table.lazy_values(latest))

    def _digest_observed_outcomes(
        self, rows: Rows, log_indices: np.ndarray, first_index: int
    ) -> None:
        """Replace each `PLACEHOLDER_DIGEST` from `first_index` on, now that the actions are drawn.

        Refuse two rows with one id whose outcomes differ in a cell that the action reveals.
        """
        log = self._log
        logged = log.digest(log.digester.outcome)
        digests = log.digester.of_outcomes(rows.values, rows.has_outcome, log.seen_at(log_indices))
        is_just_played = (log_indices >= first_index) & (log_indices < log.size)
        filled = np.flatnonzero(is_just_played & (digests != BLANK))
        logged[first_index:] = BLANK
        # Of several rows with one id the first counts, so write them in reverse order.
        logged[log_indices[filled[::-1]]] = digests[filled[::-1]]
        differing = filled[logged[log_indices[filled]] != digests[filled]]
        if len(differing):
            raise self._contradiction(rows, int(differing[0]), log.digester.outcome)

    def finish_log(self) -> None:
        """Put the digests of the unread columns into the log. Call this before each save."""
        if isinstance(self._log, FileLog):
            self._log.unread = self._unread.capture()

    def _log_indices_of_ids(self, id_digests: np.ndarray) -> np.ndarray:
        """Return each id's log index. Unknown ids get the next ones, in order of appearance."""
        assert isinstance(self._log, FullIdLog)
        log_indices = self._log.find(id_digests)
        is_unknown = log_indices < 0
        _, first_rows, distinct_id_of_row = np.unique(
            id_digests[is_unknown], return_index=True, return_inverse=True
        )
        rank_of_appearance = np.argsort(np.argsort(first_rows))
        log_indices[is_unknown] = self._log.size + rank_of_appearance[distinct_id_of_row]
        return log_indices

    def _check_new_rows(self, chunk: Chunk, rows: Rows, new: np.ndarray) -> None:
        """Refuse a new row that lacks a context or a delay, which only an old row may do."""
        schema = self._session.schema
        if not self._rows_read:
            _warn_of_misspelt_columns(chunk)
        needed = {
            schema.column_of[v].name: rows.values[v] for v in schema.before_action if not v.optional
        }
        if rows.delays is not None:
            needed[str(self._session.options.delay)] = rows.delays
        for name, cells in needed.items():
            lacking = new[blanks(cells[new])]
            if len(lacking):
                row = int(lacking[0])
                raise DataError(
                    f"{rows.where(row)}: no play has the id {_id_in_words(rows, row)}, and the row "
                    f"has no '{name}' to make a new one.\nCorrect the id, or fill in the column."
                )

    def _match_with_log(
        self, rows: Rows, already_logged: np.ndarray, log_indices: np.ndarray, digests: Arrays
    ) -> np.ndarray:
        """Compare the `already_logged` rows with the log. Return those that bring a late outcome.

        A digest that the log lacks is copied from the row, and one that differs is an error. The
        log lacks an outcome that was `BLANK`, and any digest that is `NOT_LOGGED` because the row
        was played under a spec that did not read those columns.
        """
        log = self._log
        late = np.zeros(0, int)
        for key, given in digests.items():
            is_outcome = key == log.digester.outcome
            logged = log.digest(key)
            # Blanks contradict nothing: a row that only brings an outcome may omit its context.
            # Without ids, resuming.py has already refused a cell that became blank.
            filled = already_logged[given[already_logged] != BLANK]
            no_digest = (NOT_LOGGED, BLANK) if is_outcome else (NOT_LOGGED,)
            not_in_log = filled[np.isin(logged[log_indices[filled]], no_digest)]
            # Of several rows for one play, the first counts.
            _, first_of_each = np.unique(log_indices[not_in_log], return_index=True)
            to_copy = np.sort(not_in_log[first_of_each])
            if is_outcome:
                late = to_copy[self._lack_outcomes(rows, to_copy, log_indices)]
            logged[log_indices[to_copy]] = given[to_copy]
            differing = filled[logged[log_indices[filled]] != given[filled]]
            if len(differing):
                raise self._contradiction(rows, int(differing[0]), key)
        return late

    def _lack_outcomes(
        self, rows: Rows, candidates: np.ndarray, log_indices: np.ndarray
    ) -> np.ndarray:
        """For each of the `candidates` among the rows, whether its play has had no outcome.

        The log's digest of each one's outcome is `BLANK` or `NOT_LOGGED`.
        """
        lacks_outcome = (
            self._log.digest(self._log.digester.outcome)[log_indices[candidates]] == BLANK
        )
        # `NOT_LOGGED` does not say whether an earlier spec got an outcome, so ask the ledger.
        unsure = candidates[~lacks_outcome]
        if len(unsure):
            ledger_rows = self._ledger_rows(rows.pick(unsure), log_indices[unsure])
            waits = ledger_rows >= 0
            waits[waits] = self._session.ledger.is_held[ledger_rows[waits]] == 0
            lacks_outcome[~lacks_outcome] = waits
        return lacks_outcome

    def _contradiction(self, rows: Rows, row: int, key: str) -> DataError:
        """Return the error for a row whose digest under `key` differs from the log's."""
        digester = self._log.digester
        start = f"{rows.where(row)}: the id {_id_in_words(rows, row)}"
        if key == digester.outcome:
            return DataError(
                f"{start} already has another outcome.\n"
                "An outcome cannot be taken back. Restore it, or remove the row."
            )
        return DataError(
            f"{start} was played before with another context: it differs in "
            f"{digester.columns_of(key)}.\nGive each new row an id that no other had, such as its "
            "date and its number. A row that only brings an outcome may leave its context blank."
        )

    def _round_numbers(self, log_indices: np.ndarray) -> list[int]:
        """Return the round that was played at each of some log indices, in a log without ids."""
        assert isinstance(self._log, FileLog)
        return (self._log.first + log_indices).tolist()

    def _ledger_rows(self, rows: Rows, log_indices: np.ndarray) -> np.ndarray:
        """Return the ledger row in which each row's play waits, or -1 if it does not wait."""
        ledger = self._session.ledger
        if rows.ids is not None:
            ledger_rows = [ledger.find_id(name) for name in rows.ids]
        else:
            ledger_rows = [ledger.find(number) for number in self._round_numbers(log_indices)]
        return np.array([-1 if row is None else row for row in ledger_rows], int)

    def _deliver_outcomes(self, rows: Rows, log_indices: np.ndarray, arrivals: np.ndarray) -> None:
        """Hand the rows' outcomes to their waiting plays, to be learnt once they are due.

        None is due before the round in `arrivals` has been played. The outcome of a play that was
        abandoned is only counted as ignored.
        """
        ledger_rows = self._ledger_rows(rows, log_indices)
        abandoned = self._session.ledger.abandoned
        # A play that does not wait need not have been abandoned: it may have observed nothing.
        closed = np.flatnonzero(ledger_rows < 0)
        if rows.ids is not None:
            were_abandoned = [abandoned.may_have_id(rows.ids[row]) for row in closed.tolist()]
        else:
            numbers = self._round_numbers(log_indices[closed])
            were_abandoned = [abandoned.may_have_round(number) for number in numbers]
        abandoned.ignored += sum(were_abandoned)
        waiting = np.flatnonzero(ledger_rows >= 0)
        if len(waiting):
            self._feeder.hold(ledger_rows[waiting], rows.pick(waiting), arrivals[waiting])


def _warn_of_misspelt_columns(chunk: Chunk) -> None:
    """Warn of a missing column with a similar heading. With ids, a missing one is no error."""
    positions = chunk.placement.positions
    unused_titles = [
        title for position, title in enumerate(chunk.header) if position not in positions
    ]
    for column, position in zip(chunk.placement.columns, positions, strict=True):
        if position is None and (near := nearest(column.name, unused_titles)):
            warn(f"There is no column '{column.name}', so it is blank. Did you mean '{near}'?")


def _id_in_words(rows: Rows, row: int) -> str:
    return repr(rows.ids[row]) if rows.ids else "of this row"
