"""Whole arrays: as input, and in the builder."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import special

import omm_dsl as omm

UNIT = omm.interval(0, 1)
TENSOR = """
    param n = 2
    context L[j in 1..n, a in 1..n, y in 1..n]: [-1, 1]
    action a: 1..n
    outcome y: 1..n
    loss payoff[j in 1..n]: L[j, a, y]
"""
PAIR = 'context x[k in {"u", "v"}]: [0, 1]\naction a: {0, 1}\nloss l: a\nemit gap = x["u"] - x["v"]'


@pytest.mark.parametrize("n", [2, 5])
def test_a_tensor_plays_as_its_cells_do(n):
    spec = omm.loads(TENSOR, n=n)
    random = np.random.default_rng(0)
    tensors = random.uniform(-1, 1, (30, n, n, n))
    y = random.integers(1, n + 1, 30)
    cells = {f"L_{j + 1}_{a + 1}_{b + 1}": tensors[:, j, a, b] for j, a, b in np.ndindex(n, n, n)}
    expected = spec.run(cells | {"y": y})
    rows = [{"L": tensor, "y": b} for tensor, b in zip(tensors, y, strict=True)]
    for data in ({"L": tensors, "y": y}, {"L": tensors.tolist(), "y": y}, rows):
        assert spec.run(data).actions.equals(expected.actions)
    learner = spec.learner()
    for row, action in zip(rows, expected.actions.a, strict=True):
        play = learner.act(row)
        assert play.action["a"] == action
        assert play.context["L_1_2_1"] == row["L"][0, 1, 0]
        learner.update(play, row)
    paid = tensors[np.arange(30), :, expected.actions.a - 1, y - 1].mean(axis=0)
    assert sorted(e.mean for e in learner.certificate().results) == pytest.approx(sorted(paid))


@pytest.mark.parametrize("n", [2, 5])
def test_a_released_key_wins_and_a_wrong_array_is_named(n):
    learner = omm.loads(TENSOR, n=n).learner()
    zeros = np.zeros((n, n, n))
    assert learner.act({"L": zeros, "L_1_1_1": 0.5}).context["L_1_1_1"] == 0.5
    with pytest.raises(omm.DataError, match=rf"'L' has the shape \({n**3},\)"):
        learner.act({"L": zeros.ravel()})
    zeros[1, 0, 1] = 7
    with pytest.raises(omm.DataError, match="column 'L_2_1_2': 7 is outside"):
        learner.act({"L": zeros})


@pytest.mark.parametrize(
    "x", [[1, 0.25], {"v": 0.25, "u": 1}, pd.Series({"v": 0.25, "u": 1}), pd.Series([1, 0.25])]
)
def test_labels_are_matched(x):
    assert omm.loads(PAIR).learner().act({"x": x}).action["gap"] == 0.75


def test_a_frame_of_rows_is_matched_by_its_columns_and_other_labels_are_refused():
    spec = omm.loads(PAIR)
    assert spec.run({"x": pd.DataFrame({"v": [0.25], "u": [1]})}).actions.gap[0] == 0.75
    with pytest.raises(omm.DataError, match="has no label 'u'"):
        spec.learner().act({"x": pd.Series([1, 0], [5, 6])})


A = np.array([[1.0, -2, 3], [0.5, 0, 1], [2, 2, -1]])
FORMULAS = [
    lambda x, z: x @ A @ x,
    lambda x, z: np.array([1, 2, 3]) @ x + (A[:2] @ x) @ [1, -1],
    lambda x, z: np.dot(x, np.exp(x) * A[0]),
    lambda x, z: np.sum(np.square(np.maximum(x - z, 0))),
    lambda x, z: np.sum(np.where(x > z, x, np.clip(z, 0, 0.1))),
    lambda x, z: np.hypot(z, 2) + np.logaddexp(z, 1) + np.tanh(z) + special.expit(z) + np.sin(z),
    lambda x, z: np.log1p(z) + np.log2(z) + np.log10(z) + np.exp2(z) + np.expm1(z) + np.sqrt(z),
    lambda x, z: np.ceil(7 * z) + np.floor_divide(z, 0.25) + np.sign(z - 1) + np.reciprocal(z),
    lambda x, z: np.float32(0.5) * np.abs(z) + np.power(z, 3) + np.logical_and(z > 0, z < 1),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_numpy_builds_what_it_computes(formula):
    m = omm.Model()
    x = m.context("x", UNIT, over=omm.index("i", ["a", "b", "c"]))
    z = m.context("z", UNIT)
    m.loss("l", m.action("a", {0, 1}))
    m.emit("value", formula(x, z))
    spec = m.build()
    row = {"x": np.array([0.2, 0.9, 0.5]), "z": 0.3}
    assert spec.learner().act(row).action["value"] == pytest.approx(formula(**row))
    assert omm.loads(spec.to_omm()) == spec


def test_a_table_goes_by_the_order_of_each_set():
    m = omm.Model()
    moves = ["rock", "paper", "scissors"]
    a = m.action("a", moves)
    y = m.outcome("y", omm.integers(1, 3))
    m.loss("paid", omm.table([[0, 1, -2], [-1, 0, 1], [2, -1, 0]])[a, y])
    assert m.build().learner().act().strategy == pytest.approx(
        dict(zip(moves, [0.25, 0.5, 0.25], strict=True))
    )
    m.track("short", omm.table([1, 2])[y])
    with pytest.raises(omm.SpecError, match="has length 2"):
        m.build()


@pytest.mark.parametrize(
    "foreign",
    [
        lambda x, z: z + cp.Variable(),
        lambda x, z: cp.Variable() + z,
        lambda x, z: cp.square(z),
        lambda x, z: cp.Variable(3) @ x,
        lambda x, z: x @ cp.Variable(3),
        lambda x, z: np.sort(x),
        lambda x, z: np.add.reduce(x),
        lambda x, z: special.erf(z),
        lambda x, z: z * object(),
    ],
)
def test_anything_else_is_refused_with_a_way_out(foreign):
    m = omm.Model()
    x = m.context("x", UNIT, over=omm.index("i", range(3)))
    z = m.context("z", UNIT)
    with pytest.raises(omm.SpecError, match="omm[.]") as caught:
        foreign(x, z)
    assert caught.value.diagnostics[0].span.file == __file__
