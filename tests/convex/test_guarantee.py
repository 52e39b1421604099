"""A convex requirement's value and bound, against the transcript recomputed by hand."""

import itertools
import math

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.kernel.linearisation import project_onto_simplex
from tests.convex.specs import BALL, CALIBRATION, SWAP, TARGET, duel, forecasting, table


def spiteful(seed):
    """The likeliest action costs 1, the least likely costs 0, and a coin decides the other."""
    random = np.random.default_rng(seed)

    def costs(strategy):
        order = np.argsort([strategy.get(k, 0.0) for k in (1, 2, 3)])
        return {"cost": np.array([0.0, random.integers(2), 1.0])[np.argsort(order)]}

    return costs


def contrary(strategy):
    """One outcome pulls one way, and the other opposes the strategy's mean."""
    mean = np.array(list(strategy.values())) @ np.array(list(strategy))
    return {"y": np.array([0.9, -1.0 if mean[1] > 0 else 1.0])}


def test_the_projection_onto_the_simplex_is_the_nearest_point():
    for point in np.random.default_rng(0).normal(size=(50, 6)).round(1):
        ordered = np.sort(point)[::-1]
        level = ((ordered.cumsum() - 1) / np.arange(1, 7)).max()
        wanted = np.maximum(point - level, 0)
        project_onto_simplex(point)
        assert point == pytest.approx(wanted)


@pytest.mark.parametrize("delay", [0, 20])
def test_the_promise_covers_every_map_of_actions(delay):
    learner = omm.loads(SWAP).learner()
    actions, costs = duel(learner, spiteful(0), 3000, delay)
    rounds = np.arange(3000)
    learner_cost = costs[rounds, actions[:, 0] - 1].mean()
    maps = itertools.product(range(3), repeat=3)
    regrets = [
        learner_cost - costs[rounds, np.array(each)[actions[:, 0] - 1]].mean() for each in maps
    ]

    certificate = learner.certificate()
    (entry,) = certificate.results
    assert entry.mean == pytest.approx(max(regrets))
    assert max(regrets) <= entry.bound < (0.9 if delay else 0.15)
    assert certificate.guaranteed
    assert certificate.windows == []


def ascent(amounts, delay, radius):
    """The points of the ball at which each round is played, the last one, and `Q`."""
    points = [np.zeros(amounts.shape[1])]
    squares = 0.0
    for t, amount in enumerate(amounts):
        size = np.linalg.norm(amount)
        squares += size**2 + 2 * min(delay, len(amounts) - 1 - t) * radius * size
        moved = points[-1] + 2 / math.sqrt(2 * squares) * amount
        points.append(moved / max(np.linalg.norm(moved), 1))
    issued = [points[max(t - delay, 0)] for t in range(len(amounts))]
    return np.array(issued), points[-1], squares


@pytest.mark.parametrize("delay", [0, 7])
def test_the_point_and_the_bound_are_those_of_the_theory(delay):
    rounds = 600
    learner = omm.loads(TARGET).learner(rule="fixed", horizon=rounds)
    actions, outcomes = duel(learner, contrary, rounds, delay)
    amounts = actions - outcomes
    issued, last, squares = ascent(amounts, delay, radius=math.sqrt(8))

    (entry,) = learner.certificate().results
    noise = (math.sqrt(8) + 0.1) * math.sqrt(2 * rounds * math.log(20))
    assert learner.surrogate().points["near"][0] == pytest.approx(last)
    assert entry.left == pytest.approx(np.linalg.norm(amounts.mean(axis=0)))
    assert entry.bound == pytest.approx((noise + 2 * math.sqrt(2 * squares)) / rounds, rel=1e-4)
    # The interval's lower end starts from what the rounds lost at the points of their issue.
    at_points = (issued * amounts).sum() / rounds - 0.1
    assert at_points - 0.6 * (1 + delay) < entry.difference_low < at_points
    assert entry.holds


@pytest.mark.parametrize("backend", ["kernel", "highs", "clarabel", "scs"])
def test_every_backend_reaches_the_target(backend):
    learner = omm.loads(TARGET).learner(backend=backend)
    actions, outcomes = duel(learner, contrary, 150)
    assert np.linalg.norm((actions - outcomes).mean(axis=0)) < 0.25
    assert learner.certificate().guaranteed


def test_on_the_ball_the_learner_is_online_gradient_descent():
    gradients = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    result = omm.loads(BALL).run(table("g", gradients))
    played = np.column_stack([result.actions["w_1"], result.actions["w_2"]])
    assert played == pytest.approx(-ascent(gradients, 0, 0.0)[0], abs=1e-5)


@pytest.mark.parametrize("delay", [0, 30])
def test_each_group_and_forecast_has_an_entry_of_its_own_rounds(delay):
    rows = forecasting(2000)
    result = omm.loads(CALIBRATION).run(rows, delay=delay)
    rows["p"] = np.asarray(result.actions["p"])
    groups = {"everyone": rows} | {f"region={k}": subset for k, subset in rows.groupby("region")}
    wanted = {
        (name, v): np.linalg.norm(subset[["x_1", "x_2"]].mul(subset.y - v, axis=0).mean())
        for name, group in groups.items()
        for v, subset in group.groupby("p")
    }

    certificate = result.certificate
    assert {(e.index["g"], e.index["v"]): e.left for e in certificate.results} == pytest.approx(
        wanted
    )
    assert certificate.holds
    assert certificate.guaranteed


def test_a_when_may_read_the_outcome_and_a_chain_may_mix_links():
    spec = omm.loads("""
        action a: {0, 1}
        outcome y: bool
        require r when y: abs(mean(a) - 0.5) <= 0.1 <= mean(a)
    """)
    y = np.random.default_rng(0).random(500) < 0.3
    result = spec.run({"y": y}, delay=3)
    share = np.asarray(result.actions["a"])[y].mean()
    means = {entry.index["link"]: entry.mean for entry in result.certificate.results}
    assert means == pytest.approx({1: abs(share - 0.5) - 0.1, 2: 0.1 - share})


def test_a_max_may_hold_losses_that_are_curved_in_the_action():
    spec = omm.loads("""
        context f[k in 1..2]: [0, 1]
        action p: [0, 1]
        outcome y: {0, 1}
        require r: max(mean((p - y)^2 - (f[k] - y)^2) for k in 1..2) <= 0
    """)
    random = np.random.default_rng(0)
    f = random.random((60, 2))
    y = random.random(60) < f[:, 0]
    result = spec.run(table("f", f).assign(y=y.astype(int)))
    learner_error = ((np.asarray(result.actions["p"]) - y) ** 2).mean()
    (entry,) = result.certificate.results
    assert entry.mean == pytest.approx(
        learner_error - ((f - y[:, None]) ** 2).mean(axis=0).min(), abs=1e-6
    )
    assert result.certificate.guaranteed


def test_a_lost_play_counts_for_nothing_and_stops_waiting():
    spec = omm.loads(TARGET)
    learner = spec.learner()
    learner.abandon(learner.act({}))
    actions, outcomes = duel(learner, contrary, 50)
    assert learner.surrogate().points["near"][0] == pytest.approx(
        ascent(actions - outcomes, 0, 0)[1]
    )


def test_a_response_serves_a_convex_requirement():
    spec = omm.loads("""
        action p[i in 1..2]: [0, 1]
        outcome y[i in 1..2]: [0, 1]
        respond p[i in 1..2] = mean(y[i])
        require near[b in 0..1] when bucket(p[1], 2) == b:
            norm(mean(p[i] - y[i]) for i in 1..2) <= 0.01
    """)
    result = spec.simulate(200, "drift")
    rows = result.transcript
    errors = rows[["p_1", "p_2"]].to_numpy() - rows[["y_1", "y_2"]].to_numpy()
    for entry in result.certificate.results:
        in_bucket = (rows.p_1 >= 0.5) == entry.index["b"]
        assert entry.left == pytest.approx(np.linalg.norm(errors[in_bucket].mean(axis=0)))
    assert result.certificate.guaranteed
    assert spec.check().verdict == "feasible"


def test_an_audit_passes_the_learner_and_catches_a_constant_off_the_grid():
    spec = omm.loads(CALIBRATION)
    rows = forecasting(4000)
    run = spec.run(rows)
    passed = spec.audit(rows.assign(p=np.asarray(run.actions["p"]))).certificate
    rows = rows.assign(x_1=np.sign(rows.x_1), y=(rows.x_1 > 0).astype(int))
    caught = spec.audit(rows.assign(p=0.45)).certificate

    assert passed.alarm is None
    assert {e.title: e.mean for e in passed.results} == pytest.approx(
        {e.title: e.mean for e in run.certificate.results}
    )
    (everyone,) = (entry for entry in caught.results if entry.index["g"] == "everyone")
    errors = rows[["x_1", "x_2"]].to_numpy() * (rows.y.to_numpy()[:, None] - 0.45)
    assert everyone.left == pytest.approx(np.linalg.norm(errors.mean(axis=0)))
    assert everyone.verdict == "missed"
    assert caught.alarm < 500


def test_noise_in_many_dimensions_is_not_called_a_miss():
    spec = omm.loads("""
        context x[i in 1..150]: [-1, 1]
        action p: grid(0, 1, 2)
        outcome y: {0, 1}
        require r[v in grid(0, 1, 2)] when p == v: norm(mean(x[i] * (y - p)) for i in 1..150) <= 0
    """)
    random = np.random.default_rng(0)
    p = random.choice([0.5, 1.0], 1500)
    rows = table("x", random.choice([-1.0, 1.0], (1500, 150)))
    certificate = spec.audit(rows.assign(p=p, y=(random.random(1500) < p).astype(int))).certificate

    (entry,) = (each for each in certificate.results if each.index["v"] == 0.5)
    (pool,) = certificate.by_group["r"]
    assert entry.mean > 0.2
    assert entry.difference_low < 0
    assert entry.verdict == "unclear"
    assert pool.verdict == "unclear"


def test_a_convex_requirement_that_reads_no_outcome_waits_beside_one_that_is_known():
    spec = omm.loads("""
        action a: 1..3
        outcome y: bool
        maximize mean((a == 1) * y)
        require even: abs(mean(a == 1) - mean(a == 2)) <= 0.1
        require cap: mean(a == 2) <= 0.3
    """)
    learner = spec.learner()
    plays = [learner.act({}) for _ in range(40)]
    for play in plays[:30]:
        learner.update(play, {"y": True})
    a = np.array([play.action["a"] for play in plays])
    entries = {entry.name: entry for entry in learner.certificate().results}
    assert entries["even"].left == pytest.approx(abs(np.mean(a[:30] == 1) - np.mean(a[:30] == 2)))
    assert entries["cap"].left == pytest.approx(np.mean(a == 2))


def test_the_worst_adversary_is_not_stalled_by_a_flat_game():
    (entry,) = omm.loads(SWAP.replace("1..3", "1..10")).simulate(1000).certificate.results
    assert 0.01 < entry.mean < entry.bound


def test_a_trace_follows_the_function_and_not_its_linear_losses():
    rows = table("y", np.random.default_rng(0).uniform(-1, 1, (50, 2)))
    result = omm.loads(TARGET).run(rows, trace=True)
    actions = np.column_stack([result.actions["a_1"], result.actions["a_2"]])
    lengths = np.linalg.norm((actions - rows.to_numpy()).cumsum(axis=0), axis=1)
    assert np.asarray(result.trace.totals)[:, 0] == pytest.approx(lengths - 0.1 * np.arange(1, 51))
