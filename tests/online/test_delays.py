"""Outcomes that come late, out of order or never."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import omm_dsl as omm
from benchmarks.lateness import CALIBRATED, DELAYS, exploit
from omm_dsl.base import limits
from tests.catalogue.entries import load
from tests.online.cases import SHOPS, printed, sales
from tests.solvers import Stubborn

SPEC = omm.loads(SHOPS)
ROW = {"shop": "NA", "hint": 0.5}


@pytest.mark.parametrize("kind", DELAYS)
def test_bounds_hold_against_an_adversary_that_exploits_the_delay(kind):
    for seed in range(3):
        certificate = exploit(omm.loads(CALIBRATED).learner(seed=seed), kind, 1500, seed)
        assert certificate.holds
        assert certificate.guaranteed


def test_a_backend_that_plays_badly_is_caught_at_a_delay_of_100():
    learner = omm.loads(CALIBRATED).learner(backend=[Stubborn()])
    assert exploit(learner, "100", 4000, 0).holds is False


def test_stakes_follow_their_definition():
    spec = omm.loads("action p: {0, 1}\noutcome y: [0, 1]\nrequire fair: mean(y) == mean(p)")
    learner = spec.learner()
    random = np.random.default_rng(0)
    waiting = []
    rates = 0.5 ** np.arange(1, 17)
    signs = np.array([[1], [-1]])
    free = np.full((2, 16), 1 / 32)
    for settled in range(1, 201):
        while len(waiting) < 2:
            waiting.append((learner.act(), rates * free))
            free = free - rates * free
        play, stake = waiting.pop(random.integers(2))
        y = random.random()
        learner.update(play, {"y": y})
        returned = stake * (1 + signs * (y - play.action["p"]))
        free = np.maximum(free + returned, 1 / 32 / (max(settled, 3) + 1) ** 2)
    # Two plays wait at once, so the rate of a half is dropped.
    weights = free[:, 1:] @ rates[1:]
    assert list(learner.weights().values()) == pytest.approx(weights / weights.sum(), rel=1e-3)


def test_a_run_a_live_loop_and_a_loaded_learner_agree_with_1000_plays_waiting(tmp_path):
    random = np.random.default_rng(0)
    spec = load("recalibration")
    rows = [
        {"model": f, "region": "ns"[k % 2], "y": int(random.random() < f**2)}
        for k, f in enumerate(random.random(2600))
    ]
    learner = spec.learner()
    actions = []
    for k, row in enumerate(rows):
        actions.append(learner.act(row, id=k).action["p"])
        if k >= 1000:
            learner.update(k - 1000, rows[k - 1000])
        if k == 1500:
            learner.save(tmp_path / "state")
            learner = omm.Learner.load(tmp_path / "state")
            assert len(learner.pending) == 1000
    assert spec.run(rows, delay=1000).actions.p.tolist() == actions


def test_a_delay_counts_batches_when_a_column_makes_them():
    rows = sales(60).assign(day=np.arange(60) // 6)
    learner = SPEC.learner()
    plays = []
    for day, batch in rows.groupby("day"):
        plays += [learner.act(row) for row in batch.to_dict("records")]
        for k in np.flatnonzero(rows.day == day - 2):
            learner.update(plays[k], rows.iloc[k])
    assert SPEC.run(rows, batch="day", delay=2).actions.p.tolist() == [x.action["p"] for x in plays]


@pytest.mark.parametrize("batch", [None, "day"])
def test_a_column_gives_each_row_its_own_delay(batch, tmp_path):
    spec = omm.problems.recalibration("sold", "hint")
    ahead = np.arange(90) * 7 % 5
    rows = sales(90).assign(ahead=ahead)
    steps = rows.day if batch else rows.index.to_series()
    learner = spec.learner()
    plays = []
    for step, step_rows in rows.groupby(steps):
        plays += [learner.act(row) for row in step_rows.to_dict("records")]
        for k in np.flatnonzero(steps + ahead == step):
            learner.update(plays[k], rows.iloc[k])
    expected = [play.action["p"] for play in plays]
    assert spec.run(rows, batch=batch, delay="ahead").actions.p.tolist() == expected
    alone = spec.run_by(rows.assign(all=1), "all", batch=batch, delay="ahead")
    assert alone.actions.p.tolist() == expected
    # The state remembers the column, and the delay of each play that waits.
    spec.run(rows[:40], batch=batch, delay="ahead", state=tmp_path / "s")
    assert spec.run(rows, batch=batch, state=tmp_path / "s").actions.p.tolist() == expected


def test_an_audit_takes_a_column_of_delays(omm_cli):
    Path("spec.omm").write_text(SHOPS)
    sales(300).assign(p=1, ahead=20).to_csv("rows.csv", index=False)
    command = "audit", "spec.omm", "rows.csv", "--json", "--delay"
    assert printed(omm_cli(*command, "ahead")) == printed(omm_cli(*command, 20))
    assert printed(omm_cli(*command, 0), status=1)["alarm"]


@pytest.mark.parametrize(("ahead", "message"), [(1.5, "whole"), (-1, "outside"), (None, "blank")])
def test_a_delay_in_a_column_is_a_count(ahead, message):
    with pytest.raises(omm.DataError, match=f"'ahead'.*{message}"):
        SPEC.run(sales(2).assign(ahead=[0, ahead]), delay="ahead")


@pytest.mark.parametrize(("delay", "lost"), [(5, 0), (6, 34)])
def test_an_outcome_may_take_as_many_rounds_as_expire_allows(delay, lost):
    rows = sales(40).to_dict("records")
    learner = SPEC.learner(expire=5)
    for k in range(40 + delay):
        if k < 40:
            learner.act(rows[k], id=k)
        if k >= delay:
            learner.update(k - delay, rows[k - delay])
    certificate = SPEC.run(rows, delay=delay, expire=5).learner.certificate()
    assert certificate == learner.certificate()
    assert certificate.lost == lost


def test_plays_are_found_by_id_and_lost_ones_are_counted():
    learner = SPEC.learner(expire=2)
    for name in ("a", "b", 17):
        learner.act(ROW, id=name)
    with pytest.raises(omm.OmmError, match="waiting already"):
        learner.act(ROW, id="b")
    learner.abandon("b")
    learner.act(ROW)
    learner.update(17, {"sold": 1})
    for lost in ("a", "b"):
        learner.update(lost, {"sold": 1})
    with pytest.raises(omm.OmmError, match="No play with the id 'c'"):
        learner.update("c", {"sold": 1})
    certificate = learner.certificate()
    assert certificate.rounds == 1
    assert certificate.waiting == 1
    assert certificate.lost == 2
    assert certificate.ignored == 2
    assert certificate.guaranteed
    assert "depend on" in str(certificate)


def test_a_blank_outcome_waits_only_if_an_option_says_so():
    rows = sales(30).astype({"sold": float})
    rows.loc[4, "sold"] = np.nan
    with pytest.raises(omm.DataError, match=r"(?s)--id.*--delay.*--expire"):
        SPEC.run(rows)
    assert SPEC.run(rows, delay=0).certificate.waiting == 1
    assert SPEC.run(rows, expire=5).certificate.lost == 1


def test_more_plays_than_fit_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "STAKES", 500)
    learner = SPEC.learner()
    with pytest.raises(omm.OmmError, match="expire"):
        for _ in range(2000):
            learner.act(ROW)
    for play in learner.pending:
        learner.update(play, {"sold": 1})
    assert learner.act(ROW).round == learner.certificate().rounds + 1


def test_threads_may_share_a_learner():
    learner = SPEC.learner()

    def serve(k):
        play = learner.act(ROW)
        learner.update(play, {"sold": k % 2})
        return play.round, (play.action["p"] - k % 2) ** 2

    with ThreadPoolExecutor(8) as pool:
        rounds, errors = zip(*pool.map(serve, range(3000)), strict=True)
    assert sorted(rounds) == list(range(1, 3001))
    assert learner.certificate().tracks[0].mean == pytest.approx(np.mean(errors))


def test_a_random_seed_is_fresh_and_kept():
    first = SPEC.learner(seed="random")
    second = SPEC.learner(seed="random")
    assert second.seed != first.seed == pickle.loads(pickle.dumps(first)).seed
