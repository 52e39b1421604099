"""`check` with objectives, with contexts that the adversary cannot pick, and with fair coins."""

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.analysis import fixed_strategy
from omm_dsl.analysis.question import Question

RESTED = "action take: bool where not (take and previous(take, false));"
CAPPED = "action take: {} where total(take) + take <= 5;"
CLASH = "require high: mean(take) >= 0.6;require low: mean(take) <= 0.2"


def loads(text):
    return omm.loads(text.replace(";", "\n"))


def words(thing):
    return " ".join(str(thing).split())


@pytest.mark.parametrize(
    ("requirement", "verdict", "value"),
    [("mean(y) <= 0.5", "infeasible", 0.5), ("mean(a and y) <= 0.5", "feasible", -0.5)],
)
@pytest.mark.parametrize("sight", ["", " seen when a"])
def test_an_objective_with_subgames_leaves_the_value_alone(requirement, verdict, value, sight):
    if sight and verdict == "infeasible":
        requirement = "mean(a and y) <= -0.5"
    spec = loads(
        f"action a: bool;action b: bool;outcome y: bool{sight};"
        f"maximize mean(a and y) + mean(b);require r: {requirement}"
    )
    checked = spec.check()
    assert checked.verdict == verdict
    assert (checked.amf.lower, checked.amf.upper) == pytest.approx((value, value))


def test_what_the_learner_meets_is_not_called_infeasible():
    spec = loads(RESTED + "maximize mean(take);require busy: mean(take) >= 0.3")
    assert spec.run({"row": np.arange(100)}).actions["take"].mean() == 0.5
    checked = spec.check()
    assert checked.verdict == "undecided"
    assert checked.amf.lower == pytest.approx(0.3)
    assert "the adversary cannot pick 'previous(take, false)'" in words(checked)
    assert "no guarantee is proved" in words(spec.explain())


@pytest.mark.parametrize(
    "text",
    [
        "context x: [0, 1];action a: bool;require flat: mean(x - previous(x, 0)) <= 0.1",
        "action a: bool;require r: mean(previous(a, true)) <= 0.1",
        "action a: bool;require r when previous(a, false): mean(a) >= 2",
        "action a: [0, 1] where a <= 1 - previous(a, 0);require r: mean(a) >= 0.3",
        "action a: bool;outcome y: [0, 1] where y <= previous(a, 0);require r: mean(y) <= 0.5",
        "action a: bool;outcome y: [0, 1] = previous(a, 0);require r: mean(y) <= 0.5",
        "action a: bool where a or t > 1;require r: mean(a) <= 0.5",
        "action a: bool;require early when t <= 5: mean(a) >= 1;require r: mean(a) <= 0.5",
        "action a: bool;outcome y: [0, 1];estimate e = mean(y);require r: mean(e - y) <= 0.1",
    ],
)
def test_a_conflict_that_the_adversary_cannot_repeat_proves_nothing(text):
    checked = loads(text).check(steps=2000)
    assert checked.verdict == "undecided"
    assert checked.witness.out_of_reach


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (RESTED + CLASH, 0.2),
        (CAPPED.format("bool") + CLASH, 0.2),
        (CAPPED.format("[0, 1]") + CLASH, 0.2),
        (RESTED + "outcome y: bool;require r: mean(y + take) <= 0.75", 0.25),
        ("action take: bool;require r: mean(previous(take, false)) <= 0;" + CLASH, 0.2),
        ("action a: bool where a or t < 10;require r: mean(a) <= 0.5", 0.5),
        ("action a: bool;outcome y: bool;require r when t <= 100: mean(y + a) <= 0.5", 0.5),
    ],
)
def test_a_conflict_that_needs_no_memory_stands(text, value):
    checked = loads(text).check(steps=2000)
    assert checked.verdict == "infeasible"
    assert checked.witness.value == pytest.approx(value)


ENVY = (
    "set N = 1..3;context v[i in N]: [0, 1];action winner: N;"
    "require fair[i in N, j in N where i != j]: "
    "mean(v[i] * (winner == i)) >= mean(v[i] * (winner == j))"
)
TRIAL = (
    "context x[i in 1..3]: [-1, 1];action a: bool;outcome y[k in 1..{}]: [0, 1];"
    "require even[i in 1..3]: mean(x[i] * sum(y) * (a - 0.3)) == 0"
)


@pytest.mark.parametrize(
    "text",
    [
        ENVY,
        ENVY.replace("winner: N", "share: simplex(N)")
        .replace("(winner == i)", "share[i]")
        .replace("(winner == j)", "share[j]"),
        TRIAL.format(1),
        TRIAL.format(12),
        "context u: [0, 1];context w: [0, 1];action a: {-1, 1};require r: mean(u * w * a) == 0",
    ],
)
def test_a_lottery_that_makes_every_loss_0_is_found(text):
    checked = loads(text).check()
    assert checked.verdict == "feasible"
    assert (checked.lmf.lower, checked.lmf.upper) == pytest.approx((0, 0), abs=1e-12)


@pytest.mark.parametrize("outcomes", [1, 12])
def test_a_lottery_is_valued_in_its_worst_context(outcomes):
    question = Question(loads(TRIAL.format(outcomes)).compiled.form, {})
    fair_coin = np.array([1, 0.5, 0.5])
    assert fixed_strategy._worst_loss(question, fair_coin) == pytest.approx(0.2 * outcomes)


def test_a_coin_that_a_where_forbids_proves_nothing():
    checked = loads(
        "context x: [0, 1];action a: {-1, 1} where a > 0 or x < 0.999;require r: mean(x * a) == 0"
    ).check(steps=2000)
    assert checked.verdict == "infeasible"


@pytest.mark.parametrize("domain", ["{0, 1}", "[0, 1]"])
def test_a_mixture_that_serves_all_contexts_is_found_without_splitting_them(domain):
    checked = loads(
        f"context z[i in 1..6]: {domain};action p: grid(0, 1, 5);outcome y: [0, 1];"
        "require r[i in 1..6]: mean(z[i] * clip(p - y, -0.2, 0.2)) == 0 within 0.01"
    ).check(steps=4000)
    assert checked.verdict == "feasible"
    assert checked.amf.upper == pytest.approx(-0.01)
