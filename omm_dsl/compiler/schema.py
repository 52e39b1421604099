"""The columns that a spec reads, from one row or from a chunk of a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from omm_dsl.compiler.checking.checked import Checked
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.engine.inputs import Known, Where
from omm_dsl.errors import DataError, nearest
from omm_dsl.language.tree import Predicate
from omm_dsl.tables.cells import decoder
from omm_dsl.tables.columns import Column
from omm_dsl.tables.reading import Chunk


class Schema:
    def __init__(self, checked: Checked, predicates: Mapping[str, Predicate]) -> None:
        contexts = checked.declared(Reads.CONTEXT)
        self._predicates = {v: predicates[v.name] for v in contexts if v.name in predicates}
        self.given = [v for v in contexts if v not in self._predicates]
        after = checked.declared(Reads.OUTCOME | Reads.OBSERVED)
        self.revealed = [v for v in after if v not in checked.computed]
        self._decoders = {v: decoder(v.column) for v in (*contexts, *after, checked.round)}

    @property
    def columns(self) -> list[Column]:
        """What to read from a table. Outcomes may be blank there, in its last rows."""
        unknown = (replace(variable.column, optional=True) for variable in self.revealed)
        return [*(variable.column for variable in self.given), *unknown]

    def context(self, row: Mapping[str, Any], place: str) -> Known:
        values = self.decode(self.given, row, place)
        for variable, predicate in self._predicates.items():
            values[variable] = _ask(predicate, variable, row, place)
        return values

    def decode(self, variables: Sequence[Variable], row: Mapping[str, Any], place: str) -> Known:
        if not hasattr(row, "keys"):
            raise DataError(f"{place}: a row maps column names to values, but this is {row!r}.")
        values = {}
        for variable in variables:
            name = variable.column_name
            if name not in row and not variable.optional:
                near = nearest(name, map(str, row.keys()))
                fix = f"Did you mean to rename '{near}'?" if near else "Add it."
                raise DataError(f"{place}: the row has no column '{name}'.\n{fix}")
            try:
                values[variable] = self._decoders[variable](row.get(name))
            except DataError as error:
                raise DataError(f"{place}: {error}") from None
        return values

    def of_chunk(self, chunk: Chunk) -> Known:
        values: Known = dict(zip([*self.given, *self.revealed], chunk.values, strict=False))
        records = chunk.records() if self._predicates else []
        for variable, predicate in self._predicates.items():
            answers = (
                _ask(predicate, variable, row, chunk.where(k)) for k, row in enumerate(records)
            )
            values[variable] = np.fromiter(answers, float)
        return values


def _ask(predicate: Predicate, variable: Variable, row: Mapping[str, Any], place: str) -> float:
    try:
        return float(bool(predicate(row)))
    except Exception as error:
        raise DataError(
            f"{place}: the predicate for '{variable.name}' raised {error!r}."
        ) from error


def _blanks(column: np.ndarray) -> np.ndarray:
    return np.equal(column, np.array(None)) if column.dtype == object else np.isnan(column)


class Waiting:
    """Finds the rows with blank outcomes, which may only end a table."""

    def __init__(self, schema: Schema) -> None:
        self._revealed = schema.revealed
        self.first: str | None = None

    def rows_before(self, values: Known, rows: int, where: Where) -> int:
        """How many rows of the next chunk have their outcomes."""
        if not self._revealed:
            return rows
        blank = np.array([_blanks(values[variable]) for variable in self._revealed])
        known = 0 if self.first else rows
        if not self.first and blank.any():
            known, place = map(int, np.argwhere(blank.T)[0])
            self.first = f"{where(known)}: column '{self._revealed[place].column_name}'"
        if not blank[:, known:].all():
            raise DataError(
                f"{self.first} is blank, but other outcomes from there on are not.\n"
                "Fill it in or remove the row. Only the last rows may wait for their outcomes."
            )
        return known
