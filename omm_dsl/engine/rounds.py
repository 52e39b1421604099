"""Rounds as the kernel holds them: a row of numbers each, its *cells*, with codes for texts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from omm_dsl.base.labels import exact_code
from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.kernel.arrays import PLAY, Rounds
from omm_dsl.kernel.jit import Packed
from omm_dsl.tables.columns import Kind

# One round's row, or those of several.
RowIndex = int | slice | np.ndarray


class Cells:
    """Hands out the cells of a round. `places` has the cell of each variable."""

    def __init__(self, taken: int = 0) -> None:
        self.width = taken
        self.places: dict[Variable, int] = {}

    def reserve(self, count: int) -> int:
        """The first of `count` new cells."""
        self.width += count
        return self.width - count

    def add(self, variables: Iterable[Variable]) -> None:
        """Give a cell to each of these variables that has none."""
        for variable in variables:
            if variable not in self.places:
                self.places[variable] = self.reserve(1)


class Vocabulary:
    """The texts that some cells stand for, by their codes."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._codes: dict[str | None, float] = {None: math.nan}
        self._texts: dict[float, str] = {}
        for text in texts:
            self.code(text)

    def __len__(self) -> int:
        return len(self._texts)

    def code(self, text: str | None) -> float:
        """The code of a text, which can be read back from then on."""
        code = self._codes.get(text)
        if code is None:
            assert text is not None
            code = self._codes[text] = exact_code(text)
            self._texts[code] = text
        return code

    def encode(self, value: Any) -> Any:
        """The code of one text, or the codes of an array of them."""
        if not isinstance(value, np.ndarray):
            return self.code(value)
        texts = value.ravel().tolist()
        for text in set(texts):
            self.code(text)
        return np.fromiter(map(self._codes.__getitem__, texts), float, len(texts))

    def decode(self, codes: Any) -> Any:
        """The text of one code, or the texts of an array of them. A blank is None."""
        if not isinstance(codes, np.ndarray):
            return self._texts.get(codes)
        return np.fromiter(map(self._texts.get, codes.tolist()), object, len(codes))


class RoundTable:
    """The rounds that the loop works on, with their variables as Python knows them.

    `flat` has all the `cells` end to end, and reads or writes one many times as fast as NumPy.
    """

    def __init__(self, layout: Cells, texts: Iterable[str] = ()) -> None:
        self.places = layout.places
        self.width = layout.width
        self.vocabulary = Vocabulary(texts)
        self.packed = Packed(Rounds(np.zeros((0, self.width)), np.zeros(0, PLAY)))
        self.resize(np.zeros(0, int), 1)

    def resize(self, kept: np.ndarray, capacity: int) -> None:
        """Move to a table of so many rows, which starts with the rows that are `kept`."""
        old = self.packed.value
        self.cells = np.zeros((capacity, self.width))
        self.plays = np.zeros(capacity, PLAY)
        self.cells[: len(kept)] = old.cells[kept]
        self.plays[: len(kept)] = old.plays[kept]
        self.flat: Any = self.cells.reshape(-1).data
        self.packed.refill(Rounds(self.cells, self.plays))

    def put(self, rows: RowIndex, values: Mapping[Variable, Any]) -> None:
        """Write some variables' values, which are arrays for several rows."""
        for variable, value in values.items():
            if variable.kind is Kind.TEXT:
                value = self.vocabulary.encode(value)
            self.cells[rows, self.places[variable]] = value

    def get(self, rows: RowIndex, variable: Variable) -> Any:
        """A variable's value in one row, or a new array of its values in several."""
        place = self.places[variable]
        value = (
            self.cells.item(rows, place) if type(rows) is int else self.cells[rows, place].copy()
        )
        return self.vocabulary.decode(value) if variable.kind is Kind.TEXT else value

    def values(self, rows: RowIndex, variables: Sequence[Variable]) -> VariableValues:
        """The values of some variables in one row, or in several."""
        if type(rows) is int:
            return values_in(self.cells[rows].tolist(), variables, self.places, self.vocabulary)
        return {variable: self.get(rows, variable) for variable in variables}

    def lazy_values(self, rows: RowIndex) -> VariableValues:
        """The values of some rows, for readers that only look variables up."""
        return _OnDemand(self, rows)


def values_in(
    cells: Sequence[float],
    variables: Iterable[Variable],
    places: Mapping[Variable, int],
    vocabulary: Vocabulary,
) -> VariableValues:
    """The values of some variables, from the `cells` of one round."""
    return {
        v: vocabulary.decode(cells[places[v]]) if v.kind is Kind.TEXT else cells[places[v]]
        for v in variables
    }


class _OnDemand(VariableValues):
    """The values in some rows, each fetched when it is first read."""

    def __init__(self, table: RoundTable, rows: RowIndex) -> None:
        self._table = table
        self._rows = rows

    def __missing__(self, variable: Variable) -> Any:
        value = self[variable] = self._table.get(self._rows, variable)
        return value
