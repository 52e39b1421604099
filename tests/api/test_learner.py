"""`act` and `update`, one round at a time."""

import copy
import gc
import pickle
import sys
import tracemalloc

import numpy as np
import pytest

import omm_dsl as omm
from tests.online.cases import PENNIES, SHOPS, play_through, sales

ROW = {"shop": "NA", "hint": 0.5}


@pytest.fixture(scope="module")
def spec():
    return omm.loads(SHOPS)


def test_the_certificate_matches_the_transcript(spec):
    frame = sales(200)
    learner = spec.learner()
    frame["p"] = [action["p"] for action in play_through(learner, frame)]
    gaps = (frame.sold - frame.p).groupby(["shop=" + frame.shop, frame.p]).mean().to_dict()
    results = learner.certificate().results
    means = {(e.index["g"], e.index["v"]): e.mean for e in results if e.index["g"] != "all_shops"}
    assert means == pytest.approx(gaps)


def test_looking_changes_nothing(spec):
    watched = spec.learner()
    alone = spec.learner()
    for row in sales(60).to_dict("records"):
        watched.strategy({"shop": f"stranger {watched.rounds}", "hint": 0.1})
        lottery = watched.strategy(row)
        watched.certificate()
        play = watched.act(row)
        twin = alone.act(row)
        watched.strategy(ROW)
        assert play.action == twin.action
        assert play.strategy == twin.strategy
        assert play.strategy == lottery
        assert lottery[play.action["p"]] > 0
        watched.update(play, row)
        alone.update(twin, row)
    assert watched.certificate() == alone.certificate()


def test_a_play_is_updated_once_by_its_own_learner(spec):
    learner = spec.learner()
    other = spec.learner()
    play = learner.act(ROW)
    foreign = other.act(ROW)
    with pytest.raises(omm.OmmError, match="another learner's"):
        learner.update(foreign, {"sold": 1})
    with pytest.raises(omm.OmmError, match="takes the play"):
        learner.update({"sold": 1}, play)
    learner.update(play, {"sold": 1})
    with pytest.raises(omm.OmmError, match="already has its outcome"):
        learner.update(play, {"sold": 1})
    assert learner.certificate().rounds == 1


def test_a_copy_shares_past_plays_but_not_later_ones(spec):
    learner = spec.learner(batch=2)
    before = learner.act(ROW)
    twin = copy.deepcopy(learner)
    after = learner.act(ROW)
    twin.act({"shop": "007", "hint": 0.9})
    twin.update(pickle.loads(pickle.dumps(before)), {"sold": 1})
    with pytest.raises(omm.OmmError, match="another learner's"):
        twin.update(after, {"sold": 1})
    assert [play.round for play in twin.pending] == [2]


def test_a_refused_row_leaves_the_learner_as_it_was(spec):
    learner = spec.learner()
    clean = spec.learner()
    for each in (learner, clean):
        play_through(each, sales(20))
    for context in ({"shop": "new"}, {"shop": "new", "hint": 2}, {"shop": None, "hint": 0}, 7):
        with pytest.raises(omm.DataError, match="round 21"):
            learner.act(context)
    play, twin = (each.act({"shop": "fourth", "hint": 0.5}) for each in (learner, clean))
    with pytest.raises(omm.DataError, match="one value too many"):
        learner.act({"shop": "fifth", "hint": 0.5})
    for outcome in ({}, {"sold": 0.5}, {"sold": None}, {"sold": float("nan")}):
        with pytest.raises(omm.DataError, match="round 21.*sold"):
            learner.update(play, outcome)
    learner.update(play, {"sold": 1})
    clean.update(twin, {"sold": 1})
    assert play_through(learner, sales(20, 1)) == play_through(clean, sales(20, 1))
    assert learner.certificate() == clean.certificate()


def test_memory_does_not_grow_with_the_rounds(spec):
    learner = spec.learner()
    frame = sales(400)

    def held_after_more_rounds():
        play_through(learner, frame)
        # Python's cache of attribute names is bounded, but takes thousands of rounds to fill.
        getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", None))()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, _, third = (held_after_more_rounds() for _ in range(3))
    finally:
        tracemalloc.stop()
    assert third - first < 8 * 2 * len(frame), "a number was kept for each round"


def exploit_batches(learner, batches):
    """See a batch's hundred strategies, then make every coin fall on the side they neglect."""
    for _ in range(batches):
        plays = [learner.act() for _ in range(100)]
        heads = np.mean([play.strategy.get(1, 0) for play in plays])
        for play in plays:
            learner.update(play, {"coin": int(heads < 0.5)})
    return learner.certificate()


@pytest.mark.parametrize("rule", ["anytime", "fixed"])
def test_bounds_hold_against_an_adversary_that_exploits_declared_batches(rule):
    spec = omm.loads(
        "action guess: {0, 1}\noutcome coin: {0, 1}\n"
        "loss regret[k in {0, 1}]: (guess != coin) - (k != coin)"
    )
    settings = {"rule": rule, "horizon": 6000}
    declared = exploit_batches(spec.learner(batch=100, **settings), 60)
    assert declared.guaranteed
    assert declared.holds
    assert not any(entry.vacuous for entry in declared.results)
    undeclared = exploit_batches(spec.learner(**settings), 60)
    if rule == "anytime":
        assert undeclared == declared
    else:
        assert not undeclared.guaranteed
        assert "Nothing is guaranteed" in str(undeclared)
        assert undeclared.results[0].mean > declared.results[0].mean


def test_outcomes_may_come_in_any_order():
    learner = omm.loads(PENNIES).learner(batch=3)
    plays = [learner.act() for _ in range(3)]
    for play, coin in zip(reversed(plays), (1, 1, 0), strict=True):
        learner.update(play, {"coin": coin})
    certificate = learner.certificate()
    guesses = sum(play.action["guess"] for play in plays)
    assert certificate.guaranteed
    assert certificate.results[0].mean == pytest.approx((guesses - 2) / 3)
