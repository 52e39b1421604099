"""Branch and bound over the contexts, for an upper bound on the AMF value.

In each region of contexts an `Envelope` bounds the losses. The worst outcome for it is then bounded
by branch and bound over the outcomes (`covering.py`), or for a smooth outcome by a sweep over its
distribution function (`_by_thresholds`). A region whose bound is too high is split.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import sparse

from omm_dsl.analysis.context_game import ContextGame, is_curved, pure_actions
from omm_dsl.analysis.covering import BranchAndBound, Cover, cover_outcomes
from omm_dsl.analysis.envelope import Envelope, Region
from omm_dsl.analysis.question import Budget, Question
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.compiler.lowering.joint import excess
from omm_dsl.compiler.lowering.spaces import OutcomeSpace
from omm_dsl.engine.backends.strategy_sets import StrategySets

# What the budget is charged for a region.
STEPS_FOR_A_REGION = 300
# The most that the search in a subregion may use, if that subregion can be split again.
MOST_STEPS_IN_A_SUBREGION = 600
# The most terms of an envelope.
LARGEST_ENVELOPE = 3_000_000
# Further charges for a continuous action. A witness then takes several programs, and an envelope
# builds an expression for each derived feature that reads the context.
STEPS_FOR_A_CONVEX_WITNESS = 200
STEPS_FOR_A_CONTEXT_FEATURE = 4
STEPS_FOR_A_CURVED_ACTION = 10
# The most actions on a menu, if their derived features read the context.
MOST_ACTIONS_WITH_CONTEXT_FEATURES = 30
# The steps of the bisection in `_by_thresholds`.
BISECTIONS = 25
Intervals = list[tuple[float, float]]


class RegionSearch:
    """Best-first branch and bound over regions of the contexts.

    It stops once the upper bound is at most `goal()`. `extra_tolerance` is added to every `within`.
    """

    def __init__(
        self, question: Question, goal: Callable[[], float], extra_tolerance: float = 0.0
    ) -> None:
        self._question = question
        self._goal = goal
        self._extra_tolerance = extra_tolerance
        self._subgame = question.subgame
        self._sets = question.sets

    def envelope(self, region: Region) -> Envelope | None:
        """Return an envelope for the actions that can be played in all of a region.

        Return None if there are no such actions, or if it would be too large or have no coordinate.
        """
        subgame = self._subgame
        actions = self._subgame.actions
        allowed = region.surely_hold(actions.joint.allowed, len(self._sets.scratch.allowed))
        if actions.is_lottery:
            menu = pure_actions(allowed)
        else:
            menu = self._continuous_menu(region, allowed)
        terms = int(np.diff(subgame.part_start)[subgame.links.indices].sum())
        terms_without_action = int((subgame.pair_action[subgame.entry_pair] == 0).sum())
        if not menu.shape[1] or terms + terms_without_action * menu.shape[1] > LARGEST_ENVELOPE:
            return None
        envelope = Envelope(subgame, region, menu, self._extra_tolerance)
        return envelope if len(envelope.row_line) or envelope.floor == 0 else None

    def _continuous_menu(self, region: Region, allowed: np.ndarray) -> sparse.csc_array:
        """Return the actions on the witnesses' menus that can be played in all of a region.

        Each derived feature of an action is set to its upper bound over the region.
        """
        actions = self._subgame.actions
        needed = np.hstack([game.menu.toarray() for game in self._question.witnesses.games])
        kept = []
        sizes = abs(needed).max(axis=1, keepdims=True, initial=1e-300)
        distinct = needed.T[np.unique((needed / sizes).round(12), axis=1, return_index=True)[1]]
        if any(map(region.free_variables, actions.derived_features)):
            distinct = distinct[:: math.ceil(len(distinct) / MOST_ACTIONS_WITH_CONTEXT_FEATURES)]
        for phi in distinct:
            point = dict(
                zip(actions.continuous, phi[1 + actions.finite_count :].tolist(), strict=False)
            )
            at_point = Region(region.fixed | point, region.box)
            ends = [at_point.ranges(excess(test)) for test in actions.constraints]
            inside = self._sets.is_inside(*np.reshape(ends, (-1, 2)).T)
            if inside and not phi[1 : 1 + actions.finite_count][~allowed].any():
                highest = [at_point.ranges(derived)[1] for derived in actions.derived_features]
                kept.append(np.r_[phi[: actions.size - len(highest)], highest])
        return sparse.csc_array(np.array(kept).reshape(-1, actions.size).T)

    def upper(self, upper_so_far: float, budget: Budget) -> float:
        """Search until the goal is met or the budget is spent, and return the best upper bound."""
        variables = self._subgame.cached(_branching_variables)
        counter = itertools.count()
        # A heap of regions with the highest bound first: minus the bound, a tie-break, the depth.
        heap = [(-upper_so_far, next(counter), 0, self._question.region)]
        largest_closed = -np.inf
        while heap and -heap[0][0] > self._goal() and budget.steps > 0:
            minus_bound, _, depth, region = heapq.heappop(heap)
            free = [variable for variable in variables if variable not in region.fixed]
            if not free:
                steps = budget.steps
            elif depth == 0:
                steps = max(budget.steps // 8, 1)
            else:
                steps = min(budget.steps, MOST_STEPS_IN_A_SUBREGION)
            share = Budget(steps, self._question.report, parent=budget)
            upper = self._upper_in_region(region, -minus_bound, share)
            budget.spend(self._steps_for_a_region())
            if upper <= self._goal() or not free:
                largest_closed = max(largest_closed, upper)
                continue
            for subregion in region.split(free[depth % len(free)]):
                heapq.heappush(heap, (-upper, next(counter), depth + 1, subregion))
        return max([largest_closed, *(-entry[0] for entry in heap)])

    def _steps_for_a_region(self) -> int:
        """Return the charge for a region, where each action on a curved menu must be tested."""
        if not is_curved(self._subgame.actions):
            return STEPS_FOR_A_REGION
        actions = sum(each.menu.shape[1] for each in self._question.witnesses.games)
        return STEPS_FOR_A_REGION + STEPS_FOR_A_CURVED_ACTION * actions

    def _upper_in_region(self, region: Region, upper_so_far: float, budget: Budget) -> float:
        """Return an upper bound for one region, without splitting it."""
        upper = upper_so_far
        # A continuous action's menu grows as witnesses are tried, so two short searches come first.
        attempts = 1 if self._subgame.actions.is_lottery else 3
        for attempt in range(1, attempts + 1):
            envelope = self.envelope(region)
            if envelope is None:
                return upper
            if not len(envelope.row_line):
                return 0.0
            budget.spend(STEPS_FOR_A_CONTEXT_FEATURE * envelope.context_features)

            def goal(floor: float = envelope.floor) -> float:
                return max(self._goal(), floor)

            upper = _by_thresholds(self._sets, envelope, goal(), upper)
            if upper > goal() and (cover := cover_outcomes(self._sets, region, envelope)):
                share = budget if attempt == attempts else Budget(budget.steps // 12, parent=budget)
                search = BranchAndBound(envelope, cover, share, goal, self._visitor(cover, share))
                upper = search.run(upper)
            upper = min(upper_so_far, max(upper, envelope.floor))
            if upper <= self._goal():
                break
        return upper

    def _visitor(self, cover: Cover, budget: Budget) -> Callable[[np.ndarray], None]:
        """Return a function that tries a mixture of the cover's corners as a witness.

        Its calls alternate between the best witness's game and each of the sampled games in turn.
        """
        witnesses = self._question.witnesses
        uses_next_game = itertools.cycle((False, True))
        games = itertools.cycle(witnesses.games)
        outcome_near = cache(lambda game, corner: _possible_outcome_near(cover, game, corner))

        def visit(mixture: np.ndarray) -> None:
            game = next(games) if next(uses_next_game) else witnesses.best_game
            corners = np.flatnonzero(mixture * game.possible[cover.joint_values])
            if len(corners) and not self._extra_tolerance:
                outcomes = np.array([outcome_near(game, corner) for corner in corners])
                witnesses.consider(game, mixture[corners] / mixture[corners].sum() @ outcomes)
                budget.spend(0 if self._subgame.actions.is_lottery else STEPS_FOR_A_CONVEX_WITNESS)

        return visit


def _possible_outcome_near(cover: Cover, game: ContextGame, corner: int) -> np.ndarray:
    """Return the `psi` of a possible outcome near a corner.

    If the corner may lie outside the convex set, it is the set's furthest point in that direction.
    """
    psi = cover.nearby_outcomes[corner].copy()
    if not cover.nearby_are_possible:
        convex = slice(1, 1 + len(game.subgame.outcomes.convex_features))
        low = cover.nearby_outcomes[:, convex].min(axis=0)
        high = cover.nearby_outcomes[:, convex].max(axis=0)
        outwards = (2 * psi[convex] - low - high) / np.where(high > low, high - low, 1.0) ** 2
        psi[convex] = game.sets.convex_sets.best_outcome(outwards, game.context)
    return psi


def _branching_variables(subgame: Subgame) -> list[Variable]:
    """Return the context variables that are worth branching on.

    They are the bounded ones that can change which action is best, what the players may do, or
    which lines are open. A coefficient that adds the same to every action's loss changes none.
    """
    expressions = []
    for coefficient in np.unique(subgame.entry_coefficient[subgame.entry_coefficient > 0]):
        entries = subgame.entry_coefficient == coefficient
        pairs = subgame.entry_pair[entries]
        terms = np.c_[
            subgame.entry_part[entries], subgame.pair_outcome[pairs], subgame.entry_weight[entries]
        ]
        _, actions_per_term = np.unique(terms, axis=0, return_counts=True)
        reads_no_action = (subgame.pair_action[pairs] == 0).all()
        is_same_for_all = (actions_per_term == subgame.actions.finite_count).all()
        if not (reads_no_action or is_same_for_all):
            expressions.append(subgame.coefficients[coefficient])
    expressions += [
        *subgame.actions.features,
        *subgame.action_constraints,
        *subgame.outcome_constraints,
    ]
    expressions += [line.instance.condition for line in subgame.layout.lines]
    read = (v for v in nodes.variables(*expressions) if v.sort is Reads.CONTEXT)
    return [
        v for v in read if v.values or (math.isfinite(v.high - v.low) and v in subgame.variables)
    ]


def _by_thresholds(
    sets: StrategySets, envelope: Envelope, goal: float, upper_so_far: float
) -> float:
    """Return an upper bound against a smooth outcome, for actions that are thresholds.

    The losses of such an action depend only on `F`, the outcome's distribution function, at one
    breakpoint. So they are at most some level if `F` there lies in some interval. `F` rises from 0
    to 1, and smoothness limits how fast. If it cannot avoid all the intervals, then some action
    always keeps that level. The least such level is found by bisection, unless `goal` is met.
    """
    space = sets.subgame.outcomes
    if not space.is_smooth or len(space.joint) > 1:
        return upper_so_far
    pieces = _threshold_pieces(space, envelope)
    # Each bound is convex in the value of `F`, so it lies under its chord from 0 to 1.
    at_zero = envelope(np.eye(1, space.size)[0])
    at_one = envelope(np.ones(space.size))

    def is_proved(level: float) -> bool:
        with np.errstate(all="ignore"):
            crossing = np.nan_to_num((level - at_zero) / (at_one - at_zero))
        # Each entry keeps the level for `F` from `start` to `end`. A start of 2 means never.
        start = np.where(at_zero <= level, 0, np.where(at_one <= level, crossing, 2))
        end = np.where(at_one <= level, 1, crossing)
        low = np.zeros(envelope.action_count)
        high = np.ones(envelope.action_count)
        np.maximum.at(low, envelope.action, start)
        np.minimum.at(high, envelope.action, end)
        intervals: dict[int, Intervals] = defaultdict(list)
        for action, piece in pieces.items():
            if low[action] <= high[action]:
                intervals[piece].append((low[action], high[action]))
        return not _can_avoid(intervals, np.diff(sets.shape.most_mass))

    low = max(goal, 1e-9 * sets.subgame.magnitude)
    high = upper_so_far
    # Half the goal leaves a margin for rounding on both sides.
    if is_proved(low / 2):
        return min(low / 2, upper_so_far)
    if low < high:
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            if is_proved(middle):
                high = middle
            else:
                low = middle
    return high


def _threshold_pieces(space: OutcomeSpace, envelope: Envelope) -> dict[int, int]:
    """Return, for each action that is a threshold, the piece at whose end it reads `F`.

    An action that reads no outcome is given the first piece.
    """
    first_run = space.size - len(space.runs)
    piece_of = {first_run + k: last for k, (_, last, power) in enumerate(space.runs) if not power}
    count = len(envelope.action)
    entries_by_action = sparse.csr_array(
        (np.ones(count), (envelope.action, np.arange(count))), shape=(envelope.action_count, count)
    )
    features_by_action = sparse.lil_array(entries_by_action @ envelope.features_read).rows
    pieces = {}
    for action, features in enumerate(features_by_action):
        varying = [feature for feature in features if feature != 0]
        if not varying:
            pieces[action] = 0
        elif len(varying) == 1 and varying[0] in piece_of:
            pieces[action] = piece_of[varying[0]]
    return pieces


def _can_avoid(forbidden: dict[int, Intervals], most_mass: np.ndarray) -> bool:
    """Whether a distribution function can rise from 0 to 1 and miss every forbidden interval.

    `forbidden` has the intervals at the end of each piece, and `most_mass` has how far the function
    can rise in each piece. A sweep from left to right keeps the values that it can reach. Rounding
    errs towards True, which proves nothing.
    """
    reachable = [(0.0, 0.0)]
    for piece, most_rise in enumerate(most_mass.tolist()):
        risen: Intervals = []
        for low, high in reachable:
            if risen and low <= risen[-1][1]:
                low = risen.pop()[0]
            risen.append((low, min(high + most_rise + 1e-15, 1.0)))
        for start, end in forbidden.get(piece, ()):
            below = [(low, min(high, start)) for low, high in risen if low < start]
            risen = below + [(max(low, end), high) for low, high in risen if high > end]
        reachable = risen
    return bool(reachable) and reachable[-1][1] >= 1.0 - 1e-9
