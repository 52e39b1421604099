"""Every release must open these states of format 1, which c46b8f0 wrote. Never make them again.

`format1/make.py` tells how, but for `daily_run`. That is `omm run spec.omm --batch day --seed 7
--state` after the first 60 of its rows, with the last two outcomes blank: one row of an open batch
is settled, and two plays wait. `narrow` is `omm run --state` on the first two rows of its test.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import omm_dsl as omm
from tests.online.cases import play_through, printed, read_out

FOLDER = Path(__file__).parent / "format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
ROWS = read_out(FOLDER / "rows.csv")
PLAYED = 120


def opened(case):
    if case == "pickled":
        return pickle.loads((FOLDER / "pickled.pickle").read_bytes())
    return omm.Learner.load(FOLDER / f"{case}.state")


def by_name(rows, field):
    return {(row["name"], *row["index"].values()): row[field] for row in rows}


@pytest.mark.parametrize("case", EXPECTED)
def test_the_accounts_are_restored_by_name(case):
    learner = opened(case)
    then = EXPECTED[case]["certificate"]
    now = learner.certificate().to_dict()
    for field in ("rounds", "rule", "delta", "guaranteed", "holds", "unmet_rounds"):
        assert now[field] == then[field]
    for table in ("results", "tracks"):
        for field in ("rounds", "mean"):
            assert by_name(now[table], field) == pytest.approx(by_name(then[table], field))
    for name, bound in by_name(now["results"], "bound").items():
        assert bound <= by_name(then["results"], "bound")[name] + 1e-9
    waiting = [[play.round, play.context, play.action] for play in learner.pending]
    assert waiting == EXPECTED[case]["waiting"]


@pytest.mark.parametrize("case", [case for case in EXPECTED if not EXPECTED[case]["waiting"]])
def test_the_weights_are_restored_by_name(case):
    then = EXPECTED[case]["weights"]
    now = opened(case).weights()
    # Only the groups that had been met were written down.
    ratios = [now[name] / weight for name, weight in then.items()]
    assert ratios == pytest.approx([ratios[0]] * len(then))


@pytest.mark.parametrize("case", EXPECTED)
def test_play_goes_on_within_its_bounds(case):
    learner = opened(case)
    last = 150 if case == "continuous" else len(ROWS)
    for play in learner.pending:
        learner.update(play, ROWS.iloc[play.round - 1])
    play_through(learner, ROWS[PLAYED:last], 4 if "batch" in case else 1)
    certificate = learner.certificate()
    assert certificate.rounds == last
    assert certificate.holds
    assert certificate.guaranteed == (case != "late")


def test_a_ready_made_problem_still_matches_its_state():
    spec = omm.problems.multicalibration("sold", "hint", by="shop", steps=2)
    assert omm.Learner.load(FOLDER / "ready_made.state", spec).rounds == PLAYED


def test_a_command_resumes_with_the_actions_that_it_had_issued(omm_cli):
    shutil.copy(FOLDER / "command.state", ".")
    files = FOLDER / "shops.omm", FOLDER / "rows.csv"
    options = "--state command.state --out out.csv --json"
    certificate = printed(omm_cli("run", *files, *options.split()))
    out = read_out()
    assert certificate["rounds"] == len(ROWS)
    assert certificate["holds"]
    assert certificate["guaranteed"]
    errors = (out.p - out.sold) ** 2
    earlier = EXPECTED["command"]["certificate"]
    assert errors[: PLAYED - 1].mean() == pytest.approx(earlier["tracks"][0]["mean"])
    assert errors.mean() == pytest.approx(certificate["tracks"][0]["mean"])


def test_other_pickles_open(tmp_path):
    loaded = pickle.loads((FOLDER / "others.pickle").read_bytes())
    assert loaded["spec"] == omm.load(FOLDER / "shops.omm")
    result = loaded["result"]
    errors = (loaded["result"].actions.p - ROWS.sold[:40]) ** 2
    assert result.certificate.tracks[0].mean == pytest.approx(errors.mean())
    assert result.learner.certificate().tracks == result.certificate.tracks
    assert result.to_dict()["rounds"] == 40
    assert "After 40 rounds" in str(result)
    result.report(tmp_path / "report.html")
    assert "Round 40" in (tmp_path / "report.html").read_text("utf-8")
    assert list(loaded["simulation"].transcript) == ["shop", "hint", "sold", "p"]
    assert loaded["audit"].to_dict()["rule"] == "audit"
    assert loaded["streams"].to_dict()["rounds"] == len(loaded["streams"].actions) == 40
    assert str(loaded["check"]).startswith("Feasible")
    assert "unknown" in loaded["error"].diagnostics[0].cause
    learner, play = loaded["learner and play"]
    learner.update(play, {"sold": 1})
    assert learner.certificate().tracks[0].mean == (play.action["p"] - 1) ** 2


DAILY = FOLDER / "daily_run"
DAILY_ACTIONS = json.loads((DAILY / "expected.json").read_text("utf-8"))["actions"]


def test_a_daily_run_opens_with_its_plays_groups_and_tracks():
    learner = omm.Learner.load(DAILY / "shops.state")
    rows = read_out(DAILY / "rows.csv")
    rows["p"] = DAILY_ACTIONS
    waiting = [(play.round, play.context["shop"], play.action["p"]) for play in learner.pending]
    assert waiting == [(k + 1, rows.shop[k], rows.p[k]) for k in (58, 59)]
    errors = ((rows.p - rows.sold) ** 2)[:58]
    brier = {"all_shops": errors.mean(), **errors.groupby("shop=" + rows.shop).mean()}
    tracks = learner.certificate().tracks
    assert {track.index["g"]: track.mean for track in tracks} == pytest.approx(brier)


def test_a_daily_run_resumes(omm_cli):
    shutil.copytree(DAILY, ".", dirs_exist_ok=True)
    command = "run spec.omm rows.csv --batch day --state shops.state --out out.csv --json"
    certificate = printed(omm_cli(*command.split()))
    out = read_out()
    assert out.p[:60].tolist() == DAILY_ACTIONS[:60]
    assert certificate["rounds"] == len(out)
    assert certificate["holds"]
    assert certificate["guaranteed"]
    assert certificate["tracks"][0]["mean"] == pytest.approx(((out.p - out.sold) ** 2).mean())


def test_a_file_goes_on_though_float32_and_spaces_are_now_read_otherwise(tmp_path):
    state = shutil.copy(FOLDER / "narrow" / "two_rows.state", tmp_path)
    spec = omm.loads(
        "context s: text\ncontext f: [0, 1]\naction p: {0, 1}\noutcome y: {0, 1}\n"
        "groups G = {each s}\nrequire r[g in G]: mean(p) == mean(y)\ntrack m: f"
    )
    rows = {"s": ["a\xa0b"] * 3, "f": np.float32([0.1, 0.2, 0.3]), "y": [0, 1, 1]}
    (entry,) = spec.run(rows, state=state).certificate.results
    assert entry.index == {"g": "s=a b"}
    assert entry.rounds == 3
