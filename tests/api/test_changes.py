"""Frozen predictions, and going on under a changed spec."""

import pickle
import re
from pathlib import Path

import pandas as pd
import pytest

import omm_dsl as omm
from tests.catalogue.entries import EXAMPLES, load
from tests.online.cases import PREFERRING, SHOPS, play_through, printed, read_out, sales, unsettled

SPEC = load("recalibration")
ROWS = pd.read_csv(EXAMPLES / "recalibration.csv")
TEXT = (EXAMPLES / "recalibration.omm").read_text()
STRICTER = omm.loads(TEXT + "require unbiased: mean(p) == mean(y) within 0.02")


def trained():
    return SPEC.run(ROWS[:200]).learner


def test_a_prediction_is_the_mean_of_the_strategy_wherever_its_row_stands():
    learner = trained()
    rows = ROWS[200:240].drop(columns="y")
    p = learner.predict(rows).p
    lotteries = [learner.strategy(row) for row in rows.to_dict("records")]
    assert p.tolist() == pytest.approx([sum(v * x for v, x in one.items()) for one in lotteries])
    assert learner.predict(rows[::-1]).p[::-1].equals(p)
    assert play_through(learner, ROWS[200:]) == play_through(trained(), ROWS[200:])


def test_a_group_never_met_counts_as_none():
    rows = {"model": [0.6] * 3, "region": ["Atlantis", None, ROWS.region[0]]}
    with pytest.warns(omm.DataWarning, match="never met 1 group value"):
        p = trained().predict(rows).p
    assert p[0] == p[1] != p[2]


def test_a_label_is_predicted_by_its_likeliest_value():
    assert load("zero_sum").learner().predict([{}, {}]).iloc[:, 0].tolist() == ["paper"] * 2


def test_the_command_predicts_and_changes_nothing(omm_cli):
    trained().save("state")
    ROWS[200:].drop(columns="y").to_csv("new.csv", index=False)
    before = Path("state").read_bytes()
    result = omm_cli(*["predict", "state", "new.csv", "--out", "out.csv"])
    assert "guarantee" in result.output
    assert Path("state").read_bytes() == before
    assert read_out().p.tolist() == pytest.approx(trained().predict(ROWS[200:]).p.tolist())


def test_a_new_track_keeps_everything():
    changed = trained().adopt(omm.loads(TEXT + "track miss: abs(p - y)"))
    plain = trained()
    assert play_through(changed, ROWS[200:]) == play_through(plain, ROWS[200:])
    certificate = changed.certificate()
    assert certificate.results == plain.certificate().results
    assert {x.title: x.rounds for x in certificate.tracks}["miss"] == len(ROWS) - 200


def test_a_new_requirement_restarts_the_certificate_alone():
    learner = trained()
    plain = trained()
    for each in (learner, plain):
        each.act(ROWS.iloc[200], id="late")
    learner = pickle.loads(pickle.dumps(learner.adopt(STRICTER)))
    for each in (learner, plain):
        each.update("late", ROWS.iloc[200])
    assert learner.certificate().tracks == plain.certificate().tracks
    play = learner.act(ROWS.iloc[201])
    assert play.context["chance"] == plain.act(ROWS.iloc[201]).context["chance"]
    learner.update(play, ROWS.iloc[201])
    certificate = learner.certificate()
    assert (certificate.first_round, certificate.rounds) == (202, 1)
    assert "202" in str(certificate)


def test_an_estimate_of_another_target_starts_afresh():
    changed = omm.loads(re.sub(r"chance = mean\((\w+)\)", r"chance = mean(1 - \1)", TEXT))
    fresh = changed.learner().act(ROWS.iloc[0]).context["chance"]
    assert trained().adopt(changed).act(ROWS.iloc[0]).context["chance"] == fresh


def test_the_refusal_of_a_changed_spec_names_the_way_out(omm_cli):
    SPEC.run(ROWS[:200], state="state")
    Path("spec.omm").write_text(STRICTER.to_omm())
    ROWS.to_csv("rows.csv", index=False)
    command = ["run", "spec.omm", "rows.csv", "--state", "state", "--out", "out.csv", "--json"]
    refused = omm_cli(*command)
    assert refused.exit_code == 2
    assert "--adopt" in refused.stderr
    assert printed(omm_cli(*command, "--adopt"))["first_round"] == 201
    assert read_out().p[:200].tolist() == pytest.approx(SPEC.run(ROWS[:200]).actions.p.tolist())
    assert printed(omm_cli(*command))["rounds"] == len(ROWS) - 200


@pytest.mark.parametrize("options", [{}, {"id": "order"}])
def test_what_was_issued_outlives_any_spec(options, tmp_path):
    rows = sales(30).assign(order=range(30))
    options = options | {"state": tmp_path / "s"}
    issued = omm.loads(SHOPS).run(unsettled(rows[:20], 2), **options).actions
    changed = omm.loads(SHOPS.replace("100 * p", "7 * p + hint") + "emit place = shop", steps=5)
    changed.run(unsettled(rows[:20], 2), adopt=True, **options)
    waiting = omm.Learner.load(tmp_path / "s").pending
    assert [play.action for play in waiting] == issued[18:].to_dict("records")
    actions = changed.run(rows, **options).actions
    assert actions[["p", "percent"]][:20].equals(issued)
    assert actions.place[:20].isna().all()
    assert actions.percent[20:].tolist() == pytest.approx((7 * actions.p + rows.hint)[20:].tolist())
    assert actions.place[20:].tolist() == rows.shop[20:].tolist()


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        (SHOPS, "shop: text", "shop: text optional"),
        (
            SHOPS + "estimate e = mean(sold) given G, hint\nemit seen = e",
            "[0, 1]",
            "[0, 1] optional",
        ),
        (PREFERRING, "(p - hint)^2", "(p - hint / 2)^2"),
    ],
    ids=["group", "estimate", "prefer"],
)
def test_the_certificate_is_kept_if_no_coordinate_changes_its_meaning(text, before, after):
    learner = omm.loads(text).run(unsettled(sales(30), 2)).learner
    then = learner.certificate()
    weights = learner.weights()
    now = learner.adopt(omm.loads(text.replace(before, after))).certificate()
    assert now.results == then.results
    assert now.tracks == then.tracks
    assert now.waiting == 2
    assert now.first_round == 1
    assert learner.weights() == weights


def costing(unit):
    m = omm.Model()
    p = m.action("p", omm.grid(0, 1, 4))
    y = m.outcome("y", {0, 1})
    cost = omm.apply(lambda p, y: unit * abs(p - y), p, y, range=(0, 1))
    m.require("cheap", omm.mean(cost) <= 0.5)
    m.track("level", y)
    return m.build()


def test_a_changed_function_is_refused_or_starts_the_certificate_again(tmp_path):
    path = tmp_path / "s"
    rows = {"y": [0, 1, 1, 1]}
    costing(1).run({"y": [0, 1]}, state=path)
    learner = omm.Learner.load(path, costing(1))
    assert learner.adopt(costing(1)).certificate().rounds == 2
    assert learner.adopt(costing(0.01)).certificate().first_round == 3
    with pytest.raises(omm.StateError, match="gave other values"):
        omm.Learner.load(path, costing(0.999))
    certificate = costing(0.01).run(rows, state=path, adopt=True).certificate
    assert certificate.first_round == 3
    assert certificate.rounds == 2
    assert certificate.tracks[0].rounds == 4
