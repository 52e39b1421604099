"""`omm play`, with the user as the adversary and as the learner."""

import re
import sys
from pathlib import Path

import numpy as np
import pexpect
import pytest

import omm_dsl as omm

FORECAST = """
context wet: bool
action p: grid(0, 1, 2)
outcome y: {0, 1}
groups G = {always: true, damp: wet}
require fair[g in G, v in grid(0, 1, 2)] when p == v: mean(y) == mean(p) within 0.25
"""
DOORS = "action x: simplex(1..2)\noutcome y: simplex(1..2)\nloss gap[i in 1..2]: y[i] - x[i]\n"


@pytest.fixture
def play(omm_cli):
    def run(spec, answers, *options):
        Path("spec.omm").write_text(spec)
        return omm_cli("play", "spec.omm", *options, input="".join(f"{a}\n" for a in answers))

    return run


@pytest.mark.skipif(sys.platform == "win32", reason="pexpect needs a pseudo-terminal")
@pytest.mark.parametrize("key", ["q\r", "\x04", "\x03"], ids=["q", "ctrl-d", "ctrl-c"])
def test_in_a_terminal(tmp_path, key):
    (tmp_path / "spec.omm").write_text(FORECAST)
    arguments = ["-m", "omm_dsl", "play", str(tmp_path / "spec.omm")]
    with pexpect.spawn(sys.executable, arguments, encoding="utf-8", timeout=600) as terminal:
        terminal.expect_exact("wet (yes or no): ")
        terminal.sendline("perhaps")
        terminal.expect_exact("Try again.")
        terminal.expect_exact("wet (yes or no): ")
        terminal.sendline("yes")
        terminal.expect_exact("y (0, 1): ")
        assert "probability" in terminal.before
        assert "draw" not in terminal.before
        terminal.sendline("1")
        terminal.expect_exact("wet (yes or no): ")
        assert re.search(r"(?s)The draw was p = .*after 1 round.*fair: damp", terminal.before)
        terminal.send(key)
        terminal.expect(pexpect.EOF)
        assert "After 1 round," in terminal.before
    assert terminal.exitstatus == 0


def test_the_game_is_the_one_that_run_plays(play):
    wet = [0, 1, 1, 0, 1, 0, 0, 1] * 3
    y = [1, 0, 0, 1, 1, 0, 1, 0] * 3
    result = play(FORECAST, [x for row in zip(wet, y, strict=True) for x in row], "--seed", 3)
    expected = omm.loads(FORECAST).run({"wet": wet, "y": y}, seed=3)
    draws = re.findall(r"The draw was p = (\S+)\.", result.stdout)
    assert list(map(float, draws)) == expected.actions["p"].tolist()
    assert result.stdout.endswith(f"\n{expected.learner.certificate()}\n")


def test_mistakes_and_a_half_played_round_leave_no_mark(play):
    clean = play(FORECAST, [1, 0, 0, 1]).stdout
    clumsy = play(FORECAST, ["", 1, 2, "nan", 0, 0, "\x1b[2J", 1, 1, "q"]).stdout
    assert clumsy.count("Try again.") == 4
    assert "\x1b" not in clumsy
    assert clumsy.partition("\nAfter ")[2] == clean.partition("\nAfter ")[2]
    assert clean.partition("\nAfter ")[2] != ""


def test_values_that_do_not_fit_together_are_asked_for_again(play):
    text = play(DOORS, [0.5, 0.9, 0.5, 0.5]).stdout
    assert "does not sum to 1. Try again." in text
    assert text.index("The learner plays x_1 = ") < text.index("y_1 (0 to 1): ")
    assert "After 1 round," in text


def test_q_is_an_answer_where_the_set_holds_it(play):
    spec = 'action a: {"p", "q"}\noutcome y: {"p", "q"}\nloss wrong: a != y\n'
    assert "After 2 rounds," in play(spec, ["q", "q"]).stdout


def test_the_fixed_rule_stops_at_its_horizon(play):
    assert play(DOORS, [], "--rule", "fixed").exit_code == 2
    text = play(DOORS, [1, 0] * 5, "--rule", "fixed", "--rounds", 3).stdout
    assert "After 3 rounds," in text
    assert "Round 4" not in text


def test_breaking_a_bound_sets_the_exit_status(play):
    spec = "action a: {0, 1}\noutcome y: {0, 1}\nrequire impossible: mean(a + y) <= 0\n"
    result = play(spec, [1] * 200)
    assert result.exit_code == 1
    assert "bound broken" in result.stdout
    assert result.stdout.count("You win: the bound on 'impossible' broke in round") == 1


def repeated_moves_table(text):
    """The rows of the table of repeated moves, as numbers."""
    rows = re.findall(r"(?m)^  (\d+ .*)$", text.partition("repeated in order")[2])
    return np.array([row.split() for row in rows], float)


def test_the_excess_of_repeated_moves_falls_under_its_bound(play):
    wet = [0, 1, 1]
    y = [1, 1, 0]
    text = play(FORECAST, [x for row in zip(wet, y, strict=True) for x in row]).stdout
    rows = {"wet": (wet * 168)[:503], "y": (y * 168)[:503]}
    trace = omm.loads(FORECAST).run(rows, trace=True).trace
    numbers, excesses, bounds = repeated_moves_table(text).T
    assert numbers.tolist() == [3, 103, 203, 303, 403, 503]
    # A coordinate that has not counted has a total of exactly 0.
    worst = trace.totals.replace(0, np.nan).loc[503].idxmax()
    assert excesses[-1] == pytest.approx(trace.totals[worst][503] / 503, rel=0.01)
    assert bounds[-1] == pytest.approx(trace.bound[worst][503] / 503, rel=0.01)
    assert "The learner wins: no bound broke in 503 rounds." in text


def test_a_bound_is_shown_only_once_play_could_break_it(play):
    text = play(DOORS, [1, 0, 0, 1] * 40).stdout
    bounds = [float(bound) for bound in re.findall(r"<= (\d+\.\d+)", text)]
    assert "none yet" in text.partition("Round 2")[0]
    assert bounds
    assert max(bounds) <= 1


def test_a_forecaster_who_is_seen_loses_to_one_who_draws_lots(play):
    spec = FORECAST.replace("context wet: bool", "let wet = t > 0")
    text = play(spec, [0, 0.5, 1] * 10, "--as", "learner").stdout
    outcomes = re.findall(r"The outcome was y = (\d)", text)
    assert outcomes[::3] == ["1"] * 10
    assert outcomes[2::3] == ["0"] * 10
    _, person_excess, person_bound, learner_excess, learner_bound = repeated_moves_table(text).T
    # In every third round she forecasts 0, and misses by 0.75 beyond the tolerance.
    assert person_excess == pytest.approx(0.75 / 3, abs=0.005)
    assert person_excess[-1] > person_bound[-1]
    assert (learner_excess < learner_bound).all()
    assert re.search(r"You lost: the bound on 'fair.*' broke in round \d+", text)
    assert "why the learner draws lots" in " ".join(text.split())
