"""Whole runs: over a table, over a table with saved state, in simulation, and as an audit."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from omm_dsl.api.learner import Learner
from omm_dsl.api.result import Result
from omm_dsl.base.display import counted
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.backends.chain import Choice
from omm_dsl.engine.moves import as_row
from omm_dsl.errors import SolverError, StateError
from omm_dsl.online.options import Settings, whole_number
from omm_dsl.online.state.container import PathLike, intact, locked, read_state, write_state
from omm_dsl.online.trace import Trace
from omm_dsl.runs import simulation
from omm_dsl.runs.played_rows import Journal
from omm_dsl.runs.table_run import Output, Table, TableRun, chunk_rows
from omm_dsl.tables.columns import Kind
from omm_dsl.tables.reading import Chunk, ReadOptions

SECONDS_BETWEEN_SAVES = 30.0
# A close look costs time in proportion to the coordinates, so large specs get one only if asked.
MOST_COORDINATES_TRACED = 10_000


@dataclass(frozen=True)
class Request:
    """The settings that a caller named. The rest come from saved state, the table, or defaults."""

    rule: str | None = None
    seed: int | None = None
    delta: float | None = None
    horizon: int | None = None
    batch: int | None = None
    backend: Choice | None = None

    def named(self) -> dict[str, Any]:
        return {f.name: v for f in fields(Settings) if (v := getattr(self, f.name)) is not None}

    def learner(
        self, compiled: Compiled, measure: Callable[[], tuple[int, int]], by_key: bool = False
    ) -> Learner:
        """`measure` gives the number of rounds and the longest batch, if they are needed."""
        named = self.named()
        if (self.rule == "fixed" and self.horizon is None) or (by_key and self.batch is None):
            rounds, longest = measure()
            named = {"horizon": rounds if self.rule == "fixed" else None, "batch": longest} | named
        return Learner(compiled, Settings(**named), self.backend or "auto")


def open_table(compiled: Compiled, source: object, key: str | None = None, **reading: Any) -> Table:
    warn = {"warn": reading.pop("warn")} if "warn" in reading else {}
    return Table(
        source,
        compiled.schema.columns,
        chunk_rows(compiled.form),
        key,
        ReadOptions(**reading),
        **warn,
    )


def new_trace(learner: Learner, wanted: bool = False) -> Trace | None:
    session = learner._session
    is_cheap = session.form.layout.size <= MOST_COORDINATES_TRACED
    return Trace(session.books, session.moves) if wanted or is_cheap else None


def finish(learner: Learner, trace: Trace | None, **kept: Any) -> Result:
    moments = trace.moments if trace else []
    return Result(
        learner.certificate(),
        learner._session.seconds,
        learner,
        learner._compiled,
        _moments=moments,
        **kept,
    )


def joined(blocks: Iterable[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    columns = defaultdict(list)
    for block in blocks:
        for name, column in block.items():
            columns[name].append(column)
    return {name: np.concatenate(parts) for name, parts in columns.items()}


def run(
    compiled: Compiled,
    table: Table,
    request: Request,
    output: Output | None = None,
    traced: bool = False,
) -> Result:
    """Without an `output` to take them, the actions are kept in the result."""
    learner = request.learner(compiled, table.measure, bool(table.key))
    trace, blocks = new_trace(learner, traced), list[dict[str, np.ndarray]]()
    TableRun(learner._session, compiled.schema, trace).play(
        table, output or (lambda _, new: blocks.append(new))
    )
    return finish(learner, trace, _actions=joined(blocks), _source=table.source)


def run_with_state(
    compiled: Compiled,
    table: Table,
    request: Request,
    output: Output,
    path: PathLike,
    new_rows: bool,
    traced: bool,
) -> Result:
    """Resume from `path` if it exists, and save to it now and then, and at the end."""
    with locked(path):
        if os.path.exists(path):
            learner, journal = _resume(compiled, table, request, path, new_rows)
        else:
            learner, journal = request.learner(compiled, table.measure, bool(table.key)), Journal(1)
        trace, last_save = new_trace(learner, traced), time.monotonic()
        playing = TableRun(learner._session, compiled.schema, trace, journal)

        def save() -> None:
            (header, arrays), (more, played) = learner._capture(), journal.capture()
            write_state(path, header | more, arrays | played)

        def after_chunk(chunk: Chunk, columns: dict[str, np.ndarray]) -> None:
            nonlocal last_save
            output(chunk, columns)
            if playing.can_save and time.monotonic() - last_save > SECONDS_BETWEEN_SAVES:
                save()
                last_save = time.monotonic()

        try:
            playing.play(table, after_chunk)
        except SolverError as error:
            save()
            raise SolverError(
                f"{error}\nThe state is saved as of round {learner.rounds:,}."
            ) from None
        save()
    return finish(learner, trace)


def _resume(
    compiled: Compiled, table: Table, request: Request, path: PathLike, new_rows: bool
) -> tuple[Learner, Journal]:
    header, arrays = read_state(path)
    learner = Learner._restore(path, header, arrays, compiled, request.backend)
    for name, value in request.named().items():
        if value != (saved := getattr(learner._session.settings, name)):
            cause = f"this state was made with {name} {saved}, not {value}"
            raise StateError(f"{path}: {cause}.\nLeave that option out, or use another state file.")
    with intact(path):
        journal = Journal.restore(header, arrays)
    schema = compiled.schema
    if journal and journal.describes(table.preview(), len(schema.given), len(schema.revealed)):
        _check_batches(path, table, request, learner, journal)
        return learner, journal
    if learner.rounds and not new_rows:
        played = journal.rows if journal else learner.rounds
        raise StateError(
            f"{path}: the data do not start with the {played:,} rows "
            "that this state has played, so rows could be lost or learnt twice.\n"
            "Restore those rows, or pass --new-rows if the file holds only later ones."
        )
    if waiting := len(learner._session.pending):
        raise StateError(
            f"{path}: new rows would leave {counted(waiting, 'action')} without an outcome for "
            "ever.\nFirst run the last file again with its outcomes filled in."
        )
    _check_batches(path, table, request, learner, journal)
    return learner, Journal(learner.rounds + 1, batch_key=journal.batch_key if journal else None)


def _check_batches(
    path: PathLike, table: Table, request: Request, learner: Learner, journal: Journal | None
) -> None:
    """Refuse to cut the rows into other batches than the caller believes."""
    if journal and journal.batch_key is not None and not table.key:
        raise StateError(f"{path}: this state was made with --batch COLUMN.\nPass that again.")
    room = learner._session.settings.batch
    if table.key and request.batch is None and (longest := table.measure()[1]) > room:
        raise StateError(
            f"{path}: {longest:,} rows share a value of '{table.key}', and this state was made "
            f"for batches of at most {room:,}.\nPass --batch-size {room} to split longer ones, "
            "or start another state with a larger --batch-size."
        )


def simulate(
    compiled: Compiled,
    rounds: int,
    adversary: str | simulation.Adversary,
    request: Request,
    traced: bool = False,
    keep: bool = True,
    advance: Callable[[float], None] = lambda _: None,
) -> Result:
    rounds = whole_number("rounds", rounds, 1)
    learner = request.learner(compiled, lambda: (rounds, 1))
    trace, session, form = new_trace(learner, traced), learner._session, compiled.form
    shown = [
        *form.checked.declared(Reads.CONTEXT | Reads.ACTION | Reads.OUTCOME),
        form.checked.round,
    ]
    kept: list[list[Any]] = [[] for _ in shown]
    for number, values in enumerate(
        simulation.simulate(session, compiled.schema, rounds, adversary, trace), 1
    ):
        for column, variable in zip(kept, shown, strict=True) if keep else ():
            column.append(values[variable])
        advance(number / rounds)
    table = {
        v: np.array(c, object if v.kind is Kind.TEXT else float)
        for v, c in zip(shown, kept, strict=True)
    }
    rows = as_row(table, Reads.CONTEXT | Reads.OUTCOME, form)
    return finish(learner, trace, _actions=session.moves.columns(table, len(kept[0])), _rows=rows)


def audit(compiled: Compiled, table: Table, actions: dict[str, str], delta: float) -> Result:
    from omm_dsl.runs.audit import Audit

    scoring = Audit(compiled.form, compiled.schema, actions, Settings(delta=delta).delta)
    rows = max(16, min(table.rows_at_once, 1_000_000 // len(compiled.form.layout.lines)))
    seconds = 0.0
    for chunk in replace(
        table, columns=scoring.columns, may_lack=scoring.action_columns, rows_at_once=rows
    ):
        began = time.perf_counter()
        scoring.add(chunk)
        seconds += time.perf_counter() - began
    return Result(scoring.certificate(), seconds, None, compiled)
