"""A save replaces no later one, and a machine's fault is not taken for a damaged file."""

import copy
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.online.lineage import REMEMBERED_SAVES
from tests.online.cases import SHOPS, play_through, sales

SPEC = omm.loads(SHOPS)


def played(learner, rounds, seed=0):
    play_through(learner, sales(rounds, seed))
    return learner


@pytest.fixture
def path(tmp_path):
    played(SPEC.learner(), 2).save(tmp_path / "s")
    return tmp_path / "s"


@pytest.mark.parametrize("own_rounds", [0, 30, 40])
def test_a_stale_save_does_not_erase_a_run(path, own_rounds):
    stale = played(omm.Learner.load(path), own_rounds, seed=1)
    SPEC.run(sales(30), state=path, new_rows=True)
    before = path.read_bytes()
    with pytest.raises(omm.StateError, match="after 32 rounds(?s:.*)overwrite=True"):
        stale.save(path)
    assert path.read_bytes() == before
    stale.save(path, overwrite=True)
    assert omm.Learner.load(path).rounds == 2 + own_rounds


def test_a_later_save_may_differ_only_in_an_outcome_or_a_spec(path):
    for change in (
        lambda x: x.update("a", {"sold": 1}),
        lambda x: x.adopt(omm.loads(SHOPS, steps=5)),
    ):
        first = omm.Learner.load(path)
        first.act({"shop": "NA", "hint": 0}, id="a")
        first.save(path)
        second = copy.deepcopy(first)
        change(second)
        second.save(path)
        with pytest.raises(omm.StateError, match="has not seen"):
            first.save(path)


def test_a_stale_monitor_is_refused_too(tmp_path):
    SPEC.monitor().save(tmp_path / "s")
    stale = omm.Monitor.load(tmp_path / "s")
    SPEC.audit(sales(5).assign(p=0.5), state=tmp_path / "s")
    with pytest.raises(omm.StateError, match="another copy of this monitor"):
        stale.save(tmp_path / "s")


def test_a_learner_may_replace_its_own_earlier_saves(path, tmp_path):
    other = tmp_path / "other"
    learner = omm.Learner.load(path)
    for _ in range(REMEMBERED_SAVES + 2):
        played(learner, 1).save(other)
    # Both the oldest save and the latest, by way of a load, a pickle and another spec.
    learner = pickle.loads(pickle.dumps(omm.Learner.load(other))).adopt(omm.loads(SHOPS, steps=5))
    for target in (path, other, path):
        played(learner, 1).save(target)
        assert omm.Learner.load(target).rounds == learner.rounds


def test_the_learner_of_a_run_may_save_to_its_state(path):
    learner = SPEC.run(sales(30), state=path, new_rows=True, delay=3).learner
    played(learner, 1).save(path)
    assert omm.Learner.load(path).rounds == 33


def test_another_learner_or_another_file_is_replaced_as_asked(path):
    SPEC.learner().save(path)
    assert omm.Learner.load(path).rounds == 0
    path.write_text("notes")
    played(SPEC.learner(), 1).save(path)
    assert omm.Learner.load(path).rounds == 1


def test_a_state_of_an_older_format_is_guarded_from_its_first_load(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format3" / "saved.zip", tmp_path)
    path = tmp_path / "capped.state"
    stale = omm.Learner.load(path)
    other = omm.Learner.load(path)
    other.act({"shop": "north", "score": 0.5})
    other.save(path)
    with pytest.raises(omm.StateError, match="has not seen"):
        stale.save(path)


def test_an_id_that_a_run_recorded_is_not_played_again(tmp_path):
    rows = sales(3).assign(order=["A", "B", "7"])
    issued = SPEC.run(rows, id="order", state=tmp_path / "s").actions
    learner = omm.Learner.load(tmp_path / "s")
    row = {"shop": "NA", "hint": 0, "sold": 1}
    learner.update(learner.act(row, id="C"), row)
    for name in ("A", 7.0, "C"):
        with pytest.raises(omm.OmmError, match="was played before"):
            learner.act(row, id=name)
    learner.save(tmp_path / "s")
    assert learner.rounds == 4
    assert SPEC.run(rows, id="order", state=tmp_path / "s").actions.equals(issued)


def test_too_little_memory_is_not_called_damage(path, monkeypatch, omm_cli):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(np.lib.format, "read_array", fail)
    with pytest.raises(MemoryError):
        omm.Learner.load(path)
    sales(2).to_csv("rows.csv", index=False)
    message = omm_cli("predict", path, "rows.csv", "--out", "out.csv").stderr
    assert "out of memory" in message
    assert "damaged" not in message


def test_an_array_that_claims_a_huge_shape_is_damage(path, tmp_path):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "huge", "w") as new:
        for name in old.namelist():
            new.writestr(
                name, old.read(name).replace(b"(0,), }" + b" " * 14, b"(999999999999999,), }")
            )
    with pytest.raises(omm.StateError, match="damaged.*not as long as it says"):
        omm.Learner.load(tmp_path / "huge")
