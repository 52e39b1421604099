"""The certificate's numbers, recomputed from a transcript by the formulas of docs/theory.md.

Nothing here comes from the package but the actions and strategies that the learner played.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp

import omm_dsl as omm

RATES = 0.5 ** np.arange(1, 17)
PSI = -np.log(1 - RATES) - RATES
# What is left of a wealth that is dropped. It only keeps a quotient defined.
NOTHING = 1e-200


@dataclass
class Settlement:
    """One settlement of a coordinate: its scaled loss `x`, and the theory's `e` and `w`."""

    x: float
    e: np.ndarray
    still_waiting: int


@dataclass
class Coordinate:
    """A requirement at one index. `loss` takes the action and the outcome, and is within `ends`."""

    title: str
    ends: tuple[float, float]
    loss: Callable
    is_open: Callable = lambda context: True
    is_touched: Callable = lambda action: True
    tolerance: float = 0.0
    prior: float = 0.0
    wealth: np.ndarray | None = None
    rounds: int = 0
    waiting: int = 0
    most_waiting: int = 0
    backlog: int = 1
    settlements: list[Settlement] = field(default_factory=list)

    @property
    def B(self):
        return max(map(abs, self.ends))

    @property
    def weight(self):
        return RATES @ self.wealth / self.B

    def issue(self):
        """Pay a stake. Return it, and the wealth that was dropped."""
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        kept = np.where(usable_rates(self.waiting), self.wealth, NOTHING)
        dropped = (self.wealth - kept).sum()
        stake = RATES * kept
        self.wealth = kept - stake
        return stake, dropped

    def settle(self, stake, x):
        self.waiting -= 1
        self.backlog = self.most_waiting
        growth = (1 - RATES) * (1 + stake * (1 + x) / self.wealth) - 1
        z = np.minimum(growth, RATES**2 / (2 * PSI))
        e = RATES * x - z + PSI * (z**2 / RATES**2 - x**2)
        self.wealth = self.wealth + stake * (1 + x)
        if x != 0 or self.most_waiting > 1:
            self.settlements.append(Settlement(x, e, self.waiting))
            self.wealth = np.maximum(self.wealth, self.prior / self.floor_divisor)

    @property
    def floor_divisor(self):
        return (max(len(self.settlements), 3) + 1) ** 2

    def largest_sum(self, settlements, ceiling):
        """The sum of the losses at which the wealth would have reached the `ceiling`."""
        penalty = sum(PSI * each.x**2 + each.e for each in settlements)
        penalty -= settlements[-1].still_waiting * np.log(1 - RATES)
        usable = usable_rates(self.backlog)
        return self.B * solve(RATES[usable], penalty[usable], ceiling / self.prior)

    def bound(self, ceiling):
        return self.largest_sum(self.settlements, ceiling) / self.rounds + self.tolerance

    def worst_window(self):
        """The settlements in a row whose losses have the largest sum."""
        sums = np.cumsum([0, *(each.x for each in self.settlements)])
        last = np.argmax(sums - np.minimum.accumulate(sums))
        first = last - np.argmin(sums[: last + 1][::-1])
        return self.settlements[first:last]

    def noise(self, delta):
        b = self.backlog
        Q = sum(each.x**2 for each in self.settlements)
        s = solve(RATES, PSI * (Q + b - 1) / b, 32 * (b + 1) / delta)
        return self.B * min((b * s + 2 * (b - 1)) / self.rounds, 2)


def usable_rates(backlog):
    return (RATES * (backlog + 1) <= 1) | (RATES.min() == RATES)


def solve(rates, penalty, level):
    """The `s` at which the sum over the rates of `exp(rate * s - penalty)` is `level`."""
    return brentq(lambda s: logsumexp(rates * s - penalty) - math.log(level), -1e9, 1e9)


@dataclass
class Waiting:
    """A play that waits for its outcome. `stakes` pairs each coordinate with the stake it paid."""

    action: object
    stakes: list
    exposure: float


class Bettors:
    """The rule `anytime`. `favourite` is None, "prefer" or "objective"."""

    def __init__(self, statements, outcomes, favourite, delta):
        self.coordinates = [each for statement in statements for each in statement]
        for statement in statements:
            for each in statement:
                each.prior = 1 / (len(statements) * len(statement) * len(RATES))
                each.wealth = np.full(len(RATES), each.prior)
        self.outcomes = outcomes
        self.favourite = favourite
        self.delta = delta
        self.waiting = {}
        self.unsure = 0

    @property
    def potential(self):
        free = sum(each.wealth.sum() for each in self.coordinates)
        return free + sum(s.sum() for play in self.waiting.values() for _, s in play.stakes)

    @property
    def room(self):
        if self.favourite == "objective":
            return 1 / self.delta + 0.5
        if self.favourite == "prefer":
            return max(1 / self.delta - self.potential, (1 / self.delta + 0.5) / 2)
        return 0

    @property
    def ceiling(self):
        if self.favourite is None:
            return 1.5 / self.delta
        c = 1 / self.delta + 0.5
        if self.unsure == 0:
            return c
        factor = {"prefer": 1.07, "objective": 2.14}[self.favourite]
        return c * (1 + factor * (self.unsure + 2) * math.log(self.unsure + 2) ** 2 / self.delta)

    def worst_case(self, opened, strategy):
        """The most that an outcome can make the mean of the weighted loss."""
        terms = [(j, a, p) for j in opened for a, p in strategy.items() if j.is_touched(a)]
        return max(sum(p * j.weight * j.loss(a, y) for j, a, p in terms) for y in self.outcomes)

    def issue(self, number, context, strategy, action):
        opened = [each for each in self.coordinates if each.is_open(context)]
        worst_case = self.worst_case(opened, strategy)
        assert worst_case <= self.room + 1e-5 * self.potential

        exposure = sum(each.weight * max(each.ends[1], 0) for each in opened)
        if exposure > self.room and len(strategy) == 1:
            exposure = max(worst_case, 0)
        others = sum(play.exposure for play in self.waiting.values())
        if self.potential + others + exposure > 1 / self.delta:
            self.unsure += 1

        stakes = []
        for each in opened:
            if each.is_touched(action):
                stake, dropped = each.issue()
                stakes.append((each, stake))
                exposure += dropped / 2
        self.waiting[number] = Waiting(action, stakes, exposure)

    def settle(self, number, outcome):
        play = self.waiting.pop(number)
        for each, stake in play.stakes:
            each.rounds += 1
            each.settle(stake, each.loss(play.action, outcome) / each.B)

    def abandon(self, number):
        for each, stake in self.waiting.pop(number).stakes:
            each.settle(stake, 0.0)


FORECASTS = """
    context big: bool
    action a: grid(0, 1, 2)
    outcome y: [0, 1]
    require not_low[v in grid(0, 1, 2)] when a == v: mean(y) <= mean(a) within 0.25
    require not_high[v in grid(0, 1, 2)] when a == v: mean(a) <= mean(y) within 0.25
    require overall when big: mean(y) <= mean(a) within 0.3
"""


def forecast_statements():
    def at(name, sign, v):
        ends = sorted(sign * (y - v) - 0.25 for y in (0, 1))
        return Coordinate(
            f"{name}[{v:g}]",
            ends,
            lambda a, y: sign * (y - a) - 0.25,
            is_touched=lambda a: a == v,
            tolerance=0.25,
        )

    overall = Coordinate(
        "overall", (-1.3, 0.7), lambda a, y: y - a - 0.3, lambda row: row["big"], tolerance=0.3
    )
    return [
        [at("not_low", 1, v) for v in (0, 0.5, 1)],
        [at("not_high", -1, v) for v in (0, 0.5, 1)],
        [overall],
    ]


OFFERS = """
    context big: bool
    action a: {0, 1}
    outcome y: [0, 1]
    require budget: mean(a * y) <= 0.25
    require cheap when big and a == 1: mean(y) <= 0.6
"""


def offer_statements():
    budget = Coordinate("budget", (-0.25, 0.75), lambda a, y: a * y - 0.25)
    cheap = Coordinate(
        "cheap", (-0.6, 0.4), lambda a, y: y - 0.6, lambda row: row["big"], lambda a: a == 1
    )
    return [[budget], [cheap]]


PROBLEMS = {
    None: (FORECASTS, forecast_statements, 0.05),
    "prefer": (OFFERS + "    prefer -a", offer_statements, 0.1),
    # Prices keep the potential low, so only a large delta brings `1 / delta` within its reach.
    "objective": (OFFERS + "    maximize mean(a * y)", offer_statements, 0.97),
}


def play(favourite, longest_delay, rounds=400):
    """Play a learner and the bettors side by side. Late outcomes come out of order, or never."""
    text, statements, delta = PROBLEMS[favourite]
    learner = omm.loads(text).learner(seed=1, delta=delta)
    bettors = Bettors(statements(), (0, 1), favourite, delta)
    random = np.random.default_rng(0)
    due = {}
    for t in range(rounds):
        context = {"big": bool(random.random() < 0.5)}
        move = learner.act(context)
        bettors.issue(move.round, context, move.strategy, move.action["a"])
        # The first outcomes come at once, so that plays begin to overlap on the way.
        delay = random.integers(longest_delay + 1) if t >= 20 else 0
        due.setdefault(t + delay, []).append(move)
        for waiting in due.pop(t, []):
            if longest_delay and random.random() < 0.05:
                learner.abandon(waiting)
                bettors.abandon(waiting.round)
            else:
                y = random.beta(*((4, 1) if t % 200 < 140 else (1, 3)))
                learner.update(waiting, {"y": y})
                bettors.settle(waiting.round, y)
    return learner, bettors


@pytest.fixture(
    scope="module",
    params=[(favourite, delay) for favourite in PROBLEMS for delay in (0, 6)],
    ids=lambda case: f"{case[0] or 'plain'}-delay{case[1]}",
)
def played(request):
    return play(*request.param)


def entries(learner, bettors):
    """Each entry of the certificate, with its coordinate."""
    by_title = {each.title: each for each in bettors.coordinates if each.rounds}
    results = learner.certificate().results
    assert {entry.title for entry in results} == set(by_title)
    return [(entry, by_title[entry.title]) for entry in results]


def test_the_weights_and_the_potential(played):
    learner, bettors = played
    whole = sum(each.weight for each in bettors.coordinates)
    shares = {each.title: each.weight / whole for each in bettors.coordinates}
    assert learner.weights() == pytest.approx(shares, rel=1e-8)
    assert learner.certificate().log_potential == pytest.approx(math.log(bettors.potential))


def test_the_bound_on_each_average(played):
    learner, bettors = played
    if bettors.favourite:
        # Otherwise the ceiling would not depend on the count.
        assert 0 < bettors.unsure < learner.rounds
    for entry, coordinate in entries(learner, bettors):
        assert entry.rounds == coordinate.rounds
        assert entry.bound == pytest.approx(coordinate.bound(bettors.ceiling), rel=1e-5)


def test_the_bound_on_each_worst_window(played):
    learner, bettors = played
    by_title = {each.title: each for each in bettors.coordinates}
    windows = learner.certificate().windows
    assert windows
    for window in windows:
        coordinate = by_title[window.title]
        worst = coordinate.worst_window()
        assert window.excess == pytest.approx(coordinate.B * sum(each.x for each in worst))
        bound = coordinate.largest_sum(worst, bettors.ceiling * coordinate.floor_divisor)
        assert window.bound == pytest.approx(bound, rel=1e-5)


def test_the_interval_of_each_difference(played):
    learner, bettors = played
    for entry, coordinate in entries(learner, bettors):
        noise = coordinate.noise(bettors.delta)
        assert entry.difference_high - entry.mean == pytest.approx(noise, rel=1e-5)
        assert entry.mean - entry.difference_low == pytest.approx(noise, rel=1e-5)


def test_a_pools_noise_is_scaled_by_all_its_values_and_not_only_those_played():
    spec = omm.loads(
        "context f: [0, 1]\naction p: grid(0, 1, 10) where abs(p - f) < 0.06\noutcome y: bool\n"
        "require calibrated[v in grid(0, 1, 10)] when p == v: mean(y) == mean(p)"
    )
    rows = {"f": np.tile([0.4, 0.5], 200), "y": np.arange(400) % 4 < 2}
    (pool,) = spec.run(rows).certificate.by_group["calibrated"]
    # Theorem 17 with M = 1, and with B = 1, which is the largest loss at p = 0 or 1.
    width = solve(RATES, PSI * ((rows["y"] - rows["f"]) ** 2).sum(), 64 / 0.05)
    assert pool.difference_high - pool.mean == pytest.approx(width / 400, rel=1e-4)
