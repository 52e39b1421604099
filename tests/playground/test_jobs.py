"""What the page is given to show: plots, rounds, fights and messages, without a browser."""

import re

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.api.replay import RULES
from omm_dsl.language import words
from omm_dsl.playground import charts, jobs
from omm_dsl.playground.messages import for_page, messages_of_error
from omm_dsl.playground.reference import STATEMENTS
from omm_dsl.playground.settings import SAMPLE, UPLOAD, Settings, Upload
from omm_dsl.present import thinning
from omm_dsl.runs import watching
from tests.catalogue.entries import EXAMPLES, load

IMPOSSIBLE = "action p: {0, 1}\noutcome y: {0, 1}\nrequire low: mean(p + y) <= 0\n"


def entry(name, **settings):
    return Settings(text=(EXAMPLES / f"{name}.omm").read_text("utf-8"), example=name, **settings)


def plain(name):
    """A coordinate's name as a trace has it."""
    return name.replace(" too high", "+").replace(" too low", "-")


# Plots


def test_thinning_keeps_every_spike_and_every_value_that_is_played():
    lines = np.random.default_rng(0).normal(size=(20_000, 2))
    spikes = np.arange(7, 20_000, 501)
    lines[spikes, spikes % 2] = np.where(spikes % 3, 9, -9)
    lines[100:150] = np.nan
    kept = thinning.extremes(lines)
    assert {0, 19_999, *spikes} <= set(kept)
    assert len(kept) < 1000
    actions = np.arange(20_000.0) % 3
    dots = thinning.distinct_dots(actions)
    assert len(dots) < 1000
    for start in range(0, 20_000, 200):
        assert set(actions[dots[(start <= dots) & (dots < start + 200)]]) == {0, 1, 2}


def test_a_leader_that_flips_is_plotted_as_flipping():
    settings = entry("external_regret", params={"n": 2}, rule="follow the leader")
    (replay,) = jobs.watch(settings.run_inputs()).watched.replays.values()
    for points, both in [(replay.actions["a"], {1, 2}), (replay.weights["no_regret[1]"], {0, 1})]:
        for start in range(0, 2000, 20):
            assert {x for number, x in points if start < number <= start + 20} == both


@pytest.mark.parametrize(
    ("name", "settings", "most_traced"),
    [
        ("lending", {"against": SAMPLE}, 2000),
        ("multicalibration", {"against": "drift", "rounds": 400, "rule": "fixed", "seed": 3}, 2000),
        ("multicalibration", {"against": SAMPLE}, 10),
    ],
)
def test_plots_and_rounds_agree_with_a_trace(name, settings, most_traced, monkeypatch):
    monkeypatch.setattr(watching, "MOST_TRACED_COORDINATES", most_traced)
    settings = entry(name, **settings)
    options = {"rule": settings.rule, "seed": settings.seed, "trace": True}
    if settings.against == SAMPLE:
        result = load(name).run(EXAMPLES / f"{name}.csv", **options)
    else:
        result = load(name).simulate(400, settings.against, **options)
    trace = result.trace
    # A trace has the weights before each round, and the plots have those after it.
    frames = {"weights": trace.weights.shift(-1), "totals": trace.totals, "bounds": trace.bound}
    frames["prices"] = trace.prices

    (replay,) = jobs.watch(settings.run_inputs()).watched.replays.values()
    assert replay.summary.headline == str(result).splitlines()[0]
    assert trace.totals.max().idxmax() in map(plain, replay.totals)
    for kind, frame in frames.items():
        assert list(getattr(replay, kind)) == ([] if frame is None else list(replay.totals))
        for coordinate, points in getattr(replay, kind).items():
            numbers, values = zip(*points[:-1], strict=True)
            expected = frame[plain(coordinate)][list(numbers)].tolist()
            assert values == pytest.approx(expected, rel=1e-5, abs=1e-9)

    view = jobs.round_views(settings.run_inputs(), settings.rule, 237)[237]
    assert view.weights
    for coordinate, before, after in view.weights:
        assert [before, after] == pytest.approx(
            trace.weights[plain(coordinate)][[237, 238]].tolist()
        )
    assert "mean(" not in view.context


def test_a_coordinate_has_one_colour_in_every_plot():
    watched = jobs.watch(entry("lending", against=SAMPLE).run_inputs()).watched
    lines = [line for plot in charts.plots(watched.replays, 400) for line in plot.chart["series"]]
    pairs = {(line["name"], line["color"]) for line in lines if "name" in line}
    assert len(pairs) == len(dict(pairs)) == len({colour for _, colour in pairs}) == 4


def test_a_large_game_is_written_in_the_terms_of_the_spec():
    view = jobs.watch(entry("external_regret", rounds=1).run_inputs()).first_rounds[1]
    ((_, table),) = view.games
    # With equal weights, an action loses its own cost less the average of all five.
    others = " - ".join(f"0.2000 * cost[{k}]" for k in range(2, 6))
    assert table.rows[0].cells == ["a == 1", f"0.8000 * cost[1] - {others}"]


def test_rows_that_wait_have_no_look_and_no_point():
    settings = entry("calibration", against=UPLOAD)
    run = jobs.watch(settings.run_inputs(Upload("a.csv", b"y,k\n1,1\n0,2\n,3\n")))
    assert list(run.first_rounds) == [1, 2]
    assert {points[-1][0] for points in run.watched.replays["anytime"].totals.values()} == {2}


@pytest.mark.parametrize(("against", "outcomes"), [("worst", "different"), ("random", "the same")])
def test_beside_says_which_rule_did_better(against, outcomes):
    settings = entry("external_regret", against=against, rounds=100, rival="follow the leader")
    totals = {}
    for rule in ("anytime", "follow the leader"):
        result = load("external_regret").simulate(100, against, rule=RULES[rule])
        costs = result.transcript.filter(like="cost_").to_numpy()
        totals[rule] = costs[np.arange(100), result.actions["a"] - 1].sum() - costs.sum(0).min()
    sentence = jobs.watch(settings.run_inputs()).watched.comparison
    better, lead = re.match(r"The rule '(.*?)' did better, by ([\d.]+):", sentence).groups()
    assert better == min(totals, key=totals.get)
    assert float(lead) == pytest.approx(np.ptp(list(totals.values())), abs=0.01)
    assert f"They met {outcomes} outcomes" in sentence


# Fights


@pytest.mark.parametrize("seed", range(4))
def test_neither_a_constant_nor_a_coin_beats_calibration(seed):
    outcomes = np.random.default_rng(seed).integers(2, size=30) if seed else np.ones(30)
    moves = [{"y": int(y)} for y in outcomes]
    inputs = entry("calibration", fight_seed=seed).fight_inputs()
    by_hand = jobs.position(inputs, moves, None)
    assert by_hand.result == []
    repeated = jobs.position(inputs, moves, by_hand.ways[seed % 3])
    assert repeated.result[0] == "The learner wins: no bound broke in 530 rounds."
    (excesses,) = repeated.excesses.values()
    assert excesses[:30] == by_hand.excesses["the learner"]
    assert excesses[-1][1] < excesses[29][1] / 2


def test_replies_to_the_lottery_carry_on_a_way_of_playing():
    inputs = entry("external_regret", params={"n": 2}, fight_rule="follow the leader")
    moves = []
    for _ in range(3):
        (leader,) = jobs.position(inputs.fight_inputs(), moves, None).turn.lottery
        moves.append({"cost_1": int(leader == "a = 1"), "cost_2": int(leader == "a = 2")})
    position = jobs.position(inputs.fight_inputs(), moves, "as replies to the lottery")
    # The leader pays in every round, and each expert in every other.
    assert position.excesses["the learner"][-1] == (503, pytest.approx(252 / 503))
    assert position.result[0] == "Nobody wins, since this rule has no bound to break."


def test_the_adversary_wins_in_the_round_in_which_a_bound_breaks():
    position = jobs.position(Settings(text=IMPOSSIBLE).fight_inputs(), [{"y": 1}], "in order")
    trace = omm.loads(IMPOSSIBLE).run({"y": [1] * 100}, trace=True).trace
    first = (trace.totals > trace.bound)["low"].idxmax()
    assert position.result[0] == f"You win: the bound on 'low' broke in round {first}."
    assert "Nothing is guaranteed" in " ".join(position.result)


def test_refusing_every_loan_sees_nothing_and_loses_on_the_objective():
    inputs = entry("lending", role="learner").fight_inputs()
    position = jobs.position(inputs, [{"grant": False}] * 2, None)
    assert position.last == "Your move does not reveal defaults."
    assert "mean(" not in position.turn.context
    assert position.prices["prudent[everyone]"] > 0
    ended = jobs.position(inputs, [{"grant": False}] * 30, None)
    assert ended.turn is None
    assert ended.result[0] == "You lost on the objective, though no bound broke."
    assert "'share of loans granted'. Yours is 0, and" in ended.score[1]


def test_a_move_that_a_round_forbids_does_not_end_the_repetition():
    text = "context shut: bool\naction a: 0..1 where a == 0 or not shut\noutcome y: 0..1\n"
    inputs = Settings(text=f"{text}require low: mean(a * y) <= 1", role="learner").fight_inputs()
    moves = []
    while "true" in jobs.position(inputs, moves, None).turn.context:
        inputs = inputs._replace(seed=inputs.seed + 1)
    assert len(jobs.position(inputs, [{"a": 1}], "in order").excesses["you"]) == 501


@pytest.mark.parametrize(
    "name", ["routing", "pacing", "order_of_play", "decision_maker", "intervals"]
)
@pytest.mark.parametrize("role", ["adversary", "learner"])
def test_each_kind_of_spec_can_be_fought(name, role):
    inputs = entry(name, role=role).fight_inputs()
    turn = jobs.position(inputs, [], None).turn
    typed = {name: (choices or [1 / 3])[0] for name, choices in turn.fields.items()}
    move = next(iter(turn.buttons.values()), typed)
    assert jobs.position(inputs, [move] * 2, None).turn.round == 3


# Words


def test_a_saved_spec_has_its_comments_and_the_params_that_were_used():
    text = f"# Mine\nparam a = (1 +\n  2)  # why\nparam b = 2\nparam c = 3\n{IMPOSSIBLE}"
    saved = jobs.spec_file(Settings(text=text, params={"a": -1e-7, "c": 4}).spec_inputs()).decode()
    assert saved == f"# Mine\nparam a = -1e-07  # why\nparam b = 2\nparam c = 4\n{IMPOSSIBLE}"
    assert omm.loads(saved) == omm.loads(text, a=-1e-7, c=4)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"day,y\n2020-01-01,\xff1\n", "Save it as UTF-8."),
        (b"day,y\n01/02/03,1\n", "Write every date like 2020-12-31."),
        (b"day,y\n2020-01-01,--na\n", "a missing value is an empty cell, NA."),
        (b"day,y\n2020-01-01,\n2020-01-01,1\n", "Only the last rows may wait for their outcomes."),
    ],
)
def test_advice_on_a_table_names_no_flag(content, advice):
    text = "context day: date\naction p: [0, 1]\noutcome y: [0, 1]\nloss l: p - y"
    with pytest.raises(omm.OmmError, match=" --") as refused:
        jobs.watch(Settings(text=text, against=UPLOAD).run_inputs(Upload("a.csv", content)))
    (message,) = messages_of_error(refused.value)
    assert message.cause == str(refused.value).splitlines()[0]
    assert message.advice.endswith(advice)
    assert "--" not in message.advice


def test_advice_names_no_command():
    assert for_page("Add a `loss`; `omm new` lists examples.") == "Add a `loss`."
    assert (
        for_page("No. `omm check` may show why.") == "No. The check under the editor may show why."
    )


def test_the_reference_has_an_example_of_each_statement_that_compiles():
    examples = {each.example.split()[0]: each.example for each in STATEMENTS}
    assert sorted(examples) == sorted(words.STATEMENTS)
    exclusive = {"loss", "respond", *words.PREFERENCES}
    for chosen in exclusive:
        left_out = exclusive - {chosen} | ({"require"} if chosen == "loss" else set())
        omm.loads("\n".join(text for word, text in examples.items() if word not in left_out))
