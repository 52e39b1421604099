"""`check` for a spec with `respond` statements: prove them right, or find where they fail.

A response is right if, against every mixed strategy of the adversary (a *lottery*), its action
keeps each expected loss at most 0. The proof is by substitution. If that fails, the response is
tried on random lotteries.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from omm_dsl.analysis.amf import Bracket
from omm_dsl.analysis.context_game import ContextGame, LowerBound
from omm_dsl.analysis.question import Question
from omm_dsl.analysis.substitution import Substitution
from omm_dsl.compiler.elements import Oracle
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.values import FunctionError, VariableValues
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.engine.responses.responder import Responder

# What the budget is charged for trying one lottery.
STEPS_FOR_A_SAMPLE = 40
# Random lotteries are mixed from this many extreme outcomes at a time.
EXTREMES = 16


class ResponseAnalysis(Question):
    """The analysis of a spec with `respond` statements.

    It never searches the actions, so it cannot find the requirements themselves infeasible.

    `fault` says what the response did at the witness, if that was wrong.
    """

    def __init__(
        self, subgame: Subgame, fixed: VariableValues, steps: int, progress: Callable[[float], None]
    ) -> None:
        super().__init__(subgame, fixed, steps, progress)
        # A spec with responses is never split, so its one subgame is the whole form.
        self.form = subgame
        self._responder = Responder(self.sets)
        self._random = np.random.default_rng(0)
        self.fault: str | None = None
        proved = self._by_substitution()
        self.upper = min(self.upper, proved)
        self._search(0 if proved <= self.rounding else steps // STEPS_FOR_A_SAMPLE)

    @property
    def verdict(self) -> str:
        return "feasible" if self.is_proved and not self.fault else "undecided"

    @cached_property
    def amf(self) -> Bracket:
        subgame = self.subgame
        games = self.witnesses.games
        lower = max(max(game.floor, *subgame.line_low[game.lines], -math.inf) for game in games)
        return Bracket(float(min(lower, self.upper)) + 0.0, self.upper + 0.0)

    @property
    def lmf(self) -> Bracket:
        return Bracket(self.amf.lower, self.trivial_upper)

    def sufficient_tolerance(self) -> None:
        return None

    def _by_substitution(self) -> float:
        """Return the upper bound that substituting the responses proves, or infinity."""
        subgame = self.subgame
        if any(isinstance(response.value, Oracle) for response in subgame.responses):
            return math.inf
        substitution = Substitution(subgame, self.region.ranges)
        if not substitution.is_legal(subgame.declared(Reads.ACTION), subgame.action_constraints):
            return math.inf
        return substitution.upper(self.rounding)

    def _search(self, samples: int) -> None:
        """Try lotteries in each context, and then lotteries near the worst."""
        games = self.witnesses.games
        samples_per_game = samples // (len(games) + 1)
        for done, game in enumerate(games, 1):
            self._try_lotteries(game, self._random_lotteries(game, samples_per_game))
            self.progress(done / (len(games) + 1))
            if self.fault:
                break
        self._try_lotteries(
            self.witnesses.best_game,
            self._lotteries_near_worst(self.witnesses.best_game, samples_per_game),
        )

    def _random_extremes(self, game: ContextGame) -> np.ndarray:
        directions = self._random.normal(size=(EXTREMES // 2, self.subgame.outcomes.size))
        return np.array([game.best_response(each) for each in (*directions, *-directions)])

    def _random_lotteries(self, game: ContextGame, count: int) -> Iterator[np.ndarray]:
        """Yield extreme outcomes, and `count` mixtures. A response may fail only at mixtures."""
        extremes = self._random_extremes(game)
        yield from (extremes.mean(axis=0), *extremes)
        for number in range(count):
            if number % EXTREMES == 0:
                extremes = self._random_extremes(game)
            support = extremes[self._random.integers(EXTREMES, size=2 + number % 7)]
            yield self._random.dirichlet(np.ones(len(support))) @ support

    def _lotteries_near_worst(self, game: ContextGame, count: int) -> Iterator[np.ndarray]:
        extremes = self._random_extremes(game)
        for number in range(count):
            psi = self.witnesses.best_outcome
            yield psi + self._random.random() ** 3 * (extremes[number % EXTREMES] - psi)

    def _try_lotteries(self, game: ContextGame, lotteries: Iterator[np.ndarray]) -> None:
        """Try the response at each lottery, keep the worst as the witness, and note any fault."""
        subgame = self.subgame
        responder = self._responder
        witnesses = self.witnesses
        responder.begin(game.context, game.coefficients)
        for psi in lotteries:
            if witnesses.value == subgame.magnitude:
                return
            try:
                phi = responder.answer(psi)
            except FunctionError as error:
                # An action that cannot be played counts as the largest possible loss.
                witnesses.keep(game, psi, LowerBound(subgame.magnitude, np.zeros(0)))
                self.fault = str(error).replace("\n", " ")
                return
            losses = game.losses(phi, psi)
            worst = float(losses.max(initial=game.floor))
            weights = np.zeros(len(losses))
            if len(losses):
                weights[losses.argmax()] = 1.0
            if witnesses.keep(game, psi, LowerBound(worst, weights)) and worst > self.precision:
                self.fault = f"the response gave {responder.shown()}"
