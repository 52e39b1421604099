"""Tables as other programs save them, and output that changes nothing."""

import math
import tracemalloc
import warnings
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import omm_dsl as omm

IDLE = "action p: {0, 1}\nloss l: p\n"
NAN = math.nan


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def echo(domain):
    return omm.loads(f"context x: {domain}\n{IDLE}emit seen = x")


def saved(*lines):
    with open("data.csv", "w", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")
    return "data.csv"


def seen(domain, *cells, **options):
    path = saved("n;x", *(f"{n};{cell}" for n, cell in enumerate(cells)))
    return echo(domain).run(path, **options).actions["seen"].tolist()


@pytest.mark.parametrize("domain", ["real", "bool", "date", "grid(0, 1, 2)"])
def test_markers_are_blanks_except_in_text(domain):
    markers = ["NA", "n/a", "#N/A", " NaN ", "Null"]
    assert pd.isna(seen(f"{domain} optional", *markers)).all()
    assert seen("text", "NA", "NULL") == ["NA", "NULL"]


def test_other_words_can_be_named_as_blanks(omm_cli):
    assert pd.isna(seen("text optional", "NA", "na", "?", na=["NA", "?"])).tolist() == [1, 0, 1]
    np.testing.assert_equal(seen("real optional", "-999", "-999.0", "1", na=-999), [NAN, NAN, 1])
    np.testing.assert_equal(seen("real optional", "-9,90", "0,5", na="-9,9"), [NAN, 0.5])
    assert echo("real optional").run({"x": [-999.0]}, na="-999").actions["seen"].isna().all()
    Path("spec.omm").write_text(echo("text").to_omm())
    refusal = omm_cli("run", "spec.omm", saved("x", "none"), "--na", "none")
    assert refusal.exit_code == 2
    assert "is blank (none)" in refusal.stderr


def test_percentages():
    assert seen("real", "45%", "0,7\xa0%", "150%", "0,5") == [0.45, 0.007, 1.5, 0.5]
    for cells in (["45%", "30"], ["30", *["0"] * 5000, "45%"]):
        with pytest.raises(omm.DataError, match="has 30 beside percentages"):
            seen("real", *cells)


@pytest.mark.parametrize(
    ("cells", "layout"),
    [
        (["19/08/00", "01/09/00"], "%d/%m/%y"),
        (["1/2/69", "12/31/68"], "%m/%d/%y"),
        (["13.04.21", "14.04.21"], "%d.%m.%y"),
        (["2020-03"], "%Y-%m"),
        (["5-Jan-99"], "%d-%b-%y"),
        (["15\xa0Jan\xa02020 3:30\u202fPM"], "%d %b %Y %I:%M %p"),
    ],
)
def test_dates_are_read_as_strptime_reads_them(cells, layout):
    assert seen("date", *cells) == [datetime.strptime(cell, layout) for cell in cells]


@pytest.mark.parametrize(
    "cells", [["03/04/05"], ["24/01/05", "24/01/06"], ["23/01/15", "23/02/15"]]
)
def test_a_short_date_with_two_readings_is_refused(cells):
    with pytest.raises(omm.DataError, match="--date-format"):
        seen("date", *cells)


def test_a_no_break_space_is_a_space():
    spec = omm.loads(f'context x: {{"a b"}} from "the x"\n{IDLE}emit hit = x == "a\xa0b"')
    row = {"the\xa0x": "a\xa0b"}
    assert spec.run([row]).actions["hit"].all()
    assert spec.learner().act(row).action["hit"]


@pytest.mark.parametrize("frame", [False, True])
def test_unused_headers_pass_through(frame):
    header = ["note", "", "x", "note", ""]
    source = pd.DataFrame([["a", "b", 1, "c", "d"]], columns=header)
    echo("real").run(source if frame else saved(",".join(header), "a,b,1,c,d"), out="out.csv")
    with open("out.csv") as file:
        assert file.read() == "note,,x,note,,p,seen\na,b,1,c,d,0,1\n"
    echo("real").run(source, out="out.parquet")
    assert pd.read_parquet("out.parquet").columns[:5].tolist() == ["note", "", "x", "note.1", ".1"]


@pytest.mark.parametrize(
    "column",
    [
        np.float32([0.7]),
        pd.Series([0.7], dtype="Float32"),
        pd.Series(np.float32([0.7])).astype("category"),
        pl.Series([0.7], dtype=pl.Float32),
    ],
)
def test_a_float32_is_the_decimal_that_it_prints(column):
    assert echo("[0, 0.7]").run({"x": column}).actions["seen"].tolist() == [0.7]
    assert echo("[0, 0.7]").learner().act({"x": np.float32(0.7)}).action["seen"] == 0.7


def test_the_ends_of_an_interval_forgive_rounding():
    assert seen("[0, 1]", "1.0000000000000002", "-1e-12") == [1, 0]
    with pytest.raises(omm.DataError, match="outside"):
        seen("[0, 1]", "1.00001")


@pytest.mark.parametrize(
    "blank",
    [np.ma.masked, pd.NA, pd.NaT, np.array(NAN), pa.scalar(None, pa.int8()), Decimal("sNaN")],
    ids=lambda blank: type(blank).__name__,
)
@pytest.mark.parametrize("domain", ["real", "text", "date", "bool"])
def test_every_missing_value_is_a_blank(domain, blank):
    assert echo(f"{domain} optional").learner().act({"x": blank}).action["seen"] is None
    with pytest.raises(omm.DataError, match="is blank"):
        echo(domain).learner().act({"x": blank})
    with pytest.raises(omm.DataError, match="is blank"):
        echo(domain).run([{"x": blank}])


def test_series_are_aligned_by_label():
    spec = omm.loads(f"context a: real\ncontext b: real\n{IDLE}emit gap = a - b")
    a = pd.Series([1, 2], index=["u", "v"])
    assert spec.run({"a": a, "b": a[::-1]}).actions["gap"].tolist() == [0, 0]
    assert spec.run({"a": a, "b": pd.Series([1, 2])}).actions["gap"].tolist() == [0, 0]
    numbered = a.reset_index(drop=True)
    for columns in (
        {"a": a, "b": a.rename({"v": "w"})},
        {"a": numbered, "b": numbered[::-1]},
        {"a": a, "b": a[::-1], "c": [1, 2]},
    ):
        with pytest.raises(omm.DataError, match="different indexes"):
            spec.run(columns)


def test_the_times_of_pandas():
    spec = echo("date")
    march = [datetime(2020, 3, 1)]
    for frame in (
        pd.DataFrame({"y": 1}, index=pd.DatetimeIndex(march, name="x")),
        pd.DataFrame({"shop": "a", "x": march, "y": 1}).set_index(["shop", "x"]),
        pd.DataFrame({"x": pd.period_range("2020-03", periods=1, freq="M")}),
    ):
        assert spec.run(frame).actions["seen"].tolist() == march


def test_a_change_of_clocks_is_neither_two_zones_nor_a_step_back():
    times = pd.date_range("2020-03-28", "2020-10-26", freq="30min", tz="Europe/Paris")
    frame = pd.DataFrame({"x": times})
    frame.to_csv("data.csv")
    with warnings.catch_warnings(action="error"):
        for source in (frame, "data.csv"):
            seen = echo("date").run(source).actions["seen"].tolist()
            assert seen == times.tz_localize(None).tolist()


def test_a_formula_without_a_value_is_not_a_blank():
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, "=A2*2"], [None, 3], [None, "=A4*2"]):
        book.active.append(row)
    book.save("data.xlsx")
    np.testing.assert_equal(
        echo("real optional").run("data.xlsx").actions["seen"].tolist(), [1, NAN]
    )
    with pytest.raises(omm.DataError, match=r"row 2: column 'y': the formula '=A2\*2' has no"):
        echo('real optional from "y"').run("data.xlsx")


@pytest.mark.parametrize("in_memory", [False, True])
def test_parquet_passes_through_as_it_is(in_memory):
    table = pa.table(
        {
            "x": pa.array([NAN, None, 0.1], pa.float32()),
            "at": pa.array([1, None, 3], pa.timestamp("ns")),
            "zoned": pa.array([1, 2, 3], pa.timestamp("ns", "Asia/Tokyo")),
            "long": pa.array([2**62 + 1, None, 0]),
        }
    )
    pq.write_table(table, "data.parquet")
    source = pl.from_arrow(table) if in_memory else "data.parquet"
    echo("real optional").run(source, out="out.parquet")
    written = pq.read_table("out.parquet").select(table.column_names)
    assert written.drop("x").equals(table.drop("x"))
    assert str(written["x"]) == str(table["x"])
    echo("real optional").run(source, out="out.csv")
    assert pd.read_csv("out.csv")["at"][0] == "1970-01-01T00:00:00.000000001"


@pytest.mark.parametrize("text", ["\uffff", "\ufffe", "\ud800", "\x01"], ids=ascii)
def test_text_that_would_corrupt_a_workbook_is_refused(text, tmp_path):
    with pytest.raises(omm.DataError, match="a sheet cannot hold"):
        echo("real").run({"x": [1], "note": [text]}, out="out.xlsx")
    assert not list(tmp_path.iterdir())


def test_the_first_rows_of_a_wide_table_settle_its_dates_too():
    days = ["01/02/2020"] * 1500 + ["13/02/2020"]
    path = saved("x" + "".join(f",c{k}" for k in range(500)), *(day + ",0" * 500 for day in days))
    assert echo("date").run(path).actions["seen"][0] == datetime(2020, 2, 1)


def test_the_unused_cells_of_a_wide_table_are_never_all_held(monkeypatch):
    monkeypatch.setattr("omm_dsl.tables.chunks.CELLS_AT_ONCE", 5000)
    row = ",".join(["0.25"] * 200)
    path = saved("x" + "".join(f",c{k}" for k in range(199)), *[row] * 2000)
    spec = echo("real")
    spec.run({"x": [1]})
    tracemalloc.start()
    spec.run(path, out="out.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 2000 * "0.25".__sizeof__() / 2
