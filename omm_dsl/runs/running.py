"""Run a learner or an audit over a whole table, and save its state if that is asked for."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import PurePath

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.values import joined
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.passes import Compiled
from omm_dsl.compiler.schema import Schema
from omm_dsl.errors import SolverError, nearest
from omm_dsl.online.auditor import audit_schema
from omm_dsl.online.feeder import Feeder
from omm_dsl.online.recorder import History
from omm_dsl.online.session import Session
from omm_dsl.runs.resuming import start_session
from omm_dsl.runs.table import ChunkOutput, InputTable, check_paths, open_output, rows_per_chunk
from omm_dsl.runs.table_run import TableRun
from omm_dsl.state import opening
from omm_dsl.state.container import locked
from omm_dsl.tables.reading import Chunk

SECONDS_BETWEEN_SAVES = 30.0


@dataclass(frozen=True)
class FinishedRun:
    """A finished run, from which api/ makes a `Result`.

    actions: the action and `emit` columns, by name.
    history: what was recorded for the summary and the report.
    rows: for a simulation, the contexts and outcomes that it made up.
    """

    session: Session
    actions: dict[str, np.ndarray]
    history: History
    rows: dict[str, np.ndarray] = field(default_factory=dict)


def _source_name(source: object) -> str:
    if not isinstance(source, str | PathLike):
        return "a table in memory"
    return "standard input" if source == "-" else PurePath(source).name


def run(compiled: Compiled, source: object, options: Options) -> FinishedRun:
    """Play every row of a table with a learner."""
    check_paths(compiled, source, options)
    table = InputTable.of(source, compiled.schema, rows_per_chunk(compiled.form), options)
    kept: list[Mapping[str, np.ndarray]] = []
    with ExitStack() as stack:
        if options.state is not None:
            stack.enter_context(locked(options.state))
        session = start_session(compiled, table, options, action_columns=None)
        session.start_recording(lambda: table.count_rows_and_longest_batch(None)[0])
        with open_output(session.moves.names, source, options, kept) as output:
            _play_and_save(session, table, output)
    history = session.stop_recording(f"Run on {_source_name(source)}")
    return FinishedRun(session, joined(kept), history)


def _audit_chunk_rows(form: Form) -> int:
    """Return the length of an audit's chunks, which also hold numbers for each line's loss."""
    return rows_per_chunk(form, extra=4 * len(form.layout.lines))


def audit(
    compiled: Compiled, source: object, actions: Mapping[str, str], options: Options
) -> FinishedRun:
    """Score the actions in a table. `actions` names their columns, where the spec's differ."""
    check_paths(compiled, source, options)
    schema = audit_schema(compiled, actions)
    table = InputTable.of(source, schema, _audit_chunk_rows(compiled.form), options)
    if not options.id:
        table.explain_missing = partial(_explain_missing_actions, schema)
    with ExitStack() as stack:
        if options.state is not None:
            stack.enter_context(locked(options.state))
        session = start_session(compiled, table, options, actions)
        session.start_recording()
        _play_and_save(session, table, lambda *_: None)
    history = session.stop_recording(f"Audit of the actions in {_source_name(source)}")
    return FinishedRun(session, {}, history)


def extend_audit(session: Session, source: object, options: Options) -> None:
    """Score one more table with a monitor's session. The `options` apply to this table alone."""
    saved = session.options
    table = InputTable.of(source, session.schema, _audit_chunk_rows(session.form), options)
    table.explain_missing = partial(_explain_missing_actions, session.schema)
    overrides = {name: getattr(options, name) for name in options.chosen}
    with session.under(replace(saved, **overrides)):
        TableRun(session).play(table, lambda *_: None)
    Feeder(session).reveal_held()


def _explain_missing_actions(schema: Schema, missing: str, header: Sequence[str]) -> str | None:
    """Return the message for a `missing` column that should hold actions, or None for another."""
    for variable, column in schema.column_of.items():
        if column.name == missing and variable.sort & Reads.ACTION:
            action = variable.column_name
            guess = nearest(missing, header) or "COLUMN"
            return (
                f"there is no column '{missing}' with the actions to score.\nSay which column "
                f"holds them: --action {action}={guess}, or in Python actions={ {action: guess} }."
            )
    return None


def _play_and_save(session: Session, table: InputTable, output: ChunkOutput) -> None:
    """Play the table. If there is a state, save to it now and then, and at the end."""
    path = session.options.state
    last_save = time.monotonic()
    table_run = TableRun(session, is_logged=path is not None or session.options.id is not None)

    def save() -> None:
        nonlocal last_save
        assert path is not None
        table_run.finish_log()
        opening.save(path, session)
        last_save = time.monotonic()

    def after_chunk(chunk: Chunk, columns: dict[str, np.ndarray]) -> None:
        output(chunk, columns)
        if path and table_run.can_save and time.monotonic() - last_save > SECONDS_BETWEEN_SAVES:
            save()

    try:
        table_run.play(table, after_chunk)
    except SolverError as error:
        if path is None:
            raise
        # No need for `can_save`: the state is that of a table which ended after the last good row.
        save()
        raise SolverError(f"{error}\nThe state is saved as of round {session.issued:,}.") from None
    # The certificate counts the outcomes that a delay or the last batch still hides. The state is
    # saved before they are revealed, since the next file may continue that delay or that batch.
    if path is not None:
        save()
    Feeder(session).reveal_held()
