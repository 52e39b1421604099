"""Objectives beside their targets and their rivals: python benchmarks/objectives.py DATA [PART...]

DATA is the folder of `estimates.py`. The parts are quality, sturdiness, recovery, rivals and speed.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import tasks
from measuring import print_table, print_targets, timed
from scores import group_columns
from tasks import MODEL_COSTS, PACE, PACING, ROUTING, ROUTING_BUDGET, SWITCHING, Task

import omm_dsl as omm

Figures = Iterator[tuple[str, float, float]]
SEEDS = range(5)
# For each task, the worst that its objective may be, and the most that its limited quantity may be.
TARGETS = {
    "calls": (0.11, 0.2),
    "loans": (0.72, 0.153),
    "recall": (0.525, 0.103),
    "parity": (0.79, 0.01),
    "loans, seen when lent": (0.70, 0.153),
    "switching": (0.335, 0.02),
}


def play(task: Task, seed: int, **options) -> tuple[pd.DataFrame, omm.Result]:
    result = task.spec.run(data := task.rows(seed), seed=seed, **options)
    assert result.certificate.guaranteed
    assert result.certificate.holds
    return data, result


def mean_scores(task: Task, seeds=SEEDS, **options) -> np.ndarray:
    """The objective and the limited quantity, averaged over some seeds."""
    runs = (play(task, seed, **options) for seed in seeds)
    return np.mean([(r.certificate.objective, task.limited(d, r.actions)) for d, r in runs], axis=0)


def best_policy(gains: np.ndarray, costs: np.ndarray, budget: float) -> float:
    """The linear program in hindsight, with a row for each round and a column for each action."""
    x = cp.Variable(gains.shape, nonneg=True)
    limits = [cp.sum(x, axis=1) == 1, cp.sum(cp.multiply(x, costs)) <= budget * len(gains)]
    return cp.Problem(cp.Maximize(cp.sum(cp.multiply(x, gains))), limits).solve() / len(gains)


def or_nothing(column) -> np.ndarray:
    return np.c_[np.zeros(len(column)), column]


def chances(data: pd.DataFrame) -> np.ndarray:
    return data.filter(like="chance_").to_numpy()


def routing_share(data: pd.DataFrame, models) -> float:
    """The expected share of right answers, as a share of the best policy's."""
    best = best_policy(chances(data), np.tile(MODEL_COSTS, (len(data), 1)), ROUTING_BUDGET)
    return chances(data)[np.arange(len(data)), models].mean() / best


def quality(folder: Path) -> Figures:
    for name, task in (tasks.real_tasks(folder) | {"switching": SWITCHING}).items():
        (objective, limited) = mean_scores(task)
        (worst, most) = TARGETS[name]
        sign = 1 if name in ("recall", "switching") else -1
        label = "the objective" if sign > 0 else "minus the objective"
        yield f"{name}: {label}", sign * objective, sign * worst
        yield f"{name}: what is limited", limited, most
    runs = [play(PACING, seed) for seed in SEEDS]
    best = [best_policy(or_nothing(d.value), or_nothing(d.price), PACE) for d, _ in runs]
    share = np.mean([r.certificate.objective for _, r in runs]) / np.mean(best)
    yield "pacing: short of the linear program by", 1 - share, 0.02
    yield "pacing: the most spent", max(PACING.limited(d, r.actions) for d, r in runs), tasks.CAP
    runs = [play(ROUTING, seed) for seed in range(10)]
    share = min(routing_share(data, result.actions.model - 1) for data, result in runs)
    yield "routing: short of the best policy by, in the worst seed", 1 - share, 0.015
    yield "routing: the cost", max(ROUTING.limited(d, r.actions) for d, r in runs), 0.35


def sturdiness(folder: Path) -> Figures:
    scaled = [tasks.real_tasks(folder, *factors) for factors in ((1000, 1), (1, 1000))]
    for name in ("calls", "loans"):
        task = tasks.real_tasks(folder)[name]
        (plain, _) = mean_scores(task)
        (late, limited) = mean_scores(task, delay=500)
        yield f"{name}: the share lost to a delay of 500", 1 - late / plain, 0.03
        yield f"{name}: what is limited, at that delay", limited, TARGETS[name][1]
        rescaled = np.array([mean_scores(variant[name])[0] for variant in scaled]) / [1000, 1]
        yield f"{name}: the change from a factor of 1,000", abs(rescaled / plain - 1).max(), 0.01


def recovery(folder: Path) -> Figures:
    """Trouble comes after 8,000 rounds. Of the 10,000 that follow it, the last 3,000 are scored."""
    for name in ("loans", "loans, seen when lent"):
        task = tasks.real_tasks(folder)[name]
        data = task.rows(0).reset_index(drop=True)
        spell = data[20_000:21_500].assign(y=np.random.default_rng(0).random(1500) < 0.6)
        for trouble in ("a bad spell", "an adversary", "an adversary and a bad spell"):
            learner = task.spec.learner()
            before = lend(learner, data[:8000]).mean()
            if "adversary" in trouble:
                drive_up(learner, data)
            if "spell" in trouble:
                lend(learner, spell)
            lent = lend(learner, data[8000:18_000])[-3000:]
            yield f"{name}, after {trouble}: lending fell by", 1 - lent.mean() / before, 0.05
            yield f"{name}, after {trouble}: defaults", data.y[15_000:18_000][lent].mean(), 0.156


def lend(learner: omm.Learner, data: pd.DataFrame) -> np.ndarray:
    lent = []
    for row in data.to_dict("records"):
        lent.append((made := learner.act(row)).action["lend"])
        learner.update(made, row)
    return np.array(lent)


def drive_up(learner: omm.Learner, data: pd.DataFrame) -> None:
    """Default on every loan, until the potential has passed `1 / delta`."""
    for row in data.to_dict("records"):
        learner.update(made := learner.act(row), {"y": made.action["lend"]})
        if made.action["lend"] and learner.certificate().log_potential > np.log(20):
            return
    raise AssertionError("the potential stayed low")


def dual_descent(gains: np.ndarray, costs: np.ndarray, budget: float, step: float) -> np.ndarray:
    """The actions of a learner with one price, which it moves by a fixed step."""
    price = 0.0
    chosen = []
    for gain, cost in zip(gains.tolist(), costs.tolist(), strict=True):
        chosen.append(best := max(range(len(gain)), key=lambda k: gain[k] - price * cost[k]))  # noqa: B023
        price = max(0.0, price + step * (cost[best] - budget))
    return np.array(chosen)


def best_descent(gains, costs, budget: float, most: float, earned=None) -> float:
    """What dual descent earns at the best step that spends at most `most` on average."""
    rows = np.arange(len(gains))
    earned = gains if earned is None else earned
    runs = (dual_descent(gains, costs, budget, step) for step in np.geomspace(1e-3, 1, 7))
    return max(
        earned[rows, choices].mean() for choices in runs if costs[rows, choices].mean() <= most
    )


def wabbit(data: pd.DataFrame, price: float) -> np.ndarray:
    """The models that Vowpal Wabbit picks, with SquareCB and a fixed price on their costs."""
    from vowpalwabbit import Workspace

    learner = Workspace("--cb_explore_adf --squarecb -q sa --quiet")
    chosen = []
    random = np.random.default_rng(0)
    for a, b, *right in data[["a", "b", "right_1", "right_2", "right_3"]].to_numpy(float):
        lines = [f"shared |s a:{a} b:{b} one", *(f"|a m{k}" for k in range(3))]
        shares = np.array(learner.predict(lines))
        chosen.append(k := random.choice(3, p=shares / shares.sum()))
        lines[1 + k] = f"0:{price * MODEL_COSTS[k] - right[k]}:{shares[k]} {lines[1 + k]}"
        learner.learn(lines)
    return np.array(chosen)


def rivals(folder: Path) -> Iterator[list[str]]:
    """In seed 0. Descent and the program get the learner's estimates, or on routing the truth."""
    data, result = play(tasks.real_tasks(folder)["calls"], 0)
    learner = tasks.real_tasks(folder)["calls"].spec.learner()
    predicted = []
    for row in data.to_dict("records"):
        predicted.append((made := learner.act(row)).context["mean(y)"])
        learner.update(made, row)
    gains = or_nothing(predicted)
    costs = or_nothing(np.ones(len(data)))
    descent = best_descent(gains, costs, 0.2, 0.203, or_nothing(data.y))
    table = [("calls", result.certificate.objective, descent, best_policy(gains, costs, 0.2), None)]

    data, result = play(PACING, 0)
    task = or_nothing(data.value), or_nothing(data.price), PACE
    descent = best_descent(*task, 1.01 * PACE)
    table.append(("pacing", result.certificate.objective, descent, best_policy(*task), None))

    data, result = play(ROUTING, 0)
    rows = np.arange(len(data))
    task = (chances(data), np.tile(MODEL_COSTS, (len(data), 1)))
    picks = (wabbit(data, price) for price in np.arange(0.3, 0.75, 0.05))
    theirs = max(task[0][rows, k].mean() for k in picks if MODEL_COSTS[k].mean() <= 0.355)
    ours = task[0][rows, result.actions.model - 1].mean()
    descent = best_descent(*task, 0.35, 0.355)
    table.append(("routing", ours, descent, best_policy(*task, ROUTING_BUDGET), theirs))
    return ([name, *(f"{x:.4f}" if x else "" for x in figures)] for name, *figures in table)


def speed(folder: Path) -> Figures:
    real = tasks.real_tasks(folder)
    data = real["calls"].rows(0)
    other = omm.problems.recalibration("y", "f", by=group_columns(data))
    times = [timed(lambda spec=spec: spec.run(data))[0] for spec in (real["calls"].spec, other)]
    yield "calls, over recalibration", times[0] / times[1], 2
    singly = {"loans, seen when lent": real["loans, seen when lent"], "pacing": PACING}
    for name, task in (singly | {"routing": ROUTING, "switching": SWITCHING}).items():
        data = task.rows(0)[:8000]

        def live(spec=task.spec, rows=data.to_dict("records")):  # noqa: B006, B008
            learner = spec.learner()
            for row in rows:
                learner.update(learner.act(row), row)

        run = timed(lambda spec=task.spec, data=data: spec.run(data))[0]
        loop = timed(live)[0]
        yield f"{name}: a run, over a live loop of {loop / 8e-3:.0f} us a round", run / loop, 2


def main(folder: Path, parts: list[str]) -> int:
    chosen = [p for p in (quality, sturdiness, recovery, speed) if p.__name__ in parts or not parts]
    missed = print_targets(figure for part in chosen for figure in part(folder))
    if "rivals" in parts or not parts:
        header = "Task", "omm", "Dual descent, best step", "Linear program", "Vowpal Wabbit"
        print_table(header, rivals(folder))
    return missed


if __name__ == "__main__":
    sys.exit(bool(main(Path(sys.argv[1]), sys.argv[2:])))
