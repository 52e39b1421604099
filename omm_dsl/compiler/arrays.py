"""Read an indexed variable or param that a user gives as one array, list, dict or frame.

Labels, such as a dict's keys or a Series' index, are matched to the index set. Anything without
labels is read by position. To *spread* an array is to give each of its cells a column of its own.
In these functions `subject` and `place` are the words that name the value in an error message.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from omm_dsl.base.labels import is_positional, plain_text
from omm_dsl.compiler.elements import Array, plain
from omm_dsl.errors import DataError
from omm_dsl.tables.cells import as_float64, as_text
from omm_dsl.tables.chunks import object_array
from omm_dsl.tables.frames import aligned_by_index

# The values of an index, or None for the rows of a table.
Axis = Sequence[Any] | None
MOST_LABELS_SHOWN = 6


def is_array(value: object) -> bool:
    """Whether a value is a collection of cells, and not a single one."""
    is_nested = isinstance(value, Mapping | list | tuple)
    return is_nested or hasattr(value, "to_pylist") or len(getattr(value, "shape", ())) > 0


def flatten(value: object, axes: Sequence[Axis], subject: str) -> np.ndarray:
    """Return an array's cells in the order of its declaration's variables.

    If the first axis is None, it is the rows of a table, and the result has a row for each.
    """
    ordered = _in_order(value, axes, subject)
    cells = ordered if isinstance(ordered, np.ndarray) else np.array(ordered, object)
    if isinstance(cells, np.ma.MaskedArray):
        cells = object_array(list(cells.flat)).reshape(cells.shape)
    has_rows = bool(axes) and axes[0] is None
    row_axes = 1 if has_rows else 0
    wanted = tuple(len(axis) for axis in axes if axis is not None)
    if cells.shape[row_axes:] != wanted:
        expected = f"the shape {wanted}" if wanted else "one value"
        fix = f"Give {expected} for each row." if has_rows else f"Give {expected}."
        raise DataError(f"{subject} has the shape {cells.shape}.\n{fix}")
    return np.asarray(cells).reshape(*cells.shape[:row_axes], -1)


def labelled(value: Any) -> Any:
    """Convert a Series or a frame to dicts by label, or to lists where it has only positions.

    Any other value is returned as it is.
    """
    if not hasattr(value, "iloc"):
        return _rows_by_name(value) if hasattr(type(value), "columns") else value
    if value.ndim == 1:
        return _by_index(value.index, list(value.to_numpy()))
    # Column by column, since a row of mixed types would widen a float32.
    rows = zip(*(column.to_numpy() for _, column in value.items()), strict=True)
    return _by_index(value.index, [_by_index(value.columns, list(row)) for row in rows])


def _by_index(index: Any, items: list[Any]) -> Any:
    """Return the items as a dict by a pandas index, or as a list if the index is only positions."""
    if is_positional(index):
        return items
    if not index.is_unique:
        raise DataError("a label is there twice.\nGive each label one value.")
    return dict(zip(index.to_numpy() if index.dtype.kind == "f" else index, items, strict=True))


def _rows_by_name(frame: Any) -> list[dict[str, Any]]:
    """Return the rows of a polars or Arrow frame, as dicts. Such frames have no row labels."""
    import narwhals as nw

    columns = {series.name: series.to_numpy() for series in nw.from_native(frame).iter_columns()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _in_order(value: Any, axes: Sequence[Axis], subject: str) -> Any:
    """Return nested lists, or an array, with each labelled level put in the order of its axis."""
    if type(value) is np.ndarray and value.dtype == np.float32:
        return as_float64(value.ravel()).reshape(value.shape)
    if not axes or isinstance(value, np.ndarray):
        return value
    axis = axes[0]
    rest = axes[1:]
    value = labelled(value)
    if isinstance(value, Mapping):
        value = list(value.values()) if axis is None else by_labels(value, axis, subject)
    if not isinstance(value, list | tuple):
        return _in_order(np.asarray(value), axes, subject)
    return [_in_order(item, rest, subject) for item in value] if rest else value


def by_labels(value: Mapping[Any, Any], axis: Sequence[Any], subject: str) -> list[Any]:
    """Return a mapping's values in the order of an `axis`, whose labels must be its only keys."""
    given = {_label_text(key): item for key, item in value.items()}
    wanted = list(map(_label_text, axis))
    has_duplicates = len(given) < len(value)
    if given.keys() == set(wanted) and not has_duplicates:
        return [given[name] for name in wanted]
    missing = [name for name in wanted if name not in given]
    culprits = missing or [name for name in given if name not in wanted] or wanted
    listed = ", ".join(wanted[:MOST_LABELS_SHOWN])
    if len(wanted) > MOST_LABELS_SHOWN:
        listed += ", ..."
    raise DataError(
        f"{subject} has {'no' if missing else 'an extra'} label {culprits[0]!r}.\nGive one value "
        f"for each of {listed}, or a plain array."
    )


def _label_text(key: Any) -> str:
    """Return the text by which a label is matched, so that `1`, `1.0` and `"1"` are one label."""
    if isinstance(key, tuple):
        return ", ".join(map(_label_text, key))
    if isinstance(key, bool | np.bool_):
        return str(int(key))
    key = plain(key)
    if isinstance(key, float):
        # A label from `linspace` may miss its decimal in the last place.
        key = float(f"{key:.14g}")
    return plain_text(as_text(key).strip())


def spread_columns(source: Any, arrays: Sequence[Array], column_of: Mapping[Any, Any]) -> Any:
    """Return an in-memory table in which each of these `arrays` has a column for each cell.

    `source` is a dict of columns or a list of rows. Any other table is returned as it is.
    """
    is_rows = isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source)
    if arrays and isinstance(source, Mapping):
        source = aligned_by_index(source)
    for array in arrays:
        name = array.name
        columns = [column_of[variable].name for variable in array.variables]
        if isinstance(source, Mapping) and _holds_arrays(source.get(name)):
            cells = flatten(source[name], [None, *array.axes], f"column '{name}'")
            source = {**dict(zip(columns, cells.T, strict=True)), **_without(source, name)}
        elif is_rows and any(is_array(row.get(name)) for row in source):
            source = [
                spread_row(row, array, columns, f"row {number}")
                for number, row in enumerate(source, 1)
            ]
    return source


def spread_row(row: Mapping[str, Any], array: Array, columns: list[str], place: str) -> Any:
    """Return the row with a key for each cell of an array. Keys that it has already are kept."""
    if not is_array(row.get(array.name)) or all(column in row for column in columns):
        return row
    cells = flatten(row[array.name], array.axes, f"{place}: '{array.name}'")
    return {**dict(zip(columns, cells, strict=True)), **_without(row, array.name)}


def _without(row: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: row[key] for key in row.keys() if key != name}  # noqa: SIM118


def _holds_arrays(column: Any) -> bool:
    if isinstance(column, list | tuple):
        return bool(column) and is_array(column[0])
    return len(getattr(column, "shape", ())) > 1
