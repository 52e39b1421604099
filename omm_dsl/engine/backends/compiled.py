"""The kernel's solver as a backend, for one game at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from omm_dsl.engine.backends.protocol import BuiltInBackend, Game, Limits, Solution
from omm_dsl.errors import SolverError
from omm_dsl.kernel import solve
from omm_dsl.kernel.arrays import GameShape, Scratch
from omm_dsl.kernel.best_response import PackedGame


class KernelBackend(BuiltInBackend):
    """The compiled solvers, behind the interface of a backend."""

    name = "kernel"
    takes_limits = False

    def declines(self, game: Game) -> str | None:
        if not game.sets.subgame.actions.is_lottery:
            return "the action is not one lottery or one simplex in which the losses are affine"
        if game.sets.subgame.outcomes.is_curved:
            return "the outcome set has a `where`, or the losses are curved in several outcomes"
        return None

    def _load(self, game: Game, room: float) -> Scratch:
        """Copy a game into the scratch in which the kernel solves it."""
        scratch = game.sets.scratch
        scratch.pairs[:] = game.pairs
        scratch.allowed[:] = game.allowed
        scratch.possible[:] = game.possible
        solution = scratch.solution[0]
        solution["scale"] = 1.0
        solution["room"] = room
        solution["lower"] = -np.inf
        return scratch

    def prove(self, game: Game) -> Solution:
        scratch = self._load(game, -np.inf)
        sets = game.sets
        outcome = None
        if sets.adversary_program is None:
            solver_for(sets.shape)(sets.packed)
        elif sets.solve_restricted_game():
            outcome = sets.adversary_program.value.outcome.copy()
        else:
            raise SolverError("the simplex method lost its way")
        return Solution(scratch.strategy[1:].copy(), float(scratch.solution["lower"][0]), outcome)

    def prefer(
        self, game: Game, preference: np.ndarray, room: float, limits: Limits | None = None
    ) -> np.ndarray | None:
        assert limits is None
        scratch = self._load(game, room)
        scratch.preference[:] = preference
        favourite = np.where(game.allowed, preference[1:], np.inf).argmin()
        scratch.strategy[:] = 0.0
        scratch.strategy[0] = 1.0
        scratch.strategy[1 + favourite] = 1.0
        is_safe = solve.solve_preferring(game.sets.packed)
        return scratch.strategy[1:].copy() if is_safe else None


def solver_for(shape: GameShape) -> Callable[[PackedGame], bool]:
    """The compiled solver that suits a game's shape."""
    return solve.solve_segment if len(shape.segment_ends) else solve.solve_by_generation
