"""The brackets, against closed forms and brute force."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog, minimize_scalar

import omm_dsl as omm
from omm_dsl.analysis.context_game import ContextGame
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.engine.contexts import ContextMaker
from omm_dsl.engine.inputs import Inputs
from tests.random_specs import random_spec
from tests.seeds import seeds

CALIBRATION = """
    param r = 10
    set P = grid(0, 1, r)
    context x: real
    action p: P
    outcome y: [0, 1]
    groups G = {every: true, low: x < 3}
    loss gap[g in G, v in P, s in {-1, 1}] when p == v: s * (y - p)
"""
WISHFUL = """
    param slack = 0.1
    param hope = 0
    set P = grid(0, 1, 5)
    action p: P
    outcome y: {0, 1}
    require honest[v in P] when p == v: mean(p) == mean(y) within slack
    require upbeat: mean(p) >= 0.6 within hope
"""


def contains(bracket, value, width=1e-5):
    inside = bracket.lower - 1e-7 <= value <= bracket.upper + 1e-7
    return inside and bracket.upper - bracket.lower <= width


@pytest.mark.parametrize("r", [1, 2, 3, 4, 7, 10, 20])
def test_calibration_has_its_closed_form(r):
    grid = np.linspace(0, 1, r + 1)
    value = max(
        1 / minimize_scalar(lambda y: (1 / abs(grid - y)).sum(), bounds=ends, method="bounded").fun
        for ends in itertools.pairwise(grid)
    )
    checked = omm.loads(CALIBRATION, r=r).check()
    assert contains(checked.amf, value)
    assert checked.verdict is None
    assert checked.coordinates == 4 * (r + 1)


@pytest.mark.parametrize("d", [1, 2, 3, 6, 12])
def test_the_order_of_play_matters(d):
    spec = omm.loads(f"""
        action x: simplex(1..{d})
        outcome y: simplex(1..{d})
        loss short[i in 1..{d}]: y[i] - x[i]
    """)
    checked = spec.check()
    assert contains(checked.amf, 0)
    assert contains(checked.lmf, 1 - 1 / d)


def test_a_conflict_is_named_with_an_outcome_that_shows_it():
    checked = omm.loads(WISHFUL).check()
    assert checked.verdict == "infeasible"
    assert {member["name"] for member in checked.witness.conflict} == {"honest", "upbeat"}
    y = checked.witness.outcome["y"]
    grid = np.linspace(0, 1, 6)
    rows = [*np.diag(grid - y - 0.1), *np.diag(y - grid - 0.1), 0.6 - grid]
    assert least_largest(np.array(rows)) == pytest.approx(checked.amf.lower)
    assert "'honest'" in str(checked)
    assert "'upbeat'" in str(checked)
    assert "y = 0" in str(checked)


def test_the_suggested_tolerances_are_enough():
    within = omm.loads(WISHFUL).check().within
    eased = omm.loads(WISHFUL, slack=within["honest"], hope=within["upbeat"])
    assert eased.check().verdict == "feasible"
    # At y = 0, forecasting 0.2 is the cheapest compromise and needs 0.4 more on `upbeat`.
    assert 0.2 <= within["upbeat"] < 0.45


def test_the_worst_adversary_breaks_a_conflict():
    certificate = omm.loads(WISHFUL).simulate(3000).certificate
    assert not certificate.holds
    assert not certificate.guaranteed


def test_a_search_that_runs_out_is_undecided_and_repeats():
    # No obvious response forecasts the outcome's complement.
    text = CALIBRATION.replace("s * (y - p)", "mean(s * (1 - y - p)) <= 0 within 0.05")
    spec = omm.loads(text.replace("loss", "require"))
    assert spec.check(steps=1).verdict == "undecided"
    assert spec.check(steps=30) == spec.check(steps=30)
    assert spec.check().verdict == "feasible"


@pytest.mark.parametrize(
    ("outcome", "wish", "enough", "too_little"),
    [
        ("[0, 1]", "mean(y) == mean(p)", 0.05, 0.04),
        ("smooth(0, 1, 2)", "mean(y <= p) == 0.5", 0.1, 0.02),
    ],
)
def test_feasibility_turns_on_the_tolerance(outcome, wish, enough, too_little):
    text = f"""
        param slack = 0
        set P = grid(0, 1, 10)
        action p: P
        outcome y: {outcome}
        require right[v in P] when p == v: {wish} within slack
    """
    assert omm.loads(text, slack=enough).check().verdict == "feasible"
    assert omm.loads(text, slack=too_little).check().verdict != "feasible"


def test_regret_is_proved_at_any_size():
    checked = omm.loads("""
        set A = 1..200
        action a: A
        outcome cost[k in A]: [0, 1]
        require regret[k in A]: mean(cost[a]) <= mean(cost[k])
    """).check()
    assert checked.verdict == "feasible"
    assert contains(checked.lmf, 1 - 1 / 200)


@pytest.mark.parametrize(
    "requirement",
    [
        # The rival may be one that cannot be followed.
        "require r[k in A]: mean(cost[a]) <= mean(cost[k])",
        # The rival is judged by another cost.
        "require r[k in A] when on[k]: mean(cost[a]) <= mean(cost[k] / 2)",
        # The gate reads the outcome.
        "require r[k in A] when on[k] and cost[k] == 0: mean(cost[a]) <= mean(cost[k])",
    ],
)
def test_what_only_looks_like_regret_is_not_proved(requirement):
    spec = omm.loads(f"""
        set A = 1..3
        context on[k in A]: bool
        action a: A where on[a]
        outcome cost[k in A]: {{0, 1}}
        {requirement}
    """)
    assert spec.check(steps=5000).verdict == "infeasible"


def test_a_learner_that_must_read_the_context():
    text = """
        context f: [0, 1]
        action p: grid(0, 1, 4)
        require near: mean((p - f)^2) <= {}
    """
    assert omm.loads(text.format(0.03)).check().verdict == "feasible"
    assert omm.loads(text.format(0.01)).check({"f": 0.125}).verdict == "infeasible"
    assert omm.loads(text.format(0.01)).check({"f": 0.2}).verdict == "feasible"


@pytest.mark.parametrize(("z", "rival"), [(0.1, 0.9), (0.0, -0.5), (0.4, 0.3), (-0.2, -1.0)])
def test_a_convex_action_in_one_context(z, rival):
    spec = omm.loads("""
        context z: [-0.5, 0.5]
        context rival: [-1, 1]
        action w: [-2, 2]
        outcome y: [-1, 1]
        loss behind: (z * w - y)^2 - (rival - y)^2
    """)
    reach = 2 * abs(z)
    value = (1 - reach) ** 2 - (1 - abs(rival)) ** 2 if abs(rival) > reach else 0
    assert contains(spec.check({"z": z, "rival": rival}).amf, value, width=1e-4)


def least_largest(rows):
    count = rows.shape[1]
    return linprog(
        [0] * count + [1],
        A_ub=np.c_[rows, -np.ones(len(rows))],
        b_ub=np.zeros(len(rows)),
        A_eq=[[1] * count + [0]],
        b_eq=[1],
        bounds=[(0, None)] * count + [(None, None)],
    ).fun


@pytest.mark.parametrize("seed", range(12))
def test_brackets_contain_the_brute_force_value_of_a_random_game(seed):
    random = np.random.default_rng(seed)
    d = random.integers(1, 4)
    actions = random.integers(1, 5)
    outcomes = random.integers(2, 4)
    table = random.integers(-5, 6, (d, actions, outcomes))
    checked = omm.loads(f"""
        param pay[j in 1..{d}, i in 1..{actions}, k in 1..{outcomes}] = {table.tolist()}
        action a: 1..{actions}
        outcome y: 1..{outcomes}
        loss paid[j in 1..{d}]: pay[j, a, y]
    """).check(steps=20_000)
    steps = 60 if outcomes == 2 else 12
    counts = itertools.product(range(steps + 1), repeat=outcomes)
    value = max(least_largest(table @ np.array(c) / steps) for c in counts if sum(c) == steps)
    # The value is Lipschitz in the mixture, so the grid misses the top by little.
    assert value <= checked.amf.upper + 1e-7
    assert checked.amf.lower <= value + 10 / steps
    assert checked.amf.upper - checked.amf.lower < 0.01
    assert contains(checked.lmf, least_largest(table.transpose(0, 2, 1).reshape(-1, actions)))


@pytest.mark.parametrize(("top", "verdict"), [(1, "feasible"), (2, "infeasible")])
def test_a_continuous_forecast_can_match_only_the_rivals_it_can_copy(top, verdict):
    spec = omm.loads(f"""
        context f[m in 1..2]: [0, {top}]
        action p: [0, 1]
        outcome y: [0, 2]
        require sharp[m in 1..2]: mean((p - y)^2) <= mean((f[m] - y)^2)
    """)
    assert spec.check(steps=2000).verdict == verdict


@pytest.mark.parametrize("seed", seeds(10, 20))
def test_no_round_of_a_random_spec_forces_more_than_the_upper_end(seed):
    spec = omm.loads(random_spec(seed))
    checked = spec.check(steps=1500)
    form = spec.compiled.form
    assert checked.amf.lower <= checked.amf.upper <= checked.lmf.upper + 1e-6 * form.magnitude
    sets = StrategySets(form)
    inputs = Inputs(form)
    random = np.random.default_rng(seed)
    for context in itertools.islice(ContextMaker(form, random), 5):
        game = ContextGame(sets, inputs, context | {form.round: 1.0})
        extremes = [game.best_response(way) for way in random.normal(size=(3, form.outcomes.size))]
        for mixture in random.dirichlet([0.3] * 3, 4):
            forced = game.lower_bound(mixture @ np.array(extremes)).value
            assert forced <= checked.amf.upper + 1e-6 * form.magnitude


def test_a_witness_against_a_smooth_outcome_is_itself_smooth():
    # The highest mean puts the whole density of 2 on [0.5, 1].
    text = "action a: {{0, 1}}\noutcome y: smooth(0, 1, 2)\nrequire r: mean(y) <= {}"
    verdicts = [omm.loads(text.format(cap)).check().verdict for cap in (0.749, 0.75, 0.76)]
    assert verdicts == ["infeasible", "undecided", "feasible"]
    uniform = omm.loads("action a: grid(0, 1, 2)\noutcome y: smooth(0, 1, 1)\nloss r: (a - y)^2")
    assert uniform.check().amf.lower == pytest.approx(1 / 12)
    assert contains(uniform.check().lmf, 1 / 12, width=0.003)


@pytest.mark.parametrize(
    ("requirement", "context"),
    [
        ("require r when x > 2: mean(a) >= 0.5", {}),
        ("require r when x > 0.5 and z > 0.5: mean(a * z) >= 0.5", {"x": 0.2}),
    ],
)
def test_a_requirement_that_never_applies_is_feasible(requirement, context):
    spec = omm.loads(f"context x: [0, 1]\ncontext z: [0, 1]\naction a: {{0, 1}}\n{requirement}")
    checked = spec.check(context)
    assert checked.verdict == "feasible"
    assert contains(checked.amf, 0)
    assert contains(checked.lmf, 0)


def test_the_only_sure_action_may_cost_nothing():
    checked = omm.loads("""
        context x: bool
        action a: {0, 1} where a <= x
        outcome y: smooth(0, 1, 2)
        loss r: a * (y <= 0.5)
    """).check()
    assert contains(checked.amf, 0)


def test_a_witness_lists_its_events_in_order():
    spec = omm.loads("""
        action a: 0..3
        outcome y: 0..3
        require right: mean(a == y) >= 0.9
    """)
    events = list(spec.check().witness.outcome)
    assert len(events) > 1
    assert events == sorted(events)
