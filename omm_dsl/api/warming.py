"""Have numba compile every piece of the kernel ahead of need, by using each on a tiny spec."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, as_completed
from importlib.util import find_spec

import numpy as np

from omm_dsl.api.spec import loads
from omm_dsl.engine.estimates.trees import FIRST_FIT
from omm_dsl.kernel.jit import on_compile
from omm_dsl.kernel.parallel_compile import compile_in_parallel

__all__ = ["EXERCISES", "compile_in_parallel", "warm"]

EXPERTS = """
    action a: 1..3
    outcome y[k in 1..3]: [0, 1]
    loss regret[k in 1..3]: y[a] - y[k]
"""
FORECAST = """
    action p: {0, 1}
    outcome y: {0, 1}
    require unbiased: mean(p) == mean(y)
"""
RESPONSE = """
    action p: [0, 1]
    outcome y: {0, 1}
    respond p = mean(y)
    require calibrated[b in 0..3] when bucket(p, 4) == b: mean(y) == mean(p) within 0.1
"""
ESTIMATE = """
    estimate chance = mean(y)
    require sharp: mean((p - y)^2) <= mean((chance - y)^2) within 1
"""
ROWS = {"p": [0, 1, 1, 0], "y": [1, 1, 0, 0]}


def _exercise_trees() -> None:
    if find_spec("lightgbm"):
        spec = loads(f"{FORECAST}context x: real\nestimate chance = mean(y) given x using trees")
        spec.run({"x": range(FIRST_FIT), "y": [0, 1] * (FIRST_FIT // 2)})


# Together these call every entry point of the kernel, which a test checks. The slowest to compile
# come first.
EXERCISES: list[Callable[[], object]] = [
    lambda: loads(EXPERTS).simulate(2),
    lambda: loads(FORECAST).run(ROWS, delay=1),
    lambda: loads(FORECAST + ESTIMATE).run(ROWS),
    lambda: loads(RESPONSE).simulate(20),
    lambda: loads(f"{FORECAST}prefer p").run(ROWS),
    lambda: loads(f"{FORECAST}minimize mean(p)").run(ROWS),
    lambda: loads(f"{FORECAST}require near: abs(mean(p - y)) <= 0.1").run(ROWS),
    _exercise_trees,
    lambda: loads(FORECAST).audit(ROWS),
    lambda: loads(FORECAST).run(ROWS, rule="fixed"),
    lambda: loads(FORECAST).run(ROWS, rule=lambda totals, _: np.exp(totals)),
]


def warm(executor: Executor) -> Iterator[str]:
    """Run every exercise in the executor's processes, and yield each compiled piece's name once."""
    reported = set[str]()
    for future in as_completed(executor.submit(_exercise, k) for k in range(len(EXERCISES))):
        yield from (piece for piece in future.result() if piece not in reported)
        reported.update(future.result())


def _exercise(number: int) -> list[str]:
    """Run one exercise, and return the names of the pieces that it had to compile."""
    pieces: list[str] = []
    on_compile(pieces.append)
    EXERCISES[number]()
    return pieces
