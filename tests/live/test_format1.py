"""Every release must open this state of format 1. Never make the fixture again.

It is `omm run spec.omm --batch day --seed 7 --state` after the first 60 of `rows.csv`, with the
last two outcomes blank: one row of an open batch is settled, and two plays wait. `expected.json`
comes from an uninterrupted run of all the rows.
"""

import json
import shutil
from pathlib import Path

import pytest

import omm_dsl as omm
from tests.live.cases import printed, read_out

FOLDER = Path(__file__).parent / "format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))


def test_it_opens_with_its_plays_groups_and_tracks():
    learner, rows = omm.Learner.load(FOLDER / "shops.state"), read_out(FOLDER / "rows.csv")
    rows["p"] = EXPECTED["actions"]
    waiting = [(play.round, play.context["shop"], play.action["p"]) for play in learner.pending]
    assert waiting == [(k + 1, rows.shop[k], rows.p[k]) for k in (58, 59)]
    errors = ((rows.p - rows.sold) ** 2)[:58]
    brier = {"all_shops": errors.mean(), **errors.groupby("shop=" + rows.shop).mean()}
    tracks = learner.certificate().tracks
    assert {track.index["g"]: track.mean for track in tracks} == pytest.approx(brier)


def test_it_resumes(omm_cli):
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True)
    command = "run spec.omm rows.csv --batch day --state shops.state --out out.csv --json"
    certificate = printed(omm_cli(*command.split()))
    assert read_out().p.tolist() == EXPECTED["actions"]
    assert certificate["log_potential"] == pytest.approx(EXPECTED["log_potential"])
    bounds = {"{g} {v}".format(**e["index"]): e["bound"] for e in certificate["results"]}
    assert bounds == pytest.approx(EXPECTED["bounds"])
