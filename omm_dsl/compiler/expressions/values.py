"""The values of variables in one round or in several, and calls of users' Python functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from omm_dsl.compiler.expressions.nodes import Variable, inexact
from omm_dsl.errors import DataError
from omm_dsl.tables.columns import Kind

Key = TypeVar("Key")
# Each variable's decoded value: a scalar, or an array with an entry for each row.
VariableValues = dict[Variable, Any]
# Maps a row's place in an array to its place in the user's data, such as `data.csv, line 17`.
RowLocator = Callable[[int], str]


def value_at(value: Any, row: int) -> Any:
    """Return one row's entry of an array. A scalar is the same in every row."""
    return value.item(row) if isinstance(value, np.ndarray) and value.ndim else value


def row_of(values: VariableValues, row: int) -> VariableValues:
    return {variable: value_at(value, row) for variable, value in values.items()}


def rows_of(values: VariableValues, rows: Any) -> VariableValues:
    """Return the values in the rows that a NumPy index selects. Scalars stay as they are."""
    return {k: v[rows] if isinstance(v, np.ndarray) and v.ndim else v for k, v in values.items()}


def blanks(column: np.ndarray) -> np.ndarray:
    """Return a mask of a column's blank cells, which hold None or NaN."""
    return np.equal(column, np.array(None)) if column.dtype == object else np.isnan(column)


def joined(parts: Iterable[Mapping[Key, np.ndarray]]) -> dict[Key, np.ndarray]:
    """Return the columns of several chunks, concatenated."""
    columns: dict[Key, list[np.ndarray]] = {}
    for part in parts:
        for key, column in part.items():
            columns.setdefault(key, []).append(column)
    return {key: np.concatenate(pieces) for key, pieces in columns.items()}


@lru_cache(maxsize=4096)
def is_whole(variable: Variable) -> bool:
    """Whether a variable's domain is a finite set of integers that floats hold exactly."""
    if variable.kind is not Kind.NUMBER or not variable.values:
        return False
    return all(value.denominator == 1 and abs(value) < 2**53 for value in variable.values)


def to_user_value(value: Any, kind: Kind, whole: bool = False) -> Any:
    """Convert a decoded value, or an array of them, to the type that a user would have given.

    A number becomes an int if it is `whole`. A blank scalar becomes None.
    """
    if isinstance(value, np.ndarray):
        return _convert_array(value, kind, whole)
    if kind is Kind.TEXT:
        return value
    if value != value:
        return None
    if kind is Kind.DATE:
        return datetime(1970, 1, 1) + timedelta(seconds=value)
    if kind is Kind.BOOL:
        return bool(value)
    return int(value) if whole else float(value)


def _convert_array(values: np.ndarray, kind: Kind, whole: bool) -> np.ndarray:
    if kind is Kind.DATE:
        return (values * 1e6).astype("M8[us]")
    if kind is not Kind.BOOL and not whole:
        return values
    # An array of bools or of ints cannot hold a blank.
    if np.isnan(values).any():
        return np.array([to_user_value(item, kind, whole) for item in values.tolist()], object)
    return values.astype(bool if kind is Kind.BOOL else np.int64)


# A function's result may lie outside its range by this share of the width. It is then clipped.
RANGE_LEEWAY = 1e-12


class FunctionError(DataError):
    """The error for a spec's Python function that raised, or returned a value that it must not.

    The fault lies in the function and not in the row of data.
    """


class Argument(NamedTuple):
    """The type and the shape of one argument of a Python function. A scalar has the shape `()`."""

    kind: Kind
    is_whole: bool
    shape: tuple[int, ...]


@dataclass(frozen=True)
class PythonFunction:
    """A Python function inside an expression. The compiler knows only its range, `[low, high]`.

    The node's operands are the entries of all the `arguments`, flattened. Calling this object
    applies `function` to one round's operands, or to each round of some arrays. `function` is None
    if the spec was loaded from text or from a state file.
    """

    name: str
    function: Callable[..., Any] | None
    low: float
    high: float
    arguments: tuple[Argument, ...]

    def __hash__(self) -> int:
        return hash(self.name)

    def __call__(self, *operands: Any) -> Any:
        if not any(isinstance(operand, np.ndarray) and operand.ndim for operand in operands):
            return self._call_once(operands)
        by_operand = (array.tolist() for array in np.broadcast_arrays(*operands))
        return np.array([self._call_once(row) for row in zip(*by_operand, strict=True)], float)

    def at_constants(self, *operands: Any) -> Fraction:
        """Return the function's value at constant operands.

        A spec that lacks the function cannot run, so any value will then do.
        """
        value = self._call_once(tuple(map(inexact, operands))) if self.function else self.low
        return Fraction(repr(value))

    def _call_once(self, operands: tuple[Any, ...]) -> float:
        assert self.function
        remaining = iter(operands)
        arguments = []
        for kind, is_whole, shape in self.arguments:
            entries = [
                to_user_value(x, kind, is_whole) for x in islice(remaining, int(np.prod(shape)))
            ]
            arguments.append(np.reshape(entries, shape) if shape else entries[0])
        try:
            value = self.function(*arguments)
        except Exception as error:
            raise FunctionError(f"{self._describe_call(arguments)} raised {error!r}.") from error
        value = value[()] if isinstance(value, np.ndarray) else value
        leeway = RANGE_LEEWAY * (self.high - self.low)
        is_number = isinstance(value, Real | np.bool_)
        if not (is_number and self.low - leeway <= float(value) <= self.high + leeway):
            raise FunctionError(
                f"{self._describe_call(arguments)} gave {_abbreviated(value)}, which is outside "
                f"its range [{self.low:g}, {self.high:g}].\n"
                "Widen its `range`, or clip what it returns."
            )
        return min(max(float(value), self.low), self.high)

    def _describe_call(self, arguments: list[Any]) -> str:
        return f"the function {self.name}({', '.join(map(_abbreviated, arguments))})"


def _abbreviated(value: object) -> str:
    text = " ".join((repr(value) if isinstance(value, str) else str(value)).split())
    return text if len(text) <= 40 else f"{text[:37]}..."
