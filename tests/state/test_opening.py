"""State files: what opens, and what is refused and left alone."""

import json
import pickle
import pickletools
import zipfile

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.base import limits
from omm_dsl.state.container import locked
from tests.online.cases import SHOPS, play_through, sales


@pytest.fixture
def saved(tmp_path):
    learner = omm.loads(SHOPS).learner(batch=2)
    path = tmp_path / "state"
    play_through(learner, sales(30))
    learner.act({"shop": "007", "hint": 0.25})
    learner.save(path)
    return path


def future(learner):
    learner.update(learner.pending[0], {"sold": 1})
    return play_through(learner, sales(5, 1)), learner.certificate()


def test_a_damaged_file_is_refused_and_untouched_or_else_opens_equal(saved):
    spec = omm.loads(SHOPS)
    whole = saved.read_bytes()
    random = np.random.default_rng(0)
    expected = future(omm.Learner.load(saved))
    refused = 0
    for trial in range(400):
        damaged = bytearray(whole)
        place = random.integers(len(whole))
        if trial % 4:
            # The zip's directory, at its end, has no checksum, so it gets extra attention.
            damaged[place if trial % 2 else -1 - place % 500] ^= 1 << random.integers(8)
        else:
            del damaged[place:]
        saved.write_bytes(damaged)
        try:
            learner = omm.Learner.load(saved, spec)
        except omm.StateError:
            refused += 1
        else:
            assert future(learner) == expected
        assert saved.read_bytes() == damaged
    assert refused > 200


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 5}, "Upgrade omm-dsl"),
        ({"spec": "action"}, "damaged"),
        ({"spec": SHOPS.replace("steps = 4", "steps = 5")}, "do not fit its spec"),
        ({"rule": "other"}, "damaged"),
        ({"options": {}}, "damaged"),
        ({"components": {}}, "damaged"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(saved, change, message):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["header.json"] = json.dumps(json.loads(members["header.json"]) | change)
    with zipfile.ZipFile(saved, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    with pytest.raises(omm.StateError, match=message):
        omm.Learner.load(saved)


def test_a_state_past_the_limit_is_neither_opened_nor_written(saved, monkeypatch):
    learner = omm.Learner.load(saved)
    before = saved.read_bytes()
    # The file itself is within this limit.
    monkeypatch.setattr(limits, "STATE_BYTES", len(before))
    for step in (omm.Learner.load, learner.save):
        with pytest.raises(omm.StateError, match="the limit is"):
            step(saved)
    assert saved.read_bytes() == before


def test_a_pickle_names_only_the_public_loader(saved):
    spec = omm.loads(SHOPS)
    for each in (spec, spec.monitor(), omm.Learner.load(saved)):
        texts = [x for _, x, _ in pickletools.genops(pickle.dumps(each)) if isinstance(x, str)]
        assert [text for text in texts if text.startswith("omm_dsl")] == ["omm_dsl"]


def test_the_spec_must_be_the_same_but_for_layout(saved):
    assert omm.Learner.load(saved, omm.loads("# Notes.\n" + SHOPS.replace(" = ", "="))).rounds == 31
    with pytest.raises(omm.StateError, match="another spec"):
        omm.Learner.load(saved, omm.loads(SHOPS, steps=5))


def test_a_second_writer_is_refused(saved):
    before = saved.read_bytes()
    with locked(saved), pytest.raises(omm.StateError, match="another run"):
        omm.loads(SHOPS).learner().save(saved)
    assert saved.read_bytes() == before


def test_a_path_that_leads_nowhere_is_named(tmp_path):
    with pytest.raises(omm.StateError, match="no such state file"):
        omm.Learner.load(tmp_path / "absent")
    with pytest.raises(omm.StateError, match="folder does not exist"):
        omm.loads(SHOPS).learner().save(tmp_path / "absent" / "state")
