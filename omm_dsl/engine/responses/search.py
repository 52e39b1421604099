"""Solve a round's game by constraint generation, in which the spec's responses supply the actions.

The actions are too many to list, so the learner mixes over a few *points*, which are actions that
the responses gave. That is the *restricted game*. While its value is too high, the search picks a
distribution of outcomes against which all those points lose, and adds the response to it. Each
point is one more constraint in the adversary's linear program. The section "Responses" of
docs/theory.md shows why the search ends.

The first point is the `start` clause of the `respond` statement, if it has one. A point is held as
its features `phi`, and a distribution as its expected features `psi`.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from omm_dsl.base import limits
from omm_dsl.compiler.elements import Elements, Oracle
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Values
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.compiler.lowering.spaces import ActionSpace
from omm_dsl.engine.backends.chain import BackendChain, BackendChoice, CheckedStrategy
from omm_dsl.engine.backends.compiled import KernelBackend
from omm_dsl.engine.backends.protocol import Game
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.engine.responses.responder import Responder
from omm_dsl.kernel.arrays import TOLERANCE
from omm_dsl.kernel.restricted_game import step_towards
from omm_dsl.tables.columns import Kind

# A backend is set up for one size of game, so a restricted game is padded to one of these sizes.
SLOTS = (16, 64, 256, limits.RESPONSES_PER_ROUND)
# Against the next distribution, every point must lose at least a share of the restricted game's
# value. With n points, the share is min(FIRST_LOSS_SHARE + n / POINTS_TO_FULL_SHARE, 1).
FIRST_LOSS_SHARE = 0.02
POINTS_TO_FULL_SHARE = 500


class InverseResponse:
    """Guesses the distribution of outcomes to which the `start` is the response.

    It inverts each response that is affine in one expected feature. The search is correct with any
    guess, but a good one saves steps and leads to better points.
    """

    def __init__(self, sets: StrategySets) -> None:
        self._sets = sets
        subgame = sets.subgame
        # `guess_query` can bring a guess back only into boxes, simplices and finite cases.
        can_project = not (subgame.outcomes.scalar or subgame.outcomes.is_curved)
        invertible = []
        for response in subgame.responses:
            if not can_project or not response.start or isinstance(response.value, Oracle):
                continue
            for variable, node in zip(response.action.variables, response.value, strict=True):
                if affine := _as_affine(subgame, node):
                    invertible.append((subgame.actions.features[nodes.var(variable)], *affine))
        # For each of them, phi[place] = offset + slope * psi[feature].
        places, features, self._offsets, self._slopes = np.reshape(invertible, (-1, 4)).T
        self._places = places.astype(int)
        self._features = features.astype(int)

    def guess_query(self, phi: np.ndarray, possible: np.ndarray, context: Values) -> np.ndarray:
        """Return the `psi` of a distribution whose response is near the point `phi`."""
        outcomes = self._sets.subgame.outcomes
        psi = self._sets.centre(possible, context).copy()
        shape = self._sets.shape
        if not len(self._places):
            return psi
        psi[self._features] = (phi[self._places] - self._offsets) / self._slopes
        # Bring it back into the adversary's set. These two are views of `psi`.
        linear = psi[1 : 1 + len(shape.low)]
        cases = psi[1 + len(shape.low) :]
        np.clip(linear, shape.low, shape.high, out=linear)
        for places in outcomes.simplices:
            linear[places] = _normalised(linear[places], np.ones(len(places)))
        if len(cases):
            # The cases that no loss reads have no feature, and take what is left.
            first_cases = shape.moments[:, 0]
            is_possible = possible[first_cases]
            featureless = possible.sum() - is_possible.sum()
            shares = np.maximum(cases, 0.0) * is_possible
            if featureless and shares.sum() <= 1:
                cases[:] = shares
            else:
                cases[:] = _normalised(shares, is_possible)
        return psi


def _normalised(shares: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return shares / shares.sum() if shares.any() else otherwise / otherwise.sum()


def _as_affine(subgame: Subgame, response: Node) -> tuple[int, float, float] | None:
    """The feature, offset and slope of a response that is `offset + slope * psi[feature]`."""
    offset = 0.0
    slopes = dict[int, float]()
    for factor, term in nodes.summands(response):
        if term.constant and not isinstance(term.value, str):
            offset += float(factor * term.value)
            continue
        if term not in subgame.means:
            return None
        # A mean is a part of the normal form, and so a sum of entries.
        part = subgame.means[term]
        for entry in range(subgame.part_start[part], subgame.part_start[part + 1]):
            # The coefficient number 0 is the constant. Any other depends on the context.
            if subgame.entry_coefficient[entry]:
                return None
            feature = int(subgame.pair_outcome[subgame.entry_pair[entry]])
            slopes[feature] = slopes.get(feature, 0.0) + float(factor) * subgame.entry_weight[entry]
    offset += slopes.pop(0, 0.0)
    terms = [(feature, offset, slope) for feature, slope in slopes.items() if slope]
    return terms[0] if len(terms) == 1 else None


class MixedStrategy(NamedTuple):
    """The mixed strategy that a search ends with.

    Each of its `points` is a `phi`. The `shares` are their probabilities, after a leading 1 as in
    `phi`. `upper` is the strategy's worst case.
    """

    points: np.ndarray
    shares: np.ndarray
    upper: float
    # True if another point was still needed when a response failed or the points ran out. False if
    # the points sufficed, even if the solver was inexact.
    is_unmet: bool
    # Whether it is unmet because the points ran out, and not because a response failed.
    is_exhausted: bool


def game_of_points(subgame: Subgame, slots: int) -> StrategySets:
    """The restricted game's sets: the same adversary, against so many `slots` for points.

    It is written as a subgame with one finite action. A slot with no point yet is not allowed.
    """
    values = tuple(map(Fraction, range(1, slots + 1)))
    point = Variable("point", "point", Reads.FINITE_ACTION, Kind.NUMBER, 1, slots, values)
    actions = ActionSpace(Elements(subgame.round, [point]), subgame.ranges)
    actions.joint.allowed = [nodes.TRUE] * slots
    rows, features = np.indices((slots, subgame.outcomes.size)).reshape(2, -1)
    restricted = replace(subgame, actions=actions, pair_action=1 + rows, pair_outcome=features)
    return StrategySets(restricted, over_points=True)


class PointSearch:
    """Finds a subgame's mixed strategy in each round, by constraint generation.

    Each size of restricted game has a `BackendChain`: its solvers, in the order in which they are
    tried. `backends` is that of the smallest size, and counts the failures of all. `points_tried`
    counts the points of all rounds so far, for benchmarks/responses.py.
    """

    def __init__(self, sets: StrategySets, backend: BackendChoice) -> None:
        self._sets = sets
        self._backend = backend
        self._responder = Responder(sets)
        self._chains: dict[int, tuple[StrategySets, BackendChain]] = {}
        self.backends = self._chain(1)[1]
        self._inverse = InverseResponse(sets)
        # A row for each point: its loss as a linear function of `psi`, and its *query*, which is
        # the `psi` to which it is the response. The first point's query is only a guess.
        self._payoffs = np.zeros((limits.RESPONSES_PER_ROUND, sets.subgame.outcomes.size))
        self._queries = np.zeros((limits.RESPONSES_PER_ROUND, sets.subgame.outcomes.size))
        self.points_tried = 0

    def _chain(self, points: int) -> tuple[StrategySets, BackendChain]:
        """The smallest restricted game that holds so many points, and its backends."""
        slots = next(slots for slots in SLOTS if slots >= points)
        if slots not in self._chains:
            sets = game_of_points(self._sets.subgame, slots)
            self._chains[slots] = sets, BackendChain(self._backend, sets)
        return self._chains[slots]

    def solve(self, game: Game, coefficients: np.ndarray, room: float = 0.0) -> MixedStrategy:
        """Return a mixed strategy whose worst case is at most `room`, or else the best one reached.

        Payoffs and the `room` are in units of the game's scale. The `coefficients` are those of the
        context. Nothing is carried from round to round, so that a resumed run plays alike.
        """
        responder = self._responder
        slopes = self._sets.slopes

        payoffs = self._payoffs
        queries = self._queries

        # With one point, the restricted game needs only the adversary's best response.
        responder.begin(game.context, coefficients)
        points = [responder.start(game.possible)]
        payoffs[0] = slopes(game.pairs, points[0])
        outcome = self._sets.best_response(payoffs[0], game.possible, game.context)
        worst = float(payoffs[0] @ outcome)
        # This `phi` is the constant 1, and then a probability of 1 on the only point.
        solution = CheckedStrategy(phi=np.ones(2), upper=worst, lower=worst, outcome=outcome)
        if _needs_more(solution, room):
            queries[0] = self._inverse.guess_query(points[0], game.possible, game.context)

        response_failed = False
        failed_backends: set[str] = set()
        while (
            _needs_more(solution, room)
            and not response_failed
            and len(points) < limits.RESPONSES_PER_ROUND
        ):
            new = len(points)
            _write_next_query(payoffs, queries, new, solution)
            points.append(responder.answer(queries[new]))
            payoffs[new] = slopes(game.pairs, points[new])
            # A response must lose at most 0 against the distribution that it answers.
            response_failed = payoffs[new] @ queries[new] > TOLERANCE
            solution = self._solve_restricted(payoffs[: new + 1], game, failed_backends)
        self.backends.passed_over.update(failed_backends)
        self.points_tried += len(points)

        (support,) = solution.phi[1:].nonzero()
        is_unmet = _needs_more(solution, room)
        return MixedStrategy(
            points=np.array([points[k] for k in support]),
            shares=np.concatenate([[1.0], solution.phi[1 + support]]),
            upper=solution.upper,
            is_unmet=is_unmet,
            is_exhausted=is_unmet and not response_failed,
        )

    def _solve_restricted(
        self, payoffs: np.ndarray, game: Game, failed_backends: set[str]
    ) -> CheckedStrategy:
        """Solve the game of the points with these `payoffs`, and add to the `failed_backends`."""
        sets, chain = self._chain(len(payoffs))
        # The kernel's solver verifies its own strategy, so the chain's check can be skipped.
        if isinstance(chain.first, KernelBackend) and (
            solution := _solve_in_kernel(sets, payoffs, game)
        ):
            return solution
        allowed = np.arange(sets.subgame.actions.finite_count) < len(payoffs)
        pairs = np.zeros(len(sets.subgame.pair_action))
        pairs[: payoffs.size] = payoffs.ravel()
        # Collect this game's failures apart, so that `solve` can count each backend once a round.
        counted = chain.passed_over
        chain.passed_over = Counter()
        try:
            return chain.solve(Game(sets, pairs, allowed, game.possible, game.context), 0.0)
        finally:
            failed_backends.update(chain.passed_over)
            chain.passed_over = counted


def _needs_more(solution: CheckedStrategy, room: float) -> bool:
    """Whether another point is needed: the strategy is unsafe, and the game's value is positive.

    If the value is at most 0 the points would do, and only the backend fell short.
    """
    return solution.upper > room + TOLERANCE and solution.lower > 0


def _solve_in_kernel(sets: StrategySets, payoffs: np.ndarray, game: Game) -> CheckedStrategy | None:
    """The restricted game's solution by the compiled solver, or None if that gives up."""
    assert sets.adversary_program
    scratch = sets.scratch
    program = sets.adversary_program.value
    count = len(payoffs)
    program.payoffs[:count] = payoffs
    scratch.possible[:] = game.possible
    scratch.allowed[:count] = True
    scratch.allowed[count:] = False
    if not sets.solve_restricted_game():
        return None
    upper = scratch.solution["upper"].item()
    lower = scratch.solution["lower"].item()
    return CheckedStrategy(scratch.strategy.copy(), upper, lower, program.outcome.copy())


def _write_next_query(
    payoffs: np.ndarray, queries: np.ndarray, count: int, solution: CheckedStrategy
) -> None:
    """Put in `queries[count]` a `psi` against which every point loses. Its response is then new.

    The adversary's optimal strategy would do. But it leaps between extremes, whose responses are
    poor actions and seldom needed. So this starts from the mean of the earlier queries, weighted
    as the learner mixes their responses, and goes only part of the way to the adversary's optimum.
    """
    assert solution.outcome is not None
    least_loss = solution.lower * min(FIRST_LOSS_SHARE + count / POINTS_TO_FULL_SHARE, 1.0)
    step_towards(payoffs[:count], queries[: count + 1], solution.phi, solution.outcome, least_loss)
