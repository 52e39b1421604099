"""Points are saved with a learner and its waiting plays, and follow `adopt`."""

import numpy as np
import pytest

import omm_dsl as omm
from tests.convex.specs import CALIBRATION, forecasting

OBJECTIVE = "minimize max(mean(p), mean(1 - p)) - log(mean(p))\n"
ROWS = forecasting(120).to_dict("records")


def advance(learner, rows, first):
    """Play some rows, each of whose outcomes comes five rounds late. Return the actions."""
    actions = []
    for t, row in enumerate(rows, first):
        actions.append(learner.act(row, id=t).action)
        if t >= 5:
            learner.update(t - 5, ROWS[t - 5])
    return actions


def entries(learner):
    return {e.title: (e.mean, e.bound) for e in learner.certificate().results}


def points(learner):
    return {
        k: np.concatenate(points).tolist()
        for k, points in learner.surrogate(ROWS[0]).points.items()
    }


@pytest.mark.parametrize("text", [CALIBRATION, CALIBRATION + OBJECTIVE])
def test_a_loaded_learner_goes_on_exactly_as_the_saved_one(text, tmp_path):
    learner = omm.loads(text).learner()
    advance(learner, ROWS[:60], 0)
    learner.save(tmp_path / "state")
    loaded = omm.Learner.load(tmp_path / "state")

    assert advance(loaded, ROWS[60:], 60) == advance(learner, ROWS[60:], 60)
    assert entries(loaded) == entries(learner)
    assert points(loaded) == points(learner)
    assert loaded.certificate().objective == learner.certificate().objective


def test_points_follow_their_statements_when_those_change_places():
    other = "require level: max(mean(p - y), mean(y - p)) <= 0.2\n"
    head, requirement = CALIBRATION.split("require")
    learner = omm.loads(CALIBRATION + other).learner()
    twin = omm.loads(CALIBRATION + other).learner()
    advance(learner, ROWS[:60], 0)
    advance(twin, ROWS[:60], 0)
    learner.adopt(omm.loads(f"{head}{other}require{requirement}track rate: y"))

    assert points(learner) == points(twin)
    for t in range(55, 60):
        learner.update(t, ROWS[t])
        twin.update(t, ROWS[t])
    assert points(learner) == points(twin)


def test_a_changed_requirement_starts_again_and_an_unchanged_objective_goes_on():
    learner = omm.loads(CALIBRATION + OBJECTIVE).learner()
    advance(learner, ROWS[:60], 0)
    before = points(learner)
    learner.adopt(omm.loads(CALIBRATION.replace("0.125", "0.2") + OBJECTIVE))
    for t in range(55, 60):
        learner.update(t, ROWS[t])

    after = points(learner)
    assert not np.any([point for title, point in after.items() if title != "objective"])
    assert after["objective"] == before["objective"]
    assert entries(learner) == {}


def test_a_changed_objective_starts_again_and_the_requirements_go_on():
    learner = omm.loads(CALIBRATION + OBJECTIVE).learner()
    advance(learner, ROWS[:60], 0)
    before = points(learner)
    learner.adopt(omm.loads(CALIBRATION + "minimize abs(mean(p) - 0.5)"))

    assert points(learner) == before | {"objective": [0.0]}
    advance(learner, ROWS[60:], 60)
    assert learner.certificate().rounds == 115
