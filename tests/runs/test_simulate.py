"""`omm simulate` and `Spec.simulate`."""

from pathlib import Path

import pytest

import omm_dsl as omm
from tests.online.cases import PENNIES, SHOPS, printed, read_out, refusal


@pytest.mark.parametrize("adversary", ["worst", "random", "drift"])
@pytest.mark.parametrize("text", [SHOPS, PENNIES], ids=["contexts", "none"])
def test_a_transcript_replays_to_the_same_certificate(omm_cli, text, adversary):
    Path("spec.omm").write_text(text)
    options = ("--rounds", 100, "--adversary", adversary, "--seed", 2, "--json", "--out", "out.csv")
    certificate = printed(omm_cli("simulate", "spec.omm", *options))
    replay = omm.loads(text).run("out.csv", seed=2)
    assert certificate == replay.certificate.to_dict()
    assert replay.actions.to_dict("list") == read_out()[replay.actions.columns].to_dict("list")


def test_an_infeasible_spec_ends_with_status_1(omm_cli):
    Path("spec.omm").write_text(PENNIES + "require right: mean(guess == coin) >= 0.9\n")
    outcome = omm_cli("simulate", "spec.omm", "--rounds", 300, "--adversary", "random", "--json")
    assert not printed(outcome, status=1)["holds"]


@pytest.mark.parametrize("options", [("--rounds", 0), ("--adversary", "x"), ("--out", "spec.omm")])
def test_a_bad_option_is_named(omm_cli, options):
    Path("spec.omm").write_text(PENNIES)
    assert options[0] in refusal(omm_cli("simulate", "spec.omm", *options))
    assert Path("spec.omm").read_text() == PENNIES


def test_a_function_sees_each_context_and_strategy():
    seen = []

    def contrary(context, strategy):
        seen.append((context["shop"], sum(p * chance for p, chance in strategy.items())))
        return {"sold": int(seen[-1][1] < 0.5)}

    result = omm.loads(SHOPS).simulate(200, contrary)
    expected = [[shop, int(mean < 0.5)] for shop, mean in seen]
    assert result.transcript[["shop", "sold"]].to_numpy().tolist() == expected
    assert result.certificate.holds


def test_a_function_must_keep_to_the_domain():
    with pytest.raises(omm.DataError, match="round 1.*coin"):
        omm.loads(PENNIES).simulate(5, lambda context, strategy: {"coin": 2})
