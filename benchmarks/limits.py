"""Objectives on synthetic tasks, beside the best policy in hindsight that keeps the limits.

python benchmarks/limits.py [--seeds N] [TASK...]
"""

import argparse
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from measuring import print_table
from scipy.optimize import minimize
from scipy.special import expit

import omm_dsl as omm

LENGTHS = (2000, 20_000)


class Stream(NamedTuple):
    """Some `rows`, with each action's expected gain in each, and its expected loss on each limit.

    If a `rival` is given, the learner's gain is held against that and not against the best policy.
    """

    rows: dict[str, np.ndarray]
    gains: np.ndarray
    losses: list[np.ndarray]
    rival: Callable[[], float] | None = None


def or_nothing(column: np.ndarray) -> np.ndarray:
    """An amount for each of two actions, of which the first does nothing."""
    return np.c_[np.zeros(len(column)), column]


def best_policy(stream: Stream) -> float:
    """The value of the linear program in hindsight, found from above through its dual."""
    if not stream.losses:
        return stream.gains.max(axis=1).mean()
    losses = np.array([each / abs(each).mean() for each in stream.losses])
    rounds = np.arange(len(stream.gains))

    def dual(prices: np.ndarray) -> tuple[float, np.ndarray]:
        net = stream.gains - np.tensordot(prices, losses, 1)
        best = net.argmax(axis=1)
        return net[rounds, best].mean(), -losses[:, rounds, best].mean(axis=1)

    start = np.full(len(losses), 0.1)
    return minimize(dual, start, jac=True, bounds=[(0, None)] * len(start), tol=1e-10).fun


CALLS = """
context score: [0, 1]
action call: bool
outcome buys: bool
maximize mean(call and buys)
require staff: mean(call) <= 0.2
"""


def calls(random: np.random.Generator, n: int) -> Stream:
    score = random.random(n)
    rows = {"score": score, "buys": random.random(n) < score}
    return Stream(rows, or_nothing(score), [or_nothing(np.ones(n)) - 0.2])


QUOTAS = """
context value[k in 1..8]: [0, 1]
action buyer: 0..8
maximize mean(sum(value[k] * (buyer == k) for k in 1..8))
require quota[k in 1..8]: mean(buyer == k) <= 0.08
"""


def quotas(random: np.random.Generator, n: int) -> Stream:
    value = random.random((n, 8)) * np.linspace(0.4, 1, 8)
    losses = [np.tile(np.arange(9) == k, (n, 1)) - 0.08 for k in range(1, 9)]
    return Stream({"value": value}, or_nothing(value), losses)


BUDGET = """
context value: [0, 200]
context price: [0, 200]
action buy: bool
maximize mean(buy * value)
require pace: mean(buy * price) <= 0.033
"""


def budget(random: np.random.Generator, n: int) -> Stream:
    value = np.minimum(np.exp(random.normal(0, 1.2, n)), 200)
    price = np.minimum(np.sqrt(value) * np.exp(random.normal(0, 0.8, n)), 200)
    return Stream({"value": value, "price": price}, or_nothing(value), [or_nothing(price) - 0.033])


def lending(contexts: str, cap: float, clause: str = "", groups: str = "") -> str:
    index = "[g in G]" if groups else ""
    return f"""
{contexts}
{groups}
action lend: bool
outcome defaults: bool {clause}
maximize mean(lend)
require prudent{index} when lend: mean(defaults) <= {cap}
"""


def loans(random: np.random.Generator, rows: dict, chance: np.ndarray, cap: float) -> Stream:
    rows = rows | {"defaults": random.random(len(chance)) < chance}
    return Stream(rows, or_nothing(np.ones(len(chance))), [or_nothing(chance - cap)])


def rate(random: np.random.Generator, n: int) -> Stream:
    risk = expit(random.normal(-1.2, 1.2, n))
    return loans(random, {"risk": risk}, risk, 0.15)


FIVE = "groups G = {everyone: true, young: a, old: not a, city: b, country: not b}"


def rate_in_groups(random: np.random.Generator, n: int) -> Stream:
    a, b = random.random((2, n)) < [[0.4], [0.6]]
    risk = expit(random.normal(-1.2, 1.2, n) + 0.5 * a - 0.4 * b)
    stream = loans(random, {"risk": risk, "a": a, "b": b}, risk, 0.15)
    masks = (np.ones(n), a, ~a, b, ~b)
    return stream._replace(losses=[stream.losses[0] * mask[:, None] for mask in masks])


def safe_tenth(random: np.random.Generator, n: int) -> Stream:
    is_safe = random.random(n) < 0.1
    rows = {"is_safe": is_safe, "x": random.random(n)}
    return loans(random, rows, np.where(is_safe, 0.05, 0.6), 0.15)


def strict_cap(random: np.random.Generator, n: int) -> Stream:
    risk = random.random(n) ** 3
    return loans(random, {"risk": risk}, risk, 0.01)


ROUTING = """
param fee[k in 0..2] = [0.1, 0.4, 1]
context a: real
context b: real
action model: 0..2
outcome right[k in 0..2]: bool seen when model == k
maximize mean(right[model])
require affordable: mean(fee[model]) <= 0.35
"""


def routing(random: np.random.Generator, n: int) -> Stream:
    a, b = random.normal(size=(2, n))
    chances = expit(np.c_[-0.2 - 1.5 * a, 0.6 - a + b, 1.6 - 0.6 * a - 0.3 * b])
    rows = {"a": a, "b": b, "right": random.random(chances.shape) < chances}
    return Stream(rows, chances, [np.tile([0.1, 0.4, 1], (n, 1)) - 0.35])


ARMS = """
context x[i in 1..16]: real
action arm: 0..19
outcome wins[k in 0..19]: bool seen when arm == k
maximize mean(wins[arm])
"""


def arms(random: np.random.Generator, n: int) -> Stream:
    best = random.integers(20, size=n)
    x = random.normal(size=(20, 16))[best] + random.normal(size=(n, 16))
    wins = np.eye(20, dtype=bool)[best]
    return Stream({"x": x, "wins": wins}, wins * 1.0, [], lambda: linucb(x, wins))


def linucb(x: np.ndarray, rewards: np.ndarray, width: float = 0.5) -> float:
    """The mean reward of LinUCB, with a ridge regression for each arm."""
    x = np.c_[np.ones(len(x)), x]
    inverses = np.tile(np.eye(x.shape[1]), (rewards.shape[1], 1, 1))
    sums = np.zeros((rewards.shape[1], x.shape[1]))
    earned = 0.0
    for row, reward in zip(x, rewards, strict=True):
        gains = inverses @ row
        arm = np.argmax((gains * sums).sum(axis=1) + width * np.sqrt(gains @ row))
        inverses[arm] -= np.outer(gains[arm], gains[arm]) / (1 + gains[arm] @ row)
        sums[arm] += reward[arm] * row
        earned += reward[arm]
    return earned / len(x)


REVIEW = """
context score: [0, 1]
context region: 0..2
action review: bool
outcome fraud: bool seen when review
groups G = {each region}
estimate chance = mean(fraud) from score given G
maximize mean(review and fraud)
require capacity: mean(review) <= 0.05
"""


def rare_positives(random: np.random.Generator, n: int) -> Stream:
    score = expit(random.normal(-1.5, 1, n))
    chance = 0.4 * score**2
    rows = {"score": score, "region": random.integers(3, size=n)}
    rows["fraud"] = random.random(n) < chance
    return Stream(rows, or_nothing(chance), [or_nothing(np.ones(n)) - 0.05])


RISK = "context risk: [0, 1]"
SEEN = "seen when lend"
TASKS = {
    "calls": (CALLS, calls),
    "quotas": (QUOTAS, quotas),
    "budget": (BUDGET, budget),
    "rate": (lending(RISK, 0.15), rate),
    "groups": (
        lending(f"{RISK}\ncontext a: bool\ncontext b: bool", 0.15, groups=FIVE),
        rate_in_groups,
    ),
    "routing": (ROUTING, routing),
    "arms": (ARMS, arms),
    "tenth": (lending("context is_safe: bool\ncontext x: real", 0.15, SEEN), safe_tenth),
    "rare": (REVIEW, rare_positives),
    "strict": (lending(RISK, 0.01, SEEN), strict_cap),
}


def scores(spec: omm.Spec, stream: Stream, seed: int, delay: int | None) -> tuple[float, ...]:
    """If the limits ended met and were never passed, the share of the best, and if it stopped."""
    result = spec.run(stream.rows, seed=seed, delay=delay)
    assert result.certificate.guaranteed
    assert result.certificate.holds
    played = result.actions.iloc[:, 0].to_numpy().astype(int)
    rounds = np.arange(len(played))
    is_met = all(each.verdict == "met" for each in result.certificate.results)
    is_kept = all(each[rounds, played].cumsum().max() <= 1e-8 for each in stream.losses)
    best = stream.rival() if stream.rival else best_policy(stream)
    has_stopped = not played[len(played) // 2 :].any()
    return is_met, is_kept, stream.gains[rounds, played].mean() / best, has_stopped


def rows_of_table(names: list[str], seeds: int, delay: int | None) -> Iterator[list[str]]:
    for name in names:
        text, make = TASKS[name]
        spec = omm.loads(text)
        for n in LENGTHS:
            streams = (make(np.random.default_rng(seed), n) for seed in range(seeds))
            runs = [scores(spec, stream, seed, delay) for seed, stream in enumerate(streams)]
            met, kept, shares, stopped = np.array(runs).T
            is_known = name in ("calls", "quotas", "budget", "routing", "rare")
            yield [
                name,
                f"{n:,}",
                f"{met.mean():.0%}",
                f"{kept.mean():.0%}" if is_known else "",
                f"{shares.mean():.1%}",
                f"{shares.min():.1%}",
                f"{stopped.sum():.0f}",
            ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--delay", type=int)
    arguments = parser.parse_args()
    header = "Task", "Rounds", "Met", "In every round", "Objective", "Worst seed", "Stopped"
    print_table(header, rows_of_table(arguments.tasks, arguments.seeds, arguments.delay))
