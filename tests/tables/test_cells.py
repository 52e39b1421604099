import math
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from omm_dsl.errors import DataError
from omm_dsl.tables.cells import ReadOptions, decoder, show_value
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.reading import read_table

REAL = Column("x", Kind.NUMBER)
UNIT = Column("x", Kind.NUMBER, 0, 1)
GRID = Column("x", Kind.NUMBER, values=(0.0, 0.3, 1.0))
BOOL = Column("x", Kind.BOOL)
TEXT = Column("x", Kind.TEXT)
CITY = Column("x", Kind.TEXT, values=("Zurich", "Oslo"))
DATE = Column("x", Kind.DATE)
DAY = 1579046400.0  # 2020-01-15
AFTERNOON = DAY + 15.5 * 3600


def through_table(column, value):
    return next(read_table({"x": [value]}, [column])).values[0][0]


def live(column, value):
    return decoder(column)(value)


both_ways = pytest.mark.parametrize("decode", [live, through_table])


@both_ways
@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        (REAL, [0.25, " .25 ", "2.5E-1", "0,25", Decimal("0.25"), Fraction(1, 4)], 0.25),
        (REAL, ["-1,234.5", "-1.234,5", "-1 234,5", "-1'234.5", "\N{MINUS SIGN}1234.5"], -1234.5),
        (UNIT, [1, True, "1.0", "TRUE", np.int64(1), np.float32(1), np.True_], 1.0),
        (GRID, [0.1 + 0.2, "0.3000000001"], 0.3),
        (BOOL, [True, "True", " YES ", "1", "1.0", 1.0, np.str_("yes")], 1.0),
        (BOOL, [False, "false", "No", "0", 0], 0.0),
        (TEXT, [7, 7.0, " 7 ", np.float32(7)], "7"),
        (DATE, ["2020-01-15", "2020/1/15", "20200115", "15.01.2020", "1/15/2020"], DAY),
        (DATE, ["15 Jan 2020", "15-JAN-2020", "Wednesday, January 15th, 2020"], DAY),
        (DATE, [date(2020, 1, 15), np.datetime64("2020-01-15"), pd.Timestamp("2020-01-15")], DAY),
        (DATE, ["2020-01-15T15:30:00Z", "2020-01-15 15:30+02:00", "1/15/2020 3:30 PM"], AFTERNOON),
        (DATE, [datetime(2020, 1, 15, 15, 30, tzinfo=timezone(timedelta(hours=9)))], AFTERNOON),
    ],
)
def test_spellings_of_one_value(decode, column, values, expected):
    assert [decode(column, value) for value in values] == [expected] * len(values)


@both_ways
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (UNIT, 1.5, r"column 'x': 1.5 is outside \[0, 1\]"),
        (GRID, 0.31, "0.31 is not one of {0, 0.3, 1}"),
        (BOOL, 2, "2 is neither true nor false"),
        (BOOL, "maybe", "'maybe' is neither true nor false"),
        (CITY, "zurich", "Did you mean 'Zurich'"),
        (REAL, math.inf, "inf is not a finite number"),
        (REAL, "1e999", "not a finite number"),
        pytest.param(REAL, 10**5000, "not a finite number", id="huge"),
        (REAL, "NaN", r"is blank \(NaN\)"),
        (REAL, "1_000", "not a number"),
        (REAL, "yes", "not a number"),
        (REAL, "40%%", "not a number"),
        (REAL, "1,234", "could mean 1234 or 1.234"),
        (REAL, [1], "type list"),
        (TEXT, ["a"], "type list"),
        (DATE, "03/04/2020", "--date-format"),
        (DATE, "05/01/20", "--date-format"),
        (DATE, "2020-02-30", "not a day and time that exists"),
        (DATE, 1601011200000, "not a date"),
    ],
)
def test_refusals(decode, column, value, message):
    with pytest.raises(DataError, match=message):
        decode(column, value)


@both_ways
@pytest.mark.parametrize("kind", Kind)
def test_blanks(decode, kind):
    for blank in (None, "", " ", math.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s")):
        decoded = decode(Column("x", kind, optional=True), blank)
        assert decoded is None if kind is Kind.TEXT else math.isnan(decoded)
        with pytest.raises(DataError, match="column 'x' is blank"):
            decode(Column("x", kind), blank)


def test_a_date_format_settles_the_order_and_leaves_iso_alone():
    decode = decoder(DATE, ReadOptions(date_format="%d/%m/%y"))
    assert decode("03/04/20") == decode("2020-04-03")
    with pytest.raises(DataError, match="does not fit the date format"):
        decode("04/13/20")


def test_show_value():
    assert show_value(3.0, Kind.NUMBER) == "3"
    assert show_value(np.float64(0.975), Kind.NUMBER) == "0.975"
    assert show_value(1.0, Kind.BOOL) == "true"
    assert show_value(DAY, Kind.DATE) == "2020-01-15"
    assert show_value(AFTERNOON, Kind.DATE) == "2020-01-15T15:30:00"
    assert show_value("007", Kind.TEXT) == "007"
    assert show_value(math.nan, Kind.DATE) == "blank"
