"""Every release must open these states of format 3, which eff29b7 wrote. Never make them again."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from tests.online.cases import read_out
from tests.state.format3.make import PLAYED, SPECS, further_actions
from tests.state.test_format2 import assert_same_accounts, by_name

FOLDER = Path(__file__).parent / "format3"
EXPECTED = json.loads(zipfile.Path(FOLDER / "saved.zip", "expected.json").read_text("utf-8"))
ROWS = read_out(FOLDER / "rows.csv")
LEARNERS = [case for case in EXPECTED if "further" in EXPECTED[case]]
RUNS = {
    "growing": ("calls", {}),
    "ids": ("loans", {"id": "order"}),
    "arm_ids": ("arms", {"id": "order"}),
    "arm_rows": ("arms", {}),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format3")
    shutil.unpack_archive(FOLDER / "saved.zip", folder)
    return folder


def assert_whole(live, case):
    then = EXPECTED[case]["certificate"]
    if case in ("loans", "arms"):
        # A lost play was taken to void their guarantee, which it does not.
        then = then | {"guaranteed": True}
    assert_same_accounts(live.certificate(), then)
    waiting = [[play.round, play.id, play.context, play.action] for play in live.pending]
    assert waiting == [
        [number, name, without_samples(context), action]
        for number, name, context, action in EXPECTED[case]["waiting"]
    ]


def without_samples(context):
    return {name: value for name, value in context.items() if not name.startswith("guess(")}


@pytest.mark.parametrize("case", [*LEARNERS, *RUNS])
def test_a_learner_opens_whole(case, saved):
    assert_whole(omm.Learner.load(saved / f"{case}.state"), case)


@pytest.mark.parametrize("case", LEARNERS)
def test_a_learner_goes_on_from_what_it_had_learnt(case, saved):
    """Prices and estimates now learn by other rules, so later actions may differ a little."""
    learner = omm.Learner.load(saved / f"{case}.state")
    assert learner.weights() == pytest.approx(EXPECTED[case]["weights"])
    now = pd.DataFrame(further_actions(learner, ROWS.to_dict("records"))).astype(float)
    then = pd.DataFrame(EXPECTED[case]["further"]).astype(float)
    is_near = np.isclose(now, then, atol=0.25 * then.std().to_numpy() + 1e-6)
    assert is_near.mean() >= 0.75
    assert learner.certificate().holds


@pytest.mark.parametrize("case", ["calls", "loans", "bids", "capped"])
def test_prices_are_kept(case, saved):
    now = omm.Learner.load(saved / f"{case}.state").certificate().to_dict()["results"]
    then = EXPECTED[case]["certificate"]["results"]
    assert by_name(now, "price") == pytest.approx(by_name(then, "price"))


def test_a_monitor_opens_whole(saved):
    assert_whole(omm.Monitor.load(saved / "monitor.state"), "monitor")
    assert_whole(pickle.loads((saved / "monitor.pickle").read_bytes()), "monitor")


def test_a_pickled_learner_takes_its_pickled_play(saved):
    learner, play = pickle.loads((saved / "learner.pickle").read_bytes())
    assert_whole(learner, "loans")
    learner.update(play, {"buys": 1})
    assert play.round not in [waiting.round for waiting in learner.pending]


def test_other_pickles_open(saved):
    loaded = pickle.loads((saved / "others.pickle").read_bytes())
    assert loaded["check"].verdict == "feasible"
    for certificate in (loaded["result"].certificate, loaded["result"].learner.certificate()):
        assert_same_accounts(certificate, EXPECTED["result"]["certificate"])
    assert f"{PLAYED} rounds" in str(loaded["result"])


@pytest.mark.parametrize("case", RUNS)
def test_a_run_resumes_with_what_it_had_issued(case, saved, tmp_path):
    name, options = RUNS[case]
    state = shutil.copy(saved / f"{case}.state", tmp_path)
    # The arms do not read this column, whose last cells were blank in the first file.
    rows = ROWS.drop(columns="buys") if name == "arms" else ROWS
    result = omm.loads(SPECS[name]).run(rows, state=state, **options)
    assert result.actions[:PLAYED].to_dict("list") == EXPECTED[case]["actions"]
    assert result.certificate.rounds == len(ROWS)
    assert result.certificate.holds
