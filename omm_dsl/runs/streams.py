"""Many independent learners at once: one for each value of a column, seed or setting of params."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from omm_dsl.api.result import Result
from omm_dsl.base.display import Displayed, printable, table
from omm_dsl.compiler.passes import Compiled, compile_program, with_params
from omm_dsl.engine.inputs import rows_of
from omm_dsl.errors import OmmError
from omm_dsl.language.parser import parse
from omm_dsl.online.certificate import Certificate
from omm_dsl.runs import running
from omm_dsl.runs.table_run import Output, Table, TableRun, longest_run
from omm_dsl.tables.output import frame_like
from omm_dsl.tables.reading import Chunk

SHOWN = 15


@dataclass(frozen=True, eq=False, repr=False)
class Streams(Displayed):
    """`certificates` has one for each value, and `actions` has the rows in their first order."""

    certificates: dict[str, Certificate]
    seconds: float
    _actions: dict[str, np.ndarray]
    _source: object

    @property
    def actions(self) -> Any:
        return frame_like(self._source, self._actions)

    @property
    def holds(self) -> bool:
        return all(certificate.holds for certificate in self.certificates.values())

    def to_dict(self) -> dict[str, Any]:
        each = {name: certificate.to_dict() for name, certificate in self.certificates.items()}
        first = next(iter(each.values()))
        merged = {
            part: [{**row, "stream": name} for name, own in each.items() for row in own[part]]
            for part in ("results", "tracks", "windows")
        }
        return {
            "rounds": sum(own["rounds"] for own in each.values()),
            **{field: first[field] for field in ("rule", "backend", "delta")},
            "guaranteed": all(own["guaranteed"] for own in each.values()),
            "holds": self.holds,
            "seconds": self.seconds,
            "streams": {
                name: {k: v for k, v in own.items() if k not in merged}
                for name, own in each.items()
            },
            **merged,
        }

    def __str__(self) -> str:
        ordered = sorted(
            self.certificates.items(), key=lambda item: (item[1].holds, item[1].guaranteed)
        )
        broken = sum(not certificate.holds for _, certificate in ordered)
        headline = f"A bound is broken in {broken:,} of" if broken else "Every bound holds in all"
        rows = [
            (name, f"{c.rounds:,}", "yes" if c.guaranteed else "no", "ok" if c.holds else "BROKEN")
            for name, c in ordered[:SHOWN]
        ]
        lines = [
            f"{headline} {len(ordered):,} streams.",
            "",
            *table(("stream", "rounds", "guaranteed", ""), rows),
        ]
        notes = [
            printable(f"{name}: {note}") for name, c in ordered[:SHOWN] for note in c.notes[:1]
        ]
        return "\n".join([*lines, *([""] if notes else []), *notes])


@dataclass(frozen=True)
class _Stream:
    """All that a worker needs. Predicates are already answered, so only text and arrays travel."""

    spec: str
    request: running.Request
    columns: dict[str, np.ndarray]
    places: list[str]
    keys: np.ndarray | None


def _play(stream: _Stream) -> tuple[Certificate, float, dict[str, np.ndarray]]:
    compiled, rows, keys = compile_program(parse(stream.spec)), len(stream.places), stream.keys
    longest = 1 if keys is None else longest_run(keys.tolist())[1]
    learner = stream.request.learner(compiled, lambda: (rows, longest), keys is not None)
    values = {
        v: stream.columns[v.name]
        for v in compiled.form.checked.variables
        if v.name in stream.columns
    }
    playing, step = TableRun(learner._session, compiled.schema), running.chunk_rows(compiled.form)
    blocks = []
    for start in range(0, rows, step):
        part = slice(start, start + step)
        places = stream.places[part]
        marks = None if keys is None else keys[part]
        blocks.append(
            playing.play_chunk(rows_of(values, part), len(places), places.__getitem__, marks)
        )
    return learner.certificate(), learner._session.seconds, running.joined(blocks)


def _map(
    executor: Executor | None, function: Callable[[Any], Any], tasks: Iterable[Any]
) -> list[Any]:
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
    compiled: Compiled,
    rows: Table,
    by: str,
    request: running.Request,
    executor: Executor | None,
    output: Output | None = None,
) -> Streams:
    chunks: list[Chunk] = list(rows.with_text_column(by))
    read = (compiled.schema.of_chunk(chunk) for chunk in chunks)
    columns = running.joined({v.name: column for v, column in values.items()} for values in read)
    extra = running.joined({"by": c.values[len(rows.columns)], "key": c.values[-1]} for c in chunks)
    places = np.array([chunk.where(k) for chunk in chunks for k in range(len(chunk))], object)
    members: dict[str, list[int]] = {}
    for row, name in enumerate(extra["by"].tolist()):
        members.setdefault(name, []).append(row)
    tasks = (
        _Stream(
            compiled.text,
            request,
            {name: column[own] for name, column in columns.items()},
            places[own].tolist(),
            extra["key"][own] if rows.key else None,
        )
        for own in members.values()
    )
    certificates, seconds, blocks = zip(*_map(executor, _play, tasks), strict=True)
    order = np.argsort(np.concatenate(list(members.values())))
    actions = {name: column[order] for name, column in running.joined(blocks).items()}
    starts = itertools.accumulate(map(len, chunks), initial=0)
    for chunk, start in zip(chunks, starts, strict=False) if output else ():
        assert output is not None
        output(
            chunk, {name: column[start : start + len(chunk)] for name, column in actions.items()}
        )
    return Streams(
        dict(zip(members, certificates, strict=True)), sum(seconds), actions, rows.source
    )


def _run(task: tuple[Any, ...]) -> Result:
    program, source, key, request = task
    compiled = compile_program(program)
    return running.run(compiled, running.open_table(compiled, source, key), request)


def sweep(
    compiled: Compiled,
    source: object,
    key: str | None,
    request: running.Request,
    seeds: Sequence[int],
    params: Mapping[str, Sequence[Any]],
    executor: Executor | None,
) -> list[tuple[dict[str, Any], Result]]:
    grid = [
        dict(zip(params, values, strict=True)) for values in itertools.product(*params.values())
    ]
    points = list(itertools.product(grid, seeds))
    tasks = [
        (with_params(compiled.program, chosen), source, key, replace(request, seed=seed))
        for chosen, seed in points
    ]
    return list(
        zip(
            ({**chosen, "seed": seed} for chosen, seed in points),
            _map(executor, _run, tasks),
            strict=True,
        )
    )
