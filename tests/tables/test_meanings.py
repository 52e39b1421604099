"""A value means the same to a predicate and to a group, whichever program spelt it."""

import pickle
import warnings
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from omm_dsl.errors import DataWarning

IDLE = "action p: {0, 1}\nloss l: p\n"
FRAME = pd.DataFrame(
    {
        "vip": [True, False, False],
        "maybe": [False, None, True],
        "size": [1, 2, 2],
        "rate": [0.5, np.nan, -np.inf],
        "code": ["12", "A1", "NA"],
        "zip": ["007", "12", "7"],
        "day": pd.to_datetime(["2020-01-13", "2020-01-14", "2020-01-15"]),
    }
)


def rows_seen(source, **options):
    seen = []
    m = omm.Model()
    m.context("day", omm.date)
    keys = [omm.each(m.context(name, omm.text)) for name in ("vip", "size")]
    g = omm.index("g", m.groups("G", *keys, spy=seen.append))
    m.loss("l", m.action("p", {0, 1}), over=g)
    m.build().run(source, **options)
    return seen


@pytest.mark.parametrize("layout", [{}, {"sep": ";", "decimal": ",", "na_rep": "NA"}])
def test_a_predicate_sees_a_file_as_it_sees_its_frame(layout, tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False, **layout)
    rows = rows_seen(tmp_path / "a.csv")
    assert rows == rows_seen(FRAME)
    assert rows[1] == {
        **{"vip": False, "maybe": None, "size": 2, "rate": None},
        **{"code": "A1", "zip": "12", "day": datetime(2020, 1, 14)},
    }


def test_a_predicate_sees_named_blanks(tmp_path):
    FRAME.assign(rate=["0.5", "?", "2"]).to_csv(tmp_path / "a.csv")
    assert [row["rate"] for row in rows_seen(tmp_path / "a.csv", na="?")] == [0.5, None, 2]


def test_a_predicate_finds_a_header_in_another_case():
    row = rows_seen(FRAME.rename(columns=str.upper))[0]
    assert row["rate"] == 0.5
    assert row.get("code") == "12"
    assert row.get("absent", 3) == 3


def grouped(limit=20):
    return omm.loads(
        f"context x: text\n{IDLE}groups G = {{each x max {limit}}}\ntrack n[g in G]: p"
    )


def sizes(learner):
    return {track.index["g"]: track.rounds for track in learner.certificate().tracks}


def test_spellings_of_a_value_make_one_group():
    values = [True, "1", "true", 1.0, "2.0", 2, "2,00", "007", 7, "1.1", "1.10", "2,000"]
    wanted = {"x=True": 4, "x=2.0": 3, **{f"x={x}": 1 for x in values[7:]}}
    spec = grouped(limit=len(wanted))
    assert sizes(spec.run({"x": values}).learner) == wanted
    learner = spec.learner()
    for value in values:
        learner.update(learner.act({"x": value}), {})
        learner = pickle.loads(pickle.dumps(learner))
    assert sizes(learner) == wanted


def test_a_member_of_a_set_may_be_spelt_otherwise():
    spec = omm.loads(f'context x: {{"True", "2", "007"}}\n{IDLE}emit seen = x')
    assert spec.run({"x": ["1", "2.0", "007"]}).actions.seen.tolist() == ["True", "2", "007"]
    with pytest.raises(omm.DataError, match="is not one of"):
        spec.run({"x": [7]})


def test_predict_counts_the_values_that_it_never_met():
    learner = grouped().run({"x": [True, 7]}).learner
    with warnings.catch_warnings(action="error"):
        learner.predict({"x": [1, "7.0"]})
    with pytest.warns(DataWarning, match=r"2 group values .*x=007 \(3 rows\), x=b \(1 row\)"):
        learner.predict({"x": ["b", 7, "007", "007", "007"]})


def test_too_many_numbers_get_the_advice_to_bin_them():
    with pytest.raises(omm.DataError, match=r"(?s)row 3: x=2.5 is one value too many.*bin them"):
        grouped(limit=2).run({"x": [0.5, 1.5, 2.5]})
    with pytest.raises(omm.DataError, match="\nRaise the limit"):
        grouped(limit=2).run({"x": list("abc")})
