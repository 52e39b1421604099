"""Adopting a spec loses nothing that still means the same."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from tests.catalogue.entries import EXAMPLES, NAMES, load

ROUNDS = 24


def transcript(spec, rows, moments):
    """What is played with three plays waiting, if an equal spec is adopted at some moments."""
    learner = spec.learner()
    equal = omm.loads(spec.to_omm())
    waiting = []
    played = []
    for number, row in enumerate(rows):
        play = learner.act(row)
        played.append((play.action, play.context))
        waiting.append((play, row))
        if number in moments:
            learner.adopt(equal)
        if len(waiting) > 3:
            learner.update(*waiting.pop(number % 3))
    pending = [(play.round, play.action, play.context) for play in learner.pending]
    return played, pending, learner.certificate().to_dict()


@pytest.mark.parametrize("name", NAMES)
def test_adopting_an_equal_spec_at_random_moments_changes_nothing(name):
    rows = pd.read_csv(EXAMPLES / f"{name}.csv", nrows=ROUNDS).to_dict("records")
    moments = np.random.default_rng(list(name.encode())).choice(ROUNDS - 4, 3, replace=False)
    assert transcript(load(name), rows, moments) == transcript(load(name), rows, [])


CALLS = """
    context score: [0, 1]
    context shop: text optional
    action call: bool
    outcome buys: bool
    maximize mean(call and buys)
    require staff: mean(call) <= 0.2
"""


@pytest.mark.parametrize(
    "changed",
    [
        CALLS + "track average: score",
        CALLS.replace("0.2", "0.3"),
        CALLS + "context age: real optional",
        CALLS + "groups G = {each shop}\nrequire fair[g in G]: mean(call) <= 0.5",
    ],
    ids=["track", "limit", "context", "groups"],
)
@pytest.mark.parametrize("copied", [lambda x: x, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_learner_takes_its_own_plays_after_adopting(changed, copied):
    learner = omm.loads(CALLS).learner()
    plays = []
    for k in range(30):
        plays.append(learner.act({"score": k / 30, "shop": "a"}))
        if k >= 10:
            learner.update(plays[k - 10], {"buys": k % 2})
    learner = copied(learner.adopt(omm.loads(changed)))
    predicted = [play.context["mean(buys)"] for play in learner.pending]
    assert predicted == [play.context["mean(buys)"] for play in plays[20:]]
    for play in plays[20:]:
        learner.update(play, {"buys": 1})
    assert not learner.pending


def test_a_copy_still_refuses_a_play_of_the_same_round_for_another_row():
    learner = omm.loads(CALLS).learner()
    other = copy.deepcopy(learner)
    learner.act({"score": 0.9})
    with pytest.raises(omm.OmmError, match="another learner's"):
        learner.adopt(omm.loads(CALLS)).update(other.act({"score": 0.8}), {"buys": 1})
