"""Reads sources whose cells already have types into blocks: frames, dicts, rows and Parquet files.

The library narwhals gives one interface to the frames of pandas, polars and Arrow.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from omm_dsl.base.labels import is_positional
from omm_dsl.errors import DataError
from omm_dsl.tables.chunks import Block, Origin, import_extra, object_array, rows_at_once
from omm_dsl.tables.headers import folded_name

_ACCEPTED = "Give a path, a pandas or polars frame, a dict of arrays or a list of dicts."


class _MemoryTable(NamedTuple):
    """A table in memory, behind one interface for every library.

    names: the names of the columns.
    rows: the number of rows.
    cells, arrow: `Block.column` and `Block.arrow`, with a slice of rows as their first argument.
    is_categorical: as in a `Block`.
    """

    names: list[Any]
    rows: int
    cells: Callable[[slice, int], np.ndarray]
    arrow: Callable[[slice, int], Any] = lambda rows, j: None
    is_categorical: Callable[[int], bool] = lambda j: False


def read_memory(source: Any, size: int) -> Iterator[Block]:
    """Yield a table's rows in blocks of at most `size`, or one empty block if it has none."""
    if isinstance(source, Mapping):
        table = _from_columns(aligned_by_index(source))
    elif isinstance(source, list | tuple):
        table = _from_rows(source)
    else:
        table = _from_frame(source)
    origin = Origin([str(name).strip() for name in table.names], is_typed=True)
    for start in range(0, max(table.rows, 1), size):
        stop = min(start + size, table.rows)
        rows = slice(start, stop)
        lines = np.arange(start, stop) + 1
        progress = stop / max(table.rows, 1)
        cells = partial(table.cells, rows)
        yield Block(
            origin, lines, cells, progress, partial(table.arrow, rows), table.is_categorical
        )


def read_parquet(
    file: BinaryIO, name: str, only: Collection[str] | None, size: int
) -> Iterator[Block]:
    """Yield an empty block with the header, and then the file's rows in blocks of at most `size`.

    `only` names the columns to read. If it is None, or the file has none of them, all are read.
    """
    parquet = import_extra("pyarrow.parquet", "parquet", name)
    import narwhals as nw
    import pyarrow as pa

    def cells(arrow: Callable[[int], Any], j: int) -> np.ndarray:
        return _series_cells(nw.from_native(pa.chunked_array([arrow(j)]), series_only=True))

    def column(batch: Any, j: int) -> Any:
        # A batch of selected columns has other positions than the header, so go by name.
        return batch[titles[j] if selected else j]

    def is_categorical(j: int) -> bool:
        # Parquet itself remembers only categories of text. pandas notes the others beside them.
        pandas_columns = (schema.pandas_metadata or {}).get("columns", ())
        return any(
            entry["name"] == titles[j] and entry["pandas_type"] == "categorical"
            for entry in pandas_columns
        )

    try:
        parquet_file = parquet.ParquetFile(file, buffer_size=1 << 14, pre_buffer=False)
        schema = parquet_file.schema_arrow
        titles = schema.names
        rows_read = 0
        origin = Origin([title.strip() for title in titles], name, is_typed=True)
        yield Block(origin, np.arange(0), lambda j: object_array(()))
        wanted = set(map(folded_name, only or ()))
        selected = [title for title in titles if folded_name(title) in wanted]
        if not selected:
            size = rows_at_once(origin, size)
        for batch in parquet_file.iter_batches(size, columns=selected or None):
            lines = np.arange(len(batch)) + rows_read + 1
            arrow = partial(column, batch)
            rows_read += len(batch)
            progress = rows_read / parquet_file.metadata.num_rows
            yield Block(origin, lines, partial(cells, arrow), progress, arrow, is_categorical)
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"{name}: this is not a readable Parquet file ({error}).\nCopy or export it again."
        ) from None


def aligned_by_index(columns: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Return a dict of columns with its pandas Series put in one order of rows, by their indexes.

    The order is that of the first Series with labels, that is, with other than the default index.
    Raise a `DataError` if it is not clear which rows belong together.
    """
    indexes = {name: values.index for name, values in columns.items() if hasattr(values, "iloc")}
    labelled = {name: index for name, index in indexes.items() if not is_positional(index)}
    if not labelled:
        return columns
    first, order = next(iter(labelled.items()))
    reordered = {}
    for name, index in indexes.items():
        has_same_labels = len(index) == len(order) and index.isin(order).all()
        goes_by_position = name not in labelled and not has_same_labels
        if index.equals(order) or goes_by_position:
            continue
        # A column without labels could be in the order of either Series.
        is_unambiguous = len(labelled) == len(columns) and index.is_unique and order.is_unique
        if not (has_same_labels and is_unambiguous):
            raise DataError(
                f"columns {first!r} and {name!r} have different indexes, so their rows may not "
                "belong together.\nJoin them in one frame, or pass `.to_numpy()` to go by position."
            )
        reordered[name] = columns[name].reindex(order)
    return {**columns, **reordered}


def _from_columns(source: Mapping[Any, Any]) -> _MemoryTable:
    names = list(source)
    columns = [_column_cells(name, values) for name, values in source.items()]
    for name, cells in zip(names, columns, strict=True):
        if len(cells) != len(columns[0]):
            raise DataError(
                f"column {name!r} has {len(cells)} values and column {names[0]!r} has "
                f"{len(columns[0])}.\nGive every column one value for each row."
            )
    return _MemoryTable(
        names,
        len(columns[0]) if columns else 0,
        lambda rows, j: columns[j][rows],
        is_categorical=lambda j: _is_categorical(source[names[j]]),
    )


def _is_categorical(values: Any) -> bool:
    """Whether a column has pandas' type `category`. polars' categories are always text anyway."""
    return getattr(getattr(values, "dtype", None), "name", None) == "category"


def _column_cells(name: object, values: Any) -> np.ndarray:
    """Return one value of a dict of columns as a flat array."""
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        return object_array(values)
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        return object_array(list(values))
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


def _from_rows(rows: Sequence[Any]) -> _MemoryTable:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict | Mapping):
            raise DataError(f"row {number} is of type {type(row).__name__}.\n{_ACCEPTED}")
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    return _MemoryTable(
        names, len(rows), lambda part, j: object_array([row.get(names[j]) for row in rows[part]])
    )


def _from_frame(source: Any) -> _MemoryTable:
    import narwhals as nw

    if nw.dependencies.is_pandas_dataframe(source):
        # One by one, since narwhals would refuse two columns of one name.
        named = [*_named_levels(source), *source.items()]
        names = [name for name, _ in named]
        columns = [nw.from_native(series, series_only=True) for _, series in named]
    else:
        source = nw.from_native(source, pass_through=True)
        if isinstance(source, nw.LazyFrame):
            source = source.collect()
        if not isinstance(source, nw.DataFrame):
            raise DataError(f"cannot read rows from a {type(source).__name__}.\n{_ACCEPTED}")
        names = source.columns
        columns = list(source.iter_columns())

    def arrow(rows: slice, j: int) -> Any:
        dtype = columns[j].dtype
        is_typed = dtype.is_numeric() or dtype.is_temporal() or dtype == nw.Boolean
        return columns[j][rows].to_arrow() if is_typed else None

    return _MemoryTable(
        names,
        len(source),
        lambda rows, j: _series_cells(columns[j][rows]),
        arrow,
        lambda j: columns[j].dtype in (nw.Categorical, nw.Enum),
    )


def _named_levels(frame: Any) -> Iterator[tuple[str, Any]]:
    """Yield each named level of a pandas index as a column, unless a column has the same name."""
    taken = {folded_name(str(name)) for name in frame.columns}
    for level, name in enumerate(frame.index.names):
        if name is not None and folded_name(str(name)) not in taken:
            yield name, frame.index.get_level_values(level).to_series()


def _series_cells(series: Any) -> np.ndarray:
    """Return a narwhals Series as a typed array if NumPy holds it exactly, and else as objects."""
    import narwhals as nw

    dtype = series.dtype
    if dtype == nw.String and series.implementation.is_polars():
        return series.to_native().to_numpy()  # narwhals would copy them again, to fixed width.
    native = series.to_native()
    is_pandas_category = hasattr(native, "iloc") and hasattr(native, "cat")
    if is_pandas_category and native.cat.categories.dtype == np.float32:
        return np.asarray(native, np.float32)
    is_time_without_zone = dtype == nw.Date or (dtype == nw.Datetime and not dtype.time_zone)
    if dtype.is_float() or dtype == nw.String or is_time_without_zone:
        return series.to_numpy()
    if (dtype.is_integer() or dtype == nw.Boolean) and not series.null_count():
        return series.to_numpy()
    return object_array(series.to_list())
