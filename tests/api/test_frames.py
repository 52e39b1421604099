"""Tables in, frames out, and groups given by Python functions."""

import copy

import pandas as pd
import polars as pl
import pytest

import omm_dsl as omm
from tests.online.cases import SHOPS, play_through, sales, unsettled


def test_every_kind_of_table_gives_the_same_actions(tmp_path):
    spec = omm.loads(SHOPS)
    frame = sales(50).set_axis(range(100, 150))
    expected = play_through(spec.learner(), frame)
    columns = frame.to_dict("list")
    frame.to_csv(tmp_path / "sales.csv", index=False)
    for data in (frame, columns, frame.to_dict("records"), tmp_path / "sales.csv"):
        assert spec.run(data).actions.to_dict("records") == expected
    assert spec.run(frame).actions.index.equals(frame.index)
    for data in (pl.DataFrame(columns), pl.LazyFrame(columns)):
        assert spec.run(data).actions.to_dicts() == expected


def test_rows_of_a_frame_can_be_played_live():
    spec = omm.loads(SHOPS)
    frame = sales(20)
    learner = spec.learner()
    for _, row in frame.iterrows():
        learner.update(learner.act(row), row)
    assert learner.certificate() == spec.run(frame).certificate


def test_last_rows_with_blank_outcomes_get_actions_and_teach_nothing():
    spec = omm.loads(SHOPS)
    frame = sales(40)
    result = spec.run(unsettled(frame, 3))
    known = spec.run(frame[:37])
    assert result.certificate.results == known.certificate.results
    assert result.certificate.guaranteed
    assert len(result.learner.pending) == 3
    later = [known.learner.act(row).action for row in frame[37:].to_dict("records")]
    assert result.actions[37:].to_dict("records") == later


def test_a_blank_outcome_in_the_middle_is_refused():
    frame = pd.concat([unsettled(sales(5), 1), sales(2)], ignore_index=True)
    with pytest.raises(omm.DataError, match="'sold' is blank"):
        omm.loads(SHOPS).run(frame)


def with_predicate(predicate):
    m = omm.Model()
    g = omm.index("g", m.groups("G", hopeful=predicate))
    p = m.action("p", omm.grid(0, 1, 4))
    sold = m.outcome("sold", {0, 1})
    m.require("unbiased", omm.mean(p) == omm.mean(sold), over=g)
    return m.build()


def test_a_predicate_is_a_boolean_column_once_it_is_left_behind(tmp_path):
    spec = with_predicate(lambda row: row["hint"] > 0.5)
    frame = sales(40)
    marked = frame.assign(in_hopeful=frame.hint > 0.5)
    result = spec.run(frame)
    expected = result.actions.to_dict("records")
    assert result.certificate.results[0].rounds == marked.in_hopeful.sum()
    assert omm.loads(spec.to_omm()).run(marked).certificate == result.certificate

    learner = spec.learner()
    path = tmp_path / "state"
    play_through(learner, frame[:20])
    learner.save(path)
    assert play_through(omm.Learner.load(path, spec), frame[20:]) == expected[20:]
    assert play_through(copy.deepcopy(learner), frame[20:]) == expected[20:]
    assert play_through(omm.Learner.load(path), marked[20:]) == expected[20:]
    with pytest.raises(omm.DataError, match="no column 'in_hopeful'"):
        play_through(omm.Learner.load(path), frame[20:])


def test_a_predicate_that_raises_is_named():
    with pytest.raises(omm.DataError, match="predicate for 'in_hopeful' raised KeyError"):
        with_predicate(lambda row: row["absent"]).run(sales(3))
