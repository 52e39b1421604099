"""Run an independent learner on each *stream*: the rows that share a value of one column."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.expressions.values import joined, rows_of
from omm_dsl.compiler.passes import Compiled, compile_program
from omm_dsl.engine.moves import Moves
from omm_dsl.errors import OmmError
from omm_dsl.language.parser import parse
from omm_dsl.online.certify import certify
from omm_dsl.online.facts import Facts
from omm_dsl.online.feeder import Feeder
from omm_dsl.online.session import Session
from omm_dsl.runs.resuming import with_horizon_and_batch_size
from omm_dsl.runs.table import InputTable, check_paths, longest_run, open_output, rows_per_chunk
from omm_dsl.runs.table_run import TableRun
from omm_dsl.tables.columns import Column, Kind

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Stream:
    """All that a worker process needs to play one stream.

    spec, functions: the spec's text and its Python functions. Its predicates need not be sent,
        since their answers are among the columns.
    columns: the decoded values, by the variable's name.
    row_names: the words that name each row in a message.
    option_values: the batch and delay columns, if options name any.
    """

    spec: str
    functions: tuple[tuple[str, Callable[..., Any]], ...]
    options: Options
    columns: Columns
    row_names: list[str]
    option_values: Columns


@lru_cache(maxsize=1)
def _compiled(text: str, functions: tuple[tuple[str, Callable[..., Any]], ...]) -> Compiled:
    return compile_program(replace(parse(text, is_printed=True), functions=dict(functions)))


def _play_stream(stream: _Stream) -> tuple[Facts, float, Columns]:
    """Run a new learner on one stream. Return its certificate, its seconds and its actions."""
    compiled = _compiled(stream.spec, stream.functions)
    rounds = len(stream.row_names)
    longest_batch = 1
    if "batch" in stream.option_values:
        _, longest_batch = longest_run(stream.option_values["batch"])
    session = Session(
        compiled, with_horizon_and_batch_size(stream.options, lambda: (rounds, longest_batch))
    )
    variables = compiled.form.variables
    values = {
        variable: stream.columns[variable.name]
        for variable in variables
        if variable.name in stream.columns
    }
    table_run = TableRun(session)
    step = rows_per_chunk(compiled.form)
    actions = []
    for start in range(0, rounds, step):
        rows = slice(start, start + step)
        row_names = stream.row_names[rows]
        option_values = {name: column[rows] for name, column in stream.option_values.items()}
        chunk = rows_of(values, rows)
        actions.append(
            table_run.play_rows(
                chunk, len(row_names), row_names.__getitem__, option_values, is_last=False
            )
        )
    if len(session.ledger.waiting()):
        Feeder(session).reveal_held()
    return certify(session), session.seconds, joined(actions)


def map_tasks(
    executor: Executor | None, function: Callable[[Any], Any], tasks: Iterable[Any]
) -> list[Any]:
    """Return the function's result for each task, in order, using the executor if there is one."""
    if executor is None:
        return list(map(function, tasks))
    futures = [executor.submit(function, task) for task in tasks]
    try:
        return [future.result() for future in futures]
    except OmmError:
        # The message should not have to wait for the tasks still queued.
        for future in futures:
            future.cancel()
        raise


def run_by(
    compiled: Compiled, source: object, by: str, executor: Executor | None, options: Options
) -> tuple[dict[str, Facts], float, Columns]:
    """Play every stream of a table, where the column `by` says which stream a row is in.

    Return each stream's certificate, the total seconds, and the actions in the table's order.
    """
    if not (isinstance(by, str) and by.strip()):
        raise OmmError(f"`by` needs the name of a column, not {by!r}.")
    check_paths(compiled, source, options)
    table = InputTable.of(source, compiled.schema, rows_per_chunk(compiled.form), options)
    table.option_columns["by"] = Column(by, Kind.TEXT)
    columns, option_values, row_names = _read_whole_table(compiled, table, options.out is not None)
    rows_by_stream: dict[str, list[int]] = {}
    for row, name in enumerate(option_values.pop("by").tolist()):
        rows_by_stream.setdefault(name, []).append(row)
    without_progress = replace(options, progress=None)
    tasks = (
        _Stream(
            compiled.text,
            tuple(compiled.program.functions.items()),
            without_progress,
            {name: column[rows] for name, column in columns.items()},
            row_names[rows].tolist(),
            {name: column[rows] for name, column in option_values.items()},
        )
        for rows in rows_by_stream.values()
    )
    with open_output(
        Moves(compiled.form).names, source, replace(options, keep=False), []
    ) as output:
        certificates, seconds, actions_by_stream = zip(
            *map_tasks(executor, _play_stream, tasks), strict=True
        )
        table_order = np.argsort(np.concatenate(list(rows_by_stream.values())))
        actions = {name: column[table_order] for name, column in joined(actions_by_stream).items()}
        if options.out is not None:
            start = 0
            for chunk in table.extra_pass():
                span = slice(start, start + len(chunk))
                output(chunk, {name: column[span] for name, column in actions.items()})
                start += len(chunk)
    return (
        dict(zip(rows_by_stream, certificates, strict=True)),
        sum(seconds),
        actions if options.keep else {},
    )


def _read_whole_table(
    compiled: Compiled, table: InputTable, is_read_again: bool
) -> tuple[Columns, Columns, np.ndarray]:
    """Return every row's variables, option values and name. The other columns are not kept."""
    if is_read_again:
        table.cache_if_read_once()
    columns = []
    option_values = []
    row_names = list[str]()
    for chunk in table:
        values = compiled.schema.of_chunk(chunk)
        columns.append({variable.name: column for variable, column in values.items()})
        option_values.append(table.option_values(chunk))
        row_names += map(chunk.where, range(len(chunk)))
    return joined(columns), joined(option_values), np.array(row_names, object)
