"""What a summary says, against the transcript recomputed by hand."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from omm_dsl.base.display import clipped_distinctly, figure, natural_sort_key, number, proved_ends
from tests.catalogue.entries import EXAMPLES, load

COVERAGE = """
    param level = 0.9
    context day: date
    context wet: bool
    action q: grid(0, 1, 10)
    outcome score: grid(0, 1, 10)
    groups G = {always: true, rainy: wet, dry: not wet}
    require covers[g in G]: mean(score <= q) >= level
    emit width = 10 * q + 5 * wet
"""


def flat(result):
    return " ".join(str(result).split())


def days(bad=slice(0), wet_chance=0.9):
    random = np.random.default_rng(0)
    wet = np.arange(6000) % 2 == 0
    chance = np.where(wet, wet_chance, 0.9)
    chance[bad] = 0.5
    day = pd.date_range("2000-01-01", periods=6000)
    return {
        "day": day,
        "wet": wet,
        "q": np.full(6000, 0.5),
        "score": 1 * (random.random(6000) > chance),
    }


@pytest.mark.parametrize("options", [{}, {"delay": 7}, {"rule": "fixed", "batch": 5}])
def test_the_sides_are_those_of_the_transcript(options):
    random = np.random.default_rng(1)
    f = random.random(500)
    g = random.random(500) < 0.3
    data = {"f": f, "g": g, "y": 1 * (random.random(500) < f)}
    spec = omm.loads("""
        context f: [0, 1]
        context g: bool
        action p: grid(0, 1, 4)
        outcome y: {0, 1}
        groups G = {some: g, all: true}
        require honest[k in G, v in grid(0, 1, 4)] when p == v: mean(y) == mean(p) within 0.125
        require sharp[k in G]: mean((f - y)^2) + 0.1 >= mean((p - y)^2)
        require band: -1 <= mean(p - y) <= 1
    """)
    result = spec.run(data, **options)
    p = result.actions.p.to_numpy()
    y = data["y"]
    sides = {"honest": (y, p), "sharp": ((f - y) ** 2 + 0.1, (p - y) ** 2)}
    sides["band"] = (0 * p - 1, p - y, 0 * p + 1)
    for entry in result.certificate.results:
        counts = (g | (entry.index.get("k") != "some")) & (p == entry.index.get("v", p))
        link = entry.index.get("link", 1)
        wanted = [side[counts].mean() for side in sides[entry.name][link - 1 : link + 1]]
        assert [entry.left, entry.right] == pytest.approx(wanted)
        assert entry.difference_low < entry.mean < entry.difference_high
    frame = result.certificate.to_frame()
    assert frame.left.tolist() == [row["left"] for row in result.to_dict()["results"]]
    assert pickle.loads(pickle.dumps(result.learner)).certificate() == result.certificate
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_a_loss_has_no_sides():
    row = json.loads(json.dumps(load("zero_sum").simulate(20).to_dict()))["results"][0]
    assert [row[k] for k in ("left", "right", "difference_low", "difference_high")] == [None] * 4


def test_the_interval_covers_when_rounds_depend_on_each_other():
    spec = omm.loads("action a: {0}\noutcome y: {0, 1}\nrequire r: mean(y) <= 0.5 + mean(a)")
    misses = 0
    for seed in range(60):
        random = np.random.default_rng(seed)
        y = [0]
        chances = []
        for _ in range(400):
            chances.append(0.9 if y[-1] else 0.15)
            y.append(int(random.random() < chances[-1]))
        (entry,) = spec.audit({"a": [0] * 400, "y": y[1:]}).certificate.results
        misses += not entry.difference_low <= np.mean(chances) - 0.5 <= entry.difference_high
        assert entry.difference_high - entry.mean < 0.12
    assert misses <= 3


def test_rivals_roll_up_to_the_swap_regret():
    result = load("internal_regret").simulate(400, "random")
    rows = result.transcript
    costs = rows.iloc[:, :-1].to_numpy()
    played = rows.iloc[:, -1].to_numpy() - 1
    mean_cost = costs[np.arange(400), played].mean()
    others = [np.delete(costs[played == a].sum(axis=0), a).min() for a in set(played)]
    assert f"{mean_cost:.4f} <= {sum(others) / 400:.4f}" in flat(result)


def test_a_miss_is_told_in_the_specs_own_words():
    data = days(wet_chance=0.8)
    covered = 1 - data["score"][data["wet"]].mean()
    text = flat(omm.loads(COVERAGE).audit(data))
    assert text.startswith(
        f"After 6,000 rounds, the audit fails: 'covers' is too low by {0.9 - covered:.4f} in rainy"
    )
    assert "It is missed in 2 of 3 groups" in text
    assert f"rainy {covered:.4f} >= 0.9000 {0.9 - covered:.4f} too low" in text
    assert "worst stretch" not in text


def test_the_promise_is_in_the_specs_units():
    result = omm.loads(COVERAGE).run({name: days()[name] for name in ("day", "wet", "score")})
    bound = result.certificate.to_frame().bound["covers[always]"]
    assert f"by now, 'covers' is at least {0.9 + bound:.4f}." in flat(result)


def test_a_verdict_that_its_row_does_not_show_names_the_part():
    p = np.array([0.2, 0.8] * 3000 + [0.5] * 150)
    rare = {"p": p, "y": (np.random.default_rng(0).random(len(p)) < p) | (p == 0.5)}
    assert "calibration missed, bound broken v=0.5" in flat(load("calibration").audit(rare))


def test_a_bad_spell_is_found_dated_and_marked(tmp_path):
    spec = omm.loads(COVERAGE)
    assert "worst stretch" not in flat(spec.audit(days()))
    result = spec.audit(days(slice(3000, 3300)), report=tmp_path / "page.html")
    spell = result.certificate.windows[0].peak
    assert abs(spell.first - 3001) < 40
    assert abs(spell.last - 3300) < 40
    assert "(2008-0" in flat(result)
    assert f"rounds {spell.first:,} to" in flat(result)
    (axes,) = result.plot()["rolling view"].axes
    heights = axes.lines[0].get_ydata()
    assert heights.min() < 0.6
    assert np.median(heights) == pytest.approx(0.9, abs=0.02)
    assert axes.get_xlabel() == "date"
    assert len(axes.patches) == 1
    page = (tmp_path / "page.html").read_text()
    assert "Audit of the actions in a table in memory" in page
    assert ">rainy</td>" in page
    assert ">10.0000<" in page


def test_bounds_that_say_nothing_name_the_cause():
    assert "anything yet, because of too few rounds" in flat(load("calibration").simulate(3))
    late = load("calibration").run({"y": np.arange(2000) % 2}, delay=1500)
    assert "because of a backlog of up to" in flat(late)


def test_the_details_have_every_group(omm_cli):
    files = [EXAMPLES / f"multicalibration.{kind}" for kind in ("omm", "csv")]
    certificate = load("multicalibration").run(files[1]).certificate
    assert omm_cli("run", *files, "--details").stdout == certificate.details() + "\n"
    assert all(group.group in certificate.details() for group in certificate.by_group["no_worse"])


def test_outcomes_that_react_to_the_draw_are_named():
    learner = load("calibration").learner()
    for _ in range(3000):
        play = learner.act()
        learner.update(play, {"y": int(play.action["p"] < 0.5)})
    text = flat(learner.certificate())
    assert "react to the draw" in text
    assert "Guaranteed" not in text


def test_a_conflict_comes_with_its_remedy(tmp_path):
    spec = omm.loads(load("calibration").to_omm() + "require hopeful: mean(p) >= 0.5")
    result = spec.simulate(600, report=tmp_path / "page.html")
    for text in (flat(result), (tmp_path / "page.html").read_text()):
        assert "cannot both be met" in text
        assert "proved feasible with" in text
    assert "Simulated data" in (tmp_path / "page.html").read_text()


def test_poor_play_is_pointed_out():
    result = omm.loads("""
        action q: {0, 1}
        outcome y: {0, 1}
        require covers: mean(y <= q) >= 0.9
        prefer q
        emit upper = 1 / (1 - q)
    """).run({"y": np.ones(1000)})
    share = f"{result.actions.q.mean():.1%} of the rounds"
    assert f"'upper' was infinite in {share}" in flat(result)
    assert f"overruled the favourite in {share}" in flat(result)
    assert "`maximize`" in flat(result)


def test_numbers_keep_their_digits_and_names_stay_apart():
    assert [figure(x) for x in (1.234e-7, 1234567.8, 0.25)] == ["1.234e-07", "1,234,568", "0.2500"]
    assert number(1e6 + 0.002, 0.001) == "1,000,000.0020"
    assert proved_ends(0.12346, 0.12354) == ["0.1234", "0.1236"]
    names = [f"{'a' * 60}{middle}{'z' * 60}" for middle in ("north", "south", "south!")]
    assert len(set(clipped_distinctly(names, 30))) == 3
    assert "north" in clipped_distinctly(names, 30)[0]
    ordered = ["x[-2]", "x[-0.5]", "x[0.15]", "x[0.5]", "x[2]", "x[10]"]
    assert sorted(sorted(ordered), key=natural_sort_key) == ordered


def test_a_trace_and_a_comparison_are_plotted():
    spec = load("external_regret")
    trace = spec.simulate(100, trace=True).trace
    lines = trace.plot()["weights over time"].axes[0].lines
    assert all(np.allclose(x.get_ydata(), trace.weights[x.get_label().strip()]) for x in lines)
    assert len(trace.plot()["totals over time"].axes[0].lines) == 2 * 5 + 1
    rules = {"hedge": lambda totals, t: np.exp(0.1 * totals), "fixed": "fixed"}
    comparison = omm.compare(spec, rounds=100, rules=rules, params={"n": [2, 5]}, seeds=[0, 1])
    last = comparison.frame.query("round == 100").set_index(["rule", "n", "seed"])
    alone = spec.simulate(100, rule="fixed", seed=1).certificate.results
    assert len(last) == 8
    assert "hedge" in str(comparison)
    assert last.largest_average["fixed", 5, 1] == pytest.approx(max(e.mean for e in alone))
    assert len(comparison.plot().axes[0].get_legend().get_texts()) == 4


@pytest.mark.parametrize("rounds", [200, 1800])
def test_worst_forces_a_regret_of_the_root_of_the_rounds(rounds):
    def regret(adversary, seed):
        result = load("external_regret").simulate(rounds, adversary, seed=seed)
        return max(entry.mean for entry in result.certificate.results) * rounds

    worst, random = (
        np.mean([regret(name, k) for k in range(3 if rounds > 200 else 20)])
        for name in ("worst", "random")
    )
    assert worst > 0.7 * rounds**0.5
    assert worst > 2 * random


def test_worst_is_never_met_at_a_door():
    rows = load("order_of_play", d=2).simulate(200).transcript
    assert (rows.threat_1 * rows.guard_1 + rows.threat_2 * rows.guard_2)[1:].sum() == 0


@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.parametrize("rounds, spacing", [(200, 1), (201, 2), (6000, 32), (30_000, 256)])
def test_a_timeline_keeps_even_steps_as_close_as_its_capacity_allows(rounds, spacing, delay):
    spec = omm.loads("action p: {0, 1}\noutcome y: {0, 1}\nrequire low: mean(p) <= mean(y)\n")
    result = spec.run({"y": np.arange(rounds) % 2}, delay=delay)
    settled = [step.settled for step in result._history.steps]
    assert settled == [*range(0, rounds, spacing), rounds]


def test_a_stretch_of_known_losses_is_dated_by_its_rounds_though_plays_were_lost():
    spec = omm.loads(
        "context day: date\ncontext is_forced: bool\naction a: bool where a or not is_forced\n"
        "outcome y: bool\nrequire seldom: mean(a) <= 0.5\nprefer a\ntrack rate: y"
    )
    dates = pd.date_range("2000-01-01", periods=300)
    learner = spec.learner()
    for t, day in enumerate(dates, 1):
        play = learner.act({"day": day, "is_forced": 201 <= t <= 220})
        if t <= 50:
            learner.abandon(play)
        else:
            learner.update(play, {"y": True})
    (window,) = learner.certificate().windows
    assert (window.first, window.last) == (201, 220)
    assert window.dates == (dates[200], dates[219])
