"""The homework's solutions pass their checks, and wrong answers do not."""

import runpy

import numpy as np
import pytest

from tests.catalogue.entries import EXAMPLES

HOMEWORK = runpy.run_path(str(EXAMPLES / "homework.py"))
ROADS = """
    action road: 1..3
    outcome delay[k in 1..3]: [0, 1]
    require no_regret[k in 1..3]: mean(delay[road]) <= mean(delay[k])
"""
TOWNS = """
    context town: text
    context windy: bool
    action p: grid(0, 1, 10)
    outcome rain: {0, 1}
    groups G = {each town, gusty: windy}
    require calibrated[g in G, v in grid(0, 1, 10)] when p == v: mean(rain) == mean(p) within 0.05
"""
COUPONS = """
    context score: [0, 1]
    action send: bool
    outcome buys: bool seen when send
    maximize mean(send and buys)
    require budget: mean(send) <= 0.1
"""


def shares(totals, eta):
    weights = np.exp(eta * (totals - totals.max()))
    return weights / weights.sum()


def punish_the_likeliest(context, lottery):
    return {f"cost_{k}": int(k == max(lottery, key=lottery.get)) for k in (1, 2, 3)}


def calibrating_lottery(D):
    if D[0] <= 0 or D[4] >= 0:
        return np.eye(5)[0 if D[0] <= 0 else 4]
    k = np.flatnonzero((D[:-1] > 0) & (D[1:] <= 0))[0]
    return (D[k] * np.eye(5)[k + 1] - D[k + 1] * np.eye(5)[k]) / (D[k] - D[k + 1])


def internal_regret(q, T):
    """Each cost cancels if as much weight flows out of its expert as flows in."""
    n = len(q)
    balance = np.vstack([q.T - np.diag(q.sum(axis=1)), np.ones(n)])
    lottery = np.linalg.lstsq(balance, np.eye(n + 1)[n], rcond=None)[0]
    return lottery, 4 * np.sqrt(T * np.log(n * (n - 1)))


# For each exercise: a solution, then some wrong answers.
ANSWERS = {
    "ROADS": [ROADS, ROADS.replace("<=", ">="), ROADS.replace("[k])", "[1])"), ROADS + "within 1"],
    "VALUES": [(0, 0.75), (0, 0.5), (0.75, 0.75)],
    "shares": [shares, lambda totals, eta: shares(-totals, eta), lambda x, eta: np.exp(eta * x)],
    "my_rule": [
        lambda totals, t: shares(totals, np.sqrt(np.log(5) / t)),
        lambda totals, t: 1.0 * (np.arange(5) == totals.argmax()),
        lambda totals, t: np.ones(5),
    ],
    "my_adversary": [punish_the_likeliest, lambda *_: {"cost_1": 1, "cost_2": 0, "cost_3": 1}],
    "calibrating_lottery": [calibrating_lottery, lambda D: np.eye(5)[abs(D).argmin()], lambda D: D],
    "TOWNS": [
        TOWNS,
        TOWNS.replace(", gusty: windy", ""),
        TOWNS.replace("each town", "all: true"),
        TOWNS.replace(", v in grid(0, 1, 10)] when p == v", "]"),
    ],
    "COUPONS": [
        COUPONS,
        COUPONS.replace(" seen when send", ""),
        COUPONS.replace("0.1", "0.2"),
        COUPONS.replace("maximize mean(send and buys)", "prefer -send"),
    ],
    "internal_regret": [
        internal_regret,
        lambda q, T: (q.sum(axis=0), internal_regret(q, T)[1]),
        lambda q, T: (internal_regret(q, T)[0], 4 * np.sqrt(T * np.log(len(q)))),
    ],
}


@pytest.mark.parametrize("name", HOMEWORK["CHECKS"])
def test_only_a_right_answer_passes(name):
    verdict = HOMEWORK["verdict"]
    (solution, *others) = ANSWERS[name]
    assert verdict(name, HOMEWORK[name]) == "not answered yet"
    assert verdict(name, solution) == "right"
    assert [verdict(name, other)[:6] for other in others] == ["wrong:"] * len(others)
