import gzip
import io
import sys
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from omm_dsl.errors import DataError
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.reading import SAMPLE_ROWS, ReadOptions, read_table

DAY = Column("day", Kind.DATE)
GROUP = Column("group", Kind.TEXT)
X = Column("x", Kind.NUMBER)
Y = Column("y", Kind.BOOL)
COLUMNS = [DAY, GROUP, X, Y]
CLEAN = "day,group,x,y\n2020-01-05,NA,0.25,1\n2020-01-13,None,-1.5,0\n2020-02-01,007,3,1\n"
VALUES = [
    [1578182400.0, 1578873600.0, 1580515200.0],
    ["NA", "None", "007"],
    [0.25, -1.5, 3.0],
    [1.0, 0.0, 1.0],
]
TYPED = {
    "day": [datetime(2020, 1, 5), datetime(2020, 1, 13), datetime(2020, 2, 1)],
    "group": VALUES[1],
    "x": VALUES[2],
    "y": [True, False, True],
}


def read(source, columns=COLUMNS, **options):
    chunks = list(read_table(source, columns, **options))
    return [
        np.concatenate(parts).tolist() for parts in zip(*(c.values for c in chunks), strict=True)
    ]


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


def each_line(change):
    return "".join(change(line.split(",")) + "\n" for line in CLEAN.splitlines())


def with_days(*days):
    text = CLEAN
    for iso, day in zip(("2020-01-05", "2020-01-13", "2020-02-01"), days, strict=True):
        text = text.replace(iso, day)
    return text


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "spaces": each_line(lambda cells: " " + " , ".join(cells) + " "),
    "letter case": CLEAN.replace("day,group,x", "Day,GROUP,X"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title rows": "Rain; by day, 2020\nday\n\n" + CLEAN,
    "padded title": "day,,,\n,,,\n" + CLEAN,
    "extra and reordered": each_line(lambda cells: ",".join(["more", *reversed(cells)])),
    "quoted": each_line(lambda cells: ",".join(f'"{cell}"' for cell in cells)),
    "quoted and spaced": each_line(lambda cells: " , ".join(f'"{cell}"' for cell in cells)),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing delimiters in rows": CLEAN.replace("\n", ",\n").replace("y,\n", "y\n"),
    "true and false": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",False\n"),
    "yes and no": CLEAN.replace(",1\n", ",yes\n").replace(",0\n", ",NO\n"),
    "1.0 for 1": CLEAN.replace(",1\n", ",1.0\n"),
    "times": with_days("2020-01-05T00:00:00", "2020-01-13 00:00", "2020-02-01"),
    "day first": with_days("05/01/2020", "13/01/2020", "01/02/2020"),
    "month first": with_days("1/5/2020", "1/13/2020", "2/1/2020"),
    "month names": with_days("5 Jan 2020", '"January 13, 2020"', "01-Feb-2020"),
}


@pytest.mark.parametrize("chunk_rows", [1, 65536])
@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_files_as_people_save_them(save, name, chunk_rows):
    assert read(save(SAME_AS_CLEAN[name]), chunk_rows=chunk_rows) == VALUES


def test_gzip(save):
    assert read(save(gzip.compress(CLEAN.encode()), "data.csv.gz")) == VALUES


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert read("-") == VALUES
    assert not sys.stdin.closed


def test_parquet(tmp_path):
    pd.DataFrame(TYPED).to_parquet(tmp_path / "data.parquet")
    assert read(tmp_path / "data.parquet") == VALUES


def test_xlsx_with_a_cover_sheet_a_title_and_blank_rows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Rain")
    for row in [["Title"], [], list(TYPED), [], *zip(*TYPED.values(), strict=True)]:
        sheet.append(row)
    book.save(path := tmp_path / "data.xlsx")
    assert read(path) == VALUES
    assert next(read_table(path, COLUMNS)).where(0) == f"{path}, sheet 'Rain', row 5"


@pytest.mark.parametrize(
    "convert",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pl.LazyFrame,
        lambda table: pd.DataFrame(table).convert_dtypes(),
        lambda table: pd.DataFrame(table).astype("category"),
        lambda table: pd.DataFrame(table, index=[9, 2, 2]),
        lambda table: pd.DataFrame(table).assign(day=lambda f: f.day.dt.tz_localize("Asia/Tokyo")),
        lambda table: pl.DataFrame(table).cast({"day": pl.Date, "group": pl.Categorical}),
        lambda table: pd.DataFrame(table).to_dict("records"),
        lambda table: pd.DataFrame(table).to_dict("series"),
        lambda table: {name: np.array(values) for name, values in table.items()},
    ],
)
def test_tables_in_memory(convert):
    assert read(convert(TYPED)) == VALUES


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_blanks_and_numbers_as_text_in_frames(frame):
    table = frame({"n": [7, None], "t": ["a", None], "d": [datetime(1970, 1, 2), None]})
    wanted = [("n", Kind.TEXT), ("t", Kind.TEXT), ("n", Kind.NUMBER), ("d", Kind.DATE)]
    values = read(table, [Column(name, kind, optional=True) for name, kind in wanted])
    np.testing.assert_equal(values, [["7", None], ["a", None], [7, np.nan], [86400, np.nan]])
    with pytest.raises(DataError, match="^row 2: column 'n' is blank"):
        read(table, [Column("n", Kind.NUMBER)])


def test_floats_are_read_exactly(save):
    numbers = np.random.default_rng(0).lognormal(0, 30, 1000).tolist()
    assert read(save("x\n" + "\n".join(map(repr, numbers))), [X]) == [numbers]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;y\n1,234;1\n", [1.234]),
        ("x;y\n1.234;1\n0.5;1\n", [1.234, 0.5]),
        ("x;y\n1.234;1\n1.234,5;1\n", [1234, 1234.5]),
        ('x,y\n"1,234",1\n"1,234.5",1\n', [1234, 1234.5]),
        ('x,y\n"1,234",1\n"0,5",1\n', [1.234, 0.5]),
        ("x,y\n1.234,1\n1.234.567,1\n", [1234, 1234567]),
    ],
)
def test_other_cells_settle_a_doubtful_mark(save, text, expected):
    assert read(save(text), [X], chunk_rows=1) == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file is empty"),
        ("Title\nx,y\n\n", "line 2: there is a header but no rows"),
        ("x,y, x\n1,1,1\n", "line 1: duplicate header: columns 1 and 3 are both called 'x'"),
        ("xx,z\n1,1\n", r"line 1: missing columns 'x' \(did you mean 'xx'\?\), 'y'"),
        ("x,y\n1,1\n\n2\n", "line 4: the row has 1 cell .* ends before column 'y'"),
        ("x,y\n1,1\n1,5,1\n", "line 3: the row has 3 cells .* past column 'y'"),
        ("x,y\n1,1\nNaN,1\n", "line 3: column 'x' is blank"),
        ("x,y\n1,1\n-inf,1\n", "line 3: column 'x': '-inf' is not a number"),
        ("x,y\n1,1\n,1\n2,1\n", "line 3: column 'x' is blank"),
        ("x,y\n1,2\nbad,1\n", "line 2: column 'y'"),
        ('Title\n\nx,y,z\n1,1,"a\nb"\n\n1,7,c\n', "line 7: column 'y'"),
        ('x,y,z\n1,1,"a\n2,1,b\n', "line 2: a quote opens here"),
        ('x,y,z\n1,1,"a\n2,1,"b"\n', "line 2: a quote opens here"),
        ('x,y\n"1,234",1\n0.5,1\n', "line 2: column 'x': '1,234' could mean 1234 or 1.234"),
        ("x;y\n0,5;1\n1.234;1\n", "line 3: column 'x': '1.234' could mean"),
        (b"x,y,z\n1,1,a\n1,1,\xe9\n", "line 3: the text is not valid utf-8.\n.*--encoding"),
        pytest.param(b"x,y\n" + b"1,1\n" * 9000 + b"\xe9,1\n", "line 9002: the text", id="late"),
    ],
)
def test_faults_name_the_line(save, text, message):
    with pytest.raises(DataError, match=f"^data.csv, {message}"):
        read(save(text), [X, Y])


@pytest.mark.parametrize(
    "text", ["# By day\nx  y\n0,5  1\n", '\n"x" "y"\n"1" 0.5 1\n', "\n# x y\n0.5 1\n2.5 0\n"]
)
def test_spaces_between_columns_are_named_as_the_fault(save, text):
    with pytest.raises(DataError, match="line 2: the columns are separated by spaces"):
        read(save(text), [X, Y])


def test_a_name_with_a_space_is_one_column(save):
    for text in ("old x\n1\n2\n", "x by day\na,b\n1,2\n3,4\n"):
        with pytest.raises(DataError, match="missing column 'x'"):
            read(save(text), [X])


def test_a_file_of_one_column(save):
    assert read(save("x\n0,5\n\n2\n"), [X]) == [[0.5, 2]]
    with pytest.raises(DataError, match="could mean"):
        read(save("x\n1,234\n"), [X])
    with pytest.raises(DataError, match="line 3: column 'x' is blank"):
        read(save('x\n1\n""\n2\n'), [X])


def test_letter_case_must_be_unambiguous(save):
    assert read(save("X,x\n1,2\n"), [X]) == [[2]]
    with pytest.raises(DataError, match="could be 'Group' or 'GROUP'"):
        read(save("Group,GROUP\na,b\n"), [GROUP])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding(save, encoding):
    path = save("group\nZürich\n".encode(encoding))
    assert read(path, [GROUP], options=ReadOptions(encoding)) == [["Zürich"]]


def test_day_and_month(save):
    path = save("day\n03/01/1970\n")
    with pytest.raises(DataError, match="(?s)line 2: column 'day'.*--date-format"):
        read(path, [DAY])
    assert read(path, [DAY], options=ReadOptions(date_format="%d/%m/%Y")) == [[2 * 86400]]
    with pytest.raises(DataError, match="line 3: .* in the other order"):
        read(save("day\n13/01/2020\n01/14/2020\n"), [DAY])


@pytest.mark.parametrize("chunk_rows", [100, 65536])
def test_dates_that_run_backwards_get_one_warning(save, chunk_rows):
    path = save("day\n" + "2020-01-03\n" * SAMPLE_ROWS + "2020-01-02\n2020-01-01\n")
    warnings = []
    read(path, [DAY], chunk_rows=chunk_rows, warn=warnings.append)
    (warning,) = warnings
    assert f"line {SAMPLE_ROWS + 2}: column 'day' runs backwards, from 2020-01-03 to" in warning


def test_mixed_zones_keep_their_clocks_and_get_a_warning(save):
    with pytest.warns(UserWarning, match="mixes time zones"):
        values = read(save("day\n1970-01-01T01:00Z\n1970-01-01T02:00+01:00\n"), [DAY])
    assert values == [[3600, 7200]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("data.csv.gz", "not a whole gzip file"),
        ("data.parquet", "not a readable Parquet file"),
        ("data.xlsx", "not a readable xlsx file"),
        ("data.xls", "Save it as CSV or xlsx"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(save, name, message):
    with pytest.raises(DataError, match=message):
        read(save(CLEAN, name))


def test_sources_that_cannot_be_read(save):
    save(CLEAN)
    for source, message in [
        ("dta.csv", "no such file.\nDid you mean data.csv"),
        (".", "is a folder"),
        (save(gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz"), "not a whole gzip file"),
        ({"x": [1], "y": [1, 0]}, "'y' has 2 values and column 'x' has 1"),
        ({"x": 1}, "not a flat list"),
        ([], "no rows"),
        ([[1]], "row 1 is of type list"),
        (7, "cannot read rows"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "duplicate header"),
    ]:
        with pytest.raises(DataError, match=message):
            read(source)
    with pytest.raises(DataError, match="no encoding called 'klingon'"):
        read("data.csv", options=ReadOptions("klingon"))


def test_a_missing_extra_is_named(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(DataError, match=r"pip install 'omm-dsl\[xlsx\]'"):
        read(save("", "data.xlsx"))


def test_columns_that_may_be_absent(save):
    values = read(save("x\n1\n"), [X, Y, GROUP], may_lack={"y", "group"})
    np.testing.assert_equal(values, [[1], [np.nan], [None]])


def test_slices_keep_their_lines(save):
    (chunk,) = read_table(save("Title\n" + CLEAN), COLUMNS)
    middle = chunk.tail_from(1).head(1)
    assert len(middle) == 1
    assert middle.where(0) == "data.csv, line 4"
    assert middle.progress == 1.0
    assert middle.values[2].tolist() == [-1.5]
    assert [cells.tolist() for cells in middle.cells()] == [
        ["2020-01-13"],
        ["None"],
        ["-1.5"],
        ["0"],
    ]


def test_records(save):
    (chunk,) = read_table(save("Y;group;age;code;note\nyes;7;40,5;007;\n"), [Y, GROUP])
    assert chunk.records() == [
        {"Y": True, "y": True, "group": "7", "age": 40.5, "code": "007", "note": None}
    ]


def test_a_long_file_is_read_as_it_is_needed(save):
    first = next(read_table(save("x,y\n" + "0.5,1\n" * 50_000), [X], chunk_rows=10))
    assert len(first) == 10
    assert first.progress < 0.2
