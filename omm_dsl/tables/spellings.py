"""Parses numbers and dates as people write them.

Some spellings have two readings, such as 1,234 and 03/04/2020. Such a cell is read as the table's
other cells show, or by the usual decimal mark for its kind of file, and is otherwise refused.
dateutil and pandas are not used, because they guess, make up a missing day or year, and take about
ten times as long for a cell.

The *decimal mark* starts the fraction, and the *grouping mark* separates thousands. The message of
a `ValueError` from here continues a sentence that starts with the cell: "'1,234' could mean …".
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

from omm_dsl.base.labels import plain_text

# One mark before exactly three digits is a fraction in one country and thousands in the next.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
# A number with no grouping mark. Group 1 or 2 is its decimal mark.
_PLAIN = re.compile(r"[+-]?(?:\d+(?:([.,])\d*)?|([.,])\d+)(?:[eE][+-]?\d+)?")
# A number such as 1,234.5. Group 1 is its grouping mark, and group 2 its decimal mark.
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}([.,'’ \xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?",
)


def parse_number(text: str, decimal: str = ".", grouping: str = "") -> float:
    """Return the number that `text` spells, or raise a `ValueError` that says what is wrong.

    `decimal` and `grouping` are the column's marks, or "" if they are not known. They matter only
    for a spelling like 1,234, since every other has one reading.
    """
    text = text.replace("\N{MINUS SIGN}", "-")
    if (match := _AMBIGUOUS.fullmatch(text)) and match[1] != decimal:
        as_thousands = text.replace(match[1], "")
        as_decimal = text.replace(",", ".")
        if decimal and match[1] == grouping:
            return float(as_thousands)
        raise ValueError(
            f"could mean {as_thousands} or {as_decimal}.\nWrite {as_thousands} or {as_decimal}0, "
            "or save the file with decimal points and no thousands separators."
        )
    if _PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    if match := _GROUPED.fullmatch(text):
        return float(text.replace(match[1], "").replace(",", "."))
    raise ValueError(
        "is not a number.\nWrite a plain number such as 0.25; a missing value is an empty cell, "
        "NA, or a word that --na names."
    )


def parse_percentage(text: str, decimal: str, grouping: str) -> float:
    """Return the share that a percentage such as "0.7%" spells."""
    percent = parse_number(_without_percent_sign(text), decimal, grouping)
    # In floats, 0.7 / 100 is not 0.007.
    return float(Decimal(repr(percent)) / 100)


def _without_percent_sign(text: str) -> str:
    return text.strip().removesuffix("%").rstrip()


def is_number(text: str) -> bool:
    """Whether `text` spells a number under either decimal mark."""
    return bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def evident_decimal_marks(cells: Iterable[object]) -> set[str]:
    """Return the decimal marks that some cell shows beyond doubt, as 0,5 and 1.234,5 show ","."""
    marks = set()
    for text in {_without_percent_sign(cell) for cell in cells if isinstance(cell, str)}:
        if _AMBIGUOUS.fullmatch(text):
            continue
        if match := _PLAIN.fullmatch(text):
            marks.add(match[1] or match[2])
        elif match := _GROUPED.fullmatch(text):
            # If one of the two marks groups thousands, the other is the decimal mark.
            other_mark = {".": ",", ",": "."}.get(match[1], "")
            marks.add(match[2] or other_mark)
    return marks & {".", ","}


def sole_mark(marks: set[str], default: str) -> str:
    """Return the one mark in `marks`, or `default` if there is none, or "" if there are two."""
    if not marks:
        return default
    return marks.pop() if len(marks) == 1 else ""


def grouping_mark(cells: Iterable[object]) -> str:
    """Return the point or comma that some cell shows to group thousands, as in 1,234.5, or ""."""
    for cell in cells:
        match = _GROUPED.fullmatch(_without_percent_sign(cell)) if isinstance(cell, str) else None
        if match and match[1] in ".," and not _AMBIGUOUS.fullmatch(match[0]):
            return match[1]
    return ""


EPOCH = datetime(1970, 1, 1)
_EPOCH_DAY = EPOCH.toordinal()

# Spelled out, because the names that strptime knows change with the machine's locale.
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
# The number of each month, by its full name and by its first three or four letters.
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}

_ISO = re.compile(r"(?:\d{4}-\d\d-\d\d|[12]\d{7})(?:[T ]|$)")
_ISO_MONTH = re.compile(r"\d{4}-\d\d")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_CLOCK = (
    r"(?:(?:,? +|T)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r"\s*(?P<am_pm>[ap]m)?\s*(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"


def _date_pattern(pattern: str) -> re.Pattern[str]:
    """Compile the pattern of a date, with an optional weekday before it and time after it."""
    return re.compile(_WEEKDAY + pattern + _CLOCK, re.IGNORECASE)


_YEAR_FIRST = _date_pattern(r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]+)[-/.](?P<day>\d\d?)")
_DAY_THEN_MONTH_NAME = _date_pattern(_DAY + r"[-/. ]*(?P<month>[a-z]+)[-/., ]*" + _YEAR)
_MONTH_NAME_THEN_DAY = _date_pattern(r"(?P<month>[a-z]+)[-/. ]+" + _DAY + r"[-/, ]+" + _YEAR)
# Such as 03/04/2020, where either of the first two numbers may be the day.
_YEAR_LAST = _date_pattern(r"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?" + _YEAR)


def to_seconds(moment: date) -> float:
    """Return the seconds since 1970, ignoring any time zone."""
    seconds = (moment.toordinal() - _EPOCH_DAY) * 86400.0
    if isinstance(moment, datetime):
        seconds += moment.hour * 3600 + moment.minute * 60 + moment.second
        seconds += moment.microsecond / 1e6
    return seconds


def show_date(seconds: float) -> str:
    """Return seconds since 1970 as an ISO date, with the time unless it is midnight."""
    return (EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("T00:00:00")


class DateOrder(NamedTuple):
    """What a column's cells show about the order of the parts in dates like 03/04/20.

    day_first: whether the day comes before the month, or None if no cell shows it.
    may_be_year_first: whether dates with two-digit years could as well be year/month/day.
    """

    day_first: bool | None = None
    may_be_year_first: bool = False


UNKNOWN_ORDER = DateOrder()


def date_order(cells: Iterable[object]) -> DateOrder:
    """Infer the order of day, month and year from a column's cells."""
    texts = dict.fromkeys(plain_text(cell.strip()) for cell in cells if isinstance(cell, str))
    matches = [match for text in texts if (match := _YEAR_LAST.fullmatch(text))]
    day_first = None
    for match in matches:
        first_is_no_month = int(match["first"]) > 12
        second_is_no_month = int(match["second"]) > 12
        if first_is_no_month != second_is_no_month:
            day_first = first_is_no_month
            break
    with_short_year = [match for match in matches if len(match["year"]) == 2]
    if day_first and with_short_year:
        return DateOrder(day_first, _may_be_year_first(with_short_year))
    return DateOrder(day_first)


def _may_be_year_first(matches: list[re.Match[str]]) -> bool:
    """Whether dates like 24/01/05 and 24/01/06 are as plausible with the year first as last.

    They are if both readings give real dates, and the year-first one spans hardly more time.
    """

    def time_span(year_group: str, day_group: str) -> timedelta:
        days = [
            date(_full_year(match[year_group]), int(match["second"]), int(match[day_group]))
            for match in matches
        ]
        return max(days) - min(days)

    try:
        if_year_first = time_span(year_group="first", day_group="year")
        if_year_last = time_span(year_group="year", day_group="first")
    except ValueError:
        return False
    return if_year_first < 1.2 * if_year_last


def _full_year(digits: str) -> int:
    """Return the year that `digits` spell. As in `strptime`, 68 is 2068 and 69 is 1969."""
    year = int(digits)
    if len(digits) > 2:
        return year
    return year + (2000 if year < 69 else 1900)


def parse_date(
    text: str, date_format: str | None = None, order: DateOrder = UNKNOWN_ORDER
) -> datetime:
    """Return the time that `text` spells, or raise a `ValueError` that says what is wrong."""
    if date_format:
        with suppress(ValueError, re.error):
            return datetime.strptime(text, date_format)
        # The format is for all columns, and some may be in ISO. That is accepted too, unless the
        # format starts with the year and so might mean year-day-month.
        if date_format.startswith("%Y") or not _ISO.match(text):
            raise ValueError(
                f"does not fit the date format {date_format!r}.\n"
                "Correct the cell or --date-format; 31/12/2020 is %d/%m/%Y."
            )
    if _ISO_MONTH.fullmatch(text):
        text += "-01"
    if _ISO.match(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass  # It may still match below, as 2020-01-05 3:00 PM does.
    for spelling in (_YEAR_FIRST, _DAY_THEN_MONTH_NAME, _MONTH_NAME_THEN_DAY):
        if match := spelling.fullmatch(text):
            month = match["month"].lower()
            number = int(month) if month.isdigit() else _MONTHS.get(month, 0)
            return _build_datetime(match, number, int(match["day"]))
    if match := _YEAR_LAST.fullmatch(text):
        if order.may_be_year_first and len(match["year"]) == 2:
            raise ValueError(
                "could have the day or the year first.\n"
                "Say which with --date-format, such as %d/%m/%y or %y/%m/%d."
            )
        first = int(match["first"])
        second = int(match["second"])
        return _build_datetime(match, *_month_and_day(first, second, order.day_first))
    raise ValueError(
        "is not a date in a spelling that has only one reading.\n"
        "Write it like 2020-12-31, or give its layout with --date-format, such as %d/%m/%y."
    )


def _month_and_day(first: int, second: int, day_first: bool | None) -> tuple[int, int]:
    """Return the first two numbers of a date like 03/04/2020 as (month, day)."""
    if day_first is None:
        if first != second and max(first, second) <= 12:
            raise ValueError(
                "could have the day or the month first.\n"
                "Say which with --date-format, such as %d/%m/%Y or %m/%d/%Y."
            )
        day_first = first > 12
    month, day = (second, first) if day_first else (first, second)
    if month > 12 >= day:
        raise ValueError(
            "has its day and month in the other order than the dates before it.\n"
            "Write all dates one way, and name that way with --date-format."
        )
    return month, day


def _build_datetime(match: re.Match[str], month: int, day: int) -> datetime:
    """Return the time with this month and day, and with the year, clock and zone of `match`."""
    hour = int(match["hour"] or 0)
    if match["am_pm"] and hour <= 12:
        hour %= 12
        if match["am_pm"].lower() == "pm":
            hour += 12
    zone = match["zone"] or ""
    clock = f"{hour:02}{match['rest'] or ''}{'Z' if zone.isalpha() else zone}"
    try:
        return datetime.combine(
            date(_full_year(match["year"]), month, day), time.fromisoformat(clock)
        )
    except ValueError:
        raise ValueError(
            "is not a day and time that exists.\n"
            "Correct the cell, or give its layout with --date-format."
        ) from None
