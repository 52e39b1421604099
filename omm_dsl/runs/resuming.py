"""Make the session for a run: a new one, or a saved one that has been checked against the table.

A resumed run must learn from each row exactly once. For that, a state holds a *log* (online/log.py)
with digests (hashes) of the rows that it has played. This module decides, before any round, whether
the log can tell the table's old rows from its new ones, and refuses the run if not. table_run.py
then goes through the rows. There are two cases:

- With `--id`, the log is a `FullIdLog` of every id so far, and a file may hold any rows in any
  order. The run is refused if the table has an unknown id while the state has played rounds whose
  ids it does not know.
- Without ids, the log is a `FileLog` of the last file alone, and a row is known by its position.
  The table must start with the logged rows, even in the columns that the spec does not read, though
  blank outcomes may now be filled in. Any other table is refused, unless `--new-rows` says that all
  its rows are new. A new log then begins. A table that does start with the logged rows is not
  replayed, even with that flag.

A run is also refused if it would leave waiting plays that no later row could give an outcome.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from omm_dsl.base.display import counted
from omm_dsl.base.options import Options
from omm_dsl.compiler.passes import Compiled
from omm_dsl.compiler.schema import BlankOutcomeFinder
from omm_dsl.engine.rules.choice import plans_ahead
from omm_dsl.errors import StateError
from omm_dsl.online.auditor import audit_session
from omm_dsl.online.ledger import id_key
from omm_dsl.online.log import (
    BLANK,
    NOT_LOGGED,
    FileLog,
    FullIdLog,
    GrowingTable,
    IdLog,
    cell_digests,
    text_digests,
)
from omm_dsl.online.session import Session
from omm_dsl.runs.table import InputTable, warn
from omm_dsl.runs.unread_columns import UnreadColumns
from omm_dsl.state.adoption import adopt
from omm_dsl.state.container import errors_mean_damage, read_state
from omm_dsl.state.migrations.rows import PlayedFile, catch_up_on_ids
from omm_dsl.state.opening import Opened, open_session
from omm_dsl.tables.headers import folded_name

# Thresholds for guessing whether a table that differs from the log is the old file, edited. The
# guess changes only the advice in an error and whether a warning is given, never what is played.
#
# Agreement in this many rows is taken to be no coincidence.
ROWS_BEYOND_CHANCE = 50
# Nor is agreement that unrelated rows would reach with less than this probability.
COINCIDENCE = 1e-3
# Nor, for a state of format 1 or 2, is agreement in this many outcomes.
OUTCOMES_BEYOND_CHANCE = 10


class Difference(NamedTuple):
    """Why a table without ids does not continue the rows that a state has played.

    description: words that complete the sentence "the data ...".
    seems_edited: whether the table looks like the old file with changes, and not like new data.
    """

    description: str
    seems_edited: bool = False


def with_horizon_and_batch_size(
    options: Options, measure: Callable[[], tuple[int, int]]
) -> Options:
    """Return the options, with the horizon and the batch size filled in if the rule needs them.

    `measure` returns the number of rounds and the length of the longest batch. It may have to read
    a whole file, so it is called only if one of the two is needed.
    """
    lacks_batch_size = options.batch_column and options.batch_size is None
    if not (plans_ahead(options) and (options.horizon is None or lacks_batch_size)):
        return options
    rounds, longest_batch = measure()
    return replace(
        options, horizon=options.horizon or rounds, batch_size=options.batch_size or longest_batch
    )


def start_session(
    compiled: Compiled,
    table: InputTable,
    options: Options,
    action_columns: Mapping[str, str] | None,
) -> Session:
    """Return the session that will play a table: the one saved in `options.state`, or a new one.

    `action_columns` is None for a learner. For an audit, it maps actions to the table's columns.
    """
    if options.state is not None and os.path.exists(options.state):
        kind = "learner" if action_columns is None else "monitor"
        header, arrays = read_state(options.state)
        if action_columns is not None and kind == header.get("kind"):
            # An audit may name other action columns in each file.
            header["actions"] = action_columns
        opened = open_session(options.state, header, arrays, compiled, options, kind)
        return _resume(opened, compiled, table)
    if action_columns is None:
        session = Session(
            compiled,
            with_horizon_and_batch_size(
                options, lambda: table.count_rows_and_longest_batch(options.batch_column)
            ),
        )
    else:
        session = audit_session(compiled, options, action_columns)
    if options.id:
        session.replace_log(FullIdLog(session.log.digester, options.id))
    elif options.state is not None:
        session.replace_log(FileLog(session.log.digester, 1))
    return session


def _resume(opened: Opened, compiled: Compiled, table: InputTable) -> Session:
    """Return the saved session, under the spec `compiled` and with a log that fits the table."""
    session = opened.session
    # These include the saved options, which may name columns that the caller did not.
    options = session.options
    table.add_option_columns(options)
    if isinstance(session.log, FullIdLog) and not options.id:
        column = session.log.id_column or "COLUMN"
        raise _refusal(session, f"this state was made with --id {column}.\nPass that again.")

    # An old format's log is rebuilt under the saved spec, so this comes before `adopt`.
    difference = None if options.id else _rebuild_old_log(opened, table)
    # `open_session` keeps the caller's own object if the two specs are the same.
    if session.compiled is not compiled:
        session = adopt(session, compiled, options.restart_totals)

    if options.id:
        _resume_with_ids(session, table)
    else:
        if difference is None:
            difference = _compare_with_log(session, table)
        if difference is not None:
            _refuse_or_start_new_log(session, difference)
    _check_batches(session, table)
    return session


def _refusal(session: Session, message: str) -> StateError:
    return StateError(f"{session.options.state}: {message}")


# Files with ids


def _switch_to_full_log(session: Session) -> FullIdLog:
    """Give the session a `FullIdLog` if it has none, keeping any ids that it knows. Return it."""
    old = session.log
    if isinstance(old, FullIdLog):
        return old
    log = FullIdLog(old.digester, None)
    if isinstance(old, IdLog):
        log.fill(old.digests, old.outputs)
    session.replace_log(log)
    return log


def _resume_with_ids(session: Session, table: InputTable) -> None:
    """Prepare the log for a table with ids. Refuse the table if a row could be learnt twice."""
    options = session.options
    log = _switch_to_full_log(session)
    if log.id_column is not None and folded_name(log.id_column) != folded_name(str(options.id)):
        raise _refusal(
            session,
            f"this state was made with --id {log.id_column}, not {options.id}.\nPass that again. "
            f"If the same ids now have another heading, rename the column to '{log.id_column}'.",
        )
    log.id_column = options.id
    # This reads the table only for a log that came from format 2.
    chunks_with_ids = ((chunk, table.option_values(chunk)) for chunk in table.extra_pass())
    catch_up_on_ids(log, session.schema, chunks_with_ids)
    _log_waiting_plays(session, log)
    _check_rounds_without_ids(session, log, table)
    _check_outcomes_can_arrive(session)


def _log_waiting_plays(session: Session, log: FullIdLog) -> None:
    """Make sure that the log has the id and the context of every waiting play that has an id."""
    ledger = session.ledger
    waiting = ledger.waiting().tolist()
    ledger_rows = np.array([row for row in waiting if ledger.ids[row] is not None], int)
    log_indices = log.find(text_digests(id_key(name) for name in ledger.ids[ledger_rows]))
    is_logged = log_indices >= 0

    # A live learner logs only its latest plays, so an older one that still waits may be missing.
    for row in ledger_rows[~is_logged].tolist():
        log.note_play(ledger.ids[row], session.values(row), session.action_of(row))
    log.flush()

    # A log from an older format has the ids, but no digests of the contexts.
    values = session.values(ledger_rows[is_logged])
    log_indices = log_indices[is_logged]
    for key, variables in log.digester.contexts.items():
        logged = log.digest(key)
        digests = cell_digests([values[variable] for variable in variables])
        is_missing = (logged[log_indices] == NOT_LOGGED) & (digests != BLANK)
        logged[log_indices] = np.where(is_missing, digests, logged[log_indices])


def _check_rounds_without_ids(session: Session, log: FullIdLog, table: InputTable) -> None:
    """Refuse an unknown id if its row could be a round that was played, but is not in the log.

    With `--new-rows` the user vouches that no file will hold those rounds. `log.excused` counts the
    rounds that were vouched for, so that the flag is needed only once.
    """
    unlogged = session.issued - log.size
    log.excused = min(log.excused, unlogged)
    unexcused = unlogged - log.excused
    if session.options.new_rows:
        log.excused = unlogged
    elif unexcused > 0 and _has_unknown_id(table, log):
        raise _refusal(
            session,
            f"this state knows no ids for {counted(unexcused, 'round')} that it has played, so "
            "their rows could be learnt twice.\nIf the file holds none of them, pass --new-rows "
            "once.",
        )


def _has_unknown_id(table: InputTable, log: FullIdLog) -> bool:
    for chunk in table.extra_pass():
        log_indices = log.find(text_digests(table.option_values(chunk)["id"]))
        if (log_indices < 0).any():
            return True
    return False


# Files without ids


def _rebuild_old_log(opened: Opened, table: InputTable) -> Difference | None:
    """Rebuild the log of a state of format 1 or 2 from the table, or return why that cannot be.

    Those formats saved digests of the whole file, and none of single rows. If the table starts with
    the same rows, it supplies them. For a state of a later format this does nothing.
    """
    session = opened.session
    schema = opened.schema
    if opened.played_file is None:
        return None
    with errors_mean_damage(str(session.options.state)):
        played = PlayedFile(opened.played_file, session)
    same_contexts, same_outcomes = played.agreement(table.extra_pass_over(schema.columns), schema)
    if same_contexts and same_outcomes:
        session.replace_log(played.log(table.extra_pass_over(session.schema.columns)))
        return None
    contexts_match = same_contexts and bool(schema.before_action)
    outcomes_match = same_outcomes and played.size >= OUTCOMES_BEYOND_CHANCE
    description = f"do not start with {_rows_played(played.size)}"
    return Difference(description, seems_edited=contexts_match or outcomes_match)


def _rows_played(size: int) -> str:
    return f"the {counted(size, 'row')} that this state has played"


class _Prefix(NamedTuple):
    """A table's first rows, up to as many as the log has, digested for comparison with it.

    digests: each row's digests, under the same keys as the log's.
    unread: the digests of the columns that the spec does not read.
    first_mismatch: where the rows first differ from the log, in words, or "" if nowhere.
    has_new_outcomes: whether an outcome that was blank when its row was played is now filled in.
    """

    digests: GrowingTable
    unread: UnreadColumns
    first_mismatch: str
    has_new_outcomes: bool


def _read_prefix(session: Session, log: FileLog, table: InputTable) -> _Prefix:
    digester = log.digester
    keys = [*digester.contexts, digester.outcome]
    had_outcome = log.digest(digester.outcome) != BLANK
    blanks = BlankOutcomeFinder(session.schema, anywhere=True)
    prefix = GrowingTable()
    unread = UnreadColumns(len(session.schema.columns))
    first_mismatch = ""
    has_new_outcomes = False
    for chunk in table.extra_pass():
        prefix_rows = chunk.head(log.size - prefix.size)
        if not len(prefix_rows):
            break
        log_indices = np.arange(prefix.size, prefix.size + len(prefix_rows))
        values = session.schema.of_chunk(prefix_rows, predicate_rows=[])
        has_outcome = blanks.rows_with_outcomes(values, len(prefix_rows), prefix_rows.where)
        digests = digester(values, has_outcome, log.seen_at(log_indices))

        # Where the log has no digest, the row cannot differ, so give it the log's marker. That is
        # `BLANK` for an outcome that had not come, and `NOT_LOGGED` for columns that were not read.
        lacked_outcome = ~had_outcome[log_indices]
        if (digests[digester.outcome][lacked_outcome] != BLANK).any():
            has_new_outcomes = True
        digests[digester.outcome][lacked_outcome] = BLANK
        for key in keys:
            digests[key][log.digest(key)[log_indices] == NOT_LOGGED] = NOT_LOGGED

        differs = np.array([digests[key] != log.digest(key)[log_indices] for key in keys]).T
        if differs.any() and not first_mismatch:
            row, key_index = np.argwhere(differs)[0]
            first_mismatch = (
                f"{prefix_rows.where(row)} differs in {digester.columns_of(keys[key_index])}"
            )
        prefix.append(len(prefix_rows), digests)
        unread.add(prefix_rows, had_outcome[log_indices], log.unread)
    return _Prefix(prefix, unread, first_mismatch, has_new_outcomes)


def _compare_with_log(session: Session, table: InputTable) -> Difference | None:
    """Return None if the table starts with the rows in the log, or else how it differs."""
    log = session.log
    if not isinstance(log, FileLog) or not log.size:
        # No file is on record, as after live play, so there is nothing to compare with.
        return Difference(f"may hold the {counted(session.issued, 'round')} played so far")
    prefix = _read_prefix(session, log, table)
    keys = [*log.digester.contexts, log.digester.outcome]
    # One digest for each whole row.
    logged_digests = cell_digests([log.digest(key).astype(float) for key in keys])

    if prefix.first_mismatch or prefix.digests.size < log.size:
        table_rows = cell_digests([prefix.digests.columns()[key].astype(float) for key in keys])
        cause = prefix.first_mismatch or f"they have only {counted(prefix.digests.size, 'row')}"
        description = f"do not start with {_rows_played(log.size)} ({cause})"
        return Difference(description, seems_edited=_is_mostly_alike(logged_digests, table_rows))

    column = prefix.unread.first_changed(log.unread)
    if column is not None:
        # Every cell that the spec reads agrees. In a short file, that may be a coincidence.
        seems_edited = (
            log.size >= ROWS_BEYOND_CHANCE
            or _collision_probability(logged_digests) ** log.size < COINCIDENCE
        )
        description = f"differ in column {column!r} from {_rows_played(log.size)}"
        return Difference(description, seems_edited)

    if session.options.new_rows and not prefix.has_new_outcomes:
        warn(
            f"the data start with the {counted(log.size, 'row')} of the last file that this state "
            "played, so those were not learnt again, despite --new-rows. If they are new and only "
            "look alike, name each row in a column "
            "and pass --id COLUMN, or give every file a column with its date."
        )
    return None


def _collision_probability(rows: np.ndarray) -> float:
    """Return the probability that two independent draws from these rows' digests are equal."""
    _, counts = np.unique(rows, return_counts=True)
    return float(((counts / len(rows)) ** 2).sum())


def _is_mostly_alike(old_rows: np.ndarray, table_rows: np.ndarray) -> bool:
    """Whether a table's first rows agree with the logged ones far more than new rows would.

    Each argument has one digest for each row. The thresholds are rules of thumb.
    """
    is_same = old_rows[: len(table_rows)] == table_rows
    mismatches = (~is_same).sum()
    if len(table_rows) >= 3 and mismatches <= 1:
        return True
    # Rows that are mostly distinct can be recognised even if they have moved.
    chance = _collision_probability(old_rows)
    are_mostly_distinct = len(np.unique(old_rows)) > len(old_rows) / 2 and chance < 0.2
    if are_mostly_distinct:
        share_recognised = np.isin(table_rows, old_rows).mean()
        return bool(share_recognised > 0.75)
    # Otherwise the share that agrees in place must be nearer to 1 than to chance.
    return len(table_rows) >= ROWS_BEYOND_CHANCE and bool(is_same.mean() > (1 + chance) / 2)


def _refuse_or_start_new_log(session: Session, difference: Difference) -> None:
    """Treat all of a differing table as new rows, if `--new-rows` allows it or none was played."""
    if session.issued and not session.options.new_rows:
        if difference.seems_edited:
            advice = (
                "This seems to be the old file, changed. Restore what was played: it cannot be "
                "taken back. To learn from the changed rows instead, start another state."
            )
        else:
            advice = "Restore those rows, or pass --new-rows if the file holds none of them."
        cause = f"the data {difference.description}, so rows could be lost or learnt twice"
        raise _refusal(session, f"{cause}.\n{advice}")
    _check_outcomes_can_arrive(session)
    if difference.seems_edited and session.log.size >= ROWS_BEYOND_CHANCE:
        warn(
            f"the data {difference.description}, but are otherwise much the same. They are played "
            "again as new rows, as --new-rows says."
        )
    session.replace_log(FileLog(session.log.digester, session.issued + 1))


def _check_outcomes_can_arrive(session: Session) -> None:
    """Refuse to go on if some waiting play could never get its outcome, and would never expire.

    Once the log of a file is replaced, a row can reach an older play only by its id.
    """
    ledger = session.ledger
    options = session.options
    waiting = ledger.waiting()
    # A held outcome has arrived, and is only hidden by a delay or an unfinished batch.
    without_outcome = waiting[ledger.is_held[waiting] == 0]
    if options.id:
        unreachable = sum(name is None for name in ledger.ids[without_outcome])
    else:
        unreachable = len(without_outcome)
    if unreachable and not options.expire:
        raise _refusal(
            session,
            f"new rows would leave {counted(unreachable, 'action')} without an outcome for ever.\n"
            "First run the last file again with its outcomes filled in, or let them go with "
            "--expire N.",
        )


def _check_batches(session: Session, table: InputTable) -> None:
    """Refuse a run in which the saved options would make batches that the caller did not mean."""
    options = session.options
    size = options.batch_size
    column = options.batch_column
    if session.ledger.schedule.key is not None and not column:
        raise _refusal(session, "this state was made with --batch COLUMN.\nPass that again.")
    # A size that comes from the state, and not from the caller, must not split batches silently.
    if not column or not size or "batch_size" in options.chosen:
        return
    _, longest = table.count_rows_and_longest_batch(column)
    if longest > size:
        raise _refusal(
            session,
            f"{longest:,} rows share a value of '{column}', and this state was made for batches "
            f"of at most {size:,}.\nPass --batch-size {size} to split longer ones, or start "
            "another state with a larger --batch-size.",
        )
