"""The weight rules and their bounds, recomputed by hand from transcripts."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp

import omm_dsl as omm
from tests.solvers import EVERY_BACKEND, Stubborn

R = 4
GRID = np.linspace(0, 1, R + 1)
AMF = 0.046771
CALIBRATION = f"""
    set P = grid(0, 1, {R})
    action p: P
    outcome y: [0, 1]
    loss gap[v in P, s in {{-1, 1}}] when p == v: s * (y - p)
"""
CALIBRATED = f"""
    set P = grid(0, 1, {R})
    action p: P
    outcome y: [0, 1]
    require honest[v in P] when p == v: mean(y) == mean(p) within {0.5 / R}
"""


def lottery(learner):
    strategy = learner.strategy()
    return np.array([strategy.get(v, 0.0) for v in GRID])


def closed_form(pull):
    """Mix the neighbours between which the pull changes sign."""
    if (pull > 0).all() or (pull < 0).all():
        return np.eye(R + 1)[R if pull[0] > 0 else 0]
    k = next(k for k in range(R) if pull[k] * pull[k + 1] <= 0)
    gap = abs(pull[k]) + abs(pull[k + 1])
    share = abs(pull[k + 1]) / gap if gap else 1.0
    return share * np.eye(R + 1)[k] + (1 - share) * np.eye(R + 1)[k + 1]


@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_fixed_keeps_the_papers_bound_and_matches_the_closed_form(backend):
    rounds = 1500
    d = 2 * (R + 1)
    rate = math.sqrt(math.log(d) / (4 * rounds))
    learner = omm.loads(CALIBRATION).learner(rule="fixed", horizon=rounds, backend=[backend])
    sums = np.zeros(R + 1)
    ties = np.random.default_rng(0)
    for _ in range(rounds):
        pull = np.sinh(rate * sums) / np.cosh(rate * sums).sum()
        play = learner.act()
        ours = np.array([play.strategy.get(v, 0.0) for v in GRID])
        values = [[x @ (pull * (y - GRID)) for y in (0, 1)] for x in (ours, closed_form(pull))]
        assert max(values[0]) <= max(values[1]) + 1e-6
        y = int(np.argmax(values[0] + ties.uniform(0, 1e-6, 2)))
        learner.update(play, {"y": y})
        sums[round(play.action["p"] * R)] += y - play.action["p"]
    slack = 4 * math.sqrt(rounds * math.log(d)) + math.sqrt(2 * rounds * math.log(20))
    assert abs(sums).max() <= AMF * rounds + slack
    certificate = learner.certificate()
    worst = certificate.results[0]
    assert certificate.holds
    assert certificate.guaranteed
    assert worst.mean * worst.rounds == pytest.approx(abs(sums).max())
    assert slack - 1e-3 <= worst.bound * worst.rounds <= AMF * rounds + slack


@pytest.mark.parametrize("rule", ["fixed", "anytime"])
@pytest.mark.parametrize("text", [CALIBRATION, CALIBRATED], ids=["loss", "require"])
def test_a_backend_that_plays_badly_breaks_the_certificate(text, rule):
    spec = omm.loads(text)
    certificate = spec.simulate(1500, rule=rule, backend=[Stubborn()]).certificate
    assert not certificate.holds
    assert certificate.passed_over["stubborn"] > 1400
    assert spec.simulate(1500, rule=rule).certificate.holds


def largest_sum(squares, log_level):
    """The bound of docs/theory.md, by a general root finder."""
    rates = 0.5 ** np.arange(1, 17)
    penalty = (-np.log(1 - rates) - rates) * squares
    return brentq(lambda total: logsumexp(rates * total - penalty) - log_level, 0, 1e7)


def test_the_slack_is_well_under_that_of_the_best_single_rate():
    """Releases of format 1 printed `min(price / rate + rate * squares)`."""
    spec = omm.loads("action p: {0}\noutcome y: [-1, 1]\nrequire fair: mean(y) <= mean(p)")
    price = math.log(1.5 / 0.05 * 16)
    rates = 0.5 ** np.arange(1, 17)
    for rounds in np.geomspace(25 * price, 100_000, 25).astype(int) + 1:
        (entry,) = spec.run({"y": (-1) ** np.arange(1, rounds + 1)}).certificate.results
        assert 1.25 * entry.bound * rounds <= (price / rates + rates * rounds).min()


def test_prefer_with_a_smooth_outcome_never_needs_another_backend():
    spec = omm.loads("""
        action q: grid(0, 1, 200)
        outcome y: smooth(0, 1, 3)
        require covers[b in 0..4] when bucket(q, 5) == b: mean(y <= q) == 0.9 within 0.01
        prefer (q - 0.3)^2
    """)
    certificate = spec.run({"y": np.random.default_rng(0).random(1500)}).certificate
    assert certificate.holds
    assert certificate.guaranteed
    assert certificate.passed_over == {}


def test_anytime_follows_its_definition():
    rounds = 600
    random = np.random.default_rng(1)
    learner = omm.loads(CALIBRATED).learner()
    tolerance = 0.5 / R
    signs = np.array([1, -1])
    ranges = np.maximum(GRID[:, None] * signs + tolerance, (1 - GRID[:, None]) * signs - tolerance)
    ranges = np.maximum(
        ranges,
        np.maximum(-GRID[:, None] * signs - tolerance, (GRID[:, None] - 1) * signs + tolerance),
    )
    rates = 0.5 ** np.arange(1, 17) / ranges[..., None]
    prior = 1 / rates.size
    wealth = np.full(rates.shape, prior)
    moves = np.zeros(R + 1)
    history = []
    for t in range(rounds):
        weights = (rates * wealth).sum(axis=2)
        payoffs = [
            (weights * ((y - GRID[:, None]) * signs - tolerance)).sum(axis=1) for y in (0, 1)
        ]
        assert max(lottery(learner) @ payoff for payoff in payoffs) <= 1e-12
        play = learner.act()
        y = random.random() ** (1 if t < 300 else 4)
        learner.update(play, {"y": y})
        v = round(play.action["p"] * R)
        r = signs * (y - GRID[v]) - tolerance
        moves[v] += 1
        floor = prior / (max(moves[v], 3) + 1) ** 2
        wealth[v] = np.maximum(wealth[v] * (1 + rates[v] * r[:, None]), floor)
        history.append(np.outer(np.eye(R + 1)[v], r))
    certificate = learner.certificate()
    history = np.array(history)
    assert certificate.log_potential == pytest.approx(math.log(wealth.sum()))
    log_level = math.log(1.5 / 0.05 / prior)
    bounds = np.vectorize(largest_sum)(((history / ranges) ** 2).sum(axis=0), log_level) * ranges
    for entry in certificate.results:
        v = round(entry.index["v"] * R)
        side = int(np.argmax(history[:, v].sum(axis=0) / bounds[v]))
        assert entry.rounds == moves[v]
        assert entry.mean == pytest.approx(history[:, v, 0].sum() / moves[v] + tolerance)
        assert entry.bound == pytest.approx(tolerance + bounds[v, side] / moves[v], rel=1e-4)
    (window,) = certificate.windows
    losses = history[:, round(window.index["v"] * R)]
    running = np.vstack([[0, 0], losses.cumsum(axis=0)])
    side = int(losses[window.first - 1 : window.last].sum(axis=0).argmax())
    assert window.excess == pytest.approx(losses[window.first - 1 : window.last, side].sum())
    assert window.excess == pytest.approx((running - np.minimum.accumulate(running))[:, side].max())


def test_at_least_is_reported_on_its_own_scale():
    spec = omm.loads("action p: {0, 1}\nrequire busy: mean(p) >= 0.25 within 0.05")
    (entry,) = spec.run({"unused": np.zeros(400)}).certificate.results
    assert (entry.relation, entry.mean) == (">=", pytest.approx(0.75))
    assert entry.bound < -0.05


@pytest.mark.parametrize("rule", ["anytime", "fixed"])
@pytest.mark.parametrize("feasible", [True, False])
def test_a_constant_outcome_for_a_million_rounds(feasible, rule):
    spec = omm.loads(CALIBRATED + ("" if feasible else "    require upbeat: mean(p) >= 0.9"))
    certificate = spec.run({"y": np.zeros(1_000_000)}, rule=rule).certificate
    assert certificate.holds == certificate.guaranteed == feasible
    assert math.isfinite(certificate.log_potential)
    assert certificate.passed_over == {}
    assert all(math.isfinite(e.mean) and math.isfinite(e.bound) for e in certificate.results)
    assert ("rescaled" in str(certificate)) == (not feasible and rule == "anytime")


def test_a_new_fault_shows_after_a_long_quiet_past():
    spec = omm.loads(CALIBRATED.replace("within", "within 2 *") + "    prefer p")
    y = np.r_[np.zeros(200_000), np.ones(2000)]
    assert spec.run({"y": y}).actions["p"][-1000:].mean() > 0.6


@pytest.mark.parametrize("backend", ["kernel", "clarabel"])
def test_prefer_follows_a_good_model_and_corrects_a_bad_one(backend):
    spec = omm.loads("    context f: [0, 1]" + CALIBRATED + "    prefer (p - f)^2")
    random = np.random.default_rng(0)
    f = random.choice(GRID, 1200)
    good = spec.run({"f": f, "y": 1.0 * (random.random(1200) < f)}, backend=[backend])
    assert (good.actions["p"] == f).all()
    bad = spec.run({"f": f, "y": 1 - f}, backend=[backend])
    assert bad.certificate.holds
    assert bad.certificate.guaranteed
    assert (bad.actions["p"] != f)[600:].mean() > 0.2


def test_data_that_contradict_smooth_void_the_guarantee():
    spec = omm.loads("""
        action q: grid(0, 1, 50)
        outcome y: smooth(0, 1, 2)
        require half: mean(y <= q) == 0.5 within 0.02
    """)
    uniform = np.random.default_rng(0).random(3000)
    assert spec.run({"y": uniform / 2}).certificate.guaranteed
    crowded = spec.run({"y": uniform / 3}).certificate
    assert not crowded.guaranteed
    assert "contradict `smooth`" in str(crowded)


def test_draws_follow_the_lottery_and_the_seed():
    spec = omm.loads(
        "action a: {0, 1}\noutcome y: {0, 1}\nloss paid: 3 * a * y + (1 - a) * (1 - y)"
    )
    data = {"y": np.zeros(40_000)}
    first, again, other = (spec.run(data, seed=seed).actions["a"] for seed in (0, 0, 1))
    assert first.mean() == pytest.approx(0.25, abs=0.01)
    assert first.equals(again)
    assert np.mean(first & other) == pytest.approx(0.0625, abs=0.005)


def test_a_bound_from_few_rounds_is_marked_vacuous():
    spec = omm.loads(CALIBRATED)
    assert all(entry.vacuous for entry in spec.run({"y": [0.3] * 6}).certificate.results)
    assert not any(
        e.vacuous for e in spec.run({"y": [0.3] * 6000}).certificate.results if e.rounds > 500
    )
