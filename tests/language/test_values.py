"""Values from Python mean what their user meant: labels are matched, and decimals are kept."""

import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import omm_dsl as omm

SETS = 'set K = {"a", "b"}\nset N = 1..2\n'
ONE = SETS + "param c[k in K] = 0\naction x: K\nloss l: c[x]"
TWO = SETS + "param c[k in K, n in N] = 0\naction x: K\nloss l[n in N]: c[x, n]"
FRAME = pd.DataFrame({2: [4, 2], 1: [3, 1]}, index=["b", "a"])


@pytest.mark.parametrize(
    ("text", "value", "meant"),
    [
        (ONE, pd.Series({"b": 0.1, "a": 0.9}), [0.9, 0.1]),
        (ONE, {"b": 0.1, "a": 0.9}, [0.9, 0.1]),
        (ONE, pd.Series([0.1, 0.9], dtype="float32"), [0.1, 0.9]),
        (ONE, pl.Series([0.1, 0.9], dtype=pl.Float32), [0.1, 0.9]),
        (TWO, pl.DataFrame({"2": [2, 4], "1": [1, 3]}), [[1, 2], [3, 4]]),
        (TWO, pd.DataFrame({1: np.float32([0.1, 0.3]), 2: [2.0, 4.0]}), [[0.1, 2], [0.3, 4]]),
        (TWO.replace("1..2", "{0.3, 1}"), [{1: 2, 0.1 * 3: 1}] * 2, [[1, 2]] * 2),
        (TWO, FRAME, [[1, 2], [3, 4]]),
        (TWO, FRAME.stack(), [[1, 2], [3, 4]]),
        (TWO, [FRAME.loc["a"], FRAME.loc["b"]], [[1, 2], [3, 4]]),
        (TWO, pd.DataFrame([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
    ],
)
def test_a_param_is_matched_by_label(text, value, meant):
    assert omm.loads(text, c=value).to_omm() == omm.loads(text, c=meant).to_omm()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (pd.Series({"b": 1, "z": 2}), "no label 'a'"),
        (pd.Series({"b": 1, "a": 2, "z": 3}), "an extra label 'z'"),
        (pd.Series([1, 2], index=[1, 0]), "no label 'a'"),
        (pd.Series([1, 2], index=["a", "a"]), "twice"),
        (FRAME, "more levels"),
    ],
)
def test_other_labels_are_refused(value, message):
    with pytest.raises(omm.SpecError, match=message):
        omm.loads(ONE, c=value)


def test_the_builder_matches_labels_too():
    m = omm.Model()
    names = m.set("K", ["a", "b"])
    cost = m.param("c", pd.Series({"b": 0.1, "a": 0.9}), over=omm.index("k", names))
    m.loss("l", cost[m.action("x", names)])
    assert m.build().learner().act({}).action == {"x": "b"}
    with pytest.raises(omm.SpecError, match="has labels"):
        omm.table(FRAME)


def on_points(points):
    m = omm.Model()
    p = m.action("p", points)
    y = m.outcome("y", points)
    v = omm.index("v", points)
    m.require("fair", omm.mean(p) == omm.mean(y), over=v, when=p == v, within=0.1)
    m.track("fourth", p == points[3])
    return m.build()


@pytest.mark.parametrize(
    ("points", "first", "step"),
    [
        (np.linspace(0, 1, 11), "0", "0.1"),
        (np.linspace(-0.3, 0.7, 11), "-0.3", "0.1"),
        (np.linspace(1, 0, 21).tolist(), "1", "-0.05"),
        (np.arange(100, 100.2, 0.01), "100", "0.01"),
    ],
)
def test_even_floats_are_their_decimals_wherever_they_are_used(points, first, step):
    meant = [Decimal(first) + k * Decimal(step) for k in range(len(points))]
    assert on_points(points).to_omm() == on_points(meant).to_omm()


def test_floats_that_stand_for_no_decimal_are_kept():
    def members(points):
        return on_points(points).compiled.form.actions.joint.variables[0].column.values

    assert members(np.linspace(0, 1, 4)) == (0, 1 / 3, 2 / 3, 1)
    assert members(np.linspace(1e-15, 1 - 1e-15, 5))[::4] == (1e-15, 1 - 1e-15)


def test_a_state_with_the_spoilt_decimals_goes_on(tmp_path):
    points = np.linspace(0, 1, 11)
    today = on_points(points)
    state = tmp_path / "state"
    # e81b6b7 wrote it from the first 98 of these rows and two blank ones, under a text in which
    # 0.3, 0.6 and 0.7 had the stray digits that the same call once gave.
    shutil.copy(Path(__file__).parents[1] / "state" / "format2" / "decimals.state", state)
    ys = np.random.default_rng(0).choice(points[[3, 6, 7]], 200).tolist()
    assert omm.Learner.load(state, today).certificate().rounds == 98
    certificate = today.run({"y": ys}, state=state).certificate
    assert certificate.rounds == 200
    assert certificate.holds
    assert {entry.index["v"] for entry in certificate.results} <= {k / 10 for k in range(11)}
    with pytest.raises(omm.StateError, match="another spec"):
        omm.Learner.load(state, omm.loads(today.to_omm().replace("0.3", "0.30001")))


@pytest.mark.parametrize(
    "arguments",
    [{"coverage": 90}, {"coverage": "0.9"}, {"scale": 0}, {"scale": np.nan}, {"steps": 2.5}],
)
def test_impossible_arguments_are_refused_by_name(arguments):
    with pytest.raises(omm.SpecError, match=f"`{next(iter(arguments))}` is"):
        omm.problems.intervals("y", "f", **{"scale": 1} | arguments)


def test_a_blank_in_by_is_in_no_group_and_too_many_values_are_refused():
    ages = pd.cut([5, 15, 25, 99], [0, 10, 20, 30])
    frame = pd.DataFrame({"age": ages, "y": [0, 1, 1, 0]})
    with pytest.raises(omm.DataError, match="max_groups="):
        omm.problems.multicalibration("y", by="age", max_groups=2).run(frame)
    tracks = omm.problems.multicalibration("y", by="age").run(frame).certificate.tracks
    assert [(track.index["g"], track.rounds) for track in tracks][:2] == [
        ("everyone", 4),
        ("by_age=(0, 10]", 1),
    ]


@pytest.mark.parametrize(
    "whole",
    [
        pl.DataFrame({"b": [0.1], "a": [0.3]}),
        pd.DataFrame({"b": [0.1], "a": np.float32([0.3])}),
        [np.float32([0.3, 0.1])],
    ],
)
def test_an_indexed_variable_keeps_labels_and_decimals(whole):
    spec = omm.loads(f'{ONE}\ncontext z[k in K]: real\nemit first = z["a"]')
    assert spec.run({"z": whole}).actions["first"].tolist() == [0.3]


def test_a_single_float_of_a_linspace_is_its_decimal():
    m = omm.Model()
    m.loss("idle", m.action("p", {0, 1}))
    m.emit("reaches", m.context("x", omm.real) >= np.linspace(0, 1, 11)[3])
    assert m.build().run({"x": [0.3]}).actions["reaches"].all()
