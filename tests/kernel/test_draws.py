"""Which draws a seed gives: its own to each spec, and the same whatever only watches."""

import numpy as np
import pytest

import omm_dsl as omm

# Whatever the outcomes, the one best strategy is a fair coin. So the actions show the draws.
COIN = """
    context hint: [0, 1]
    action a: {0, 1}
    outcome y: {0, 1}
    loss caught when hint >= 0: a == y
"""
ROUNDS = 2000
ROWS = {"hint": np.full(ROUNDS, 0.5), "other": np.zeros(ROUNDS), "y": np.zeros(ROUNDS)}


def tosses(text, seed=0):
    return omm.loads(text).run(ROWS, seed=seed).actions["a"].to_numpy()


@pytest.mark.parametrize(
    "other",
    [
        COIN.replace("caught", "found"),
        COIN.replace("a == y", "a != y"),
        COIN.replace("hint >= 0", "hint >= 0.25"),
        COIN.replace("hint", "other"),
    ],
)
def test_different_specs_draw_unrelated_numbers(other):
    first = tosses(COIN)
    second = tosses(other)
    assert abs(first.mean() - 0.5) < 0.05
    assert abs(second.mean() - 0.5) < 0.05
    assert abs((first == second).mean() - 0.5) < 0.05


@pytest.mark.parametrize(
    "same",
    [
        COIN + "track heads: a",
        COIN + "emit tails = 1 - a",
        f"    context other: real\n    let twice = 2 * other{COIN}track size: twice",
        COIN.replace("loss", "## a caption\nloss"),
        COIN.replace("[0, 1]", "[0, 1] optional"),
    ],
)
def test_what_does_not_steer_changes_no_draw(same):
    assert (tosses(same) == tosses(COIN)).all()


def test_a_learner_keeps_its_draws_under_an_adopted_spec(tmp_path):
    learner = omm.loads(COIN).learner().adopt(omm.loads(COIN.replace("caught", "found")))
    learner.save(tmp_path / "state")
    learner = omm.Learner.load(tmp_path / "state")
    played = []
    for _ in range(60):
        played.append((play := learner.act({"hint": 0.5})).action["a"])
        learner.update(play, {"y": 0})
    assert played == tosses(COIN)[:60].tolist()


def test_one_learners_action_may_be_anothers_context():
    """With the same draws, the second's guess would follow its context, and lose every round."""
    first = tosses(COIN)
    second = omm.loads("""
        context seen: {0, 1}
        action a: {0, 1}
        outcome y: {0, 1}
        loss caught: a == y
    """).run({"seen": first, "y": first})
    assert abs((second.actions["a"] == first).mean() - 0.5) < 0.05
    assert second.certificate.holds
