"""`surrogate`, `amf_problem`, `losses`, and the textbook learner that stands on them."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from omm_dsl.textbook import TextbookLearner
from tests.catalogue.entries import EXAMPLES, NAMES, load

WITH_RESPONSES = ["class_calibration", "decision_maker", "smooth_calibration"]
FORECAST = """
    context wet: bool
    action p: grid(0, 1, 2)
    outcome y: {0, 1}
    groups G = {always: true, damp: wet}
    require fair[g in G, v in grid(0, 1, 2)] when p == v: mean(y) == mean(p) within 0.25
"""
EXPERTS = """
    action a: {"ann", "bob", "cy"}
    outcome cost[k in {"ann", "bob", "cy"}]: [0, 1]
    loss regret[k in {"ann", "bob", "cy"}]: cost[a] - cost[k]
"""


def sample(name, rows):
    return pd.read_csv(EXAMPLES / f"{name}.csv", nrows=rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(NAMES) - set(WITH_RESPONSES)))
def test_the_catalogue_has_the_values_of_the_trace_and_of_check(name):
    spec = load(name)
    rows = sample(name, 12)
    problem = spec.run(rows[:-1]).learner.surrogate(rows.to_dict("records")[-1])
    assert problem.solve() == pytest.approx(
        spec.run(rows, trace=True).trace.value.iloc[-1], abs=1e-6
    )

    checked = spec.check(steps=1)
    answer = spec.amf_problem(checked.witness.outcome, checked.witness.context)
    assert answer.solve() == pytest.approx(checked.amf.lower, abs=1e-6)


# Each has a shape that the catalogue lacks.
SHAPES = {
    "subgames": """
        context z: [0, 1]
        action x[k in 1..2]: [0, 1]
        action b: bool
        outcome y: [0, 1]
        require near[k in 1..2]: mean(x[k]) >= mean(y * z / k) within 0.1
        require rare: mean(b) <= mean(y)
    """,
    "finite and continuous": """
        action a: 0..2
        action x: [-1, 2] where x <= 1.5
        outcome y: [0, 1]
        loss l[k in 0..1]: (a - k) * y + (x - k)^2 - x * y
    """,
    "curved action times many outcomes": """
        action x: [0, 1]
        outcome u[k in 1..3]: [-1, 1]
        outcome y: [0, 1]
        loss l[k in 1..3]: (1 - y) * exp(x) + u[k] * (x - 0.3) - 2 * x
    """,
    "outcomes in a ball": """
        action x: simplex(1..2)
        outcome u[k in 1..2]: [-1, 1] where u[1]^2 + u[2]^2 <= 1
        loss l[k in 1..2]: x[1] * u[1] + x[2] * u[2] - 0.5 * u[k]
    """,
    "a concave outcome": """
        action x: [0, 1]
        outcome y: [0, 1]
        loss l[k in 1..2]: sqrt(y) - k * x * y + x^2
    """,
    "pieces": """
        action q: grid(0, 1, 4)
        outcome y: [0, 1]
        loss l[v in grid(0, 1, 4)]: abs(y - q) - abs(y - v)
    """,
    "outcomes that the context narrows": """
        context z: [0, 1]
        action a: 0..5 where a >= z
        outcome y: 0..5 where y <= 5 * z + 1
        loss l[k in 0..5]: (a != y) - (k != y)
    """,
    "a simplex of outcomes": """
        action a: 1..5
        outcome y: simplex(1..5)
        loss l[k in 1..5]: y[k] - y[a]
    """,
    "smooth with powers": """
        action q: grid(0, 1, 2)
        outcome y: smooth(0, 1, 2)
        loss l[v in grid(0, 1, 2)]: abs(y - q) - abs(y - v)
    """,
    "a preference": """
        action x: [0, 1]
        outcome y: [0, 1]
        require enough: mean(x) >= mean(y) - 0.5
        prefer x
    """,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_have_those_values_too(shape):
    spec = omm.loads(SHAPES[shape])
    context = {"z": 0.5} if "context" in SHAPES[shape] else {}
    short, long = (
        spec.simulate(rounds, "random", contexts=lambda t: context, trace=True) for rounds in (4, 5)
    )
    problem = short.learner.surrogate(context)
    assert problem.solve() == pytest.approx(long.trace.value.iloc[-1], abs=1e-5)
    assert "minimise" in str(short.learner.explain(context)) + str(spec.explain(round=2))

    if shape != "subgames":
        checked = spec.check(steps=1)
        answer = spec.amf_problem(checked.witness.outcome, checked.witness.context)
        assert answer.solve() == pytest.approx(checked.amf.lower, abs=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "HIGHS", "SCIPY"])
def test_the_surrogate_of_experts_is_solved_by_the_weights(solver):
    learner = omm.loads(EXPERTS).learner(rule=lambda totals, t: np.array([1.0, 2.0, 5.0]))
    problem = learner.surrogate()
    lottery = problem.var_dict["a"]
    assert lottery.labels == ["ann", "bob", "cy"]
    assert problem.solve(solver) == pytest.approx(0, abs=1e-4)
    assert lottery.value == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=1e-3)

    # The adversary then makes cy alone right, and gains what she was denied.
    capped = cp.Problem(problem.objective, [*problem.constraints, lottery[2] <= 0.5])
    assert capped.solve(solver) == pytest.approx(1 / 8, abs=1e-4)
    assert learner.rounds == 0


def test_a_problem_prints_in_the_names_of_the_spec():
    spec = omm.loads(FORECAST)
    problem = spec.learner().surrogate({"wet": True})
    assert str(problem.objective) == "minimize maximum(loss(y=0) @ p, loss(y=1) @ p)"
    assert "minimise    max(loss(y=0) @ p, loss(y=1) @ p)" in str(spec.explain())
    assert "p has an entry for each of 0, 0.5, 1" in str(spec.explain())


def test_the_best_answer_to_a_lottery():
    spec = omm.loads("action x: [0, 1]\noutcome y: {0, 1, 4}\nloss l: x^2 - x * sqrt(y) + y")
    problem = spec.amf_problem([(0.5, {"y": 0}), (0.25, {"y": 1}), (0.25, {"y": 4})])
    assert problem.solve() == pytest.approx(1.25 - 0.375**2)
    assert problem.var_dict["x"].value == pytest.approx(0.375, abs=1e-4)


def test_the_best_answer_counts_closed_coordinates_and_every_subgame():
    spec = omm.loads(SHAPES["subgames"])
    assert spec.amf_problem({"y": 0.5}, {"z": 1}).solve() == pytest.approx(-0.5)
    assert spec.amf_problem({"y": 0.8}, {"z": 1}).solve() == pytest.approx(-0.3)
    spec = omm.loads("context on: bool\naction a: 0..1\noutcome y: 0..1\nloss l when on: a * y - 1")
    assert spec.amf_problem({"y": 1}, {"on": True}).solve() == pytest.approx(-1)
    assert spec.amf_problem({"y": 1}, {"on": False}).solve() == 0


def test_losses_are_those_of_the_definition():
    frame = omm.loads(FORECAST).losses({"wet": False})
    assert frame.index.names == ["p", "y"]
    assert list(frame.index) == list(itertools.product((0, 0.5, 1), (0, 1)))
    assert list(frame.columns) == list(omm.loads(FORECAST).learner().weights())
    for (p, y), row in frame.iterrows():
        expected = dict.fromkeys(frame.columns, 0.0)
        expected[f"fair[always, {p:g}]+"] = y - p - 0.25
        expected[f"fair[always, {p:g}]-"] = p - y - 0.25
        assert row.to_dict() == expected


def test_losses_leave_out_what_a_where_forbids():
    frame = omm.loads(SHAPES["outcomes that the context narrows"]).losses({"z": 0.3})
    assert list(frame.index) == list(itertools.product(range(1, 6), range(3)))


def test_losses_at_an_outcome_that_is_computed():
    row = {"region": "south", "appeal": False, "ruling": [True, False, True], "correct": True}
    frame = load("judges").losses(row, row)
    assert frame["well_served[region=south, 2]"].tolist() == [-1, 0, -1]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: load("smooth_calibration").learner().surrogate(), "come from `respond`"),
        (lambda: load("smooth_calibration").amf_problem({"y": 1}), "come from `respond`"),
        (lambda: load("smooth_calibration").losses(), "come from its responses"),
        (lambda: load("order_of_play").losses(), "is continuous"),
        (lambda: omm.loads(SHAPES["smooth with powers"]).losses(), "'y' is smooth"),
        (lambda: load("switching").losses(), "comes from earlier rounds"),
        (lambda: omm.loads(FORECAST).losses(), "no column 'wet'"),
        (lambda: omm.loads(EXPERTS).amf_problem({"cost": [0, 1, 2]}), "cost_cy"),
        (lambda: omm.loads(EXPERTS).amf_problem([(0.5, {"cost": [0, 1, 1]})]), "sum to 1"),
        (lambda: omm.loads(EXPERTS).amf_problem([{"cost": [0, 1, 1]}]), "list of pairs"),
        (lambda: load("order_of_play").amf_problem({"threat": [1, 1, 0]}), "does not sum to 1"),
        (lambda: omm.loads(SHAPES["outcomes in a ball"]).amf_problem({"u": [1, 1]}), "`where`"),
    ],
)
def test_what_cannot_be_given_is_refused_with_the_reason(ask, message):
    with pytest.raises(omm.OmmError, match=message):
        ask()


@pytest.mark.parametrize("name", ["calibeating", "sleeping_experts", "judges", "adaptive_regret"])
def test_the_kernel_has_the_weights_and_the_game_of_the_textbook(name):
    spec = load(name)
    rows = sample(name, 15).to_dict("records")
    kernel = spec.learner(rule="fixed", horizon=len(rows))
    textbook = TextbookLearner(spec, len(rows))
    for row in rows:
        play = kernel.act(row)
        kernel.update(play, row)
        textbook.update(row, play.action, row)
    weights = pd.Series(kernel.weights())
    assert weights.nunique() > 2
    assert textbook.weights(weights.index).to_numpy() == pytest.approx(weights.to_numpy())

    # Its strategy is an optimum of the kernel's game.
    problem = kernel.surrogate(rows[0])
    value = problem.solve()
    (lottery,) = problem.variables()
    lottery.value = textbook.strategy(rows[0]).reindex(lottery.labels, fill_value=0).to_numpy()
    assert problem.objective.value == pytest.approx(value, abs=1e-5)


def test_the_textbook_learner_follows_the_expert_who_is_always_right():
    learner = TextbookLearner(omm.loads(EXPERTS), 30)
    for _ in range(30):
        learner.update(None, learner.act(), {"cost": [1, 0, 1]})
    odds = np.exp(30 * np.sqrt(np.log(3) / (4 * 30)))
    assert learner.strategy()["bob"] == pytest.approx(odds / (odds + 2), abs=1e-4)
