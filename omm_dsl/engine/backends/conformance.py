"""One suite of games for every backend, built in or not.

Optimal strategies are seldom unique, so it compares the values that they secure.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from omm_dsl.compiler.passes import compile_program
from omm_dsl.engine.backends.chain import make_backend, neutral_game, worst_case
from omm_dsl.engine.backends.protocol import Backend, BuiltInBackend, Game
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.kernel.arrays import TOLERANCE
from omm_dsl.language.parser import parse

SCALES = (1e-12, 1e-6, 1.0, 1e6, 1e12)
_GRID = "set P = grid(0, 1, 6)\naction p: P\n"
_SIGNED = "loss gap[v in P, s in {-1, 1}] when p == v: "
_COSTS = "set A = 1..4\naction a: A\noutcome c[k in A]: [0, 1]\n"
SHAPES = {
    "one action": "action a: {1}\noutcome y: [0, 1]\nloss gap[s in {-1, 1}]: s * (y - 0.3)",
    "interval": f"{_GRID}outcome y: [0, 1]\n{_SIGNED}s * (p - y)",
    "dominated actions": f"{_GRID}outcome y: {{0, 1}}\nloss gap[k in 1..2]: k * p + y",
    "finite outcome": f"{_GRID}outcome y: 0..3\n{_SIGNED}s * abs(3 * p - y)",
    "box": f"{_COSTS}loss gap[i in A, j in A] when a == i: c[i] - c[j]",
    "some actions barred": (
        "set A = 1..4\ncontext on[k in A]: bool\naction a: A where on[a]\n"
        "outcome c[k in A]: [0, 1]\nloss gap[k in A]: c[a] - c[k]"
    ),
    "simplices": "action x: simplex(1..3)\noutcome y: simplex(1..3)\n"
    "loss gap[i in 1..3, j in 1..3]: x[i] * y[j]",
    "piecewise": f"{_GRID}outcome y: [0, 1]\n{_SIGNED}s * abs(p - y)",
    "smooth": f"{_GRID}outcome y: smooth(0, 1, 2)\n{_SIGNED}s * ((y <= p) - 0.7)",
    "second moment": f"{_GRID}outcome y: [0, 1]\n{_SIGNED}s * (y - p)^2",
    "third moment": f"{_GRID}outcome y: [-1, 1]\n{_SIGNED}s * (y - p)^3",
    "outcome ball": (
        "action a: 1..3\noutcome c[k in 1..3]: [-1, 1] where norm(c) <= 1\n"
        "loss gap[k in 1..3]: c[a] - c[k] / 2"
    ),
    "convex action": "action x: [-1, 1]\noutcome y: [0, 1]\n"
    "loss gap[k in 0..2]: (x - y)^2 - y^2 + k * x",
    "log loss": "action x: [0.1, 0.9]\noutcome y: {0, 1}\n"
    "loss gap[k in 1..2]: -k * y * log(x) - (1 - y) * log(1 - x)",
}


@dataclass(frozen=True)
class Conformance:
    """The shapes of game that a backend `passed`, and those it `declined` or `failed`, with why."""

    passed: list[str]
    declined: dict[str, str]
    failed: dict[str, str]


def check_backend(backend: str | Backend, games: int = 4, seed: int = 0) -> Conformance:
    """Have a `backend` solve games of each shape, at every scale of weights.

    Each shape gets a game of zeros, and `games` random ones from the `seed`.
    """
    report = Conformance([], {}, {})
    for shape, text in SHAPES.items():
        sets = StrategySets(compile_program(parse(text)).form.subgames[0])
        solver = make_backend(backend, sets)
        if reason := solver.declines(neutral_game(sets)):
            report.declined[shape] = reason
        elif fault := _first_fault(solver, sets, games, np.random.default_rng(seed)):
            report.failed[shape] = fault
        else:
            report.passed.append(shape)
    return report


def _games(sets: StrategySets, count: int, random: np.random.Generator) -> Iterator[list[Game]]:
    """Each game once for every scale of the weights, normalised as the learner does it."""
    subgame = sets.subgame
    zeros = neutral_game(sets)
    yield [zeros]
    lines = subgame.links @ subgame.part_pairs(np.ones(len(subgame.coefficients)))
    sizes = subgame.line_size
    for _ in range(count):
        weights = random.exponential(size=len(sizes)) ** 3
        allowed = zeros.allowed.copy()
        if subgame.actions.joint.allowed:
            allowed[random.choice(len(allowed), 2)] = False
        yield [
            replace(
                zeros, pairs=(scale * weights) @ lines / (scale * weights @ sizes), allowed=allowed
            )
            for scale in SCALES
        ]


def _first_fault(
    solver: Backend, sets: StrategySets, count: int, random: np.random.Generator
) -> str | None:
    """Describe the first game that a backend gets wrong, or return None."""
    # No built-in backend is its own judge.
    judge = make_backend("scs" if solver.name == "clarabel" else "clarabel", sets)
    assert isinstance(judge, BuiltInBackend)
    for copies in _games(sets, count, random):
        value = judge.prove(copies[0]).lower
        for game in copies:
            try:
                secured = worst_case(
                    game, sets.clean(solver.solve(game), game.allowed, game.context)
                )
            except Exception as error:
                return f"{type(error).__name__}: {error}"
            if abs(secured - value) > 2 * TOLERANCE:
                return f"its strategy secures {secured:.7f} in a game of value {value:.7f}"
    return None
