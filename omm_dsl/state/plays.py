"""The waiting plays and the log, as components of a state.

A waiting play is saved as its context, its action and any outcome that it holds. Its other cells
are computed again when it is restored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.expressions.values import VariableValues, blanks
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.machine import events_of
from omm_dsl.engine.moves import Lottery
from omm_dsl.engine.rules.rule import Saved, restore_array
from omm_dsl.kernel.arrays import EMIT, NO_STAKE, PREPARE, RECALL, REVEAL, WAITING
from omm_dsl.online.ledger import TIMING
from omm_dsl.online.log import Digester, FileLog, FullIdLog, GrowingTable, Log, RecentIdLog
from omm_dsl.online.session import Session
from omm_dsl.state.container import checked_count
from omm_dsl.state.estimates import restore_predictions
from omm_dsl.tables.columns import Column, Kind

# The fields of a play that a state holds, each with the least value that it may have.
FIELDS = {
    "number": 1,
    "shift": -np.inf,
    "share": 0,
    "exposure": 0,
    "late": 0,
    "is_carried": 0,
    "at_issue": 0,
}


def save_values(saved: Saved, values: VariableValues) -> None:
    """Add some variables' values to a component: texts to its fields, and numbers as one array."""
    numeric = [variable for variable in values if variable.kind is not Kind.TEXT]
    saved.fields["numeric"] = [variable.name for variable in numeric]
    saved.fields["texts"] = {v.name: x.tolist() for v, x in values.items() if v.kind is Kind.TEXT}
    saved.arrays["numbers"] = np.array([values[variable] for variable in numeric], float)


def saved_values(saved: Saved, variables: Sequence[Variable], count: int) -> VariableValues:
    """Return `count` values of each variable, from `save_values`. Any that it lacks is blank."""
    numbers = dict(zip(saved.fields["numeric"], saved.arrays["numbers"], strict=True))
    values: VariableValues = {}
    for variable in variables:
        if variable.kind is Kind.TEXT:
            texts = saved.fields["texts"].get(variable.name, [None] * count)
            if not all(isinstance(text, str | None) for text in texts):
                raise ValueError(f"'{variable.name}' is not text")
            values[variable] = np.array(texts, object)
        else:
            values[variable] = np.array(numbers.get(variable.name, np.full(count, np.nan)), float)
        if values[variable].shape != (count,):
            raise ValueError(f"the values of '{variable.name}' are incomplete")
    return values


def check_values(values: np.ndarray, column: Column) -> None:
    """Raise `ValueError` if a saved value is outside its column's domain, or wrongly blank."""
    filled = values[~blanks(values)]
    if column.values:
        fits = set(filled.tolist()) <= set(column.values)
    elif column.kind is Kind.TEXT:
        fits = True
    else:
        fits = bool((np.isfinite(filled) & (column.low <= filled) & (filled <= column.high)).all())
    if not fits or (len(filled) < len(values) and not column.optional):
        raise ValueError(f"a value of '{column.name}' is outside its domain")


def _issued_variables(form: Form) -> list[Variable]:
    """Return what a play keeps from its issue: contexts, actions, and its requirements' points."""
    points = (entry for atom in form.required_atoms for entry in atom.point)
    return [*form.declared(Reads.CONTEXT | Reads.ACTION), *points]


def capture_plays(session: Session) -> Saved:
    ledger = session.ledger
    rows = ledger.waiting()
    # A held play's outcome has come, but a delay or a batch still hides it.
    is_held = ledger.is_held[rows] > 0
    saved = Saved(arrays={name: ledger.plays[name][rows] for name in FIELDS})
    saved.arrays |= {name: ledger.timing[name][rows] for name in TIMING.names or ()}
    kept = session.table.values(rows, _issued_variables(session.form))
    for variable, values in session.table.values(rows, session.schema.revealed).items():
        kept[variable] = np.where(is_held, values, None if variable.kind is Kind.TEXT else np.nan)
    save_values(saved, kept)
    saved.fields["ids"] = ledger.ids[rows].tolist()
    saved.fields["strategies"] = [
        list(session.moves.lottery({} if strategy is None else strategy).items())
        for strategy in ledger.strategies[rows]
    ]
    saved.fields["as_issued"] = [
        [number, {name: _to_json(value) for name, value in action.items()}]
        for number, action in ledger.as_issued.items()
        if ledger.find(number) is not None
    ]
    return saved


def _to_json(value: Any) -> Any:
    """JSON has no dates, so a date becomes a list with its text."""
    return [str(value)] if isinstance(value, datetime) else value


def _from_json(value: Any) -> Any:
    return datetime.fromisoformat(*value) if isinstance(value, list) else value


def restore_plays(session: Session, saved: Saved, estimates: Saved) -> None:
    """Fill an empty ledger. The session's groups, estimates and counts must be restored first."""
    ledger = session.ledger
    count = len(saved.arrays["number"])
    if not count:
        return
    session.reserve(count)
    plays = ledger.plays[:count]
    timing = ledger.timing[:count]
    for name, least in FIELDS.items():
        restore_array(plays[name], saved.arrays[name], "waiting plays", least)
    for name in TIMING.names or ():
        restore_array(timing[name], saved.arrays[name], "waiting plays", 0)
    if (np.diff(plays["number"]) <= 0).any() or plays["number"][-1] > session.issued:
        raise ValueError("its waiting plays have impossible rounds")
    if not np.array_equal(plays["is_carried"], plays["number"] < session.first_round):
        raise ValueError("its waiting plays disagree with its first round")
    plays["status"] = WAITING
    plays["stake"] = NO_STAKE
    _restore_cells(session, saved, estimates, plays)

    listed = zip(
        plays["number"].tolist(), saved.fields["ids"], saved.fields["strategies"], strict=True
    )
    for row, (number, name, strategy) in enumerate(listed):
        ledger.strategies[row] = _lottery(strategy)
        if name is not None:
            ledger.set_id(row, number, name)
    if len(ledger.by_id) != sum(name is not None for name in saved.fields["ids"]):
        raise ValueError("two of its waiting plays have one id")
    for number, action in saved.fields["as_issued"]:
        ledger.as_issued[number] = {name: _from_json(value) for name, value in action.items()}


def _where(_: int) -> str:
    return "a waiting play"


def _restore_cells(session: Session, saved: Saved, estimates: Saved, plays: np.ndarray) -> None:
    """Compute the cells of the waiting plays again, from the values that a state holds."""
    form = session.form
    count = len(plays)
    issued_variables = _issued_variables(form)
    values = saved_values(saved, [*issued_variables, *session.schema.revealed], count)
    values[form.round] = plays["number"].astype(float)
    # The first plays may be carried from another spec. Those are in no game, and their values need
    # not be in this spec's domains.
    not_carried = slice(int(plays["is_carried"].sum()), count)
    for variable in issued_variables:
        column = session.schema.column_of.get(variable, variable.column)
        # A play may be older than a context that came with an adopted `track`.
        is_context = variable.sort is Reads.CONTEXT
        check_values(values[variable][not_carried], replace(column, optional=is_context))
    held = np.flatnonzero(session.ledger.is_held[:count])
    for variable in session.schema.revealed:
        check_values(values[variable][held], variable.column)

    # Take the steps of an issue again, with the saved estimates and actions in place of new ones.
    rows = np.arange(count)
    session.stage(slice(0, count), values, _where)
    session.machine.run(events_of(RECALL, rows), _where)
    session.admit(count)
    restore_predictions(session, estimates)
    session.machine.run(events_of(PREPARE, rows[not_carried]), _where)
    if len(rows[not_carried]):
        session.player.restore_chosen(session.table.cells[not_carried], session.values(not_carried))
    session.machine.run(events_of(EMIT, rows), _where)
    session.machine.run(events_of(REVEAL, held), _where)


def _lottery(pairs: list[list[Any]]) -> Lottery:
    """Return a waiting play's mixed strategy, from saved pairs of an action and its probability."""
    lottery = {tuple(key) if isinstance(key, list) else key: float(p) for key, p in pairs}
    if not all(0 < share <= 1 + 1e-9 for share in lottery.values()):
        raise ValueError("a waiting play has an impossible strategy")
    return lottery


def capture_log(log: Log) -> Saved:
    """Return the log as a component. Its arrays are numbered, since a name may hold any text."""
    saved = Saved({"size": log.size, "first": None, "is_whole": isinstance(log, FullIdLog)})
    if isinstance(log, FileLog):
        saved.fields |= {"first": log.first, "unread": log.unread}
    if isinstance(log, FullIdLog):
        saved.fields |= {
            "id_column": log.id_column,
            "excused": log.excused,
            "older": log.last_round_before_file,
        }
    for part, table in (("digests", log.digests), ("issued", log.outputs)):
        saved.fields[part] = {}
        for number, (name, column) in enumerate(table.columns().items()):
            # A column of objects is dictionary-encoded: the fields list its distinct values, and
            # the array has indices into that list.
            listed = None
            if column.dtype == object:
                places: dict[Any, int] = {}
                column = np.array([places.setdefault(x, len(places)) for x in column], np.uint32)
                listed = [str(x) if isinstance(x, datetime) else x for x in places]
            saved.fields[part][name] = listed
            saved.arrays[f"{part}/{number}"] = column
    return saved


def _empty_log(digester: Digester, fields: dict[str, Any], rounds: int) -> Log:
    """Return a log of the kind that was saved, for a learner that has played so many `rounds`."""
    size = checked_count(fields["size"], "size")
    disagreement = ValueError("its record of the rows disagrees with its rounds")
    if size > rounds:
        raise disagreement
    if fields["first"] is not None:
        file_log = FileLog(digester, checked_count(fields["first"], "log"))
        if file_log.first != rounds + 1 - size:
            raise disagreement
        file_log.unread = dict(fields["unread"])
        for column in file_log.unread.values():
            last_gap = max((checked_count(row, "gaps") for row in column["gaps"]), default=-1)
            if not isinstance(column["digest"], str) or last_gap >= size:
                raise ValueError("its record of the columns disagrees with its rows")
        return file_log
    if not fields["is_whole"]:
        return RecentIdLog(digester)
    log = FullIdLog(digester, fields["id_column"] and str(fields["id_column"]))
    log.excused = checked_count(fields["excused"], "excused")
    log.last_round_before_file = fields["older"] and checked_count(fields["older"], "log")
    if size + log.excused > rounds:
        raise disagreement
    return log


def restore_log(session: Session, saved: Saved) -> None:
    """Restore the log of a session, whose counts must be restored first."""
    fields = saved.fields
    log = _empty_log(session.log.digester, fields, session.issued)
    size = fields["size"]
    tables = []
    for part, dtype_kinds in (("digests", "u"), ("issued", "biufM")):
        columns = {}
        for number, (name, listed) in enumerate(fields[part].items()):
            column = saved.arrays[f"{part}/{number}"]
            if column.shape != (size,) or column.dtype.kind not in dtype_kinds:
                raise ValueError("its record of the rows is incomplete")
            columns[name] = column.copy() if listed is None else np.array(listed, object)[column]
        tables.append(GrowingTable(columns, size))
    log.fill(*tables)
    session.replace_log(log)
