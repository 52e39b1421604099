"""Every release must open these states of format 2, which e81b6b7 wrote. Never make them again."""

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
from tests.state.format2.make import PLAYED, SHOPS, further_actions, ready_made

FOLDER = Path(__file__).parent / "format2"
EXPECTED = json.loads(zipfile.Path(FOLDER / "saved.zip", "expected.json").read_text("utf-8"))
ROWS = read_out(FOLDER / "rows.csv")
LEARNERS = [case for case in EXPECTED if "further" in EXPECTED[case]]
REDESIGNED = ("class_calibration", "combination", "intervals", "recalibration", "shops")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format2")
    shutil.unpack_archive(FOLDER / "saved.zip", folder)
    return folder


def by_name(rows, field):
    return {(row["name"], *row["index"].values()): row[field] for row in rows}


def assert_same_accounts(certificate, then):
    now = certificate.to_dict()
    for field in ("rounds", "rule", "delta", "guaranteed", "holds", "waiting", "lost", "alarm"):
        assert now[field] == then[field]
    for field in ("rounds", "mean", "left", "right"):
        assert by_name(now["results"], field) == pytest.approx(by_name(then["results"], field))
    for field in ("rounds", "mean"):
        assert by_name(now["tracks"], field) == pytest.approx(by_name(then["tracks"], field))
    for name, bound in by_name(then["results"], "bound").items():
        assert bound is None or by_name(now["results"], "bound")[name] <= bound + 1e-9


def assert_whole(live, case):
    assert_same_accounts(live.certificate(), EXPECTED[case]["certificate"])
    waiting = [[play.round, play.context, play.action] for play in live.pending]
    assert waiting == EXPECTED[case]["waiting"]


@pytest.mark.parametrize("case", [*LEARNERS, "growing", "ids"])
def test_a_learner_opens_whole(case, saved):
    assert_whole(omm.Learner.load(saved / f"{case}.state"), case)


@pytest.mark.parametrize("case", LEARNERS)
def test_a_learner_goes_on_as_it_would_have(case, saved):
    learner = omm.Learner.load(saved / f"{case}.state")
    assert learner.weights() == pytest.approx(EXPECTED[case]["weights"])
    actions = further_actions(learner, ROWS.to_dict("records"))
    further = [pd.get_dummies(pd.DataFrame(x)) * 1.0 for x in (actions, EXPECTED[case]["further"])]
    if case in REDESIGNED:
        # An estimate goes on from what it had learnt, by today's method.
        assert (abs(further[0] - further[1]) / further[1].std().clip(0.1)).mean(axis=None) < 0.5
    else:
        assert further[0].to_numpy() == pytest.approx(further[1].to_numpy(), abs=1e-6)
    assert learner.certificate().holds
    assert learner.certificate().guaranteed


@pytest.mark.parametrize("case", ready_made())
def test_a_ready_made_problem_matches_its_state_or_adopts_it(case, saved):
    path = saved / f"{case}.state"
    today = ready_made()[case]
    if case not in {*REDESIGNED, "prediction_sets"}:
        assert omm.Learner.load(path, today).rounds == PLAYED
        return
    with pytest.raises(omm.StateError, match="(?s)--adopt.*ready-made"):
        omm.Learner.load(path, today)
    learner = omm.Learner.load(path).adopt(today)
    assert [play.action for play in learner.pending] == [x[2] for x in EXPECTED[case]["waiting"]]
    further_actions(learner, ROWS.to_dict("records"))
    assert learner.certificate().holds
    assert learner.rounds > PLAYED


@pytest.mark.parametrize("spec", [None, ready_made()["multicalibration"]])
def test_a_state_that_refused_blanks_in_by_takes_them(spec, saved):
    learner = omm.Learner.load(saved / "multicalibration.state", spec)
    learner.update(learner.act({"shop": None, "hint": 0.5}), {"sold": 1})
    assert learner.certificate().rounds == PLAYED - 2


def test_a_monitor_opens_whole(saved):
    assert_whole(omm.Monitor.load(saved / "monitor.state"), "monitor")


@pytest.mark.parametrize(("name", "case"), [("learner", "shops"), ("monitor", "monitor")])
def test_a_pickle_opens_whole(name, case, saved):
    assert_whole(pickle.loads((saved / f"{name}.pickle").read_bytes()), case)


def test_other_pickles_open(saved):
    loaded = pickle.loads((saved / "others.pickle").read_bytes())
    assert loaded["spec"] == omm.loads(SHOPS)
    assert loaded["check"].verdict == "feasible"
    for certificate in (loaded["result"].certificate, loaded["result"].learner.certificate()):
        assert_same_accounts(certificate, EXPECTED["result"]["certificate"])
    assert "120 rounds" in str(loaded["result"])


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_pickled_wrappers_predict_from_what_they_had_learnt(saved):
    loaded = pickle.loads((saved / "wrappers.pickle").read_bytes())
    then = EXPECTED["wrappers"]
    inputs = ROWS[["hint", "low"]][:5]
    assert loaded["river"].predict_proba_one({"shop": "north", "hint": 0.9})[True] == then["river"]
    assert loaded["recalibrator"].predict_proba(inputs)[:, 1] == pytest.approx(
        then["recalibrator"], abs=0.05
    )
    ends = loaded["intervals"].predict_interval(inputs)[1][:, :, 0]
    assert ends == pytest.approx(np.array(then["intervals"]), abs=0.1 * np.ptp(then["intervals"]))


@pytest.mark.parametrize(("case", "options"), [("growing", {}), ("ids", {"id": "order"})])
def test_a_run_resumes_with_what_it_had_issued(case, options, saved, tmp_path):
    state = shutil.copy(saved / f"{case}.state", tmp_path)
    result = omm.loads(SHOPS).run(ROWS, state=state, **options)
    assert result.actions.p[:PLAYED].tolist() == EXPECTED[case]["actions"]["p"]
    assert result.actions.edge[:PLAYED].tolist() == pytest.approx(EXPECTED[case]["actions"]["edge"])
    certificate = result.certificate
    assert certificate.rounds == len(ROWS)
    assert certificate.holds
    assert certificate.guaranteed
    assert certificate.tracks[0].mean == pytest.approx(((result.actions.p - ROWS.sold) ** 2).mean())


@pytest.mark.parametrize(("case", "options"), [("growing", {}), ("ids", {"id": "order"})])
def test_what_it_had_issued_is_worked_out_before_a_spec_is_adopted(case, options, saved, tmp_path):
    options = options | {"state": shutil.copy(saved / f"{case}.state", tmp_path), "adopt": True}
    changed = omm.loads(SHOPS.replace("p - chance", "p + 5").replace("G, hint", "G"))
    for rows in (ROWS[: PLAYED + 1], ROWS):
        edges = changed.run(rows, **options).actions.edge
        assert edges[:PLAYED].tolist() == pytest.approx(EXPECTED[case]["actions"]["edge"])
        assert edges[PLAYED:].min() >= 5


@pytest.mark.parametrize(("case", "options"), [("growing", {}), ("ids", {"id": "order"})])
@pytest.mark.parametrize(("column", "row"), [("sold", 0), ("hint", PLAYED - 1)])
def test_a_run_still_notices_a_changed_cell(case, options, column, row, saved, tmp_path):
    state = shutil.copy(saved / f"{case}.state", tmp_path)
    rows = ROWS.copy()
    rows.loc[row, column] = 1 - rows.loc[row, column]
    with pytest.raises(omm.OmmError, match=r"another (outcome|context)|the old file, changed"):
        omm.loads(SHOPS).run(rows, state=state, **options)


def test_a_state_with_a_spoilt_estimate_opens_and_is_repaired(saved):
    learner = omm.Learner.load(saved / "spoilt.state")
    assert_whole(learner, "spoilt")
    later = ROWS[PLAYED:].to_dict("records")
    errors = []
    for row in later:
        play = learner.act(row)
        learner.update(play, row)
        errors.append((play.action["forecast"] - row["amount"]) ** 2)
    assert np.mean(errors) < ((ROWS.low - ROWS.amount)[PLAYED:] ** 2).mean()
    learner.save(saved / "repaired.state")
    assert omm.Learner.load(saved / "repaired.state").rounds == len(ROWS)
