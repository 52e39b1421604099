"""Decode a spec's variables from the data: from one row, or from a chunk of a table.

A *predicate* is a Python function of a whole row that defines a group. In these methods `place`
is the words that name a row in an error message.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from omm_dsl.base.labels import plain_text
from omm_dsl.compiler.arrays import spread_columns, spread_row
from omm_dsl.compiler.elements import Elements
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.expressions.values import RowLocator, VariableValues, blanks
from omm_dsl.errors import DataError, nearest
from omm_dsl.language.tree import Predicate
from omm_dsl.tables.cells import DEFAULT_OPTIONS, CellDecoder
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.headers import CaseInsensitiveRow
from omm_dsl.tables.reading import Chunk


class Schema:
    """The map from the columns of the data to a spec's variables.

    - `before_action` are the variables that are read before the learner acts: the contexts, without
      those that the learner or a predicate computes. An audit also reads the actions, from the
      columns that the argument `actions` describes.
    - `revealed` are the outcomes and `observe`s that are read afterwards, and `sometimes_seen` are
      those of them that have a `seen when`.
    - `column_of` and `decoders` have each variable's column, and the decoder of its cells.
    - `arrays` are the indexed declarations, each of which a row may give as one array.
    """

    def __init__(
        self,
        elements: Elements,
        predicates: Mapping[str, Predicate],
        actions: Mapping[Variable, Column] | None = None,
    ) -> None:
        contexts = elements.declared(Reads.CONTEXT)
        self._contexts = [*contexts, elements.round]
        self._predicates = {v: predicates[v.name] for v in contexts if v.name in predicates}
        # A group's key is decoded as text even if it holds numbers. Predicates should not get that.
        keys = (key.value for r in elements.registries for key in r.keys if key.op == "var")
        self._key_columns = {v.column_name for v in keys if v.kind is Kind.TEXT and not v.values}
        action_columns = dict(actions or {})
        computed_contexts = {*self._predicates, *elements.derived_contexts}
        self.before_action = [v for v in contexts if v not in computed_contexts] + list(
            action_columns
        )
        outcomes = elements.declared(Reads.OUTCOME | Reads.OBSERVED)
        self.revealed = [v for v in outcomes if v not in elements.computed]
        self.column_of = {v: v.column for v in (*contexts, *outcomes, elements.round)}
        self.column_of |= action_columns
        self.sometimes_seen = [v for v in self.revealed if v in elements.seen_when]
        self.column_of |= {v: replace(v.column, optional=True) for v in self.sometimes_seen}
        self.decoders = {
            v: CellDecoder(column, DEFAULT_OPTIONS) for v, column in self.column_of.items()
        }
        read = {*self.before_action, *self.revealed}
        self.arrays = [a for a in elements.arrays.values() if a.shape and a.variables[0] in read]
        self._array_names = frozenset(array.name for array in self.arrays)

    def spread(self, source: object) -> object:
        """Return the table with a column for each cell of a variable that it holds as an array."""
        return spread_columns(source, self.arrays, self.column_of)

    @property
    def has_predicates(self) -> bool:
        """Whether any group is defined by a predicate, which needs whole rows."""
        return bool(self._predicates)

    @property
    def columns(self) -> list[Column]:
        """The columns to read from a table. Those of outcomes may have blank cells."""
        outcomes = (replace(variable.column, optional=True) for variable in self.revealed)
        return [*(self.column_of[variable] for variable in self.before_action), *outcomes]

    def context(self, row: Mapping[str, Any], place: str) -> VariableValues:
        """Return the values of the `given` variables in one row, and of the predicates."""
        return self.decode(self.before_action, row, place) | self.answers(row, place)

    def answers(self, row: Mapping[str, Any], place: str) -> VariableValues:
        """Return the value of each predicate on one row, as 0.0 or 1.0."""
        return {
            v: _call_predicate(predicate, v, row, place)
            for v, predicate in self._predicates.items()
        }

    def outcome(self, row: Mapping[str, Any], place: str) -> VariableValues:
        """Return the values of the `revealed` variables in one row."""
        return self.decode(self.revealed, row, place)

    def partial_context(self, context: Mapping[str, Any]) -> VariableValues:
        """Decode a partial context: values for any contexts or for `t`, by name or by column."""
        contexts = self._contexts
        row = {}
        for key, value in self._spread_row(contexts, context, "the context").items():
            column_name = next((v.column_name for v in contexts if v.name == key), key)
            row[column_name] = value
        named = [variable for variable in contexts if variable.column_name in row]
        # A whole row of data, which has every context but `t`, may have other columns too.
        is_whole_row = bool(named) and len(named) >= len(contexts) - 1
        named_columns = {variable.column_name for variable in named}
        strays = [name for name in row if name not in named_columns]
        if strays and not is_whole_row:
            message = f"The spec has no context '{strays[0]}'."
            if near := nearest(strays[0], [variable.column_name for variable in contexts]):
                message += f" Did you mean '{near}'?"
            raise DataError(message)
        return self.decode(named, row, "the context")

    def decode(
        self, variables: Sequence[Variable], row: Mapping[str, Any], place: str
    ) -> VariableValues:
        """Return the values of some variables in one row. A bad cell raises `DataError`."""
        if not hasattr(row, "keys"):
            raise DataError(f"{place}: a row maps column names to values, but this is {row!r}.")
        if self._array_names and not self._array_names.isdisjoint(row.keys()):
            row = self._spread_row(variables, row, place)
        values = {}
        for variable in variables:
            name = self.column_of[variable].name
            value = row.get(name)
            if name not in row and " " in name:
                # The row's key may be the same name with another kind of space.
                row = {plain_text(str(key)): row[key] for key in row.keys()}  # noqa: SIM118
                value = row.get(name)
            if name not in row and not self.column_of[variable].optional:
                near = nearest(name, map(str, row.keys()))
                fix = f"Did you mean to rename '{near}'?" if near else "Add it."
                raise DataError(f"{place}: the row has no column '{name}'.\n{fix}")
            try:
                values[variable] = self.decoders[variable].decode(value)
            except DataError as error:
                raise DataError(f"{place}: {error}") from None
        return values

    def _spread_row(
        self, variables: Sequence[Variable], row: Mapping[str, Any], place: str
    ) -> Mapping[str, Any]:
        for array in self.arrays:
            if array.name in row and array.variables[0] in variables:
                columns = [self.column_of[variable].name for variable in array.variables]
                row = spread_row(row, array, columns, place)
        return row

    def of_chunk(self, chunk: Chunk, predicate_rows: Sequence[int] | None = None) -> VariableValues:
        """Return an array of values for each variable that a chunk of `columns` gives.

        Predicates are called on the `predicate_rows`, by default all, and are NaN in the others.
        """
        values: VariableValues = dict(
            zip([*self.before_action, *self.revealed], chunk.values, strict=False)
        )
        records = chunk.records(self._key_columns) if self._predicates else []
        for variable, predicate in self._predicates.items():
            answers = np.full(len(chunk), np.nan)
            for row in range(len(chunk)) if predicate_rows is None else predicate_rows:
                record = CaseInsensitiveRow(records[row])
                answers[row] = _call_predicate(predicate, variable, record, chunk.where(row))
            values[variable] = answers
        return values


def _call_predicate(
    predicate: Predicate, variable: Variable, row: Mapping[str, Any], place: str
) -> float:
    try:
        return float(bool(predicate(row)))
    except Exception as error:
        raise DataError(
            f"{place}: the predicate for '{variable.name}' raised {error!r}."
        ) from error


class BlankOutcomeFinder:
    """Finds the rows of a table that have no outcome yet, chunk by chunk.

    Unless such rows are allowed `anywhere`, they must be the table's last rows. `where_first_blank`
    then names the cell at which they began.
    """

    def __init__(self, schema: Schema, anywhere: bool) -> None:
        self._always_seen = [v for v in schema.revealed if v not in schema.sometimes_seen]
        self._sometimes_seen = schema.sometimes_seen
        self._anywhere = anywhere
        self.where_first_blank: str | None = None

    def rows_with_outcomes(
        self, values: VariableValues, rows: int, where: RowLocator
    ) -> np.ndarray:
        """Return a mask of the rows in the next chunk that have their outcomes."""
        if not self._always_seen:
            # Which outcomes a row needs depends on its action, so any one of them counts.
            filled = [~blanks(values[variable]) for variable in self._sometimes_seen]
            return np.any(filled, axis=0) if filled else np.ones(rows, bool)
        is_blank = np.array([blanks(values[variable]) for variable in self._always_seen])
        has_outcome = is_blank.sum(axis=0) == 0
        if self._anywhere or (has_outcome.all() and not self.where_first_blank):
            return has_outcome
        first_row = 0
        if not self.where_first_blank:
            first_row, place = map(int, np.argwhere(is_blank.T)[0])
            self.where_first_blank = (
                f"{where(first_row)}: column '{self._always_seen[place].column_name}'"
            )
        if not is_blank[:, first_row:].all():
            raise blank_too_early(self.where_first_blank)
        return has_outcome


def blank_too_early(cell: str) -> DataError:
    """Return the error for an outcome that is missing in the middle of a table."""
    return DataError(
        f"{cell} is blank, but other outcomes from there on are not.\n"
        "Fill it in or remove the row. Only the last rows may wait for their outcomes, "
        "unless you pass --id, --delay or --expire (in Python id=, delay= or expire=)."
    )
