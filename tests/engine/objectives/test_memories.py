"""`previous` and `total`, and the hard caps that are made of them."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from tests.catalogue.entries import EXAMPLES, load

MEMORIES = """
    context x: [-1, 1] optional
    context shop: text
    action a: bool
    require r: mean(a) == 0.5
    emit last = previous(a, true)
    emit last_x = previous(x, 0)
    emit spent = total(a * (x if present(x) else 0))
    emit in_a_row = total(1, shop)
    emit before = previous(previous(shop, "none"), "none")
"""


def capped(cap, head="context price: [0, 5]", **params):
    text = f"{head}\naction buy: bool where not buy or {cap}\nmaximize mean(buy)"
    return omm.loads(text, **params)


def test_memories_are_the_earlier_rounds(tmp_path):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.uniform(-1, 1, 60), "shop": random.choice(["p", "q"], 60)})
    data.loc[7, "x"] = np.nan
    spec = omm.loads(MEMORIES)
    spec.run(data[:30], state=tmp_path / "s")
    played = spec.run(data, state=tmp_path / "s").actions
    assert played["last"].tolist() == [True, *played.a[:-1]]
    assert played.last_x.tolist() == [0, *data.x.ffill()[:-1]]
    assert played.spent.tolist() == pytest.approx([0, *(played.a * data.x.fillna(0)).cumsum()[:-1]])
    stretches = (data.shop != data.shop.shift()).cumsum()
    assert played.in_a_row.tolist() == data.groupby(stretches).cumcount().tolist()
    assert played.before.tolist() == ["none", "none", *data.shop[:-2]]


@pytest.mark.parametrize(
    "cap",
    [
        "total(buy * price) + price <= cap",
        "price <= cap - total(buy * price)",
        "total(buy * price) < cap",
        "not total(buy * price) >= cap",
        "total(buy * price) != cap",
        "floor((cap - total(buy * price)) / price) >= 1",
        "max(cap - total(buy * price), 0) / price >= 1",
    ],
)
def test_a_cap_is_used_to_its_last_unit_and_no_further(cap):
    for price, items in [("0.1", 10), ("0.1", 30), ("0.07", 100), ("4.99", 7), ("1e-9", 3)]:
        limit = float(Fraction(price) * items)
        spec = capped(cap, f"param cap = {limit!r}\ncontext price: [0, 5]")
        assert spec.run({"price": [float(price)] * 120}).actions.buy.sum() == items


def test_a_cap_decides_as_whole_cents_would_over_many_payments_and_refunds():
    cents = np.random.default_rng(0).integers(-40, 60, 6000)
    spec = capped("total(buy * price) + price <= 1", "context price: [-1, 1]")
    wanted = []
    spent = 0
    for price in cents:
        wanted.append(spent + price <= 100)
        spent += price * wanted[-1]
    assert spec.run({"price": cents / 100}).actions.buy.tolist() == wanted


def test_a_cap_tells_apart_amounts_that_differ_in_their_fourteenth_digit():
    spec = capped("total(buy * price) + price <= 1e13", "context price: [0, 1e13]")
    assert spec.run({"price": [1e13 - 1, 2, 1, 1]}).actions.buy.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("text", "cap"),
    [
        ("action x: [0, 1e6] where x + total(x) <= 10.3e6\nmaximize mean(x)", 10.3e6),
        ("action x: [0, 1] where x <= 0.7 - total(x)\nmaximize mean(x)", 0.7),
        (
            "action w: simplex(1..3) where w[1] + w[2] + total(w[1] + w[2]) <= 3.3\n"
            "maximize mean(w[1] + w[2])\nemit x = w[1] + w[2]",
            3.3,
        ),
        (
            "action x: [0, 1] where x + total(x) <= 2.5\noutcome y: [0, 1]\n"
            "respond x = clip(2.5000001 - total(x), 0, 1)\nrequire r: mean(x) <= 2",
            2.5,
        ),
    ],
    ids=["large", "small", "simplex", "response"],
)
def test_a_continuous_action_passes_no_cap(text, cap):
    spent = math.fsum(omm.loads(text).run({"y": [0] * 16}).actions.x)
    assert cap * (1 - 1e-6) <= spent <= cap


def test_a_blank_term_stops_its_row_and_changes_nothing():
    spec = capped("total(buy * (1 + tip)) < 10", "context tip: [0, 1] optional")
    with pytest.raises(omm.DataError, match=r"row 3: column 'tip' is blank, but `total"):
        spec.run({"tip": [0, 0, None, 0]})
    learner = spec.learner()
    with pytest.raises(omm.DataError, match="'tip' is blank"):
        learner.act({"tip": None})
    assert learner.rounds == 0
    assert sum(learner.act({"tip": 0}).action["buy"] for _ in range(20)) == 10


def test_a_term_without_a_finite_value_stops_its_row():
    with pytest.raises(omm.DataError, match="row 2: what `total.*no finite value"):
        capped("total(buy / price) < 10").run({"price": [1, 0]})


@pytest.mark.parametrize(
    ("kind", "days"), [("date", ["2024-05-01", "2024-05-02"]), ("text", "ab"), ("real", [0, 7])]
)
@pytest.mark.filterwarnings("ignore:.*runs backwards")
def test_a_budget_starts_again_with_each_key_and_not_on_resuming(kind, days, tmp_path):
    spec = capped("total(buy, day) < 3", f"context day: {kind} optional")
    rows = pd.DataFrame({"day": [days[0]] * 5 + [days[1]] * 5 + [days[0]] * 2})
    spec.run(rows[:7], state=tmp_path / "s")
    result = spec.run(rows, state=tmp_path / "s")
    assert result.actions.buy.tolist() == [1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 1, 1]
    with pytest.raises(omm.DataError, match="'day' is blank"):
        result.learner.act({"day": None})


def test_the_builder_takes_a_key():
    m = omm.Model()
    day = m.context("day", omm.date)
    buy = m.action("buy", omm.boolean, where=lambda buy: ~buy | (omm.total(buy, day) < 3))
    m.maximize(omm.mean(buy))
    assert m.build() == capped("total(buy, day) < 3", "context day: date")


def test_previous_takes_a_date():
    spec = capped('day != previous(day, "2024-05-01")', "context day: date")
    days = ["2024-05-01", "2024-05-02", "2024-05-02", "2024-05-03"]
    assert spec.run({"day": days}).actions.buy.tolist() == [0, 1, 0, 1]


def bought(learner, rounds=20):
    return sum(learner.act({"price": 1}).action["buy"] for _ in range(rounds))


def test_a_total_that_is_written_the_same_goes_on_under_other_params():
    def spec(fee):
        return capped("total(buy * fee) + fee <= 10", "param fee = 1", fee=fee)

    learner = spec(1).learner()
    assert bought(learner, 4) == 4
    assert bought(learner.adopt(spec(0)), 5) == 5
    assert bought(learner.adopt(spec(2))) == 3


def test_a_total_goes_on_under_a_larger_set():
    def spec(models, fees):
        return omm.loads(f"""
            set M = {models}
            param fee[m in M] = {fees}
            action ask: M where total(fee[ask]) + fee[ask] <= 10
                and all(ask != m or total(ask == m) < 4 for m in M where m > 0)
            maximize mean(ask)
        """)

    learner = spec("0..1", [0, 1]).learner()
    assert [learner.act().action["ask"] for _ in range(5)] == [1, 1, 1, 1, 0]
    learner.adopt(spec("0..2", [0, 1, 2]))
    assert [learner.act().action["ask"] for _ in range(5)] == [2, 2, 2, 0, 0]


def test_a_cap_outlives_a_change_in_the_order_of_its_factors():
    learner = capped("total(buy * price) < 10").learner()
    assert bought(learner, 6) == 6
    assert bought(learner.adopt(capped("total(price * buy) < 10"))) == 4


@pytest.mark.parametrize("total", ["total(buy * price * 1.5)", "total(buy * price, price)"])
def test_a_cap_starts_again_only_when_told_to(total):
    learner = capped("total(buy * price) < 10").learner()
    assert bought(learner) == 10
    with pytest.raises(omm.StateError, match="restart_totals=True"):
        learner.adopt(capped(f"{total} < 3"))
    assert bought(learner) == 0
    with pytest.warns(omm.DataWarning, match="starts at 0"):
        learner.adopt(capped(f"{total} < 3"), restart_totals=True)
    assert bought(learner, 1) == 1


def test_the_command_starts_a_cap_again_only_when_told_to(omm_cli, tmp_path):
    capped("total(buy) < 2").run({"price": [1] * 3}, state="s")
    (tmp_path / "new.omm").write_text(capped("total(2 * buy) < 2").to_omm())
    (tmp_path / "rows.csv").write_text("price\n" + "1\n" * 6)
    command = ["run", "new.omm", "rows.csv", "--state", "s", "--adopt", "--out", "out.csv"]
    assert "--restart-totals" in omm_cli(*command).stderr
    assert omm_cli(*command, "--restart-totals").exit_code == 0
    assert pd.read_csv("out.csv").buy.tolist() == [1, 1, 0, 1, 0, 0]


def test_a_new_total_that_caps_nothing_starts_at_0_with_a_warning():
    learner = omm.loads(MEMORIES).learner()
    row = {"x": 0.5, "shop": "p"}
    spent = sum(0.5 * learner.act(row).action["a"] for _ in range(20))
    with pytest.warns(omm.DataWarning, match=r"`total\(x\)` is new, so it starts at 0"):
        learner.adopt(omm.loads(MEMORIES + "    emit all_x = total(x)"))
    action = learner.act(row).action
    assert action["spent"] == spent > 0
    assert action["all_x"] == 0


def test_predict_says_that_it_keeps_no_cap():
    with pytest.warns(omm.DataWarning, match="no cap is kept across these rows"):
        capped("total(buy * price) < 10").learner().predict({"price": [5, 5, 5]})


def test_the_catalogue_keeps_its_hard_cap():
    data = pd.read_csv(EXAMPLES / "pacing.csv")
    spent = (load("pacing", budget=20, rounds=40).run(data).actions["take"] * data.bid).sum()
    assert 19.5 < spent <= 20


def test_an_audit_remembers_the_actions_that_it_is_given():
    data = pd.read_csv(EXAMPLES / "switching.csv")
    data = data.assign(site=["west", "west", "east", "east"] * 100)
    assert load("switching").audit(data).certificate.results[0].left == pytest.approx(0.5)
