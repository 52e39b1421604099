"""What an objective predicts, and how it explores."""

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.passes import form_of
from omm_dsl.language.parser import parse

ARMS = """
action arm: 1..3
outcome win[k in 1..3]: bool from "reward" seen when arm == k
maximize mean(win[arm])
"""


@pytest.mark.parametrize(("backend", "rounds"), [("kernel", 2000), ("clarabel", 300)])
def test_each_action_is_drawn_as_often_as_the_strategies_say(backend, rounds):
    learner = omm.loads(ARMS + "require rare: mean(arm == 3) <= 0.2").learner(backend=backend)
    random = np.random.default_rng(0)
    drawn, shares = np.zeros((2, rounds, 3))
    for t in range(rounds):
        play = learner.act()
        drawn[t, play.action["arm"] - 1] = 1
        shares[t] = [play.strategy.get(arm, 0.0) for arm in (1, 2, 3)]
        learner.update(play, {"reward": random.random() < 0.5})
    variances = (shares * (1 - shares)).sum(axis=0)
    assert variances.sum() > 20
    assert (abs((drawn - shares).sum(axis=0)) < 3 * np.sqrt(variances)).all()


def test_arms_share_one_column(tmp_path):
    spec = omm.loads(ARMS)
    learner = spec.learner()
    log = {"arm": [], "reward": []}
    for _ in range(200):
        play = learner.act()
        log["arm"].append(play.action["arm"])
        log["reward"].append(play.action["arm"] == 2)
        learner.update(play, {"reward": log["reward"][-1]})
    assert log["arm"].count(2) > 180
    assert spec.audit(log).certificate.objective == np.mean(log["reward"])
    assert (
        spec.run({"reward": [True, False] * 5}, state=tmp_path / "s").certificate.objective == 0.5
    )


def test_outcomes_that_are_seen_together_cannot_share_a_column():
    with pytest.raises(omm.SpecError, match=r"'win\[1\]' and 'win\[2\]' can be seen together"):
        omm.loads(ARMS.replace("arm == k", "arm >= k"))


def test_the_advice_on_an_objective_that_no_action_moves_compiles():
    with pytest.raises(omm.SpecError, match="no action can move this objective") as caught:
        omm.loads("action arm: 1..3\noutcome win: bool\nmaximize mean(win)")
    advice = "\n".join(line.strip() for line in str(caught.value).splitlines()[-2:])
    assert omm.loads("action arm: 1..3\n" + advice.replace("ACTIONS", "1..3").replace("…", "bool"))


def test_a_text_context_is_learnt():
    device = np.random.default_rng(0).choice(["1", "2", "3"], 600)
    spec = omm.loads("context device: text\n" + ARMS.replace('from "reward"', ""))
    wins = {f"win_{k}": device == str(k) for k in (1, 2, 3)}
    assert (spec.run({"device": device} | wins).actions.arm == device.astype(int))[
        300:
    ].mean() > 0.95


def predicted_features(text):
    """The features that are predicted from estimates which have nothing to do with each other."""
    form = form_of(parse(text))
    random = np.random.default_rng(0)
    values = {e.variable: random.uniform(*e.logit_range, 200) for e in form.estimates}
    return form.outcomes, Evaluator(form.predicted).matrix(values, 200)


def test_the_chances_of_exclusive_cases_sum_to_one():
    outcomes, psi = predicted_features(
        'action a: {"x", "y", "z"}\noutcome b: {"x", "y", "z"}\nmaximize mean(a == b)'
    )
    assert psi[list(outcomes.runs.values())].sum(axis=0) == pytest.approx(1)


def test_a_distribution_function_rises_and_its_moments_fit_it():
    outcomes, psi = predicted_features(
        "action stock: 1..3\noutcome demand: [0, 4]\nmaximize mean(3 * min(stock, demand) - stock)"
    )
    below = np.array([0 * psi[0], *(psi[outcomes.runs[0, k, 0]] for k in range(3)), psi[0]])
    moments = np.array([0 * psi[0], *(psi[outcomes.runs[0, k, 1]] for k in range(3))])
    masses = np.diff(below, axis=0)
    added = np.diff(moments, axis=0)
    edges = np.array(outcomes.edges, float)[:, None]
    assert (masses >= 0).all()
    assert (added >= edges[:3] * masses[:3] - 1e-12).all()
    assert (added <= edges[1:4] * masses[:3] + 1e-12).all()


def test_a_small_safe_group_is_found():
    spec = omm.loads(
        "context is_safe: bool\naction lend: bool\noutcome bad: bool seen when lend\n"
        "maximize mean(lend)\nrequire risk when lend: mean(bad) <= 0.15"
    )
    for seed in range(5):
        kind, luck = np.random.default_rng(seed).random((2, 10_000))
        is_safe = kind < 0.1
        rows = {"is_safe": is_safe, "bad": luck < np.where(is_safe, 0.05, 0.6)}
        lent = spec.run(rows, seed=seed).actions.lend.to_numpy()
        assert lent[5000:][is_safe[5000:]].mean() > 0.95
