"""Decodes cells, checks them against their column's domain, and shows values in messages.

`CellDecoder` decodes one cell. `decode_array` is the fast path for a whole column: it decodes the
ordinary cells with NumPy, and passes the rest to the `CellDecoder`. So only that class decides what
is refused, and what the error says.
"""

from __future__ import annotations

import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from omm_dsl.base.labels import canonical_label, numeral_code, plain_text, text_code
from omm_dsl.errors import DataError, nearest
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.spellings import (
    date_order,
    evident_decimal_marks,
    grouping_mark,
    is_number,
    parse_date,
    parse_number,
    parse_percentage,
    show_date,
    sole_mark,
    to_seconds,
)

# A number that is this close to its domain is moved into the domain, and not refused.
SNAP_TOLERANCE = 1e-9
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "1": 1.0, "0": 0.0}
# How programs write a missing value. In a column of text these are not blanks: NA may be Namibia.
MISSING_MARKERS = {"NA", "N/A", "#N/A", "NAN", "NULL"}
PLAIN_NUMBERS = {float, int, bool, np.float64, np.int64, np.bool_}


@dataclass(frozen=True)
class ReadOptions:
    """The user's answers to what a file cannot say about itself.

    encoding: the encoding of a text file.
    date_format: the layout of dates, in the notation of `strptime`.
    na: more words that mean a blank.
    """

    encoding: str = "utf-8"
    date_format: str | None = None
    na: tuple[str, ...] = ()


DEFAULT_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Formula:
    """A workbook's cell that holds a formula but no computed value."""

    text: str

    def __str__(self) -> str:
        return self.text


def decoder(
    column: Column, options: ReadOptions = DEFAULT_OPTIONS
) -> Callable[[object], float | str | None]:
    """Return a function that decodes a single value, or its spelling, as a cell of `column`."""
    return CellDecoder(column, options).decode


class CellDecoder:
    """Decodes the cells of one column, and checks them against its domain.

    sample: the column's first cells. They decide ambiguous spellings like 1,234 and 03/04/2020.
    decimal: the decimal mark to assume if the sample shows none.
    is_all_text: whether every cell of the source is a string, as in a CSV file. See `is_label`.
    """

    def __init__(
        self,
        column: Column,
        options: ReadOptions,
        sample: Sequence[Any] = (),
        decimal: str = ".",
        is_all_text: bool = False,
    ) -> None:
        self.column = column
        self.is_all_text = is_all_text
        self._is_text = column.kind is Kind.TEXT
        self._is_numeric = column.kind in (Kind.NUMBER, Kind.BOOL)

        # How the column spells its values.
        self.date_format = options.date_format
        numerals = sample if column.kind is Kind.NUMBER else ()
        self.decimal = sole_mark(evident_decimal_marks(numerals), decimal)
        self.grouping = grouping_mark(numerals)
        self.date_order = date_order(sample if column.kind is Kind.DATE else ())

        # What the cells so far have held, for the checks of whole columns in `reading.py`.
        self.utc_offsets: set[timedelta | None] = set()
        self.zones: set[str | None] = set()
        self.has_percentages = False

        # The domain.
        values = (0.0, 1.0) if column.kind is Kind.BOOL and not column.values else column.values
        self.members: list[Any] | None = None if values is None else sorted(values)
        # Finite bounds let one comparison refuse infinities too.
        self.low = max(column.low, -sys.float_info.max)
        self.high = min(column.high, sys.float_info.max)
        # The decoded value of each cell that equals a member exactly.
        self.exact = {m: m if self._is_text else float(m) for m in self.members or ()}

        # Words such as "yes" count as numbers only in the domains {0, 1} and [0, 1].
        is_unit_interval = not self.members and (self.low, self.high) == (0, 1)
        takes_truths = self._is_numeric and (self.members == [0, 1] or is_unit_interval)
        self._truths = TRUTHS if takes_truths else {}

        # The user's words for a blank. If one is a number, such as -999, so is -999.0.
        self.na = {word.strip() for word in options.na}
        na_numbers = {self._number_or_none(word) for word in self.na if is_number(word)}
        self.na_numbers = na_numbers - {None}

    def decode(self, value: Any) -> float | str | None:
        """Return the decoded value, or raise a `DataError` that names the column and the value."""
        if self.na and self._is_na(value):
            return self._decode_blank(value)
        # Shortcuts for the commonest cells, since a live learner calls this in every round.
        if type(value) in PLAIN_NUMBERS:
            if self._is_numeric:
                try:
                    number = float(value)
                except OverflowError:
                    number = math.inf
                if number in self.exact:
                    return self.exact[number]
                if self.members is None and self.low <= number <= self.high:
                    return number
        elif isinstance(value, str) and self._is_text:
            text = plain_text(value.strip())
            if text and (self.members is None or text in self.exact):
                return text
        elif isinstance(value, str):
            truth = self._truths.get(value.strip().lower())
            if truth is not None:
                return truth
        return self._decode_any(value)

    def _is_na(self, value: Any) -> bool:
        """Whether a cell is blank, or is one of the user's words for a blank."""
        if is_blank(value) or as_text(value).strip() in self.na:
            return True
        return self._is_numeric and self._number_or_none(value) in self.na_numbers

    def _number_or_none(self, value: Any) -> float | None:
        try:
            return self._read_number(value.strip() if isinstance(value, str) else value)
        except ValueError:
            return None

    def _decode_blank(self, value: Any) -> float | None:
        if self.column.optional:
            return None if self._is_text else math.nan
        text = str(value).strip()
        shown = f" ({text})" if text else ""
        raise DataError(
            f"column {self.column.name!r} is blank{shown}.\n"
            "Fill it in or drop the row; only what the spec declares `optional` may be blank."
        )

    def _decode_any(self, value: Any) -> float | str | None:
        """Decode a cell that no shortcut covers.

        The methods that it calls raise a `ValueError` whose message continues "column 'x': VALUE".
        """
        name = self.column.name
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        if isinstance(value, str):
            value = plain_text(value.strip())
        if is_blank(value) or (not self._is_text and is_missing_marker(value)):
            return self._decode_blank(value)
        if isinstance(value, Formula):
            raise DataError(
                f"column {name!r}: the formula {_quote(value.text)} has no stored value.\n"
                "Open the workbook in a spreadsheet program and save it, which works it out."
            )
        try:
            if self._is_text:
                return self._decode_text(value)
            if self.column.is_mixed and not _is_numeral(value):
                text = canonical_label(self._decode_text(value))
                # `canonical_label` spells truth values as 0 and 1.
                return float(text) if text in ("0", "1") else text_code(text)
            if self.column.is_mixed and self.is_label(value):
                return numeral_code(self._snap_to_domain(self._read_number(value)))
            number = self._read_number(value) if self._is_numeric else self._decode_date(value)
            return self._snap_to_domain(number)
        except ValueError as complaint:
            raise DataError(f"column {name!r}: {_quote(value)} {complaint}") from None

    def is_label(self, value: Any) -> bool:
        """Whether a cell of a mixed column is a label spelt in digits, such as a shop's number.

        A source with types would hold a number as a number, so any string of digits is a label.
        In a source that is all text, only a leading zero marks a label, as in 007.
        """
        if not isinstance(value, str):
            return False
        digits = value.strip()
        if not digits.isdecimal():
            return False
        has_leading_zero = digits.startswith("0") and len(digits) > 1
        return has_leading_zero or not self.is_all_text

    def _decode_text(self, value: Any) -> str:
        # The categories of `pandas.cut` are intervals, which print as such.
        is_plain = isinstance(value, str | Real | Decimal | date | np.bool_ | np.datetime64)
        if not (is_plain or type(value).__name__ in ("Interval", "Period")):
            raise ValueError(f"is of type {type(value).__name__}, not text.\nGive one string.")
        text = plain_text(as_text(value))
        if self.members is not None and text not in self.exact:
            # Another spelling of a member will do, such as "1.0" or "True" for "1".
            equivalents = [
                member
                for member in self.members
                if canonical_label(member) == canonical_label(text)
            ]
            if len(equivalents) == 1:
                return equivalents[0]
            guess = nearest(text, self.members)
            raise self._not_a_member(f"Did you mean {guess!r}?" if guess else "")
        return text

    def _read_number(self, value: Any) -> float:
        if isinstance(value, np.float32 | np.float16):
            return float(str(value))  # The float32 0.1 means 0.1, and not 0.10000000149.
        if isinstance(value, str):
            try:
                if value.endswith("%") and self.column.kind is Kind.NUMBER:
                    self.has_percentages = True
                    return parse_percentage(value, self.decimal, self.grouping)
                return parse_number(value, self.decimal, self.grouping)
            except ValueError:
                if self.column.kind is Kind.BOOL:
                    raise self._not_a_member() from None
                raise
        if not isinstance(value, Real | Decimal | np.bool_) or isinstance(value, np.timedelta64):
            raise ValueError(f"is of type {type(value).__name__}, not a number.\nGive one number.")
        try:
            return float(value)
        except OverflowError:
            return math.inf

    def read_date(self, value: Any) -> date:
        """Return the date or time in a cell that is not blank, with its zone if it has one."""
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        if type(value).__name__ == "Period":
            value = value.start_time
        if isinstance(value, date):
            return value
        return parse_date(plain_text(as_text(value).strip()), self.date_format, self.date_order)

    def _decode_date(self, value: Any) -> float:
        value = self.read_date(value)
        if isinstance(value, datetime):
            self.utc_offsets.add(value.utcoffset())
            self.zones.add(str(value.tzinfo) if value.tzinfo else None)
        return to_seconds(value)

    def _snap_to_domain(self, number: float) -> float:
        """Return the domain's nearest point to `number`, if that is within `SNAP_TOLERANCE`."""
        if not math.isfinite(number):
            raise ValueError("is not a finite number.\nCorrect the value or drop the row.")
        if self.members is not None:
            above = bisect_left(self.members, number)
            neighbours = self.members[max(above - 1, 0) : above + 1]
            member = min(neighbours, key=lambda m: abs(m - number), default=math.inf)
            if abs(member - number) > SNAP_TOLERANCE:
                raise self._not_a_member()
            return float(member)
        if max(self.low - number, number - self.high) > SNAP_TOLERANCE:
            low = show_value(self.column.low, Kind.NUMBER)
            high = show_value(self.column.high, Kind.NUMBER)
            raise ValueError(
                f"is outside [{low}, {high}].\nCorrect the value, or widen the domain in the spec."
            )
        return min(max(number, self.low), self.high)

    def _not_a_member(self, fix: str = "") -> ValueError:
        if self.column.kind is Kind.BOOL:
            return ValueError("is neither true nor false.\nWrite true/false, yes/no or 1/0.")
        shown = [show_value(member, self.column.kind) for member in self.column.values or ()]
        if len(shown) > 8:
            shown[6:-1] = ["..."]
        fix = fix or "Correct the value, or add it to the set in the spec."
        return ValueError(f"is not one of {{{', '.join(shown)}}}.\n{fix}")


def is_blank(value: Any) -> bool:
    """Whether `value` is empty text or some library's missing value, such as None, NaN or NaT."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.generic | date):
        return bool(value != value)
    if isinstance(value, Decimal):
        return value.is_nan()
    if value is None or value is np.ma.masked or type(value).__name__ == "NAType":
        return True
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and is_blank(value[()])
    is_arrow_scalar = hasattr(value, "as_py")
    return is_arrow_scalar and is_blank(value.as_py())


def _is_numeral(value: Any) -> bool:
    """Whether `value` is a number, or text that spells a number or a percentage."""
    if isinstance(value, str):
        return is_number(value.removesuffix("%").strip().replace("\N{MINUS SIGN}", "-"))
    return isinstance(value, Real | Decimal | np.bool_)


def is_missing_marker(value: Any) -> bool:
    """Whether `value` is a word such as NA, by which programs write a missing value."""
    return isinstance(value, str) and value.strip().upper() in MISSING_MARKERS


def as_text(value: Any) -> str:
    """Return a value that is not blank as a person would type it: 7.0 as 7, and a date in ISO."""
    if isinstance(value, float | np.floating):
        return str(value + 0).removesuffix(".0")  # Adding 0 drops the sign of -0.0.
    if isinstance(value, np.datetime64):
        in_microseconds = value.astype("datetime64[us]")
        if value != in_microseconds:
            return str(value)
        value = in_microseconds.item()
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    if type(value).__name__ == "Interval":
        # With a blank in the column, pandas makes the ends floats. (0.0, 5.0] must equal (0, 5].
        brackets = str(value)
        return f"{brackets[0]}{as_text(value.left)}, {as_text(value.right)}{brackets[-1]}"
    return str(value)


def show_value(value: Any, kind: Kind) -> str:
    """Return the text of a decoded value, for a message or a label."""
    if is_blank(value):
        return "blank"
    if isinstance(value, str):
        return value
    if kind is Kind.BOOL:
        return "true" if value else "false"
    if kind is Kind.DATE and math.isfinite(value):
        return show_date(float(value))
    return as_text(float(value))


def _quote(value: Any) -> str:
    """Return the text of a raw cell for an error message, shortened, and in quotes if a string."""
    if isinstance(value, int) and value.bit_length() > 200:
        return f"{Decimal(value):.3e}"
    text = as_text(value)
    text = text if len(text) <= 60 else text[:57] + "..."
    return repr(text) if isinstance(value, str) else text


class BadCell(Exception):
    """Raised for the first cell of an array that its column refuses. `row` is the cell's index."""

    def __init__(self, row: int, error: DataError) -> None:
        self.row = row
        self.error = error


def decode_array(decoder: CellDecoder, cells: np.ndarray) -> np.ndarray:
    """Return the decoded value of each cell, or raise `BadCell`."""
    # The bulk conversion would take a blank such as -999 for a number.
    has_numeric_na = any(map(is_number, decoder.na))
    numbers = None if has_numeric_na else _convert_in_bulk(decoder, cells)
    if numbers is None:
        return _decode_distinct(decoder, cells)
    if cells.dtype == bool and decoder.column.kind is Kind.BOOL and decoder.members == [0.0, 1.0]:
        return numbers
    if decoder.members:
        closest = _closest(np.array(decoder.members, dtype=float), numbers)
        is_valid = np.abs(numbers - closest) <= SNAP_TOLERANCE
        numbers = np.where(is_valid, closest, numbers)
    else:
        is_valid = (decoder.low <= numbers) & (numbers <= decoder.high)
    if decoder.column.optional:
        is_valid |= np.isnan(numbers)
    for row in np.flatnonzero(~is_valid).tolist():
        numbers[row] = _decode_row(decoder, cells, row)
    return numbers


def decode_categories(decoder: CellDecoder, cells: np.ndarray) -> np.ndarray:
    """Decode a mixed column of a categorical type, in which even the numbers are labels."""
    decoded = decode_array(decoder, cells)
    distinct, inverse = np.unique(decoded, return_inverse=True)
    return np.array([numeral_code(number) for number in distinct.tolist()])[inverse]


def _closest(members: np.ndarray, numbers: Any) -> Any:
    """Return the nearest of the sorted `members` to each number."""
    midpoints = (members[:-1] + members[1:]) / 2
    return members[np.searchsorted(midpoints, numbers)]


def _convert_in_bulk(decoder: CellDecoder, cells: np.ndarray) -> np.ndarray | None:
    """Return the cells as a new array of floats, in which only blanks are NaN.

    Return None if some cell needs the `CellDecoder`. The domain is not checked here.
    """
    kind = decoder.column.kind
    if kind is Kind.DATE and cells.dtype.kind == "M":
        seconds, micros = np.divmod(cells.astype("datetime64[us]").astype(np.int64), 10**6)
        return np.where(np.isnat(cells), np.nan, seconds + micros / 1e6)
    if kind in (Kind.DATE, Kind.TEXT):
        return None
    if cells.dtype.kind == "f":
        return as_float64(cells)
    if cells.dtype.kind in "biu":
        return cells.astype(float)
    if cells.dtype == object:
        values = cells.tolist()
        with suppress(TypeError, ValueError, OverflowError):
            if decoder.column.is_mixed and any(map(decoder.is_label, set(values))):
                return None
            if isinstance(values[0], str):
                return _parse_in_bulk(values, decoder.decimal)
            if set(map(type, values)) <= {*PLAIN_NUMBERS, type(None)}:
                return cells.astype(float)
    return None


def as_float64(floats: np.ndarray) -> np.ndarray:
    """Return a copy in 64-bit floats. A narrower float becomes the decimal that it prints as."""
    if floats.itemsize >= 8:
        return floats.astype(float)
    distinct, inverse = np.unique(floats, return_inverse=True)
    return distinct.astype(str).astype(float)[inverse]


def _parse_in_bulk(texts: list[str], decimal: str) -> np.ndarray | None:
    """Parse strings with `float`, and blanks as NaN.

    Return None if `float` might disagree with `parse_number`, and raise `ValueError` if it fails.
    The strings are joined, so that one search covers them all.
    """
    count = len(texts)
    joined = "\0".join(texts)
    if "n" in joined or "N" in joined:
        texts = ["" if text.upper() in MISSING_MARKERS else text for text in texts]
        joined = "\0".join(texts)
    # float() would also take 1_000, nan and inf.
    if any(letter in joined for letter in "_nN") or (decimal != "." and "." in joined):
        return None
    if decimal == ",":
        texts = joined.replace(",", ".").split("\0")
    if len(texts) != count:  # A cell held the separator.
        return None
    try:
        return np.fromiter(map(float, texts), float, count)
    except ValueError:
        return np.array([float(text or "nan") for text in texts])


def _decode_distinct(decoder: CellDecoder, cells: np.ndarray) -> np.ndarray:
    """Decode the cells with the `CellDecoder`, calling it once for each distinct cell if it can."""
    dtype = object if decoder.column.kind is Kind.TEXT else float
    values = _as_list(cells)
    distinct = _distinct_cells(values, cells.dtype == object)
    if distinct is not None:
        with suppress(DataError):  # The last line raises it again, with its row.
            decoded = {value: decoder.decode(value) for value in distinct}
            return np.fromiter(map(decoded.__getitem__, values), dtype, len(values))
    return np.array([_decode_row(decoder, cells, row) for row in range(len(cells))], dtype)


def _as_list(cells: np.ndarray) -> list[Any]:
    # tolist() would turn nanosecond dates into integers and float32's 0.1 into 0.10000000149.
    return list(cells) if cells.dtype.kind in "Mmf" else cells.tolist()


def _distinct_cells(values: list[Any], may_mix_types: bool) -> set[Any] | None:
    """Return the set of the values, or None if a set could merge cells that decode differently.

    Python holds 1 equal to True, and one instant equal in two time zones.
    """
    try:
        distinct = set(values)
    except TypeError:
        return None
    if may_mix_types and not all(isinstance(value, str) or is_blank(value) for value in distinct):
        return None
    return distinct


def _decode_row(decoder: CellDecoder, cells: np.ndarray, row: int) -> float | str | None:
    try:
        return decoder.decode(cells[row])
    except DataError as error:
        raise BadCell(row, error) from None
