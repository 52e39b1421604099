"""Actions that nothing ties together are compiled and solved apart."""

import pickle

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.analysis.check import analyse
from omm_dsl.compiler.passes import joint_form_of

QUANTILES = """
    set Levels = {10, 30, 50, 70, 90}
    action q[l in Levels]: grid(0, 1, 20)
    outcome y: smooth(0, 1, 2)
    require covers[l in Levels]: mean(y <= q[l]) == l / 100 within 0.05
"""
TWO = """
    context x: bool
    action a: 0..2
    action b: 0..2 {where}
    outcome y: 0..2
    require first: mean(a) == mean(y)
    require second: mean({second}) <= mean(y) + {margin}
    {wish}
"""


def two(where="", second="b", margin=0, wish=""):
    return omm.loads(TWO.format(where=where, second=second, margin=margin, wish=wish))


@pytest.mark.parametrize(
    ("change", "count"),
    [
        ({}, 2),
        ({"where": "where b != 1 or x"}, 2),
        ({"wish": "prefer a - 2 * (b + x * a^2)"}, 2),
        ({"wish": "minimize mean((a - y)^2) - mean(b)"}, 2),
        ({"where": "where b <= a"}, 1),
        ({"second": "b * (a > 0)"}, 1),
        ({"wish": "prefer (a - b)^2"}, 1),
    ],
)
def test_what_ties_two_actions(change, count):
    spec = two(**change)
    assert len(spec.compiled.form.subgames) == count
    certificate = spec.simulate(300).certificate
    assert certificate.guaranteed
    assert certificate.holds


@pytest.mark.parametrize("margin", [0, -0.5, 1])
def test_the_values_are_those_of_the_joint_game(margin):
    spec = two(margin=margin)
    apart = spec.check()
    joint = analyse(joint_form_of(spec.compiled.program), {})
    assert apart.verdict == joint.verdict == ("infeasible" if margin < 0 else "feasible")
    for split, whole in ((apart.amf, joint.amf), (apart.lmf, joint.lmf)):
        assert (split.lower, split.upper) == pytest.approx((whole.lower, whole.upper), abs=1e-4)


def test_five_quantiles_are_learnt_and_recounted():
    y = np.random.default_rng(0).random(4000)
    result = omm.loads(QUANTILES).run({"y": y}, delay=3)
    assert result.certificate.guaranteed
    assert result.certificate.holds
    for entry in result.certificate.results:
        covered = (y <= result.actions[f"q_{entry.index['l']}"]).mean()
        assert entry.left == pytest.approx(covered)
        assert covered == pytest.approx(entry.index["l"] / 100, abs=0.07)


def test_the_joint_lottery_is_what_is_drawn():
    spec = two(second="-b", margin=-2)
    drawn = []
    for seed in range(300):
        play = spec.learner(seed=seed).act({"x": True})
        drawn.append((play.action["a"], play.action["b"]))
    assert sum(play.strategy.values()) == pytest.approx(1)
    assert set(drawn) <= set(play.strategy)
    for move, share in play.strategy.items():
        assert drawn.count(move) / 300 == pytest.approx(share, abs=0.1)


def test_waiting_plays_are_saved():
    learner = omm.loads(QUANTILES).learner()
    random = np.random.default_rng(0)
    plays = [learner.act() for _ in range(5)]
    copy = pickle.loads(pickle.dumps(learner))
    for play in plays:
        outcome = {"y": random.random()}
        learner.update(play, outcome)
        copy.update(play, outcome)
    assert copy.certificate() == learner.certificate()
    assert copy.act().action == learner.act().action


def test_the_subgames_share_one_room():
    spec = omm.loads(
        "action a[k in 1..6]: bool\nrequire seldom[k in 1..6]: mean(a[k]) <= 0.1\nprefer -sum(a)"
    )
    learner = spec.learner()
    potentials = []
    for _ in range(300):
        play = learner.act()
        session = learner._session
        worst = sum(solver.solution["upper"] for solver in session.engine.solvers)
        assert not potentials or worst <= max(20 - potentials[-1], 20.5 / 2) + 1e-4
        learner.update(play, {})
        potentials.append(float(session.totals["potential"]))
    assert max(potentials) > 19
    assert learner.certificate().holds


def test_a_finite_and_a_continuous_action_each_get_their_backend():
    spec = omm.loads(
        "action a: 0..1\naction x: [0, 1]\noutcome y: [0, 1]\n"
        "require first: mean(a) == mean(y)\nrequire second: mean((x - y)^2) <= 0.25"
    )
    certificate = spec.simulate(20).certificate
    assert certificate.backend == "kernel, clarabel"
    assert certificate.guaranteed


def test_too_many_subgames_are_refused():
    with pytest.raises(omm.SpecError, match="more than 256 subgames"):
        omm.loads("action a[k in 1..300]: bool\nrequire r[k in 1..300]: mean(a[k]) <= 0.5")
