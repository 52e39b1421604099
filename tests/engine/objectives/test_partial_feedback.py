"""Outcomes that are seen only after some actions, and what is remembered of earlier rounds."""

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from tests.catalogue.entries import EXAMPLES, load


def sample(name):
    return pd.read_csv(EXAMPLES / f"{name}.csv")


@pytest.mark.parametrize("delay", [0, 9])
@pytest.mark.parametrize("change", [lambda y: 1 - y, lambda _: np.nan])
def test_what_was_not_seen_changes_nothing(change, delay):
    for name, columns in [("lending", ["defaults"]), ("routing", ["solves_small", "solves_large"])]:
        data = sample(name)
        first = load(name).run(data, delay=delay)
        played = first.actions.iloc[:, 0]
        for column in columns:
            is_seen = played if name == "lending" else "solves_" + played == column
            assert 0 < is_seen.mean() < 1
            data[column] = data[column].where(is_seen, change(data[column]))
        second = load(name).run(data, delay=delay)
        assert second.actions.equals(first.actions)
        assert second.certificate == first.certificate


def test_a_seen_cell_may_be_blank_only_at_the_end():
    data = sample("lending").astype({"defaults": float})
    lent = np.flatnonzero(load("lending").run(data).actions.grant)
    data.loc[lent[-1] :, "defaults"] = np.nan
    assert load("lending").run(data).certificate.waiting == 1
    data.loc[lent[5], "defaults"] = np.nan
    with pytest.raises(omm.DataError, match=f"row {lent[5] + 1}.*is blank"):
        load("lending").run(data)


def test_a_play_with_nothing_to_see_settles_at_once():
    learner = load("lending").run(sample("lending")).learner
    refused = learner.act({"risk": 1, "region": "south"}, id="a")
    granted = learner.act({"risk": 0, "region": "north"})
    assert [play.round for play in learner.pending] == [granted.round]
    before = learner.certificate()
    learner.update(refused, {"defaults": True})
    learner.update("a", {})
    assert learner.certificate() == before
    assert before.rounds == 401
    with pytest.raises(omm.DataError, match="'defaults' is blank, but"):
        learner.update(granted, {})
    learner.update(granted, {"defaults": False})
    assert not learner.pending


def test_a_computed_outcome_is_seen_with_its_source():
    spec = omm.loads(
        "action ask: bool\nobserve paid: real seen when ask\noutcome gain: [1, 2] = paid / 10\n"
        "maximize mean(gain if ask else 1.2)\ntrack income when ask: paid"
    )
    result = spec.run({"paid": [15.0] * 200})
    assert result.certificate.tracks[0].mean == 15
    assert result.actions["ask"][-50:].mean() > 0.9


def test_the_learner_explores_and_its_predictions_do_not():
    spec = omm.loads(
        "action a: 1..2\noutcome y[k in 1..2]: bool seen when a == k\nmaximize mean(y[a])"
    )
    # The better arm fails its first tries.
    y = np.random.default_rng(0).random((3000, 2)) < [0.4, 0.7]
    y[:10, 1] = False
    result = spec.run({"y": y})
    assert (result.actions["a"][-1000:] == 2).mean() > 0.9
    fresh = [spec.learner(seed=seed) for seed in range(12)]
    assert len({learner.peek()["a"] for learner in fresh}) == 2
    assert len({learner.predict({"row": [1]})["a"][0] for learner in fresh}) == 1


def test_a_summary_says_when_its_means_lean_to_what_needed_no_outcome():
    learner = load("lending").learner()
    for row in sample("lending").drop(columns="defaults").head(30).to_dict("records"):
        learner.act(row)
    assert "the means lean to them" in " ".join(learner.certificate().details().split())


@pytest.mark.parametrize("highest", [10, 1000])
def test_a_generous_range_costs_little(highest):
    spec = omm.loads(f"""
        context v: [0, 1]
        action a: bool
        outcome y: [0, {highest}] seen when a
        maximize mean(a * (y - 5))
    """)
    v = np.random.default_rng(0).random(2000)
    best = np.maximum(10 * v - 5, 0).mean()
    assert spec.run({"v": v, "y": 10 * v}).certificate.objective > 0.9 * best


ARMS = """
    context x: real
    action ask: 1..2
    outcome s[m in 1..2]: bool seen when ask == m
    maximize mean(s[ask])
"""


def flipped(rows, actions, is_seen):
    """The rows, with the other value in the cells that were seen, or in those that were not."""
    changed = {f"s_{m}": rows[f"s_{m}"] ^ ((actions.ask == m) == is_seen) for m in (1, 2)}
    return rows.assign(**changed)


@pytest.mark.parametrize("options", [{"id": "id"}, {}])
def test_only_a_cell_that_was_seen_can_contradict_an_earlier_file(options, tmp_path):
    cells = np.random.default_rng(0).random((2, 40)) < 0.5
    rows = pd.DataFrame({"id": range(40), "x": range(40), "s_1": cells[0], "s_2": cells[1]})
    spec = omm.loads(ARMS)
    options = options | {"state": tmp_path / "s"}
    first = spec.run(rows, **options)
    again = spec.run(flipped(rows, first.actions, False), **options)
    assert again.actions.equals(first.actions)
    assert again.certificate == first.certificate
    with pytest.raises(omm.OmmError, match="another outcome|old file, changed|Restore those"):
        spec.run(flipped(rows, first.actions, True), **options)


def test_a_file_may_repeat_a_row_with_another_unseen_cell():
    spec = omm.loads(ARMS)
    row = pd.DataFrame({"id": ["a"], "x": [1], "s_1": [True], "s_2": [True]})
    actions = spec.run(row, id="id").actions
    assert spec.run(pd.concat([row, flipped(row, actions, False)]), id="id").certificate.rounds == 1
    with pytest.raises(omm.DataError, match="row 2.*another outcome"):
        spec.run(pd.concat([row, flipped(row, actions, True)]), id="id")


def test_a_file_may_fill_in_what_a_live_play_never_saw(tmp_path):
    learner = omm.loads(ARMS).learner()
    play = learner.act({"x": 1}, id="a")
    learner.update(play, {f"s_{play.action['ask']}": 1})
    learner.save(tmp_path / "s")
    rows = {"id": ["a"], "s_1": [1], "s_2": [1]}
    assert omm.loads(ARMS).run(rows, id="id", state=tmp_path / "s").certificate.rounds == 1


GATED = """
    context asks: bool
    action lend: bool where lend == asks
    outcome repaid: bool seen when lend
    maximize mean(lend and repaid)
"""


def test_an_unknown_id_is_refused_or_counted_however_many_plays_saw_nothing():
    learner = omm.loads(GATED).learner()
    plays = [learner.act({"asks": False}, id=k) for k in range(1100)]
    learner.update(plays[0], {"repaid": True})
    learner.update(1099, {"repaid": True})
    assert learner.certificate().ignored == 0
    learner.update("mistyped", {"repaid": True})
    assert learner.certificate().ignored == 1


def test_a_state_that_has_every_id_tells_a_mistyped_one_from_an_old_one():
    rows = {"id": range(1100), "asks": [False] * 1100}
    learner = omm.loads(GATED).run(rows, id="id").learner
    learner.update(0, {"repaid": True})
    assert learner.certificate().ignored == 0
    with pytest.raises(omm.OmmError, match="No play with the id 'mistyped'"):
        learner.update("mistyped", {"repaid": True})


def test_an_objective_alone_can_be_audited_and_monitored():
    spec = omm.loads(ARMS)
    rows = {"x": [0] * 4, "ask": [1, 2, 1, 2], "s_1": [1, None, 0, None], "s_2": [None, 0, 1, 0]}
    audited = spec.audit(rows)
    assert audited.certificate.objective == 0.25
    assert "0.25" in str(audited.certificate)
    monitor = spec.monitor()
    monitor.update(monitor.record({"x": 0, "ask": 2}), {"s_2": 1})
    assert monitor.certificate().objective == 1
