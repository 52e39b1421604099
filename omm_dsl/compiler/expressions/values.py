"""The values of variables: arrays for several rounds, or scalars for one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from omm_dsl.compiler.expressions.nodes import Variable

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
