"""The cvxpy backend, which takes every game.

The adversary's maximum is the support function of its set. cvxpy dualises that, which leaves one
cone program over the learner's strategy.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from omm_dsl.compiler.expressions.evaluate import Values
from omm_dsl.engine.backends.convex_sets import ActionSet
from omm_dsl.engine.backends.prepared import Optimum, Prepared
from omm_dsl.engine.backends.protocol import BuiltInBackend, Game, Limits, Solution
from omm_dsl.engine.backends.strategy_sets import StrategySets


@dataclass(frozen=True)
class ConeProgram:
    """A surrogate game as a compiled cone program, with what is needed to read its solution."""

    prepared: Prepared
    actions: ActionSet
    # `basis` times its dual is the adversary's optimal `psi`.
    coupling: Any
    basis: sparse.csr_array
    value: cp.Variable


class ConicBackend(BuiltInBackend):
    """A backend that solves the game as a cone program, with one of cvxpy's solvers.

    It builds one problem for the outcome set, with the game's pairs as a parameter.
    """

    takes_limits = True

    def __init__(self, sets: StrategySets, name: str) -> None:
        self.name = name
        self._sets = sets
        remember = sets.convex_sets.by_outcome_set
        self.minimax = remember(partial(self._build, False, 0))
        # By the number of limits.
        self._preferring = cache(lambda limits: remember(partial(self._build, True, limits)))

    def _build(
        self, prefers: bool, limits: int, possible: np.ndarray, context: Values
    ) -> ConeProgram:
        """Build the minimax problem, or if it `prefers`, that of the best safe strategy.

        The second also has so many linear `limits`, whose rows are parameters.
        """
        subgame = self._sets.subgame
        actions = ActionSet(subgame)
        count = len(subgame.pair_action)
        pairs = cp.Parameter(max(count, 1), name="pairs")
        slopes = cp.Variable(subgame.outcomes.size, name="slopes")
        gather = sparse.csr_array(
            (np.ones(count), (subgame.pair_outcome, np.arange(count))),
            shape=(slopes.size, pairs.size),
        )
        by_pair = actions.phi.whole[subgame.pair_action if count else [0]]
        psi, outcome_set = self._sets.convex_sets.outcome_set(possible, context)
        coupling = (psi.basis.T @ gather) @ cp.multiply(pairs, by_pair) == slopes
        worst = cp.suppfunc(psi.scaled, outcome_set)(slopes)
        objective = value = cp.Variable(name="value")
        constraints = [coupling, worst <= value, *actions.constraints]
        parameters = [pairs, *actions.parameters]
        if prefers:
            preference = cp.Parameter(subgame.actions.size)
            room = cp.Parameter()
            objective = preference @ actions.phi.scaled
            constraints.append(value <= room)
            parameters += [preference, room]
        for _ in range(limits):
            row = cp.Parameter(subgame.actions.size)
            most = cp.Parameter()
            constraints.append(row @ actions.phi.scaled <= most)
            parameters += [row, most]
        problem = cp.Problem(cp.Minimize(objective), constraints)
        prepared = Prepared(problem, parameters, self.name.upper())
        return ConeProgram(prepared, actions, coupling, psi.basis, value)

    def declines(self, game: Game) -> str | None:
        try:
            self.minimax(game.possible, game.context).prepared.compile()
        except cp.SolverError:
            return "it lacks a cone that this game needs; clarabel and scs have them all"
        return None

    def _solve(self, program: ConeProgram, game: Game, *extra: Any) -> Optimum | None:
        pairs = game.pairs if len(game.pairs) else [0.0]
        known = program.actions.values(game.allowed, game.context)
        return program.prepared.solve(np.concatenate([pairs, known, *extra]))

    def prove(self, game: Game) -> Solution:
        sets = self._sets
        subgame = self._sets.subgame
        program = self.minimax(game.possible, game.context)
        optimum = self._solve(program, game)
        if optimum is None:
            # Either of these names an empty set. If neither does, the solver is at fault.
            sets.best_response(np.zeros(subgame.outcomes.size), game.possible, game.context)
            sets.convex_sets.best_action(np.zeros(subgame.actions.size), game.allowed, game.context)
            raise cp.SolverError("it called a solvable game infeasible")
        strategy = program.actions.strategy(optimum)
        if not optimum.is_accurate:
            # Its dual may lie outside the adversary's set, and so proves nothing.
            return Solution(strategy, -np.inf)
        if subgame.actions.is_lottery:
            psi = program.basis @ optimum.dual(program.coupling)
            costs = sets.costs(game.pairs, psi)
            return Solution(strategy, float(costs[0] + costs[1:][game.allowed].min()), psi)
        # Over a curved set, the proof is the solver's own closed duality gap.
        return Solution(strategy, optimum.value(program.value).item())

    def prefer(
        self, game: Game, preference: np.ndarray, room: float, limits: Limits | None = None
    ) -> np.ndarray | None:
        if limits is None:
            limits = Limits(np.zeros((0, len(preference))), np.zeros(0))
        program = self._preferring(len(limits.budgets))(game.possible, game.context)
        phi = program.actions.phi
        rows = limits.rows * phi.units
        sizes = np.maximum(abs(rows).max(axis=1, keepdims=True), 1e-300)
        scaled_limits = np.c_[rows, limits.budgets - limits.rows @ phi.origins] / sizes
        # No payoff exceeds 1, and solvers do badly with a bound that is far away.
        extra = phi.direction(preference), [min(room, 2)], scaled_limits.ravel()
        optimum = self._solve(program, game, *extra)
        return program.actions.strategy(optimum) if optimum else None
