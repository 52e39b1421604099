"""The values of variables: arrays for several rounds, or scalars for one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.tables.columns import Kind

Key = TypeVar("Key")
Known = dict[Variable, Any]
# From a row's place in an array to where the user finds it, such as `data.csv, line 17`.
Where = Callable[[int], str]


def at(value: Any, row: int) -> Any:
    return value.item(row) if isinstance(value, np.ndarray) and value.ndim else value


def row_of(values: Known, row: int) -> Known:
    return {variable: at(value, row) for variable, value in values.items()}


def rows_of(values: Known, rows: Any) -> Known:
    return {k: v[rows] if isinstance(v, np.ndarray) and v.ndim else v for k, v in values.items()}


def blanks(column: np.ndarray) -> np.ndarray:
    return np.equal(column, np.array(None)) if column.dtype == object else np.isnan(column)


def joined(parts: Iterable[Mapping[Key, np.ndarray]]) -> dict[Key, np.ndarray]:
    """The columns of several chunks, end to end."""
    columns: dict[Key, list[np.ndarray]] = {}
    for part in parts:
        for key, column in part.items():
            columns.setdefault(key, []).append(column)
    return {key: np.concatenate(pieces) for key, pieces in columns.items()}


@lru_cache(maxsize=4096)
def is_whole(variable: Variable) -> bool:
    numbers = variable.kind is Kind.NUMBER and variable.values
    return bool(numbers) and all(
        v.denominator == 1 and abs(v) < 2**53 for v in variable.values or ()
    )


def present(value: Any, kind: Kind, whole: bool = False) -> Any:
    """A decoded value, or an array of them, in the type that a user would have given."""
    if isinstance(value, np.ndarray):
        if kind is Kind.DATE:
            return (value * 1e6).astype("M8[us]")
        wanted = bool if kind is Kind.BOOL else np.int64 if whole else None
        if wanted and np.isnan(value).any():
            return np.array([present(item, kind, whole) for item in value.tolist()], object)
        return value.astype(wanted) if wanted else value
    if kind is Kind.TEXT:
        return value
    if value != value:
        return None
    if kind is Kind.DATE:
        return datetime(1970, 1, 1) + timedelta(seconds=value)
    return bool(value) if kind is Kind.BOOL else int(value) if whole else float(value)
