"""The problems on which a compiled spec meets a baseline, on seeded synthetic streams."""

from collections.abc import Callable
from dataclasses import dataclass

import baselines
import numpy as np
from measuring import calibration_error

import omm_dsl as omm


@dataclass
class Contest:
    """`baseline` and `quality` take the number of rounds; `actions` reads a result's frame."""

    name: str
    spec: omm.Spec
    data: dict
    actions: Callable
    quality: Callable
    rival: str
    baseline: Callable | None = None
    baseline_rounds: int = 20_000

    def head(self, rounds):
        return {name: column[:rounds] for name, column in self.data.items()}


def columns(prefix, table):
    return {f"{prefix}_{k + 1}": np.ascontiguousarray(c) for k, c in enumerate(table.T)}


CALIBRATION = """
    set P = grid(0, 1, 20)
    context member[k in 1..20]: bool
    action p: P
    outcome y: {0, 1}
    groups G = {is_in[k in 1..20]: member[k]}
    require calibrated[g in G, v in P] when p == v: mean(y) == mean(p) within 0.025
"""
BRIER = """
    context f[m in 1..3]: [0, 1]
    require sharp[g in G, m in 1..3]: mean((p - y)^2) <= mean((f[m] - y)^2) within 0.000625
"""


def multicalibration(random, with_regret):
    rounds = 200_000
    members = random.random((rounds, 20)) < 0.3
    chance = 1 / (1 + np.exp(members @ random.normal(0, 0.7, 20)))
    y = 1.0 * (random.random(rounds) < chance)
    forecasts = np.clip(chance[:, None] + random.normal(0, 0.1, (rounds, 3)), 0, 1)
    data = {**columns("member", members), **columns("f", forecasts), "y": y}

    def quality(p):
        n = len(p)
        error = calibration_error(p, y[:n], members[:n])
        return f"error {error:.3f}, Brier {np.mean((p - y[:n]) ** 2):.3f}"

    if with_regret:
        name = "The same with Brier regret to 3 forecasters"
        spec = omm.loads(CALIBRATION + BRIER)
        return Contest(name, spec, data, lambda a: a.p, quality, "`ecos`", None, 1500)
    return Contest(
        "Multicalibration, 20 groups, r = 20",
        omm.loads(CALIBRATION),
        data,
        lambda a: a.p,
        quality,
        "NumPy closed form",
        lambda n: baselines.multicalibration(members[:n], y[:n], 20),
    )


def interval_contest(spec, data, members, scores):
    def quality(q):
        covered = scores[: len(q)] <= q
        groups = members[: len(q)].T
        miss = max(abs(covered[in_group].mean() - 0.9) for in_group in groups)
        return (
            f"coverage {covered.mean():.3f}, worst group off {miss:.3f}, "
            f"median threshold {np.median(q):.3f}"
        )

    return Contest(
        "90% intervals, 1,001 thresholds, 6 groups",
        spec,
        data,
        lambda a: a.q,
        quality,
        "NumPy sign change",
        lambda n: baselines.thresholds(members[:n], scores[:n], 0.9, 20, 1000),
        min(20_000, len(scores)),
    )


def intervals(random):
    members = random.random((60_000, 6)) < [1, 0.25, 0.17, 0.7, 0.3, 0.08]
    errors = abs(random.normal(size=len(members))) * np.exp(members @ [0, -0.8, 0.5, 0.1, 0, 0.6])
    scores = errors / (1 + errors)
    spec = omm.loads("""
        context member[k in 1..6]: bool
        action q: grid(0, 1, 1000)
        outcome score: smooth(0, 1, 10)
        groups G = {is_in[k in 1..6]: member[k]}
        require valid[g in G, b in 0..19] when bucket(q, 20) == b:
            mean(score <= q) == 0.9 within 0.005
    """)
    return interval_contest(spec, {**columns("member", members), "score": scores}, members, scores)


def regret(random, internal):
    costs = random.random((200_000, 10)) * np.linspace(0.8, 1, 10)
    wish = "[i in A, j in A where i != j] when a == i" if internal else "[j in A]"
    spec = omm.loads(f"""
        set A = 1..10
        action a: A
        outcome cost[k in A]: [0, 1]
        require regret{wish}: mean(cost[a]) <= mean(cost[j])
    """)

    def quality(lotteries):
        spent = lotteries.T @ costs[: len(lotteries)]
        swaps = spent.diagonal()[:, None] - spent
        return f"regret {(swaps if internal else swaps.sum(axis=0)).max() / len(lotteries):.4f}"

    play = baselines.internal_regret if internal else baselines.hedge
    return Contest(
        "Internal regret, 10 actions" if internal else "External regret, 10 experts",
        spec,
        columns("cost", costs),
        lambda a: np.eye(10)[a.a - 1],
        quality,
        "NumPy stationary distribution" if internal else "pyblackwell's Hedge",
        lambda n: play(costs[:n]),
    )


def approachability(random):
    payoffs = np.array([[[0, 1], [1, 0]], [[-1, 0], [0, 1]]])
    normals = np.array([[1, 0], [-1, 0], [0, -1]])
    offsets = np.array([0.05, 0.05, -0.45])
    moves = 1 * (random.random(200_000) < 0.5 + 0.45 * np.sin(np.arange(200_000) / 50))
    spec = omm.loads(f"""
        param gain[i in 1..2, j in 1..2, k in 1..2] = {payoffs.tolist()}
        param normal[h in 1..3, k in 1..2] = {normals.tolist()}
        param offset[h in 1..3] = {offsets.tolist()}
        action x: simplex(1..2)
        outcome y: simplex(1..2)
        require face[h in 1..3]: offset[h] >= mean(sum(
            normal[h, k] * gain[i, j, k] * x[i] * y[j] for i in 1..2, j in 1..2, k in 1..2))
    """)

    def quality(x):
        average = np.einsum("ti,itk->k", x, payoffs[:, moves[: len(x)]]) / len(x)
        return f"outside by {max((normals @ average - offsets).max(), 0):.4f}"

    return Contest(
        "Approaching a polytope",
        spec,
        columns("y", np.eye(2)[moves]),
        lambda a: a,
        quality,
        "pyblackwell",
        lambda n: baselines.approachability(payoffs, normals, offsets, moves[:n]),
        600,
    )


def moments(random):
    age = random.uniform(18, 90, 20_000)
    y = random.beta(1 + age / 30, 2)
    spec = omm.loads("""
        set M = grid(0, 1, 10)
        set V = grid(0, 0.25, 10)
        context age: real
        action m: M
        action v: V
        outcome y: [0, 1]
        groups G = {all_ages: true, under_40: age < 40, over_65: age >= 65}
        require centre[g in G, i in M, j in V] when m == i and v == j:
            mean(y) == mean(m) within 0.05
        require spread[g in G, i in M, j in V] when m == i and v == j:
            mean((y - m)^2) == mean(v) within 0.015
    """)

    def quality(played):
        m, v, seen = *played.T, y[: len(played)]
        return f"bias {np.mean(seen - m):.3f}, in variance {np.mean((seen - m) ** 2 - v):.3f}"

    data = {"age": age, "y": y}
    return Contest("Mean and variance", spec, data, lambda a: a, quality, "`ecos`", None, 600)


def regression(random):
    z = random.uniform(-0.5, 0.5, (2000, 3))
    truth = z @ [0.8, -0.5, 0.3]
    y = np.clip(truth + random.normal(0, 0.1, len(z)), -1, 1)
    rivals = np.clip(truth[:, None] + random.normal(0, [0.3, 0.1], (len(z), 2)), -1, 1)
    members = np.c_[np.ones(len(z), bool), random.random(len(z)) < 0.3]
    spec = omm.loads("""
        context z[i in 1..3]: [-0.5, 0.5]
        context rival[m in 1..2]: [-1, 1]
        context rare: bool
        action w[i in 1..3]: [-2, 2] where norm(w) <= 2
        outcome y: [-1, 1]
        groups G = {every: true, some: rare}
        let fit = sum(z[i] * w[i] for i in 1..3)
        loss behind[g in G, m in 1..2]: (fit - y)^2 - (rival[m] - y)^2
        emit guess = fit
    """)
    return Contest(
        "Regression over a ball",
        spec,
        {**columns("z", z), **columns("rival", rivals), "rare": members[:, 1], "y": y},
        lambda a: a.guess,
        lambda guesses: f"squared error {np.mean((guesses - y[: len(guesses)]) ** 2):.4f}",
        "cvxpy rebuilt each round",
        lambda n: baselines.regression(z[:n], rivals[:n], members[:n], y[:n], 2),
        300,
    )


CONTESTS = {
    "calibration": lambda random: multicalibration(random, False),
    "brier": lambda random: multicalibration(random, True),
    "intervals": intervals,
    "external": lambda random: regret(random, False),
    "internal": lambda random: regret(random, True),
    "polytope": approachability,
    "moments": moments,
    "regression": regression,
}
