"""When a file goes on from the last one, and when its rows are new."""

import pandas as pd
import pytest

import omm_dsl as omm
from tests.online.cases import SHOPS, sales, unsettled

SPEC = omm.loads("action p: grid(0, 1, 4)\noutcome y: {0, 1}\nrequire r: mean(p) == mean(y)")
FIRST = {"day": ["2024-01-01"], "price": [1.5], "y": [1]}


@pytest.fixture
def rounds(tmp_path):
    return lambda data, **more: SPEC.run(data, state=tmp_path / "state", **more).certificate.rounds


def test_a_new_row_may_resemble_an_old_one(rounds):
    rounds(FIRST)
    second = {"day": ["2024-01-02"] * 2, "price": [1.5] * 2, "y": [1, 0]}
    with pytest.raises(omm.StateError, match="differ in column 'day'"):
        rounds(second)
    assert rounds(second, new_rows=True) == 3
    with pytest.warns(omm.DataWarning, match="not learnt again.*--id"):
        assert rounds(second, new_rows=True) == 3


def test_the_same_rows_may_be_saved_another_way(rounds, tmp_path):
    rounds(pd.DataFrame(FIRST).astype({"day": "M8[ns]"}))
    (tmp_path / "again.csv").write_text("Y;added;PRICE;day\n1;a;1,50;2024-01-01 00:00\n")
    assert rounds(tmp_path / "again.csv") == 1


def test_what_was_blank_with_an_outcome_may_come_with_it(rounds):
    assert rounds({"known_on": ["mon", None], "y": [1, None]}) == 1
    assert rounds({"known_on": ["mon", "tue"], "y": [1, 0]}, new_rows=True) == 2


def test_many_rows_that_are_played_again_get_a_warning(rounds):
    rounds({"saved": ["mon"] * 60, "y": [1] * 60})
    with pytest.warns(omm.DataWarning, match="column 'saved'.*played again"):
        assert rounds({"saved": ["tue"] * 60, "y": [1] * 60}, new_rows=True) == 120


def test_a_named_index_tells_rows_apart(rounds):
    rounds(pd.DataFrame(FIRST).set_index("day"))
    assert (
        rounds(pd.DataFrame(FIRST | {"day": ["2024-01-02"]}).set_index("day"), new_rows=True) == 2
    )


OLD = sales(12)
GROWN = sales(20)
EDITS = {
    "a context": GROWN.assign(hint=GROWN.hint.mask(GROWN.index == 4, 0.5)),
    "an outcome": GROWN.assign(sold=GROWN.sold.mask(GROWN.index == 4, 1 - GROWN.sold)),
    "an unread cell": GROWN.assign(day=GROWN.day.mask(GROWN.index == 4, 9)),
    "a row removed": GROWN.drop(index=1),
    "the last row removed": OLD[:-1],
    "sorted": OLD.sort_values("hint"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_refusal_of_an_edited_file_does_not_advise_new_rows(edit, tmp_path):
    omm.loads(SHOPS).run(OLD, state=tmp_path / "s")
    with pytest.raises(omm.StateError, match="the old file, changed") as refusal:
        omm.loads(SHOPS).run(EDITS[edit], state=tmp_path / "s")
    assert "--new-rows" not in str(refusal.value)


def test_an_outcome_given_live_and_then_in_the_file_is_learnt_once(tmp_path):
    spec = omm.loads(SHOPS)
    path = tmp_path / "s"
    spec.run(unsettled(OLD, 2), state=path)
    learner = omm.Learner.load(path)
    learner.update(learner.pending[0], OLD.iloc[10])
    learner.save(path)
    with pytest.raises(omm.StateError, match="differs in column 'sold'"):
        spec.run(OLD.assign(sold=OLD.sold.mask(OLD.index == 10, 1 - OLD.sold)), state=path)
    certificate = spec.run(GROWN, state=path).certificate
    assert certificate.rounds == 20
    assert certificate.ignored == 0
