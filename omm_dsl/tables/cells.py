"""One value of one column: how it is decoded, checked against its domain, and shown."""

from __future__ import annotations

import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any
from unicodedata import normalize

import numpy as np

from omm_dsl.errors import DataError, nearest
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.dates import is_day_first, parse_date, show_date, to_seconds
from omm_dsl.tables.numerals import decimal_mark, grouping_mark, parse_number

SNAP = 1e-9
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "1": 1.0, "0": 0.0}
PLAIN_NUMBERS = {float, int, bool, np.float64, np.int64, np.bool_}


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say about itself. `date_format` is in the notation of `strptime`."""

    encoding: str = "utf-8"
    date_format: str | None = None


DEFAULT_OPTIONS = ReadOptions()


def decoder(
    column: Column, options: ReadOptions = DEFAULT_OPTIONS
) -> Callable[[object], float | str | None]:
    """A function from one value, or its spelling, to what a table's cell would decode to."""
    return CellDecoder(column, options).decode


class CellDecoder:
    """Decodes a column's values. `sample`, its first cells, settles 1,234 and 03/04/2020."""

    def __init__(
        self, column: Column, options: ReadOptions, sample: Sequence[Any] = (), decimal: str = "."
    ) -> None:
        self.column = column
        self.date_format = options.date_format
        self.decimal = decimal_mark(sample, decimal) if column.kind is Kind.NUMBER else decimal
        self.grouping = grouping_mark(sample) if column.kind is Kind.NUMBER else ""
        self.day_first = is_day_first(sample) if column.kind is Kind.DATE else None
        self.offsets: set[timedelta | None] = set()

        values = (0.0, 1.0) if column.kind is Kind.BOOL and not column.values else column.values
        self.members: list[Any] | None = None if values is None else sorted(values)
        # Finite bounds let one comparison refuse infinities too.
        self.low = max(column.low, -sys.float_info.max)
        self.high = min(column.high, sys.float_info.max)

        self._is_text = column.kind is Kind.TEXT
        self._is_numeric = column.kind in (Kind.NUMBER, Kind.BOOL)
        self.exact = {m: m if self._is_text else float(m) for m in self.members or ()}
        is_unit = self.members == [0, 1] or (not self.members and (self.low, self.high) == (0, 1))
        self._truths = TRUTHS if self._is_numeric and is_unit else {}

    def decode(self, value: Any) -> float | str | None:
        """The decoded value, or a DataError that names the column and the value."""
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
            text = normalize("NFC", value.strip())
            if text and (self.members is None or text in self.exact):
                return text
        elif (
            isinstance(value, str)
            and (truth := self._truths.get(value.strip().lower())) is not None
        ):
            return truth
        return self._decode_with_care(value)

    def _decode_with_care(self, value: Any) -> float | str | None:
        name = self.column.name
        if isinstance(value, str):
            value = value.strip()
        if is_blank(value):
            if self.column.optional:
                return None if self._is_text else math.nan
            raise DataError(
                f"column {name!r} is blank{'' if isinstance(value, str) else f' ({value})'}.\n"
                "Fill it in or drop the row; only what the spec declares `optional` may be blank."
            )
        try:
            if self._is_text:
                return self._text(value)
            return self._in_domain(self._number(value) if self._is_numeric else self._date(value))
        except ValueError as complaint:
            raise DataError(f"column {name!r}: {_quote(value)} {complaint}") from None

    def _text(self, value: Any) -> str:
        # The categories of `pandas.cut` are intervals, which print as such.
        is_plain = isinstance(value, str | Real | Decimal | date | np.bool_ | np.datetime64)
        if not (is_plain or type(value).__name__ == "Interval"):
            raise ValueError(f"is of type {type(value).__name__}, not text.\nGive one string.")
        # An accent is the same letter whether it was saved as one character or as two.
        text = normalize("NFC", as_text(value))
        if self.members is not None and text not in self.exact:
            guess = nearest(text, self.members)
            raise self._not_a_member(f"Did you mean {guess!r}?" if guess else "")
        return text

    def _number(self, value: Any) -> float:
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value.item()
        if isinstance(value, str):
            try:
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

    def _date(self, value: Any) -> float:
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        if not isinstance(value, date):
            value = parse_date(as_text(value), self.date_format, self.day_first)
        if isinstance(value, datetime):
            self.offsets.add(value.utcoffset())
        return to_seconds(value)

    def _in_domain(self, number: float) -> float:
        if not math.isfinite(number):
            raise ValueError("is not a finite number.\nCorrect the value or drop the row.")
        if self.members is not None:
            above = bisect_left(self.members, number)
            neighbours = self.members[max(above - 1, 0) : above + 1]
            member = min(neighbours, key=lambda m: abs(m - number), default=math.inf)
            if abs(member - number) > SNAP:
                raise self._not_a_member()
            return float(member)
        if not self.low <= number <= self.high:
            low, high = (show_value(x, Kind.NUMBER) for x in (self.column.low, self.column.high))
            raise ValueError(
                f"is outside [{low}, {high}].\nCorrect the value, or widen the domain in the spec."
            )
        return number

    def _not_a_member(self, fix: str = "") -> ValueError:
        if self.column.kind is Kind.BOOL:
            return ValueError("is neither true nor false.\nWrite true/false, yes/no or 1/0.")
        shown = [show_value(member, self.column.kind) for member in self.column.values or ()]
        if len(shown) > 8:
            shown[6:-1] = ["..."]
        fix = fix or "Correct the value, or add it to the set in the spec."
        return ValueError(f"is not one of {{{', '.join(shown)}}}.\n{fix}")


def is_blank(value: Any) -> bool:
    """Whether `value` is empty text or some library's missing value: None, NaN, NaT or NA."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.generic | date | Decimal):
        return bool(value != value)
    return value is None or type(value).__name__ == "NAType"


def as_text(value: Any) -> str:
    """A value that is not blank, as a person would type it: 7.0 as 7, and a date in ISO."""
    if isinstance(value, float | np.floating):
        return str(value + 0).removesuffix(".0")  # Adding 0 drops the sign of -0.0.
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    return str(value)


def show_value(value: Any, kind: Kind) -> str:
    """A decoded value, for a message or a label."""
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
    if isinstance(value, int) and value.bit_length() > 200:
        return f"{Decimal(value):.3e}"
    text = as_text(value)
    text = text if len(text) <= 60 else text[:57] + "..."
    return repr(text) if isinstance(value, str) else text
