"""The kernel's solver as a backend, for one game at a time."""

from __future__ import annotations

import numpy as np

from omm_dsl.engine.backends.protocol import Game, Reference, Solution
from omm_dsl.engine.kernel.solve import solve_one


class KernelBackend(Reference):
    name = "kernel"

    def declines(self, game: Game) -> str | None:
        if not game.players.form.actions.is_lottery:
            return "the action is not one lottery or one simplex in which the losses are affine"
        if game.players.form.outcomes.is_curved:
            return "the outcome set has a `where`, or the losses are curved in several outcomes"
        return None

    def _run(self, game: Game, budget: float | None) -> Solution:
        scratch = game.players.scratch
        scratch.cells[:], scratch.allowed[:] = game.cells, game.allowed
        scratch.possible[:] = game.possible
        scratch.verdict["scale"], scratch.verdict["budget"] = 1.0, budget or 0.0
        solve_one(game.players.shape, scratch, False, budget is not None)
        return Solution(scratch.strategy[1:].copy(), float(scratch.verdict["lower"][0]))

    def prove(self, game: Game) -> Solution:
        return self._run(game, None)

    def prefer(self, game: Game, preference: np.ndarray, budget: float) -> np.ndarray | None:
        game.players.scratch.preference[:] = preference
        return self._run(game, budget).strategy
