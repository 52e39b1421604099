"""The first lines of a summary, against figures worked out from the transcript."""

import numpy as np
import pytest

import omm_dsl as omm
from tests.catalogue.entries import EXAMPLES, load

LOANS = """
    context risk: [0, 1]
    action grant: bool
    outcome defaults: bool seen when grant
    maximize mean(grant)
    require prudent when grant: mean(defaults) <= 0.15
"""
FORECAST = "context model: [0, 1]\naction p: grid(0, 1, 100)\noutcome y: bool\n"


def flat(result):
    return " ".join(str(result).split())


def first_line(result):
    return str(result).splitlines()[0]


def coins(chances):
    return np.random.default_rng(0).random(len(chances)) < chances


def test_a_regret_is_given_beside_what_the_guarantee_allows():
    costs = np.random.default_rng(0).random((400, 5)) * [1, 0.5, 1, 1, 1]
    result = load("external_regret").run({"cost": costs})
    score = costs[np.arange(400), result.actions.a - 1].mean()
    best = costs[:, 1].mean()
    bound = result.certificate.to_frame().bound["no_regret[2]"]
    assert first_line(result).startswith(
        f"After 400 rounds, the cost is {score:.4f} against {best:.4f} for expert 2, the best of "
        f"5, so worse by {score - best:.4f}"
    )
    assert f"The worst-case guarantee allows {bound:.4f} by now." in flat(result)
    assert result.certificate.verdict == "unclear"
    assert "unclear" not in flat(result)


def test_the_score_is_held_against_the_given_model_and_not_the_built_in_one():
    rows = np.genfromtxt(EXAMPLES / "recalibration.csv", delimiter=",", names=True)
    result = load("recalibration").run(EXAMPLES / "recalibration.csv")
    score = ((result.actions.p - rows["y"]) ** 2).mean()
    model = ((rows["model"] - rows["y"]) ** 2).mean()
    assert first_line(result) == (
        f"After 400 rounds, the Brier score is {score:.4f} against {model:.4f} for model, "
        f"so better by {model - score:.4f} ({1 - score / model:.0%})."
    )
    assert len(str(result).splitlines()) <= 20


def test_a_tolerance_does_not_hide_that_the_rival_won():
    spec = omm.loads(FORECAST + "require close: mean((p - y)^2) <= mean((model - y)^2) within 0.01")
    rows = {"model": np.full(1000, 0.5), "p": np.full(1000, 0.51), "y": np.arange(1000) % 2}
    result = spec.audit(rows)
    assert "so about the same (worse by 0.0001)" in first_line(result)
    assert "close met 0.2501 <= 0.2500 +0.0001 0.01" in flat(result)


@pytest.mark.parametrize("sides", ["mean(y) == mean(p)", "mean(p) == mean(y)", "mean(y) == v"])
def test_the_direction_is_that_of_the_forecast_however_it_is_written(sides):
    spec = omm.loads(FORECAST + f"require r[v in grid(0, 1, 100)] when p == v: {sides}")
    p = np.tile([0.6, 0.8], 1000)
    y = coins(p - 0.3)
    result = spec.audit({"model": p, "p": p, "y": y})
    assert f"p is too high by {0.7 - y.mean():.4f} (0.7000 against {y.mean():.4f})" in flat(result)


def test_errors_that_cancel_are_given_no_direction():
    spec = omm.loads(FORECAST + "require r[v in {0.2, 0.8}] when p == v: mean(y) == mean(p)")
    p = np.tile([0.2, 0.8], 1000)
    text = flat(spec.audit({"model": p, "p": p, "y": np.arange(2000) % 4 < 2}))
    assert "has a gap of 0.3000, with errors both ways" in text
    assert "too high" not in text
    assert "too low" not in text


def test_a_squared_error_is_shown_in_the_units_of_the_data():
    rows = np.genfromtxt(EXAMPLES / "combination.csv", delimiter=",", names=True)
    result = load("combination").run(EXAMPLES / "combination.csv")
    score = np.sqrt(((result.actions.forecast - rows["y"]) ** 2).mean())
    rival = np.sqrt(((rows["a"] - rows["y"]) ** 2).mean())
    assert f"root mean squared error is {score:.4f} against {rival:.4f} for a" in first_line(result)
    assert result.certificate.tracks[0].mean == pytest.approx(score**2)


def test_small_groups_are_counted_and_set_no_headline():
    spec = omm.loads("""
        context shop: text
        action a: {0}
        outcome y: bool
        groups G = {each shop}
        require rare[g in G]: mean(y + a) <= 0.5
    """)
    shop = ["large"] * 500 + [f"kiosk{k}" for k in range(7)]
    y = (np.arange(507) % 5 == 0) | (np.arange(507) >= 500)
    result = spec.audit({"shop": shop, "a": np.zeros(507), "y": y})
    assert "shop=large is 0.2000" in first_line(result)
    assert "7 groups have under 50 rounds, too few to judge (7 outside)." in flat(result)
    assert "kiosk" not in flat(result)
    assert "Every requirement is met." not in flat(result)
    assert result.details().count("too wide") == 7


@pytest.mark.parametrize("are_lost", [False, True])
def test_outcomes_that_have_not_come_qualify_a_verdict(are_lost):
    learner = omm.loads(LOANS).learner()
    for k in range(500):
        play = learner.act({"risk": 0.1})
        if k % 5 > 1:
            learner.update(play, {"defaults": False})
        elif are_lost and play.action["grant"]:
            learner.abandon(play)
    certificate = learner.certificate()
    count = f"{certificate.lost} lost" if are_lost else f"{certificate.waiting} more waiting"
    assert count in first_line(certificate)
    assert "the outcomes that have not come could change that" in flat(certificate)


@pytest.mark.parametrize(
    ("declaration", "names"),
    [
        ("context place: R", ["big", "small"]),
        ("context place: R", [1, 2]),
        ("outcome place: R", ["big", "small"]),
        ("action place: R", ["big", "small"]),
    ],
)
def test_only_the_values_of_a_numeric_action_are_pooled(declaration, names):
    spec = omm.loads(f"""
        set R = {{{", ".join(repr(name).replace("'", '"') for name in names)}}}
        {declaration}
        action p: grid(0, 1, 20)
        outcome y: bool
        require fair[r in R] when place == r: mean(p) == mean(y) within 0.05
    """)
    is_small = np.arange(3000) % 50 == 0
    y = np.where(is_small, np.arange(3000) % 250 < 150, np.arange(3000) % 5 < 2)
    rows = {"place": np.where(is_small, names[1], names[0]), "p": np.full(3000, 0.4), "y": y}
    result = spec.audit(rows)
    assert result.certificate.verdict == "unclear"
    assert f"{names[1]} is 0.4000 against an average outcome of 0.6000" in flat(result)


def test_each_level_has_a_line_and_a_row_in_each_group():
    spec = omm.loads("""
        set Levels = {50, 80, 95}
        context wet: bool
        action q[c in Levels]: grid(0, 1, 20)
        outcome y: grid(0, 1, 20)
        groups G = {always: true, rainy: wet}
        ## coverage at {c}%
        require covers[g in G, c in Levels]: mean(y <= q[c]) >= c / 100
        ## width at {c}%
        track width[g in G, c in Levels]: 2 * q[c]
    """)
    rows = {"wet": np.arange(400) < 100, "y": (1 + np.arange(400) % 20) / 20}
    result = spec.audit(rows | {"q": np.tile([0.55, 0.85, 1], (400, 1))})
    for level, covered in ((50, 0.55), (80, 0.85), (95, 1)):
        assert f"'coverage at {level}%' is {covered:.4f}" in first_line(result)
        assert f"rainy, c={level} met 100 {covered:.4f}" in flat(result.details())
    assert "width at 50% width at 80% width at 95%" in flat(result.details())
    assert [len(group.cases) for group in result.certificate.by_group["covers"]] == [3, 3]


def test_a_conflict_does_not_call_its_requirements_met():
    spec = omm.loads("""
        action a: bool
        outcome y: bool
        require under: mean(a) <= mean(y)
        require some: mean(a) >= 0.3
    """)
    result = spec.run({"y": np.arange(1000) % 10 > 0})
    assert result.certificate.unmet_rounds
    assert "the requirements conflict" in first_line(result)
    assert "is met" not in flat(result)
    assert "are met" not in flat(result)


@pytest.mark.parametrize(("every", "is_poor"), [(1000, False), (10, True)])
def test_only_frequent_infinite_outputs_are_poor_play(every, is_poor):
    spec = omm.loads("""
        context x: [0, 1]
        action a: bool
        outcome y: bool
        require r: mean(a) <= mean(y)
        emit upper = 1 / x
    """)
    result = spec.run({"x": 1 * (np.arange(1000) % every > 0), "y": np.ones(1000)})
    assert ("poor" in first_line(result)) == is_poor
    assert ("'upper' was infinite in 1 of 1,000 rounds." in flat(result)) != is_poor


def test_a_price_is_told_as_what_loosening_would_buy():
    spec = omm.loads(
        "context x: [0, 1]\naction a: bool\nmaximize mean(a * x)\nrequire r: mean(a) <= 0.2"
    )
    x = np.random.default_rng(0).random(5000)
    result = spec.run({"x": x})
    assert f"'mean(a * x)' is {(result.actions.a * x).mean():.4f}" in first_line(result)
    before, _, after = flat(result).partition("by 0.01 would raise the objective by about ")
    # The item at the margin is worth 0.8.
    assert float(after.split()[0].rstrip(".")) == pytest.approx(0.008, abs=0.001)
    assert before.endswith("Loosening 'r' ")


def test_a_budget_is_judged_while_every_play_waits():
    spec = omm.loads("""
        context x: [0, 1]
        action call: bool
        outcome buys: bool
        maximize mean(call and buys)
        require staff: mean(call) <= 0.2
    """)
    learner = spec.learner()
    calls = [learner.act({"x": k / 100}).action["call"] for k in range(100)]
    text = flat(learner.certificate())
    assert text.startswith(f"After 0 rounds (100 more waiting), 'staff' is {np.mean(calls):.4f}")
    assert "Every requirement is met." in text
