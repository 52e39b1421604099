"""One subgame of a learner: its arrays in the kernel, and the backends for what that hands back."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.engine.backends.chain import BackendChain, BackendChoice, CheckedStrategy, worst_case
from omm_dsl.engine.backends.compiled import KernelBackend, solver_for
from omm_dsl.engine.backends.objective import solve_with_objective
from omm_dsl.engine.backends.protocol import Game
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.engine.moves import Support
from omm_dsl.engine.responses.search import MixedStrategy, PointSearch
from omm_dsl.kernel import packing, play, solve
from omm_dsl.kernel.arrays import TOLERANCE, Places, SubgameArrays
from omm_dsl.kernel.jit import UNLINKED, Packed, link


@dataclass(frozen=True)
class SolvedSubgame:
    """A copy of one round of a subgame, as it was solved. Payoffs are in units of `scale`."""

    game: Game
    scale: float
    # Turns a payoff of `game` into one under open weights that sum to 1.
    unit: float
    # The context's coefficients.
    coefficients: np.ndarray
    # The expected features of the mixed strategy, which tell nothing of the draw.
    phi: np.ndarray
    # The strategy loses at most `upper`, and none can do better than `lower`. That is minus
    # infinity if the solver needed no such proof, and `upper` if a search among responses failed.
    upper: float
    lower: float
    # The cost that a `prefer` or an objective put on each feature of the action.
    preference: np.ndarray
    # The `favourite` was safe if its worst case was at most this.
    room: float
    favourite: np.ndarray
    # What an objective's favourite would have been without the enforced limits.
    unconstrained: np.ndarray
    # The strategy's exact worst case, or NaN. For a safe favourite, `upper` is only a rough bound.
    measured: float = math.nan

    @property
    def worst_case(self) -> float:
        """The most that the strategy can lose, per unit of open weight."""
        is_known = not math.isnan(self.measured)
        return self.unit * (self.measured if is_known else worst_case(self.game, self.phi))


class SubgameSolver:
    """Sets up a subgame's `arrays` for the kernel, and solves in Python the rounds that need it.

    `places` says where a round has the subgame's cells. Each round's `phi` is left in `strategy`.
    """

    def __init__(
        self, subgame: Subgame, backend: BackendChoice, places: Places, strategy: np.ndarray
    ) -> None:
        self.subgame = subgame
        self.sets = StrategySets(subgame)
        self.search = PointSearch(self.sets, backend) if subgame.actions.has_responses else None
        self.backends = self.search.backends if self.search else BackendChain(backend, self.sets)
        # With an objective, the most that each line of the whole spec may lose in a round.
        self.budgets: np.ndarray | None = None
        # The mixed strategy that the last search among responses found.
        self._last_search: MixedStrategy | None = None
        # Backends and adversaries work in the scratch of `sets`, and cannot disturb this one.
        self._scratch = packing.new_scratch(subgame)._replace(strategy=strategy)
        self.solution = self._scratch.solution[0]
        game = self._packed = Packed((self.sets.shape, self._scratch))
        is_compiled = isinstance(self.backends.first, KernelBackend) and not self.search
        prefers = is_compiled and subgame.preference >= 0
        self.arrays = SubgameArrays(
            losses=subgame.cached(packing.pack_losses),
            shape=self.sets.shape,
            scratch=self._scratch,
            places=places,
            is_lottery=subgame.actions.is_lottery and not self.search,
            has_sure_actions=not (subgame.outcomes.is_smooth or self.search),
            solve=link(solver_for(self.sets.shape), game) if is_compiled else UNLINKED,
            prefer=link(solve.solve_preferring, game) if prefers else UNLINKED,
        )

    def solve(self, context: VariableValues, cells: np.ndarray, key: int, number: int) -> None:
        """Solve the game that the kernel has built, and hand it the strategy.

        A search among responses also draws its point here, by the seed `key` and the round's
        `number`.
        """
        scratch = self._scratch
        solution = self.solution
        game = self._game(context)
        scale = solution["scale"] or 1.0
        room = solution["room"] / scale
        if self.search:
            mixed = self.search.solve(game, self._coefficients(cells), room)
            self._last_search = mixed
            solution["is_exhausted"] = mixed.is_exhausted
            # The kernel is given the point that was drawn, with the whole mixture's worst case.
            drawn = play.draw_from(mixed.shares, key, number)
            scratch.mixture[:] = mixed.shares[1:] @ mixed.points
            solution["is_mixture"] = True
            # A `lower` above the room is how the kernel is told that a round is unmet.
            lower = mixed.upper if mixed.is_unmet else -np.inf
            answer = CheckedStrategy(mixed.points[drawn], mixed.upper, lower)
        elif self.budgets is not None:
            budgets = self.budgets[self.subgame.lines_in_spec]
            answer = solve_with_objective(
                self.backends, game, scratch, room, self._coefficients(cells), budgets
            )
        else:
            preference = scratch.preference if self.subgame.preference >= 0 else None
            answer = self.backends.solve(game, room, preference)
        scratch.strategy[:] = answer.phi
        solution["upper"] = answer.upper * scale
        solution["lower"] = answer.lower * scale

    def mixture(self) -> Support | None:
        """The mixed strategy of this round's search, or None if the kernel played the `start`."""
        if not (self._last_search and self.solution["is_mixture"]):
            return None
        return Support(self._last_search.shares[1:].tolist(), self._last_search.points)

    def solved(
        self, context: VariableValues, cells: np.ndarray, open_weight: float
    ) -> SolvedSubgame:
        """Copy all that went into the round that has just been drawn."""
        scale = float(self.solution["scale"])
        phi = self._scratch.mixture if self.solution["is_mixture"] else self._scratch.strategy
        return SolvedSubgame(
            game=self._game(context),
            scale=scale,
            unit=scale / (open_weight or 1.0),
            coefficients=self._coefficients(cells).copy(),
            phi=phi.copy(),
            upper=float(self.solution["upper"]) / (scale or 1.0),
            lower=float(self.solution["lower"]) / (scale or 1.0),
            preference=self._scratch.preference.copy(),
            room=float(self.solution["room"]) / (scale or 1.0),
            favourite=self._scratch.favourite.copy(),
            unconstrained=self._scratch.unconstrained.copy(),
            measured=self._measured() / (scale or 1.0),
        )

    def _measured(self) -> float:
        """The strategy's worst case, or NaN if only a rough bound on it is known."""
        solution = self.solution
        is_rough = self.search or (
            self.subgame.preference >= 0 and solution["upper"] == solution["exposure"]
        )
        return float(solution["measured"] if is_rough else solution["upper"])

    def value(self, solved: SolvedSubgame) -> float:
        """The value of a round's game, per unit of open weight.

        Responses do not search all the actions, so there it is what the strategy secures.
        """
        if not solved.scale or self.search:
            return solved.worst_case
        lower = solved.lower
        # A solver of requirements stops as soon as they are met.
        if solved.upper > lower + TOLERANCE:
            lower = self.backends.prove(solved.game).lower
        return solved.unit * lower

    def _coefficients(self, cells: np.ndarray) -> np.ndarray:
        return cells[self.arrays.places.coefficients :][: len(self.subgame.coefficients)]

    def _game(self, context: VariableValues) -> Game:
        scratch = self._scratch
        pairs = scratch.pairs / (self.solution["scale"] or 1.0)
        return Game(self.sets, pairs, scratch.allowed.copy(), scratch.possible.copy(), context)
