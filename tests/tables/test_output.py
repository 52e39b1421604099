import csv
import errno
import os
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from omm_dsl.errors import DataError
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.output import TableWriter, frame_like
from omm_dsl.tables.reading import read_table

X = Column("x", Kind.NUMBER)
SUFFIXES = ["csv", "tsv", "csv.gz", "parquet", "xlsx"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text):
    Path("in.csv").write_bytes(text.encode())
    return "in.csv"


def copy(source, path="out.csv", **options):
    """Write `source` out again, a row at a time, with its x repeated as p."""
    with TableWriter(path, ["p"], source=source, **options) as writer:
        for chunk in read_table(source, [X], chunk_rows=1):
            writer.write(chunk, chunk.values)
    return Path(path)


def test_input_cells_keep_their_spelling():
    out = copy(saved('Title\nid,X,note\n007,0.30,"a, ""b"""\n\nNA,-1,é\n'))
    assert out.read_bytes().decode() == 'id,X,note,p\n007,0.30,"a, ""b""",0.3\nNA,-1,é,-1\n'


def test_the_delimiter_and_decimal_mark_are_kept():
    assert copy(saved("x;z\n-0,5;a\n")).read_text() == "x;z;p\n-0,5;a;-0,5\n"
    assert copy(saved("x;z\n-0.5;a\n")).read_text() == "x;z;p\n-0.5;a;-0.5\n"
    assert copy(saved("x,z\n1,a\n"), "out.tsv").read_text() == "x\tz\tp\n1\ta\t1\n"


def test_added_values_of_every_type(capsys):
    added = [[0.1 + 0.2, np.inf, np.nan], [1, -2, 3], [True, False, True], ["=a", None, 0.5]]
    with TableWriter("-", ["f", "i", "b", "o"]) as writer:
        writer.write(next(read_table({"x": [1, 2, 3]}, [X])), list(map(np.array, added)))
    assert capsys.readouterr().out == (
        "x,f,i,b,o\n1,0.30000000000000004,1,true,'=a\n2,inf,-2,false,\n3,,3,true,0.5\n"
    )


@pytest.mark.parametrize("escape", [True, False])
def test_formulas_are_escaped_and_numbers_are_not(escape):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    harmless = ["-1", "+1.5", "-0,5", "-1e-3", "-1.234,5", "-5%", "-inf", "-", "a=b", "a\nb"]
    out = copy({"=h": formulas + harmless, "x": [1] * 17}, escape=escape)
    with out.open(newline="") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'" * escape + text for text in ["=h", *formulas]] + harmless


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_reads_back(suffix):
    out = copy(saved("id;x\n007;0,30000000000000004\nNA;-1,234\n"), f"out.{suffix}")
    (chunk,) = read_table(out, [Column("id", Kind.TEXT), X, Column("p", Kind.NUMBER)])
    numbers = [0.1 + 0.2, -1.234]
    assert [values.tolist() for values in chunk.values] == [["007", "NA"], numbers, numbers]


def test_parquet_keeps_its_types():
    table = pa.table(
        {
            "x": pa.array([1, 2], pa.int8()),
            "id": [None, 2**60 + 1],
            "day": [date(2020, 1, 5), None],
            "at": pa.array([datetime(2020, 1, 5), None], pa.timestamp("us", "Asia/Tokyo")),
            "tags": [["a"], []],
            "group": pa.array(["=a", None]).dictionary_encode(),
            "note": [" ", ""],
        }
    )
    pq.write_table(table, "in.parquet")
    written = pq.read_table(copy("in.parquet", "out.parquet")).drop_columns("p")
    assert written.schema.types == table.schema.types
    assert written.to_pylist() == table.to_pylist()


def test_text_in_a_workbook_is_never_a_formula():
    sheet = openpyxl.load_workbook(copy(saved("x,z\n1,=1+1\n"), "out.xlsx")).active
    assert [(cell.value, cell.data_type) for cell in sheet[2]] == [
        (1, "n"),
        ("=1+1", "s"),
        (1, "n"),
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_nothing_appears_after_an_exception(suffix):
    with pytest.raises(KeyboardInterrupt), TableWriter(f"out.{suffix}", []) as writer:
        writer.write(next(read_table({"x": [1]}, [X])), [])
        raise KeyboardInterrupt
    assert os.listdir() == []


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_rows_still_make_a_table(suffix):
    with TableWriter(f"out.{suffix}", ["x"]):
        pass
    with pytest.raises(DataError, match="a header but no rows"):
        next(read_table(f"out.{suffix}", [X]))


def test_a_clash_with_an_input_column():
    with pytest.raises(DataError, match="in.csv, line 2: column 'P' clashes with the output"):
        copy(saved("Title\nx,P\n1,2\n"))
    assert os.listdir() == ["in.csv"]


def test_paths_are_refused_at_once():
    source = saved("x\n1\n")
    os.symlink(source, "soft.csv")
    os.link(source, "hard.csv")
    for path in ("./in.csv", "soft.csv", "hard.csv"):
        with pytest.raises(DataError, match="same file as the input"):
            TableWriter(path, [], source=source)
    with pytest.raises(DataError, match="no folder absent"):
        TableWriter("absent/out.csv", [])
    with pytest.raises(DataError, match="is a folder"):
        TableWriter(".", [])


def test_a_full_disk(monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(DataError, match="cannot write out.csv: the disk is full"):
        copy({"x": [1]})
    assert os.listdir() == []


def test_frame_like():
    columns = {"p": np.array([0.5, 1]), "a": np.array([None, "b"], object)}
    polars = frame_like(pl.DataFrame({"x": [1, 2]}), columns)
    assert polars.schema == {"p": pl.Float64, "a": pl.String}
    assert list(frame_like(pd.DataFrame({"x": [1, 2]}, index=[9, 4]), columns).index) == [9, 4]
    assert frame_like("data.csv", columns)["p"].tolist() == [0.5, 1]
