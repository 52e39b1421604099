"""Whatever the prices and the estimates say, the requirements keep their bounds."""

import math

import numpy as np
import pytest

import omm_dsl as omm
from tests.catalogue.entries import load
from tests.engine.objectives.test_learning import ENTRIES

LOANS = """
    action lend: bool
    outcome bad: bool {}
    maximize mean(lend)
    require risk when lend: mean(bad) <= 0.15
"""


@pytest.mark.parametrize("name", ENTRIES)
def test_the_catalogue_keeps_its_bounds_against_the_worst(name):
    certificate = load(name).simulate(600).certificate
    assert certificate.guaranteed
    assert certificate.holds


def test_safety_overrules_a_favourite_whose_estimate_is_fooled():
    """The spec's own estimate is of rounds in which nothing is lent, and those never default."""
    spec = omm.loads(LOANS.format("") + "\n    estimate chance = mean(bad)")
    learner = spec.learner()
    lent = []
    for _ in range(4000):
        play = learner.act()
        learner.update(play, {"bad": play.strategy.get(True, 0) > 0.001})
        lent.append(play.action["lend"])
    certificate = learner.certificate()
    assert certificate.guaranteed
    assert certificate.holds
    assert certificate.circumstances.overruled > 20
    assert sum(lent) < 100


def test_the_ceiling_allows_for_the_wider_room():
    learner = omm.loads(LOANS.format("")).learner(delta=0.5)
    for _ in range(300):
        play = learner.act()
        learner.update(play, {"bad": play.strategy.get(True, 0) > 0.001})
    session = learner._session
    unsure = int(session.totals["unsure"])
    ceiling = 2.5 * (1 + 2.14 * (unsure + 2) * math.log(unsure + 2) ** 2 / 0.5)
    assert unsure
    assert session.rule.log_ceiling == pytest.approx(math.log(ceiling), abs=1e-4)


@pytest.mark.parametrize("clause", ["", "seen when lend"])
def test_a_learner_lends_again_after_every_loan_failed(clause):
    random = np.random.default_rng(0)
    bad = np.r_[random.random(500) < 0.05, np.ones(500), random.random(9000) < 0.05]
    result = omm.loads(LOANS.format(clause)).run({"bad": bad})
    assert result.actions["lend"][-1000:].mean() > 0.95
    assert result.certificate.holds


def test_lost_plays_that_share_an_action_void_the_guarantee():
    spec = omm.loads("action p: 0..1\noutcome y: bool\nrequire r: mean(p) == mean(y)")
    random = np.random.default_rng(0)

    def certificate(is_lost):
        learner = spec.learner()
        for t in range(600):
            play = learner.act()
            if is_lost(t, play.action["p"]):
                learner.abandon(play)
            else:
                learner.update(play, {"y": random.random() < 0.5})
        return learner.certificate()

    by_action = certificate(lambda _, p: p == 1 and random.random() < 0.5)
    assert not by_action.guaranteed
    assert "`seen when`" in by_action.notes[0]
    assert certificate(lambda *_: random.random() < 0.3).guaranteed
    assert certificate(lambda t, _: 200 < t < 400).guaranteed


@pytest.mark.parametrize(
    ("more", "is_guaranteed"),
    [("", True), ("require volume: mean(lend) <= 0.9", False)],
)
def test_a_lost_play_voids_the_guarantee_if_others_lose_unseen(more, is_guaranteed):
    learner = omm.loads(LOANS.format("seen when lend") + "\n" + more).learner()
    while not (play := learner.act()).action["lend"]:
        pass
    assert learner.certificate().guaranteed
    learner.abandon(play)
    assert learner.certificate().guaranteed is is_guaranteed


def test_many_lost_loans_keep_the_guarantee():
    learner = omm.loads(
        "context is_good: bool\naction lend: bool\noutcome bad: bool seen when lend\n"
        "maximize mean(lend * (2 * is_good - 1))\nrequire risk when lend: mean(bad) <= 0.15"
    ).learner()
    for t in range(600):
        play = learner.act({"is_good": t % 2})
        if t % 10 == 1 and play.action["lend"]:
            learner.abandon(play)
        else:
            learner.update(play, {"bad": False})
    assert learner.certificate().lost > 50
    assert learner.certificate().guaranteed
