"""However the rounds are fed, stopped or copied, the actions and the certificate are the same."""

import copy
import pickle

import pytest

import omm_dsl as omm
from tests.online.cases import CONTINUOUS, ECOS, PREFERRING, SHOPS, Flaky, play_through, sales

ROWS = 24
CASES = {
    "anytime": (SHOPS, {}),
    "fixed": (SHOPS, {"rule": "fixed", "horizon": ROWS}),
    "batches": (SHOPS, {"batch": 4}),
    "fixed batches": (SHOPS, {"rule": "fixed", "horizon": ROWS, "batch": 4}),
    "prefer": (PREFERRING, {}),
    "continuous": (CONTINUOUS, {}),
}


@pytest.mark.parametrize("backend", ["kernel", ECOS, "scs"])
@pytest.mark.parametrize("case", CASES)
def test_a_run_a_loop_and_a_resumed_loop_agree(case, backend, tmp_path):
    text, settings = CASES[case]
    frame = sales(ROWS)
    path = tmp_path / "state"
    if (case, backend) == ("continuous", "kernel"):
        backend = "auto"
    spec = omm.loads(text)
    batch = settings.get("batch", 1)
    settings = {"seed": 5, "backend": backend, **settings}
    result = spec.run(frame, **settings)
    expected = result.actions.to_dict("records")

    learner = spec.learner(**settings)
    assert play_through(learner, frame, batch) == expected
    assert learner.certificate() == result.certificate

    # Building a cvxpy problem is slow, so only the kernel is stopped at every row.
    stops = range(ROWS) if backend == "kernel" else (9, 18)
    learner = spec.learner(**settings)
    rows = frame.to_dict("records")
    actions = []
    for number, row in enumerate(rows):
        actions.append(learner.act(row).action)
        if number in stops:
            learner.save(path)
            learner = omm.Learner.load(path, spec)
        if len(learner.pending) == batch:
            for play in learner.pending:
                learner.update(play, rows[play.round - 1])
    assert actions == expected
    assert learner.certificate() == result.certificate


@pytest.mark.parametrize("backend", ["kernel", ECOS, "scs", "clarabel", "highs", Flaky()])
def test_a_pickle_and_a_deep_copy_go_on_as_the_original_does(backend):
    learner = omm.loads(SHOPS).learner(backend=backend)
    play_through(learner, sales(10))
    play = learner.act({"shop": "NA", "hint": 0.2})
    futures = []
    for each in (pickle.loads(pickle.dumps(learner)), copy.deepcopy(learner), learner):
        each.update(play, {"sold": 1})
        futures.append((play_through(each, sales(10, 1)), each.certificate()))
    assert futures[0] == futures[1] == futures[2]


def test_the_learner_of_a_result_goes_on_where_the_run_ended():
    spec = omm.loads(SHOPS)
    frame = sales(9000)
    whole = spec.run(frame)
    learner = spec.run(frame[:8900]).learner
    assert play_through(learner, frame[8900:]) == whole.actions[8900:].to_dict("records")
    tracks = {track.title: track.mean for track in whole.certificate.tracks}
    assert {track.title: track.mean for track in learner.certificate().tracks} == tracks
    assert learner.certificate() == whole.certificate


def test_a_learner_saves_to_the_same_bytes_at_any_time(tmp_path, monkeypatch):
    spec = omm.loads("action p: {0, 1}\noutcome y: {0, 1}\nrequire level: mean(p) == mean(y)\n")
    learner = spec.learner()
    learner.update(learner.act({}), {"y": 1})
    learner.act({})

    def saved_at(seconds):
        monkeypatch.setattr("time.time", lambda: seconds)
        learner.save(tmp_path / "state")
        return (tmp_path / "state").read_bytes(), pickle.dumps(learner)

    assert saved_at(1.7e9) == saved_at(1.8e9)
