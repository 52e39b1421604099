"""The tasks of `objectives.py`: each has a spec, its rows, and a score with a limit."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from scores import group_columns

import omm_dsl as omm

ROWS = 20_000
PACE = 0.33
CAP = 6600
MODEL_COSTS = np.array([0.1, 0.4, 1.0])
ROUTING_BUDGET = 0.35


class Task(NamedTuple):
    """`rows` takes a seed. `limited` gives what must stay under a limit, from rows and actions."""

    spec: omm.Spec
    rows: Callable[[int], pd.DataFrame]
    limited: Callable[[pd.DataFrame, pd.DataFrame], float]


def scored(data: pd.DataFrame, rest: str) -> omm.Spec:
    """A spec for a table with a score `f`, in which `G` has everyone and each `g_...` column."""
    names = group_columns(data)
    lines = ["context f: [0, 1]", *(f"context {name}: text" for name in names)]
    lines.append(f"groups G = {{everyone: true, {', '.join(f'each {name}' for name in names)}}}")
    return omm.loads("\n".join([*lines, *(line.strip() for line in rest.splitlines())]))


def worst_default_rate(data: pd.DataFrame, actions: pd.DataFrame) -> float:
    """Among the loans of each group that has 2,000 rows or more."""
    lent = actions.lend.to_numpy()
    masks = [(data[c] == value).to_numpy() for c in group_columns(data) for value in set(data[c])]
    return max(data.y[mask & lent].mean() for mask in masks if mask.sum() >= 2000)


def real_tasks(folder: Path, gain: float = 1, cost: float = 1) -> dict[str, Task]:
    """With the objective multiplied by `gain`, and the requirement by `cost`."""
    bank, credit, adult = (
        pd.read_csv(folder / "streams" / f"{name}.csv") for name in ("bank", "credit", "adult")
    )
    bank, credit = (data.sample(frac=1, random_state=0) for data in (bank, credit))
    is_woman = (adult.g_sex == "Female").to_numpy()
    is_rich = adult.y.to_numpy() > 0

    def loans(clause: str) -> Task:
        text = f"""action lend: bool
            outcome y: bool {clause}
            maximize mean({gain} * lend)
            require defaults[g in G] when lend: mean({cost} * y) <= {cost} * 0.15"""
        return Task(scored(credit, text), lambda _: credit, worst_default_rate)

    def missed(_: pd.DataFrame, actions: pd.DataFrame) -> float:
        return max(
            1 - actions.flag[is_rich & in_group].mean() for in_group in (is_woman, ~is_woman)
        )

    def gap(_: pd.DataFrame, actions: pd.DataFrame) -> float:
        return abs(actions.accept[is_woman].mean() - actions.accept[~is_woman].mean())

    calls = f"""action call: bool
        outcome y: bool
        maximize mean({gain} * (call and y))
        require staff: mean({cost} * call) <= {cost} * 0.2"""
    recall = """action flag: bool
        outcome y: bool
        groups Sexes = {both: true, each g_sex}
        estimate rich = mean(y) given G, f
        minimize mean(flag)
        require recall[s in Sexes] when y: mean(flag) >= 0.9"""
    parity = """action accept: bool
        outcome y: bool
        estimate share = mean(g_sex == "Female")
        estimate rich = mean(y) given G, f
        maximize mean(accept == y)
        require equal_rates: mean(accept * ((g_sex == "Female") - share)) == 0"""
    return {
        "calls": Task(scored(bank, calls), lambda _: bank, lambda _, played: played.call.mean()),
        "loans": loans(""),
        "recall": Task(scored(adult, recall), lambda _: adult, missed),
        "parity": Task(scored(adult, parity), lambda _: adult, gap),
        "loans, seen when lent": loans("seen when lend"),
    }


def auctions(seed: int) -> pd.DataFrame:
    z = np.random.default_rng(seed).normal(size=(2, ROWS))
    value = np.exp(1.2 * z[0])
    return pd.DataFrame({"value": value, "price": np.sqrt(value) * np.exp(0.8 * z[1])}).clip(0, 200)


def queries(seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, ROWS))
    chances = expit(np.c_[-0.2 - 1.5 * a, 0.6 - a + b, 1.6 - 0.6 * a - 0.3 * b])
    data = pd.DataFrame({"a": a, "b": b})
    data[["chance_1", "chance_2", "chance_3"]] = chances
    data[["right_1", "right_2", "right_3"]] = random.random(chances.shape) < chances
    return data


def suppliers(seed: int) -> pd.DataFrame:
    first = np.where(np.arange(ROWS) // 200 % 2, 0.7, 0.3)
    noise = np.random.default_rng(seed).normal(0, 0.2, (ROWS, 2))
    return pd.DataFrame(np.c_[first, 1 - first] + noise, columns=["price_1", "price_2"]).clip(0, 1)


PACING = Task(
    omm.loads(f"""
        context value: [0, 200]
        context price: [0, 200]
        action buy: bool where not buy or price + total(buy * price) <= {CAP}
        maximize mean(buy * value)
        require steady: mean(buy * price) <= {PACE}
    """),
    auctions,
    lambda data, played: (data.price * played.buy).sum(),
)
ROUTING = Task(
    omm.loads(f"""
        param fee[k in 1..3] = {MODEL_COSTS.tolist()}
        context a: real
        context b: real
        action model: 1..3
        outcome right[k in 1..3]: bool seen when model == k
        maximize mean(right[model])
        require affordable: mean(fee[model]) <= {ROUTING_BUDGET}
    """),
    queries,
    lambda _, played: MODEL_COSTS[played.model - 1].mean(),
)
SWITCHING = Task(
    omm.loads("""
        context price[k in 1..2]: [0, 1]
        action supplier: 1..2
        minimize mean(price[supplier])
        require seldom: mean(supplier != previous(supplier, 1)) <= 0.02
    """),
    suppliers,
    lambda _, played: (np.diff(played.supplier, prepend=1) != 0).mean(),
)
