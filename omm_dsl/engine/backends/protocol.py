"""What a backend is given, and what it must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from omm_dsl.compiler.expressions.evaluate import Values
from omm_dsl.engine.backends.strategy_sets import StrategySets


@dataclass(frozen=True)
class Game:
    """One round's surrogate game: `min over phi, max over psi, of phi @ matrix @ psi`.

    Both `phi` and `psi` start with a constant 1. The pairs are scaled so that every payoff lies
    in [-1, 1]. A backend's own use is `matrix`, `allowed` and `payoffs()`.
    """

    sets: StrategySets
    pairs: np.ndarray
    allowed: np.ndarray
    possible: np.ndarray
    context: Values

    @property
    def matrix(self) -> np.ndarray:
        """A row for each feature of the action, and a column for each of the outcome."""
        subgame = self.sets.subgame
        matrix = np.zeros((subgame.actions.size, subgame.outcomes.size))
        matrix[subgame.pair_action, subgame.pair_outcome] = self.pairs
        return matrix

    @property
    def is_matrix_game(self) -> bool:
        """Whether the learner picks one lottery, and the outcome set has few enough corners."""
        return self.sets.subgame.actions.is_lottery and self.sets.corners is not None

    def payoffs(self) -> np.ndarray:
        """For a matrix game, the loss of each action (rows) at each outcome corner (columns)."""
        assert self.sets.corners is not None
        corners, cases = self.sets.corners
        table = self.matrix @ corners[self.possible[cases]].T
        return table[1:] + table[0]


@runtime_checkable
class Backend(Protocol):
    """A solver of games. It need not be trusted: the learner cleans and checks every answer."""

    name: str

    def declines(self, game: Game) -> str | None:
        """Why it cannot solve games of the shape of this `game`, or None if it can."""

    def solve(self, game: Game) -> np.ndarray:
        """A minimax strategy in the `game`: a probability for each joint finite action, then the
        value of each continuous action."""


@dataclass(frozen=True)
class Solution:
    """A minimax strategy, and a proved `lower` bound on the game's value.

    `outcome` is the `psi` with which the adversary forces that bound, if the backend found one.
    """

    strategy: np.ndarray
    lower: float
    outcome: np.ndarray | None = None


class Limits(NamedTuple):
    """Linear constraints on a strategy: `rows @ phi <= budgets`."""

    rows: np.ndarray
    budgets: np.ndarray


class BuiltInBackend(ABC):
    """A backend of this package. Only these are trusted to prove a value, or take a preference."""

    # Whether `prefer` can keep to `limits`.
    takes_limits: bool

    def solve(self, game: Game) -> np.ndarray:
        return self.prove(game).strategy

    @abstractmethod
    def prove(self, game: Game) -> Solution:
        """Return a minimax strategy, with a lower bound on the game's value."""

    @abstractmethod
    def prefer(
        self, game: Game, preference: np.ndarray, room: float, limits: Limits | None = None
    ) -> np.ndarray | None:
        """Return the strategy of least `preference @ phi` whose worst case is at most `room`.

        It also keeps any `limits`. Return None if there is no such strategy.
        """
