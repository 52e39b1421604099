"""`omm audit` and `Spec.audit`, against averages worked out with pandas."""

import math
from pathlib import Path

import pytest

import omm_dsl as omm
from tests.online.cases import SHOPS, printed, refusal, sales, unsettled

REGRET = """\
action p: [0, 1]
outcome sold: {0, 1}
loss regret[k in {0, 1}]: p * sold - k * sold
"""


@pytest.fixture
def audit(omm_cli):
    def invoke(frame, *options):
        Path("spec.omm").write_text(SHOPS)
        frame.to_csv("data.csv", index=False)
        return omm_cli("audit", "spec.omm", "data.csv", "--json", *options)

    return invoke


def test_a_forecast_off_the_grid_is_scored_in_its_nearest_cell(audit):
    frame = sales(9000)
    frame["hint"] = frame.hint.clip(upper=0.999) + 0.0001
    certificate = printed(audit(frame, "--action", "p=hint"), status=1)
    gaps = (frame.sold - frame.hint).groupby((frame.hint * 4).round() / 4).mean()
    overall = [e for e in certificate["results"] if e["index"]["g"] == "all_shops"]
    assert {e["index"]["v"]: e["mean"] for e in overall} == pytest.approx(gaps.to_dict())
    assert "nearest point" in certificate["notes"][0]


@pytest.mark.parametrize("grid", ["logit_grid(-8, 8, 40)", "grid(0.05, 0.95, 9)"])
def test_certain_forecasts_count_as_the_ends_of_a_grid_that_stops_short(grid):
    spec = omm.loads(f"""
        action p: {grid}
        outcome y: {{0, 1}}
        require likely: mean(-y * log(p) - (1 - y) * log(1 - p)) <= 0.7
    """)
    end = 0.05 if "0.05" in grid else 1 / (1 + math.exp(8))
    audited = spec.audit({"p": [0, 1, 0.5], "y": [1, 1, 1]}).certificate
    assert audited.results[0].left == pytest.approx(-math.log(end * (1 - end) * 0.5) / 3, rel=0.01)
    with pytest.raises(omm.DataError, match=r"outside \[0, 1\]"):
        spec.audit({"p": [1.01], "y": [1]})


def test_the_true_chances_pass(audit):
    frame = sales(9000)
    assert printed(audit(frame.assign(p=frame.hint**2)))["holds"]


@pytest.mark.parametrize("text", [SHOPS, REGRET], ids=["require", "loss"])
def test_an_audit_of_a_run_finds_the_runs_averages(text):
    spec = omm.loads(text)
    frame = unsettled(sales(60), 1)
    result = spec.run(frame)
    played = result.certificate
    audited = spec.audit(frame.join(result.actions)).certificate
    assert {e.title: e.mean for e in audited.results + audited.tracks} == pytest.approx(
        {e.title: e.mean for e in played.results + played.tracks}
    )
    assert audited.holds
    assert audited.rounds == 59


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "--action p=COLUMN"),
        (("--action", "p=hnt"), "--action p=hint"),
        (("--action", "q=hint"), "'q' is not an action"),
        (("--action", "p"), "NAME=VALUE"),
        (("--action", "p=day"), "column 'day'"),
        (("--action", "p=hint", "--delta", 2), "delta"),
    ],
)
def test_a_mistake_gets_one_message(audit, options, message):
    assert message in refusal(audit(sales(10), *options))


def test_a_biased_model_breaks_its_spec_in_named_groups(audit):
    frame = sales(9000)
    shop = frame.shop[0]
    in_shop = frame.shop == shop
    frame["p"] = (frame.hint**2).mask(in_shop, 1.0)
    results = printed(audit(frame), status=1)["results"]
    broken = {entry["index"]["g"] for entry in results if not entry["holds"]}
    assert broken - {"all_shops"} == {f"shop={shop}"}
    entries = [e for e in results if e["index"]["g"] == f"shop={shop}"]
    total = sum(entry["mean"] * entry["rounds"] for entry in entries if entry["rounds"])
    assert total == pytest.approx((frame.sold - frame.p)[in_shop].sum())


def test_from_can_point_an_action_at_a_context_column():
    spec = omm.loads("""
        context model: [0, 1]
        action p: grid(0, 1, 10) from "model"
        outcome y: {0, 1}
        require unbiased: mean(y) == mean(p)
        track score: (model - y)^2
    """)
    (entry,) = spec.audit({"model": [0.25, 0.5], "y": [1, 1]}).certificate.results
    assert entry.mean == 0.625
