"""A column's cells decoded in bulk.

Shortcuts settle the ordinary cells. Every other one goes to the CellDecoder, so what is
accepted, and what an error says, is decided in one place.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from omm_dsl.errors import DataError
from omm_dsl.tables.cells import MARKERS, PLAIN_NUMBERS, SNAP, CellDecoder, is_blank
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.numerals import is_number


class BadCell(Exception):
    """The first cell of an array that does not fit its column."""

    def __init__(self, row: int, error: DataError) -> None:
        self.row, self.error = row, error


def decode_array(decoder: CellDecoder, cells: np.ndarray) -> np.ndarray:
    """The decoded value of each cell, or BadCell."""
    numbers = None if any(map(is_number, decoder.na)) else _as_numbers(decoder, cells)
    if numbers is None:
        return _decode_distinct(decoder, cells)
    if cells.dtype == bool and decoder.column.kind is Kind.BOOL and decoder.members == [0.0, 1.0]:
        return numbers
    if decoder.members:
        closest = _closest(np.array(decoder.members, dtype=float), numbers)
        settled = np.abs(numbers - closest) <= SNAP
        numbers = np.where(settled, closest, numbers)
    else:
        settled = (decoder.low <= numbers) & (numbers <= decoder.high)
    if decoder.column.optional:
        settled |= np.isnan(numbers)
    for row in np.flatnonzero(~settled).tolist():
        numbers[row] = _decode_at(decoder, cells, row)
    return numbers


def snapped(numbers: Any, column: Column) -> Any:
    """The numbers, with those that only rounding keeps out of a column's domain moved into it."""
    if column.kind is Kind.TEXT:
        return numbers
    if column.values:
        closest = _closest(np.sort(column.values), numbers)
    else:
        closest = np.clip(numbers, column.low, column.high)
    return np.where(np.abs(numbers - closest) <= SNAP, closest, numbers)[()]


def _closest(members: np.ndarray, numbers: Any) -> Any:
    return members[np.searchsorted((members[:-1] + members[1:]) / 2, numbers)]


def _as_numbers(decoder: CellDecoder, cells: np.ndarray) -> np.ndarray | None:
    """The cells as new floats, with NaN for blanks alone, if that takes no judgement."""
    kind = decoder.column.kind
    if kind is Kind.DATE and cells.dtype.kind == "M":
        seconds, micros = np.divmod(cells.astype("datetime64[us]").astype(np.int64), 10**6)
        return np.where(np.isnat(cells), np.nan, seconds + micros / 1e6)
    if kind in (Kind.DATE, Kind.TEXT):
        return None
    if cells.dtype.kind == "f":
        return widened(cells)
    if cells.dtype.kind in "biu":
        return cells.astype(float)
    if cells.dtype == object:
        values = cells.tolist()
        with suppress(TypeError, ValueError, OverflowError):
            if isinstance(values[0], str):
                return _parse_plain(values, decoder.decimal)
            if set(map(type, values)) <= {*PLAIN_NUMBERS, type(None)}:
                return cells.astype(float)
    return None


def widened(floats: np.ndarray) -> np.ndarray:
    """New 64-bit floats. A narrower one means the decimal that it prints."""
    if floats.itemsize >= 8:
        return floats.astype(float)
    distinct, codes = np.unique(floats, return_inverse=True)
    return distinct.astype(str).astype(float)[codes]


def _parse_plain(texts: list[str], decimal: str) -> np.ndarray | None:
    count, joined = len(texts), "\0".join(texts)
    if "n" in joined or "N" in joined:
        texts = ["" if text.upper() in MARKERS else text for text in texts]
        joined = "\0".join(texts)
    # float() would also take 1_000, nan and inf.
    if any(letter in joined for letter in "_nN") or (decimal != "." and "." in joined):
        return None
    if decimal == ",":
        texts = joined.replace(",", ".").split("\0")
    if len(texts) != count:
        return None
    try:
        return np.fromiter(map(float, texts), float, count)
    except ValueError:
        return np.array([float(text or "nan") for text in texts])


def _decode_distinct(decoder: CellDecoder, cells: np.ndarray) -> np.ndarray:
    """Decode each distinct cell once."""
    dtype = object if decoder.column.kind is Kind.TEXT else float
    keys = _keys(cells)
    distinct = _distinct(keys, cells.dtype == object)
    if distinct is not None:
        with suppress(DataError):  # The loop below finds the row.
            decoded = {key: decoder.decode(key) for key in distinct}
            return np.fromiter(map(decoded.__getitem__, keys), dtype, len(keys))
    return np.array([_decode_at(decoder, cells, row) for row in range(len(cells))], dtype)


def _keys(cells: np.ndarray) -> list[Any]:
    # tolist() would turn nanosecond dates into integers and float32's 0.1 into 0.10000000149.
    return list(cells) if cells.dtype.kind in "Mmf" else cells.tolist()


def _distinct(keys: list[Any], mixed: bool) -> set[Any] | None:
    """None where equal keys could decode differently: 1 and True, one instant in two zones."""
    try:
        distinct = set(keys)
    except TypeError:
        return None
    if mixed and not all(isinstance(key, str) or is_blank(key) for key in distinct):
        return None
    return distinct


def _decode_at(decoder: CellDecoder, cells: np.ndarray, row: int) -> float | str | None:
    try:
        return decoder.decode(cells[row])
    except DataError as error:
        raise BadCell(row, error) from None
