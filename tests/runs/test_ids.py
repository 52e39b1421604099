"""Daily files whose rows have ids."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from omm_dsl.online.feeder import Feeder
from omm_dsl.runs import table
from tests.online.cases import SHOPS, printed, read_out, sales

SPEC = omm.loads(SHOPS)
ROWS = sales(40)[["shop", "hint", "sold"]].assign(order=[f"o{k}" for k in range(40)])


@pytest.fixture
def send(omm_cli):
    Path("spec.omm").write_text(SHOPS)

    def run(rows, *more):
        rows.to_csv("day.csv", index=False)
        command = "run spec.omm day.csv --state state --id order --out out.csv --json"
        return omm_cli(*command.split(), *more)

    return run


def test_new_rows_and_old_outcomes_may_come_in_any_order(send):
    assert printed(send(ROWS[:20].drop(columns="sold")))["waiting"] == 20
    first = read_out().p.tolist()
    answers = ROWS[["order", "sold"]][:15][::-1]
    certificate = printed(send(pd.concat([ROWS[20:].drop(columns="sold"), answers])))
    assert (certificate["rounds"], certificate["waiting"]) == (15, 25)

    learner = omm.loads(SHOPS).learner()
    rows = ROWS.to_dict("records")
    assert [learner.act(row, id=row["order"]).action["p"] for row in rows[:20]] == first
    for row in answers.to_dict("records"):
        learner.update(row["order"], row)
    later = [learner.act(row).action["p"] for row in rows[20:]]
    assert read_out().p.tolist() == later + first[:15][::-1]


def test_a_repeat_is_learnt_once_and_a_contradiction_is_refused(send):
    once = printed(send(ROWS))
    actions = read_out().p.tolist()
    assert printed(send(pd.concat([ROWS, ROWS])))["results"] == once["results"]
    assert read_out().p.tolist() == 2 * actions
    refused = send(ROWS[3:4].assign(sold=1 - ROWS.sold[3]))
    assert refused.exit_code == 2
    assert "'o3' already has another outcome" in refused.stderr
    assert printed(send(ROWS))["results"] == once["results"]


def test_an_outcome_for_an_unknown_id_is_refused(send):
    send(ROWS[:5])
    refused = send(ROWS[["order", "sold"]][5:6])
    assert refused.exit_code == 2
    assert "no play has the id 'o5'" in refused.stderr


def test_an_outcome_for_an_expired_play_is_counted_once(send):
    send(ROWS.drop(columns="sold"), "--expire", 10)
    for _ in range(2):
        certificate = printed(send(ROWS[["order", "sold"]]))
        assert (certificate["rounds"], certificate["lost"], certificate["ignored"]) == (11, 29, 29)


@pytest.fixture
def run(tmp_path):
    return lambda rows, **more: SPEC.run(rows, **{"id": "order", "state": tmp_path / "s"} | more)


def counts(result):
    """The numbers of rounds that are settled, of plays that wait, and of ignored outcomes."""
    return result.certificate.rounds, result.certificate.waiting, result.certificate.ignored


@pytest.mark.parametrize("is_one_file", [False, True])
@pytest.mark.parametrize("change", [{"hint": 0.999}, {"shop": "elsewhere"}])
def test_an_id_that_returns_with_another_context_is_refused(run, change, is_one_file):
    first = ROWS[:5].drop(columns="sold")
    again = ROWS[3:4].assign(**change)
    run(ROWS[5:6] if is_one_file else first)
    with pytest.raises(omm.DataError, match=f"'o3' was played before.*'{min(change)}'"):
        run(pd.concat([first, again]) if is_one_file else again)
    assert counts(run(ROWS[:6])) == (6, 0, 0)


def test_an_outcome_may_repeat_a_part_of_its_context_which_is_then_checked(run):
    run(ROWS[:5].drop(columns="sold"))
    with pytest.raises(omm.DataError, match="another context"):
        run(ROWS[["order", "shop", "sold"]][:5].assign(shop="elsewhere"))
    assert counts(run(ROWS[["order", "shop", "sold"]][:5])) == (5, 0, 0)


def test_another_id_column_is_refused(run):
    run(ROWS)
    with pytest.raises(omm.StateError, match="--id order, not item"):
        run(ROWS.assign(item=range(40)), id="item")


@pytest.mark.parametrize("spelling", [100000.0, "100000.0", "100000,00", " 100000", "1e+05"])
def test_an_id_is_the_same_after_it_has_been_a_float(run, spelling):
    run(ROWS[:2].assign(order=["100000", "0100000"], sold=None))
    assert [play.id for play in run({"order": [spelling], "sold": [1]}).learner.pending] == [
        "0100000"
    ]
    learner = SPEC.learner()
    learner.act(ROWS.iloc[0], id=100000)
    learner.update(spelling, {"sold": 1})
    assert learner.certificate().rounds == 1


@pytest.mark.parametrize(
    "ids", [[2.0**53], np.float32([2**24]), ["9007199254740992.0"], ["1.23457E+11"], [-1e20]]
)
def test_a_float_that_may_have_been_rounded_is_no_id(run, ids):
    with pytest.raises(omm.DataError, match="too large to be exact"):
        run(ROWS[:1].assign(order=ids))
    with pytest.raises(omm.OmmError, match="too large to be exact"):
        SPEC.learner().act(ROWS.iloc[0], id=ids[0])
    assert counts(run(ROWS[:3].assign(order=[2**53, 2**53 + 1, "12e34"]))) == (3, 0, 0)


@pytest.mark.parametrize("rows_before", [0, 10])
def test_what_was_learnt_live_is_not_learnt_again_from_a_log(run, rows_before, tmp_path):
    learner = run(ROWS[:rows_before].assign(sold=None)).learner if rows_before else SPEC.learner()
    rows = ROWS[:30].to_dict("records")
    issued = [play.action for play in learner.pending]
    issued += [learner.act(row, id=row["order"]).action for row in rows[rows_before:]]
    for row in rows[:25]:
        learner.update(row["order"], row)
    learner.save(tmp_path / "s")
    with pytest.raises(omm.DataError, match="already has another outcome"):
        run(ROWS.assign(sold=1 - ROWS.sold))
    result = run(ROWS)
    assert counts(result) == (40, 0, 0)
    assert result.actions[:30].to_dict("records") == issued


def test_a_learner_that_forgot_some_ids_takes_unknown_ones_only_as_new_rows(run, tmp_path):
    learner = SPEC.learner()
    row = ROWS.iloc[0].to_dict()
    first = learner.act(row, id="first")
    for number in range(2500):
        learner.update(learner.act(row, id=number), row)
    learner.save(tmp_path / "s")
    assert run({"order": ["first"], "sold": [1]}).actions.to_dict("records") == [first.action]
    with pytest.raises(omm.StateError, match="knows no ids for 1,476 rounds"):
        run(ROWS[:1].assign(order=0))
    run(ROWS[:5], new_rows=True)
    assert counts(run(ROWS)) == (2541, 0, 0)


@pytest.mark.parametrize("chunk", [16, 8192])
@pytest.mark.parametrize("expire", [None, 4])
def test_interleaved_outcomes_are_learnt_where_they_stand(expire, chunk, monkeypatch):
    spec = omm.problems.recalibration("sold", "hint")
    random = np.random.default_rng(0)
    learner = spec.learner(expire=expire)
    events = []
    issued = {}
    rows = sales(200).to_dict("records")
    due = np.arange(200) + random.integers(8, size=200)
    for k, row in enumerate(rows):
        events.append({"order": k, "hint": row["hint"], "sold": None})
        issued[k] = learner.act(row, id=k).action["p"]
        for j in np.flatnonzero(due == k).tolist():
            events.append({"order": j, "hint": None, "sold": rows[j]["sold"]})
            learner.update(j, rows[j])
    feeds = []
    feed = Feeder.feed
    monkeypatch.setattr(table, "LONGEST_CHUNK", chunk)
    monkeypatch.setattr(Feeder, "feed", lambda *given: feeds.append(feed(*given)))
    result = spec.run(events, id="order", expire=expire)
    assert result.actions.p.tolist() == [issued[event["order"]] for event in events]
    assert result.learner.certificate() == learner.certificate()
    assert len(feeds) == math.ceil(len(events) / chunk)
