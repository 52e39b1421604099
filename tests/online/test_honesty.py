"""Rounds that count for nothing get a note, and a guarantee is given only where it was earned."""

import numpy as np
import pytest

import omm_dsl as omm
from tests.online.cases import Flaky

FORECAST = "action p: grid(0, 1, 10)\noutcome y: {0, 1}\n"
UNBIASED = "mean(p) == mean(y) within 0.05\n"


def said(certificate):
    return " ".join(str(certificate).split())


def test_a_track_that_was_undefined():
    spec = omm.loads(f"context f: [-1, 1]\n{FORECAST}require r: {UNBIASED}track root: sqrt(f)")
    assert "'root' had no value in 2 rounds" in said(
        spec.run({"f": [-1, -1, 0.25], "y": [0, 1, 1]}).certificate
    )


def test_rounds_in_no_group_and_a_group_with_no_round():
    groups = 'context s: text\ngroups G = {north: s == "n", south: s == "s"}\n'
    spec = omm.loads(f"{FORECAST}{groups}require r[g in G]: {UNBIASED}")
    words = said(spec.run({"s": ["n", "S", "S"], "y": [0, 1, 1]}).certificate)
    assert "No requirement applied to 2 of 3 rounds" in words
    assert "No round counted for the group 'south'" in words


@pytest.mark.parametrize(
    ("days", "note"), [([1, 2, 1], "returns to 1 after 2"), ([3, 2, 1], "backwards, from 3 to 2")]
)
def test_a_batch_column_out_of_order(days, note):
    spec = omm.loads(f"{FORECAST}require r: {UNBIASED}")
    assert note in said(spec.run({"day": days, "y": [0, 1, 1]}, batch="day").certificate)


def test_smoothness_is_tested_within_groups():
    spec = omm.loads(
        "context rare: bool\naction q: grid(0, 1, 100)\noutcome s: smooth(0, 1, 2)\n"
        "groups G = {everyone: true, few: rare}\n"
        "require covers[g in G]: mean(s <= q) == 0.9 within 0.02"
    )
    random = np.random.default_rng(0)
    rare, spread = random.random((2, 20_000))
    rare = rare < 0.015
    assert spec.run({"rare": rare, "s": spread}).certificate.guaranteed
    certificate = spec.run(
        {"rare": rare, "s": np.where(rare, 0.5 + spread / 50, spread)}
    ).certificate
    assert not certificate.guaranteed
    assert "in the group 'few'" in said(certificate)


def test_an_audit_rounds_in_every_comparison():
    spec = omm.loads(
        f"{FORECAST}require r[v in grid(0, 1, 10)]: mean((p == v) * (y - p)) == 0 within 0.005"
    )
    chance, luck = np.random.default_rng(0).random((2, 20_000))
    assert spec.audit({"p": chance, "y": luck < chance}).certificate.holds
    assert not spec.audit({"p": 1 - chance, "y": luck < chance}).certificate.holds


def test_a_strategy_that_did_not_verify_voids_the_guarantee():
    stubborn = Flaky(range(1000), lambda game: np.eye(11)[0])
    spec = omm.loads(f"{FORECAST}require r: {UNBIASED}")
    certificate = spec.run({"y": [1] * 500}, backend=[stubborn]).certificate
    assert not certificate.holds
    assert not certificate.guaranteed


def test_a_lost_late_play_does_not_end_the_batch_of_the_others():
    spec = omm.loads(f"{FORECAST}require r: {UNBIASED}")
    learner = spec.learner(rule="fixed", horizon=100, batch=2)
    first, second, late = (learner.act() for _ in range(3))
    weights = learner.weights()
    learner.abandon(late)
    learner.update(first, {"y": 1})
    assert learner.weights() == weights
    learner.update(second, {"y": 1})
    assert learner.weights() != weights
    assert learner.certificate().guaranteed


def test_the_bound_in_mid_batch_covers_the_plays_settled_so_far():
    spec = omm.loads("action a: bool\noutcome y: bool\nrequire r: mean(2 * (a == y)) <= 1")
    learner = spec.learner(rule="fixed", horizon=100, batch=10)
    plays = [learner.act() for _ in range(10)]
    # With one coordinate and C = 1, the slack at a batch's end is Azuma's term alone.
    slack = np.sqrt(2 * 10 * 100 * np.log(20))
    for settled, play in enumerate(plays, 1):
        learner.update(play, {"y": True})
        (entry,) = learner.certificate().results
        assert entry.bound * settled == pytest.approx(slack + 2 * (settled % 10))
