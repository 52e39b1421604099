"""Reading tables whose cells already have types: frames, dicts, rows and Parquet files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from omm_dsl.errors import DataError
from omm_dsl.tables.blocks import Block, Origin, import_extra, objects
from omm_dsl.tables.headers import check_distinct

_ACCEPTED = "Give a path, a pandas or polars frame, a dict of arrays or a list of dicts."


def read_memory(source: Any, size: int) -> Iterator[Block]:
    """Blocks of `size` rows; one empty block if there are none."""
    if isinstance(source, Mapping):
        names, count, cut = _from_columns(source)
    elif isinstance(source, list | tuple):
        names, count, cut = _from_rows(source)
    else:
        names, count, cut = _from_frame(source)
    origin = _origin(names)
    for start in range(0, max(count, 1), size):
        stop = min(start + size, count)
        lines = np.arange(start, stop) + 1
        yield Block(origin, lines, partial(cut, slice(start, stop)), stop / max(count, 1))


def read_parquet(file: BinaryIO, name: str, size: int) -> Iterator[Block]:
    """Blocks of `size` rows, after an empty one that carries the header."""
    parquet = import_extra("pyarrow.parquet", "parquet", name)
    import narwhals as nw
    import pyarrow as pa

    def cut(batch: Any, j: int) -> np.ndarray:
        return _series_cells(nw.from_native(pa.chunked_array([batch[j]]), series_only=True))

    try:
        table = parquet.ParquetFile(file)
        schema, done = table.schema_arrow, 0
        origin = Origin([title.strip() for title in schema.names], name, arrow_schema=schema)
        yield Block(origin, np.arange(0), lambda j: objects(()))
        for batch in table.iter_batches(size):
            lines = np.arange(len(batch)) + done + 1
            done += len(batch)
            yield Block(origin, lines, partial(cut, batch), done / table.metadata.num_rows)
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"{name}: this is not a readable Parquet file ({error}).\nCopy or export it again."
        ) from None


# The names, the number of rows, and a function from some rows and a position to their cells.
_Table = tuple[list[Any], int, Callable[[slice, int], np.ndarray]]


def _origin(names: Any) -> Origin:
    return Origin([str(name).strip() for name in names])


def _from_columns(source: Mapping[Any, Any]) -> _Table:
    names = list(source)
    columns = [_column_cells(name, values) for name, values in source.items()]
    for name, cells in zip(names, columns, strict=True):
        if len(cells) != len(columns[0]):
            raise DataError(
                f"column {name!r} has {len(cells)} values and column {names[0]!r} has "
                f"{len(columns[0])}.\nGive every column one value for each row."
            )
    return names, len(columns[0]) if columns else 0, lambda rows, j: columns[j][rows]


def _column_cells(name: object, values: Any) -> np.ndarray:
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        return objects(values)
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        return objects(values.tolist())
    if not isinstance(values, np.ndarray):
        import narwhals as nw

        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return _series_cells(series)
    cells = np.asarray(values)
    if cells.ndim != 1:
        raise DataError(
            f"column {name!r} is not a flat list or array.\nGive it one value for each row."
        )
    return cells


def _from_rows(rows: Sequence[Any]) -> _Table:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict | Mapping):
            raise DataError(f"row {number} is of type {type(row).__name__}.\n{_ACCEPTED}")
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    return names, len(rows), lambda part, j: objects([row.get(names[j]) for row in rows[part]])


def _from_frame(source: Any) -> _Table:
    import narwhals as nw

    if nw.dependencies.is_pandas_dataframe(source):
        check_distinct(_origin(source.columns))
        if not source.columns.is_unique:  # Unnamed columns, which narwhals would refuse.
            source = source.loc[:, ~source.columns.duplicated()]
    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise DataError(f"cannot read rows from a {type(source).__name__}.\n{_ACCEPTED}")
    columns = list(frame.iter_columns())
    return frame.columns, len(frame), lambda rows, j: _series_cells(columns[j][rows])


def _series_cells(series: Any) -> np.ndarray:
    """A typed array where numpy can hold the values exactly, else an array of objects."""
    import narwhals as nw

    dtype = series.dtype
    if dtype == nw.String and series.implementation.is_polars():
        return series.to_native().to_numpy()  # narwhals would copy them again, to fixed width.
    is_naive = dtype == nw.Date or (dtype == nw.Datetime and not dtype.time_zone)
    if dtype.is_float() or dtype == nw.String or is_naive:
        return series.to_numpy()
    if (dtype.is_integer() or dtype == nw.Boolean) and not series.null_count():
        return series.to_numpy()
    return objects(series.to_list())
