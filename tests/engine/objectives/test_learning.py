"""What prices achieve, against closed forms and against the rule worked out by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from tests.catalogue.entries import EXAMPLES, load

BUY = "context x: [0, 1]\naction buy: bool\n"
KNAPSACK = BUY + "maximize mean(buy * x)\nrequire budget: mean(buy) <= 0.25"
CALLS = (
    BUY + "outcome y: bool\nmaximize mean(buy and y)\nrequire waste: mean(buy and not y) <= 0.05"
)
ENTRIES = ["pacing", "lending", "recall", "parity", "routing", "switching"]


def table(rounds, seed=0):
    x, u = np.random.default_rng(seed).random((2, rounds))
    return pd.DataFrame({"x": x, "y": u < x})


def test_the_prices_follow_their_formula():
    data = table(300)
    result = omm.loads(KNAPSACK).run(data, trace=1)
    price = squares = spread = total = 0.0
    for t, x in enumerate(data.x):
        wanted = (x > price) - 0.25
        buys = x > price and total + 0.75 <= 0
        assert result.actions.buy[t] == buys
        total += buys - 0.25
        spread += x
        squares += wanted**2
        excess = np.clip(total / np.sqrt(squares) + 0.2, -3, 3)
        unit = spread / (t + 1)
        step = wanted / np.sqrt(squares) + 0.5 * excess / (t + 1)
        price = max(0, (unit + price) * np.exp(0.5 * step) - unit)
        assert result.trace.prices.iloc[t, 0] == pytest.approx(price)
    assert "prices over time" in result.trace.plot()


def test_a_budget_buys_the_best_quarter_at_its_dual_value():
    certificate = omm.loads(KNAPSACK).run(table(20_000)).certificate
    assert certificate.objective == pytest.approx((1 - 0.75**2) / 2, rel=0.02)
    assert certificate.results[0].price == pytest.approx(0.75, rel=0.05)
    assert certificate.to_dict()["objective"] == certificate.objective


def test_without_an_objective_there_is_no_price():
    certificate = omm.loads(BUY + "require budget: mean(buy) <= 0.25").run(table(9)).certificate
    assert certificate.objective is None
    assert certificate.results[0].price is None


@pytest.mark.parametrize(("share", "price"), [(0.25, 0.25), (0.75, -0.25)])
def test_an_equality_has_a_signed_price(share, price):
    spec = omm.loads(BUY + f"maximize mean(buy * (x - 0.5))\nrequire r: mean(buy) == {share}")
    assert spec.run(table(20_000)).certificate.results[0].price == pytest.approx(price, abs=0.04)


@pytest.mark.parametrize("delay", [0, 300])
def test_an_unknown_outcome_is_predicted(delay):
    # The best policy buys above the x at which (1 - x)^2 / 2 is 0.05.
    certificate = omm.loads(CALLS).run(table(20_000), delay=delay).certificate
    assert certificate.objective == pytest.approx((1 - (1 - 0.1**0.5) ** 2) / 2, rel=0.04)
    assert certificate.results[0].left < 0.053
    assert certificate.guaranteed


def test_units_do_not_matter():
    scaled = CALLS.replace("mean(buy and y)", "1000 * mean(buy and y)").replace(
        "mean(buy and not y) <= 0.05", "mean(buy and not y) / 64 <= 0.05 / 64"
    )
    first, second = (omm.loads(text).run(table(2000)).actions for text in (CALLS, scaled))
    assert first.equals(second)


def test_a_lost_play_gives_its_charge_back():
    waiting = omm.loads(CALLS).run(table(2000)).learner
    start = waiting.certificate().results[0].price
    plays = [waiting.act({"x": 0.85}) for _ in range(10)]
    charged = waiting.certificate().results[0].price
    for play in plays:
        waiting.abandon(play)
    assert charged > 1.02 * start
    assert waiting.certificate().results[0].price == pytest.approx(start, rel=0.01)


def test_a_continuous_action_is_priced_through_cvxpy():
    spec = omm.loads(
        "context x: [0, 1]\naction a: [0, 1]\nminimize mean((a - x)^2)\nrequire r: mean(a) <= 0.3"
    )
    # With x always 0.8, the best is a = 0.3, where the objective's slope is -1.
    result = spec.run({"x": [0.8] * 200})
    assert result.certificate.backend == "clarabel"
    assert result.actions["a"].iloc[-1] == pytest.approx(0.3, abs=0.02)
    assert result.certificate.results[0].price == pytest.approx(1, abs=0.05)


def test_the_backends_agree_on_a_finite_action():
    kernel, conic = (omm.loads(CALLS).run(table(60), backend=b) for b in ("kernel", "clarabel"))
    assert kernel.actions.equals(conic.actions)


def test_an_objective_needs_no_requirement(tmp_path):
    spec = omm.loads(
        "action stock: 0..10\noutcome demand: [0, 10]\n"
        "maximize mean(4 * min(stock, demand) - stock)"
    )
    demand = np.random.default_rng(0).uniform(0, 8, 3000)
    result = spec.run({"demand": demand}, state=tmp_path / "s", report=tmp_path / "r.html", trace=9)
    # The newsvendor stocks the quantile at 3/4.
    assert np.median(result.actions["stock"][1000:]) == 6
    assert "Nothing is promised" in str(result)
    assert spec.check().verdict == "feasible"
    assert omm.Learner.load(tmp_path / "s").certificate() == result.certificate
    assert spec.simulate(5).certificate.rounds == 5
    assert "The objective" in str(spec.explain())


def test_requirements_that_clash_in_some_contexts_are_met_on_average():
    spec = omm.loads(
        BUY + "maximize mean(buy * x)\nrequire budget: mean(buy * x) <= 0.2\n"
        "require floor: mean(buy) >= 0.5"
    )
    certificate = spec.run(table(10_000)).certificate
    assert certificate.guaranteed
    assert certificate.holds
    assert max(entry.excess for entry in certificate.results) < 0.01


@pytest.mark.parametrize("name", ENTRIES)
@pytest.mark.parametrize("delay", [0, 6])
def test_a_run_a_live_loop_and_a_resumed_run_agree(name, delay, tmp_path):
    spec = load(name)
    data = pd.read_csv(EXAMPLES / f"{name}.csv")[:150]
    delay *= name not in ("pacing", "switching")
    whole = spec.run(data, delay=delay)
    learner = spec.learner()
    plays = []
    rows = data.to_dict("records")
    for t, row in enumerate(rows):
        plays.append(learner.act(row, id=t))
        if t >= delay:
            learner.update(t - delay, rows[t - delay])
        learner = pickle.loads(pickle.dumps(learner)) if t == 70 else learner
    assert pd.DataFrame([play.action for play in plays]).equals(whole.actions)
    spec.run(data[:70], delay=delay, state=tmp_path / "s")
    assert spec.run(data, state=tmp_path / "s").actions.equals(whole.actions)


def test_adopting_keeps_prices_only_under_the_same_objective():
    learner = omm.loads(CALLS).run(table(500)).learner
    waiting = learner.act({"x": 0.1})
    before = learner.certificate()
    tracked = learner.adopt(omm.loads(CALLS + "\ntrack share: buy")).certificate()
    assert (tracked.objective, tracked.results[0].price) == (
        before.objective,
        before.results[0].price,
    )
    other = learner.adopt(omm.loads(CALLS.replace("mean(buy and y)", "mean(buy)"))).certificate()
    assert (other.rounds, other.objective, other.results[0].price) == (500, None, 0)
    learner.update(waiting, {"y": True})
    assert learner.certificate().objective == waiting.action["buy"]


def test_tracks_may_be_functions_of_means():
    spec = omm.loads(
        CALLS + "\ngroups G = {low: x < 0.9, high: x >= 0.9}\n"
        "track precision[g in G]: mean(buy and y) / mean(buy)\n"
        "track f1: 2 * mean(buy and y) / (mean(buy) + mean(y))\n"
        "track error: sum(abs(mean((y - x) * (bucket(x, 4) == b))) for b in 0..3)"
    )
    data = table(500)
    result = spec.run(data)
    buy = result.actions.buy
    hit = result.actions.buy & data.y
    assert {track.title: track.mean for track in result.certificate.tracks} == pytest.approx(
        {
            "precision[low]": data.y[buy & (data.x < 0.9)].mean(),
            "precision[high]": data.y[buy & (data.x >= 0.9)].mean(),
            "f1": 2 * hit.sum() / (buy.sum() + data.y.sum()),
            "error": (data.y - data.x).groupby(data.x // 0.25).sum().abs().sum() / 500,
        }
    )


def test_calibeating_tracks_the_forecasters_refinement():
    data = pd.read_csv(EXAMPLES / "calibeating.csv")
    tracks = {t.name: t.mean for t in load("calibeating").run(data).certificate.tracks}
    within_levels = data.y - data.groupby("forecaster").y.transform("mean")
    assert tracks["refinement"] == pytest.approx((within_levels**2).mean())


def test_a_row_is_explained(omm_cli, tmp_path):
    table(3000).to_csv(data := tmp_path / "rows.csv", index=False)
    learner = omm.loads(CALLS).run(data, state=tmp_path / "s").learner
    before = learner.certificate()
    text = str(learner.explain({"x": 0.95}))
    assert "The favourite is buy == true. The runner-up is buy == false." in text
    assert "It is safe" in text
    assert learner.certificate() == before
    predicted = learner.act({"x": 0.95}).context["mean(y)"]
    (charge,) = (line.split()[3] for line in text.splitlines() if "charge of waste" in line)
    assert float(charge) == pytest.approx(before.results[0].price * (0.95 - predicted), abs=1e-3)
    assert (
        omm_cli("explain", "--state", tmp_path / "s", "--context", "x=0.95").output == text + "\n"
    )
    by_row = omm_cli("explain", "--state", tmp_path / "s", "--data", data, "--row", 2)
    assert f"x = {table(3000).x[1]:.6g}" in by_row.output


def test_learners_play_each_other_with_draws_of_their_own():
    spec = omm.loads(
        "action a: 0..1\noutcome b: 0..1\nrequire r[k in 0..1]: mean(a == b) >= mean(b == k)"
    )

    def pennies(actions):
        return {"even": {"b": actions["odd"]["a"]}, "odd": {"b": 1 - actions["even"]["a"]}}

    results = omm.play_together({"even": spec, "odd": spec}, 3000, pennies)
    even, odd = (results[name].actions.a for name in ("even", "odd"))
    assert all(result.certificate.holds for result in results.values())
    assert [even.mean(), odd.mean(), (even == odd).mean()] == pytest.approx([0.5] * 3, abs=0.05)


def test_an_outcome_is_by_default_the_action_of_that_name():
    seller = (
        "context x: [0, 1]\naction ask: 1..2\noutcome bid: 1..2\nmaximize mean(ask * (bid >= ask))"
    )
    buyer = (
        "action bid: 1..2\noutcome seller_ask: 1..2\nmaximize mean((3 - bid) * (bid >= seller_ask))"
    )
    sets = {"seller": omm.loads(seller), "buyer": omm.loads(buyer)}
    results = omm.play_together(sets, 50, contexts=lambda t: {"x": t / 50})
    ask = results["seller"].actions.ask
    bid = results["buyer"].actions.bid
    assert results["seller"].certificate.objective == pytest.approx((ask * (bid >= ask)).mean())


def test_a_simulation_takes_its_contexts_from_a_function():
    data = table(200)
    rows = data.to_dict("records")
    simulated = omm.loads(KNAPSACK).simulate(200, contexts=lambda t: rows[t - 1])
    assert simulated.actions.equals(omm.loads(KNAPSACK).run(data).actions)


def test_a_new_objective_says_how_many_rounds_its_mean_covers():
    learner = omm.loads(KNAPSACK).run({"x": np.zeros(100)}).learner
    learner.adopt(omm.loads(KNAPSACK.replace("buy * x", "x + buy * (1 - x)")))
    learner.act({"x": 1})
    certificate = learner.certificate()
    assert (certificate.rounds, certificate.objective) == (101, 1)
    assert "The objective's mean is over 1 round," in certificate.details()


@pytest.mark.parametrize(
    ("statement", "hint"),
    [
        ("maximize mean(buy * x) / mean(buy)", "Make the numerator the objective"),
        ("require cap: total(buy) <= 10", "put the `total` in the action's `where`"),
        ("action q: [0, 1]\nminimize mean(q^1e9)", "Use an exponent of a size between"),
    ],
)
def test_a_mistake_gets_the_hint_that_fits_it(statement, hint):
    with pytest.raises(omm.SpecError, match=hint):
        omm.loads(BUY + statement).run({"x": [0.5]})
