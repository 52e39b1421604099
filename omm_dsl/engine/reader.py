"""The fast path that reads one live row straight into the cells of its round.

It takes a dict of plain values, as nearly every row is. Anything else is left to the `Schema`,
which accepts every spelling and writes the error messages.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from omm_dsl.compiler.elements import Array
from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.compiler.schema import Schema
from omm_dsl.engine.rounds import Cells, RoundTable
from omm_dsl.errors import DataError
from omm_dsl.tables.cells import PLAIN_NUMBERS, BadCell, CellDecoder, decode_array
from omm_dsl.tables.columns import Kind

PLAIN_TYPES = frozenset({*PLAIN_NUMBERS, str})
BYTES_IN_A_CELL = 8


class RowReader:
    """Reads some `variables` of a `schema` into rounds with these `cells`."""

    def __init__(self, schema: Schema, variables: Sequence[Variable], cells: Cells) -> None:
        wanted = set(variables)
        arrays = [array for array in schema.arrays if wanted.issuperset(array.variables)]
        uniform = [array for array in arrays if _is_uniform(array, cells)]
        self._arrays = [_ArrayReader(array, schema, cells) for array in uniform]
        # These may be given whole, which only the schema can read.
        self._other_arrays = [array.name for array in arrays if array not in uniform]
        in_arrays = {variable for array in uniform for variable in array.variables}
        self._scalars = []
        for variable in variables:
            if variable not in in_arrays:
                decoder = schema.decoders[variable]
                is_text = variable.kind is Kind.TEXT
                fields = decoder.column.name, decoder.exact.get, decoder.decode, is_text
                self._scalars.append((cells.places[variable], *fields))

    def read(self, row: Any, rounds: RoundTable, first_cell: int) -> bool:
        """Write a row into the round that begins at `first_cell`, and tell if that was possible."""
        if type(row) is not dict:
            return False
        for name in self._other_arrays:
            if name in row:
                return False
        cells = rounds.flat
        try:
            for place, name, member, decode, is_text in self._scalars:
                given = row[name]
                value: Any = member(given) if type(given) in PLAIN_TYPES else None
                if value is None:
                    value = decode(given)
                cells[first_cell + place] = rounds.vocabulary.code(value) if is_text else value
            for array in self._arrays:
                array.read(row, rounds, first_cell)
        except (KeyError, DataError, BadCell):
            return False
        return True


def _is_uniform(array: Array, cells: Cells) -> bool:
    """Whether an array is several numbers of one domain, in neighbouring cells."""
    first = array.variables[0]
    if len(array.variables) < 2 or first.kind not in (Kind.NUMBER, Kind.BOOL):
        return False
    for number, variable in enumerate(array.variables):
        is_alike = (variable.low, variable.high) == (first.low, first.high)
        if not is_alike or variable.values != first.values:
            return False
        if cells.places[variable] != cells.places[first] + number:
            return False
    return True


class _ArrayReader:
    """Reads an indexed variable in one go, from its columns or from a NumPy array."""

    def __init__(self, array: Array, schema: Schema, cells: Cells) -> None:
        self._name = array.name
        self._shape = array.shape
        self._decoders: list[CellDecoder] = [schema.decoders[v] for v in array.variables]
        columns = [decoder.column.name for decoder in self._decoders]
        self._columns = frozenset(columns)
        self._get = itemgetter(*columns)
        self._pack = struct.Struct(f"{len(columns)}d").pack_into
        self._place = cells.places[array.variables[0]]
        self._decoder = self._decoders[0]
        self._members = frozenset(self._decoder.exact)
        self._sure_types = {bool} if self._members >= {0, 1} else None

    def read(self, row: Mapping[str, Any], rounds: RoundTable, first_cell: int) -> None:
        start = first_cell + self._place
        if self._name in row:
            whole = row[self._name]
            is_plain = type(whole) is np.ndarray and whole.shape == self._shape
            if not (is_plain and self._columns.isdisjoint(row)):
                raise KeyError(self._name)
            numbers = decode_array(self._decoder, whole.ravel())
            rounds.cells.reshape(-1)[start : start + whole.size] = numbers
            return
        given = self._get(row)
        if not self._are_plain(given):
            given = [decoder.decode(x) for decoder, x in zip(self._decoders, given, strict=True)]
        self._pack(rounds.flat, BYTES_IN_A_CELL * start, *given)

    def _are_plain(self, given: tuple[Any, ...]) -> bool:
        types = set(map(type, given))
        if types == self._sure_types:
            return True
        if not types <= PLAIN_NUMBERS:
            return False
        if self._members:
            return self._members.issuperset(given)
        # A NaN can hide from `min` and `max`, but not from a sum.
        is_inside = self._decoder.low <= min(given) and max(given) <= self._decoder.high
        return is_inside and (total := sum(given)) == total
