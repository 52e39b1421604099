"""Convex functions of means, beside a specialist for each: python benchmarks/convex.py [NAME ...]

Quality is a mean over seeds, recomputed from the actions. Time is that of `spec.run` on a table.
"""

import sys
from pathlib import Path

import cvxpy as cp
import numpy as np
from measuring import print_table, timed

import omm_dsl as omm

ROUNDS = 16_000
SEEDS = 3
EXAMPLES = Path(__file__).parents[1] / "examples"
HEADER = ("Problem", "Beside", "Measure", "Ours", "Its", "Our µs", "Its µs")
ITEMS = "context value[i in 1..3]: [0, 1]\naction winner: 1..3\n"
MAX_MIN = f"""{ITEMS}
maximize min(mean(value[i] * (winner == i)) for i in 1..3)
require quota: mean(winner == 1) <= 0.2
"""
NASH = f"{ITEMS}maximize sum(log(mean(value[i] * (winner == i))) for i in 1..3)"
LOADS = """
action machine: 1..3
outcome load[i in 1..3]: [0, 1]
minimize norm(mean(load[i] * (machine == i)) for i in 1..3)
"""
TARGET = """
action a[i in 1..4]: {-1, 1}
outcome y[i in 1..4]: [-1, 1]
require near: norm(mean(a[i] - y[i]) for i in 1..4) <= 0.1
"""
CALLS = """
context score: [0, 1]
action call: bool
outcome buys: bool
maximize mean(call and buys)
require budget: mean(call) <= 0.2
"""


def columns(name, table):
    return {f"{name}_{k}": column for k, column in enumerate(table.T, 1)}


def played(result, name, size):
    return np.column_stack([result.actions[f"{name}_{k}"] for k in range(1, size + 1)])


def microseconds(work, rounds=ROUNDS, repeats=3):
    work()
    return 1e6 * timed(work, repeats)[0] / rounds


def mean_over_seeds(measure):
    return np.mean([measure(seed) for seed in range(SEEDS)], axis=0)


def duel(spec, name, answer, lottery_of, seed):
    """Play a learner against `answer`, which sees its strategy. Return the actions and outcomes."""
    learner = spec.learner(seed=seed)
    actions = []
    outcomes = []
    for _ in range(ROUNDS):
        play = learner.act({})
        outcomes.append(answer(lottery_of(play.strategy)))
        actions.append(list(play.action.values()))
        learner.update(play, {name: outcomes[-1]})
    return np.array(actions), np.array(outcomes)


# Swap regret


def swap_regret_of(actions, costs):
    chosen = np.eye(costs.shape[1])[actions]
    totals = chosen.T @ costs
    return (totals.diagonal() - totals.min(axis=1)).sum() / len(costs)


def spiteful_costs(random, size=10):
    """The likeliest action costs 1, the least likely costs 0, and coins decide the rest."""

    def answer(lottery):
        costs = random.integers(2, size=size).astype(float)
        costs[lottery.argmin()] = 0.0
        costs[lottery.argmax()] = 1.0
        return costs

    return answer


def blum_mansour(answer, random, size=10):
    """Exponential weights for each action, at the adaptive rate, and their stationary lottery."""
    totals = np.zeros((size, size))
    squares = np.ones(size)
    right = np.eye(size)[0]
    identity = np.eye(size)
    actions = []
    outcomes = []
    for chance in random.random(ROUNDS):
        rates = np.sqrt(np.log(size) / squares)[:, None]
        weights = np.exp(rates * (totals.min(axis=1, keepdims=True) - totals))
        system = (weights / weights.sum(axis=1, keepdims=True)).T - identity
        system[0] = 1.0
        lottery = np.linalg.solve(system, right)
        costs = answer(lottery)
        actions.append(min(np.searchsorted(lottery.cumsum(), chance), size - 1))
        outcomes.append(costs)
        totals += lottery[:, None] * costs
        squares += lottery**2
    return np.array(actions), np.array(outcomes)


def swap_regret():
    spec = omm.load(EXAMPLES / "swap_regret.omm", n=10)

    def lottery_of(strategy):
        return np.array([strategy.get(k, 0.0) for k in range(1, 11)])

    def measure(seed):
        random = np.random.default_rng(seed)
        actions, costs = duel(spec, "cost", spiteful_costs(random), lottery_of, seed)
        theirs = swap_regret_of(*blum_mansour(spiteful_costs(random), random))
        return swap_regret_of(actions[:, 0] - 1, costs), theirs

    random = np.random.default_rng(0)
    costs = duel(spec, "cost", spiteful_costs(random), lottery_of, 0)[1]

    def replay():
        rows = iter(costs)
        blum_mansour(lambda _: next(rows), random)

    times = microseconds(lambda: spec.run(columns("cost", costs))), microseconds(replay)
    return "Blum and Mansour", "swap regret", *mean_over_seeds(measure), *times


# A round target


def opposite_corner(random):
    """Each outcome is at the end that the learner is less likely to play, and then drifts."""
    return lambda mean: np.where(mean + random.normal(0, 0.1, len(mean)) > 0, -1.0, 1.0)


def blackwell(answer, random):
    """Project the mean payoff onto the ball, and play so that the next one is on the near side."""
    total = np.zeros(4)
    actions = []
    outcomes = []
    for t, coins in enumerate(random.random((ROUNDS, 4))):
        is_outside = np.linalg.norm(total) > 0.1 * t
        mean = -np.sign(total) if is_outside else np.zeros(4)
        actions.append(np.where(2 * coins - 1 < mean, 1.0, -1.0))
        outcomes.append(answer(mean))
        total += actions[-1] - outcomes[-1]
    return np.array(actions), np.array(outcomes)


def approach_ball():
    spec = omm.loads(TARGET)

    def distance(actions, outcomes):
        return max(np.linalg.norm((actions - outcomes).mean(axis=0)) - 0.1, 0.0)

    def mean_of(strategy):
        return np.array(list(strategy.values())) @ np.array(list(strategy))

    def pulling(random):
        """Three outcomes lean one way, and the fourth opposes the strategy."""
        oppose = opposite_corner(random)
        return lambda mean: np.r_[random.uniform(0.6, 1, 3), oppose(mean)[3]]

    def measure(seed):
        random = np.random.default_rng(seed)
        ours = distance(*duel(spec, "y", pulling(random), mean_of, seed))
        return ours, distance(*blackwell(pulling(random), random))

    random = np.random.default_rng(0)
    outcomes = duel(spec, "y", pulling(random), mean_of, 0)[1]

    def replay():
        rows = iter(outcomes)
        blackwell(lambda _: next(rows), random)

    times = microseconds(lambda: spec.run(columns("y", outcomes))), microseconds(replay)
    return "Blackwell's projection", "distance to the ball", *mean_over_seeds(measure), *times


# Swap multicalibration


def calibration_stream(seed, size=20):
    """Signs that share one cause, which also decides the outcome."""
    random = np.random.default_rng(seed)
    cause = random.uniform(-1, 1, ROUNDS)
    x = np.where(random.uniform(-1, 1, (ROUNDS, size)) < cause[:, None], 1.0, -1.0)
    y = (random.random(ROUNDS) < 0.5 + 0.5 * np.clip(2 * cause, -1, 1)).astype(float)
    return x, random.integers(3, size=ROUNDS), y


def calibration_excess(x, region, y, p):
    """The worst group's norm less its tolerance, averaged over the forecasts by their rounds."""
    excesses = []
    for in_group in (region >= 0, *(region == k for k in range(3))):
        errors = (x * (y - p)[:, None])[in_group]
        lengths = [np.linalg.norm(errors[p[in_group] == v].sum(axis=0)) for v in np.unique(p)]
        excesses.append(sum(lengths) / in_group.sum() - 0.05 * np.sqrt(x.shape[1]))
    return max(excesses)


def sign_change(x, region, y, random):
    """Forecast where `<u, x>`, summed over the row's groups, changes its sign along the grid."""
    grid = np.linspace(0, 1, 11)
    points = np.zeros((4, 11, x.shape[1]))
    squares = np.full((4, 11), 1e-12)
    p = np.zeros(ROUNDS)
    for t, chance in enumerate(random.random(ROUNDS)):
        groups = (0, 1 + region[t])
        slopes = (points[0] + points[groups[1]]) @ x[t]
        k = 10 if slopes[-1] > 0 else int(np.argmax(slopes <= 0))
        if k and slopes[k] <= 0 and chance * (slopes[k - 1] - slopes[k]) < -slopes[k]:
            k -= 1
        p[t] = grid[k]
        gradient = x[t] * (y[t] - p[t])
        for g in groups:
            squares[g, k] += gradient @ gradient
            point = points[g, k] + gradient * np.sqrt(2 / squares[g, k])
            points[g, k] = point / max(np.sqrt(point @ point), 1.0)
    return p


def swap_multicalibration():
    spec = omm.load(EXAMPLES / "swap_multicalibration.omm", d=20)

    def table(x, region, y):
        return columns("x", x) | {"region": np.array(["a", "b", "c"], object)[region], "y": y}

    def measure(seed):
        stream = calibration_stream(seed)
        ours = np.asarray(spec.run(table(*stream), seed=seed).actions["p"])
        theirs = sign_change(*stream, np.random.default_rng(seed))
        return [calibration_excess(*stream, p) for p in (ours, theirs, np.full(ROUNDS, 0.5))]

    stream = calibration_stream(0)
    data = table(*stream)
    ours, theirs, constant = mean_over_seeds(measure)
    times = (
        microseconds(lambda: spec.run(data)),
        microseconds(lambda: sign_change(*stream, np.random.default_rng(0))),
    )
    measured = f"excess, which is {constant:.4f} for a constant"
    return "The sign change of `<u, x>`", measured, ours, theirs, *times


# Regret to a ball


def gradient_descent(gradients):
    """Online gradient descent on the unit ball, at the adaptive rate."""
    w = np.zeros(gradients.shape[1])
    squares = 0.0
    actions = []
    for g in gradients:
        actions.append(w)
        squares += g @ g
        w = w - g * np.sqrt(2 / squares)
        w = w / max(np.sqrt(w @ w), 1.0)
    return np.array(actions)


def ball_regret():
    spec = omm.load(EXAMPLES / "ball_regret.omm", d=5)
    signs = np.random.default_rng(0).random((ROUNDS, 5)) < [0.52, 0.5, 0.5, 0.49, 0.5]
    gradients = np.where(signs, 1.0, -1.0)

    def regret(actions):
        return (actions * gradients).sum() / ROUNDS + np.linalg.norm(gradients.mean(axis=0))

    spec.run(columns("g", gradients[:5]))
    seconds, result = timed(lambda: spec.run(columns("g", gradients)), repeats=1)
    regrets = regret(played(result, "w", 5)), regret(gradient_descent(gradients))
    times = 1e6 * seconds / ROUNDS, microseconds(lambda: gradient_descent(gradients))
    return "Online gradient descent", "regret", *regrets, *times


# Objectives


def time_of_calls():
    """What a round takes with an affine objective and one requirement."""
    random = np.random.default_rng(0)
    score = random.random(ROUNDS)
    spec = omm.loads(CALLS)
    data = {"score": score, "buys": random.random(ROUNDS) < score}
    return microseconds(lambda: spec.run(data))


def shares(table, chosen):
    return (table * np.eye(3)[np.asarray(chosen) - 1]).mean(axis=0)


def allocation(text, welfare, best_in_hindsight):
    """Our welfare, that of the best fractional allocation, and the times."""
    spec = omm.loads(text)

    def values(seed):
        return np.random.default_rng(seed).random((ROUNDS, 3)) ** [1, 2, 4] * [1, 0.6, 0.8]

    def measure(seed):
        value = values(seed)
        winners = spec.run(columns("value", value), seed=seed).actions["winner"]
        x = cp.Variable(value.shape, nonneg=True)
        totals = cp.sum(cp.multiply(value, x), axis=0)
        objective, constraints = best_in_hindsight(x, totals)
        cp.Problem(cp.Maximize(objective), [cp.sum(x, axis=1) == 1, *constraints]).solve("CLARABEL")
        return welfare(shares(value, winners)), welfare(totals.value / ROUNDS)

    data = columns("value", values(0))
    return *mean_over_seeds(measure), microseconds(lambda: spec.run(data)), time_of_calls()


def nash_welfare():
    figures = allocation(NASH, lambda u: u.prod() ** (1 / 3), lambda _, u: (cp.geo_mean(u), []))
    return "The convex program in hindsight", "geometric mean", *figures


def max_min():
    figures = allocation(MAX_MIN, min, lambda x, u: (cp.min(u), [cp.sum(x[:, 0]) <= 0.2 * ROUNDS]))
    return "The convex program in hindsight", "least utility", *figures


def load_norm():
    spec = omm.loads(LOADS)

    def loads(seed):
        return np.random.default_rng(seed).random((ROUNDS, 3)) * [1, 0.7, 0.4]

    def measure(seed):
        load = loads(seed)
        machines = spec.run(columns("load", load), seed=seed).actions["machine"]
        # The best mixture is in proportion to 1 over each squared mean load.
        return np.linalg.norm(shares(load, machines)), (load.mean(axis=0) ** -2.0).sum() ** -0.5

    data = columns("load", loads(0))
    times = microseconds(lambda: spec.run(data)), time_of_calls()
    return "The best fixed mixture", "norm of the loads", *mean_over_seeds(measure), *times


PROBLEMS = (
    swap_regret,
    approach_ball,
    swap_multicalibration,
    ball_regret,
    nash_welfare,
    max_min,
    load_norm,
)


def row(problem):
    rival, measure, ours, theirs, *times = problem()
    figures = f"{ours:.4f}", f"{theirs:.4f}", *(f"{time:,.1f}" for time in times)
    return f"`{problem.__name__}`", rival, measure, *figures


if __name__ == "__main__":
    chosen = [each for each in PROBLEMS if each.__name__ in sys.argv[1:]] or PROBLEMS
    print_table(HEADER, map(row, chosen))
