"""The learner's steps of a round: solve the game, draw an action, and keep the accounts.

Every rule and every backend plays through them.

A spec with a `prefer`, an objective or a `start ... with room` has a *favourite*: the strategy that
it likes best. The rule gives each round some *room*, and a strategy is *safe* if its worst case is
at most that. The learner plays the favourite while it is safe, and otherwise solves for a strategy
that is.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from omm_dsl.kernel.accounts import close_play, finish_event, issue_play, list_touched, open_blocks
from omm_dsl.kernel.arrays import (
    CHOOSE,
    COMMIT,
    OPPOSE,
    SETTLE,
    SHOW_DRAWN,
    TOLERANCE,
    Blocks,
    LearnerSettings,
    LearnerState,
    Losses,
    RuleFunctions,
    SubgameArrays,
)
from omm_dsl.kernel.game import (
    AS_OBSERVED,
    add_costs,
    build_game,
    cheapest,
    evaluate_lines,
    evaluate_parts,
    sum_open_weights,
    sum_weights_by_line,
    uniform,
)
from omm_dsl.kernel.jit import Packed, PackedList, call, clear, entry, hot, nth, spliced, unpack

# For `jit.entry`: what users are told is being compiled, and about how many seconds that takes.
PIECE = "the game"
EFFORT = 4
Subgames = PackedList[SubgameArrays]
PackedLearner = Packed[tuple[Blocks, LearnerSettings, RuleFunctions, LearnerState, Subgames]]
# The tasks for which the loop calls the learner.
SOLVE, DRAW, KEEP_ACCOUNTS = range(3)


@entry
def learner_step(
    learner: PackedLearner, cells: np.ndarray, play: Any, steps: int, task: int
) -> bool:
    """Do one task for the round in `cells`. Return False if Python must solve some subgame."""
    blocks, settings, rule, state, subgames = unpack(learner)
    totals = state.totals[0]
    if task == DRAW:
        # No loss reads two subgames, so one number can serve for all their draws.
        chance = uniform(settings.seed, totals.issued + 1)
        for k in range(settings.subgame_count):
            _draw_action(nth(subgames, k), chance, cells)
        return True
    if task == KEEP_ACCOUNTS and play.is_carried and not steps & COMMIT:
        # The play is from before `adopt`, and has no place in this spec's accounts.
        close_play(play, totals, steps)
        return True
    # An event that has just solved its round has listed the open blocks already.
    if task == SOLVE or not steps & CHOOSE:
        open_blocks(blocks, state, cells)
    if task == SOLVE:
        return _solve_subgames(settings, rule, state, subgames, cells, steps)
    _keep_accounts(settings, rule, state, subgames, cells, play, steps)
    return True


# Solving


@spliced
def _solve_subgames(
    settings: LearnerSettings,
    rule: RuleFunctions,
    state: LearnerState,
    subgames: Subgames,
    cells: np.ndarray,
    steps: int,
) -> bool:
    """Find a strategy for each subgame. Return whether none is left for Python to solve."""
    sum_weights_by_line(state)
    for k in range(settings.subgame_count):
        _set_up(nth(subgames, k), settings, state, cells)
    if settings.choose_favourite.function:
        call(settings.choose_favourite, (state, cells, steps, settings.seed))
    if settings.has_favourite:
        # The whole round's room is put in the first subgame, and then divided.
        call(rule.set_room, (state, nth(subgames, 0).scratch.solution[0]))
        _divide_room(subgames, settings.subgame_count)
    is_done = True
    for k in range(settings.subgame_count):
        subgame = nth(subgames, k)
        is_safe = settings.has_favourite and _try_favourite(subgame, cells)
        # A safe favourite needs no matrix, unless a trace or an adversary is to see it.
        if steps & (SHOW_DRAWN | OPPOSE) or not is_safe:
            coefficients = cells[subgame.places.coefficients :]
            build_game(subgame.losses, state, subgame.scratch.pairs, coefficients)
        if is_safe and steps & SHOW_DRAWN and subgame.prefer.function:
            _measure_favourite(subgame)
        is_solved = is_safe or _solve(subgame)
        subgame.scratch.solution[0].is_solved = is_solved
        is_done &= is_solved
    return is_done


@hot
def _set_up(
    subgame: SubgameArrays, settings: LearnerSettings, state: LearnerState, cells: np.ndarray
) -> None:
    """Start a round: copy what each player may do, compute any preference, clear the solution."""
    scratch = subgame.scratch
    places = subgame.places
    if places.allowed >= 0:
        for k in range(len(scratch.allowed)):
            scratch.allowed[k] = cells[places.allowed + k] > 0
    if places.possible >= 0:
        for k in range(len(scratch.possible)):
            scratch.possible[k] = cells[places.possible + k] > 0
    sum_open_weights(subgame.losses, state, scratch)
    solution = scratch.solution[0]
    if subgame.losses.preference >= 0:
        clear(scratch.preference)
        add_costs(subgame, subgame.losses.preference, 1.0, cells, scratch.preference)
        # An objective picks its favourite itself, once it has added its prices.
        if subgame.is_lottery and not settings.choose_favourite.function:
            solution.cheapest_action = cheapest(scratch.preference, scratch.allowed)
            clear(scratch.favourite)
            scratch.favourite[0] = 1.0
            scratch.favourite[1 + solution.cheapest_action] = 1.0
    solution.lower = -np.inf
    solution.room = 0.0 if settings.has_requirements else -np.inf
    solution.measured = np.nan
    solution.is_exhausted = False
    solution.is_mixture = False


@hot
def _divide_room(subgames: Subgames, count: int) -> None:
    """Divide the first subgame's room among them all, by water-filling.

    A subgame cannot lose more than its exposure. What it leaves of an equal share goes to the rest.
    """
    room = nth(subgames, 0).scratch.solution[0].room
    share = room / count
    for _ in range(count - 1):
        unused = room
        above_share = 0
        for k in range(count):
            exposure = nth(subgames, k).scratch.solution[0].exposure
            if exposure > share:
                above_share += 1
            else:
                unused -= exposure
        if not above_share or unused / above_share <= share:
            break
        share = unused / above_share
    for k in range(count):
        nth(subgames, k).scratch.solution[0].room = share


@hot
def _try_favourite(subgame: SubgameArrays, cells: np.ndarray) -> bool:
    """Make the favourite the strategy if no strategy can be unsafe. Return whether it did.

    That is so if the exposure, which bounds every payoff, is within the room. Then the game need
    not even be built. The favourite is the responses' `start`, or else is in the scratch.
    """
    scratch = subgame.scratch
    start = subgame.places.start
    solution = scratch.solution[0]
    if start >= 0:
        # The constant of `phi` is 0 in a round in which the start cannot be played.
        has_favourite = cells[start] > 0
    else:
        has_favourite = subgame.is_lottery and not _limits_cut_simplex(subgame)
    if not (has_favourite and solution.exposure <= solution.room):
        return False
    for k in range(len(scratch.strategy)):
        scratch.strategy[k] = cells[start + k] if start >= 0 else scratch.favourite[k]
    solution.upper = solution.exposure
    return True


@spliced
def _measure_favourite(subgame: SubgameArrays) -> None:
    """Put the favourite's exact worst case in `measured`, and change nothing else of the solution.

    With infinite room, the `prefer` solver keeps the strategy and only computes its worst case.
    """
    solution = subgame.scratch.solution[0]
    upper = solution.upper
    room = solution.room
    solution.room = np.inf
    call(subgame.prefer, ())
    solution.measured = solution.upper
    solution.upper = upper
    solution.room = room


@spliced
def _solve(subgame: SubgameArrays) -> bool:
    """Run a subgame's compiled solvers. Return whether they found a safe or optimal strategy.

    With a preference, they seek the best safe strategy: first among the actions that keep the
    enforced limits, and then among all. If none is safe, they solve the minimax game.
    """
    if not subgame.solve.function or _limits_cut_simplex(subgame):
        return False
    if subgame.losses.preference < 0:
        return call(subgame.solve, ())
    scratch = subgame.scratch
    is_restricted = scratch.solution[0].is_restricted
    if is_restricted:
        # The solver reads `allowed`.
        _swap(scratch.allowed, scratch.eligible)
        is_safe = _solve_preferring(subgame, scratch.favourite)
        _swap(scratch.allowed, scratch.eligible)
        if is_safe:
            return True
    first_choice = scratch.unconstrained if is_restricted else scratch.favourite
    return _solve_preferring(subgame, first_choice) or call(subgame.solve, ())


@spliced
def _limits_cut_simplex(subgame: SubgameArrays) -> bool:
    """Whether enforced limits rule out part of a simplex action. Only cvxpy can solve that."""
    return subgame.scratch.solution[0].is_restricted != 0 and not subgame.losses.finite_count


@spliced
def _solve_preferring(subgame: SubgameArrays, first_choice: np.ndarray) -> bool:
    """Play `first_choice` if it is safe, or else the best safe strategy. Return whether any is."""
    for k in range(len(first_choice)):
        subgame.scratch.strategy[k] = first_choice[k]
    return call(subgame.prefer, ())


@hot
def _swap(one: np.ndarray, other: np.ndarray) -> None:
    for k in range(len(one)):
        one[k], other[k] = other[k], one[k]


# Drawing


@hot
def _draw_action(subgame: SubgameArrays, chance: float, cells: np.ndarray) -> None:
    """Write the action in its cells: the finite one that is drawn, then its continuous features."""
    strategy = subgame.scratch.strategy
    finite_count = subgame.losses.finite_count
    first = subgame.places.action
    cells[first] = _draw(finite_count, strategy, chance)
    for k in range(1, len(strategy) - finite_count):
        cells[first + k] = strategy[finite_count + k]


@hot
def _draw(finite_count: int, strategy: np.ndarray, chance: float) -> int:
    """Sample a finite action from a mixed strategy, given a uniform number `chance`."""
    drawn = 0
    for action in range(finite_count):
        if strategy[1 + action] > 0:
            drawn = action
            chance -= strategy[1 + action]
            if chance < 0:
                break
    return drawn


@entry
def draw_from(shares: np.ndarray, seed: int, number: int) -> int:
    """Draw as the loop does in round `number`. The `shares` come after a leading 1, as in `phi`."""
    return _draw(len(shares) - 1, shares, uniform(seed, number))


# Keeping the accounts


@spliced
def _keep_accounts(
    settings: LearnerSettings,
    rule: RuleFunctions,
    state: LearnerState,
    subgames: Subgames,
    cells: np.ndarray,
    play: Any,
    steps: int,
) -> None:
    """Issue, settle or abandon a play, as the `steps` say, and let the rule and prices learn."""
    if steps & COMMIT:
        _issue(settings, subgames, state.totals[0], play, cells)
    # A shift or a price reaches the open lines that the action does not touch too. They lose 0.
    if steps & SETTLE and (play.shift != 0.0 or settings.update_prices.function):
        clear(state.by_line)
    count = np.int64(0)
    for k in range(settings.subgame_count):
        count = _touch(nth(subgames, k), state, cells, steps, count)
    if settings.update_prices.function:
        call(settings.update_prices, (state, cells, steps))
    finish_event(rule, state, play, steps, count)


@hot
def _issue(
    settings: LearnerSettings, subgames: Subgames, totals: Any, play: Any, cells: np.ndarray
) -> None:
    """Make the round a play, and record how far its strategies kept the guarantee's premises."""
    issue_play(play, totals)
    play.shift = 0.0
    play.share = 0.0
    play.exposure = 0.0
    is_unmet = False
    is_unverified = False
    is_overruled = False
    for k in range(settings.subgame_count):
        subgame = nth(subgames, k)
        solution = subgame.scratch.solution[0]
        # `lower` may pass the goal by one tolerance, and `upper` may pass `lower` by another.
        # Proposition 16 in docs/theory.md charges up to those two to the bounds.
        tolerance = TOLERANCE * solution.scale
        goal = solution.room if settings.has_requirements else solution.lower
        if solution.upper > goal:
            free_wealth = max(totals.potential - totals.staked, 1e-12 * totals.potential)
            totals.slippage += min(solution.upper - goal, 2 * tolerance) / free_wealth
        is_unmet |= solution.lower > goal + tolerance
        # 1.001 allows for rounding when a backend's `upper` is multiplied back by the scale.
        is_unverified |= solution.upper > max(solution.room, solution.lower) + 1.001 * tolerance
        if settings.has_favourite:
            drawn = int(cells[subgame.places.action])
            is_overruled |= _is_overruled(subgame, drawn)
            is_pure = not subgame.losses.finite_count or subgame.scratch.strategy[1 + drawn] == 1.0
            if is_pure and subgame.has_sure_actions:
                play.exposure += max(solution.upper, 0.0)
            else:
                play.exposure += solution.exposure

    # The headroom is in the first subgame. A spec with losses or responses has only one subgame.
    solution = nth(subgames, 0).scratch.solution[0]
    totals.unmet += is_unmet
    totals.exhausted += solution.is_exhausted
    totals.unverified += is_unverified
    totals.overruled += is_overruled
    totals.unsure += settings.has_favourite and totals.exposure + play.exposure > solution.headroom
    # The shift is the proved value of the game, so bad play cannot raise its own bound.
    if not settings.has_requirements and solution.open_weight > 0:
        play.share = solution.open_weight / totals.potential
        value = solution.lower / solution.open_weight
        play.shift = min(max(value, settings.least_shift), settings.most_shift)


@spliced
def _is_overruled(subgame: SubgameArrays, drawn: int) -> bool:
    """Whether safety kept the learner from playing what it prefers."""
    solution = subgame.scratch.solution[0]
    costs = subgame.scratch.preference[1:]
    if subgame.losses.preference < 0:
        return False
    if subgame.is_lottery and subgame.losses.finite_count:
        is_favourite = subgame.scratch.favourite[1 + drawn] > 0
        return not is_favourite and costs[drawn] > costs[solution.cheapest_action]
    # A continuous action moves only as far as safety demands, so then it uses up all the room.
    return solution.scale > 0 and solution.upper > solution.room - TOLERANCE * solution.scale


@spliced
def _touch(
    subgame: SubgameArrays, state: LearnerState, cells: np.ndarray, steps: int, count: np.int64
) -> np.int64:
    """Add what a subgame's action touches to the `count` coordinates in `state.touched`.

    Return the new count. If the event needs those lines' losses, put them in `state.by_line`.
    """
    losses = subgame.losses
    action = cells[subgame.places.action :]
    needs_losses = steps & SETTLE != 0 or (steps & COMMIT != 0 and state.has_known)
    if needs_losses:
        evaluate_parts(subgame, state, cells, AS_OBSERVED)
    if len(losses.gate_features):
        _list_passing_lines(losses, action)
    # First the lines that any action can touch, and then those of the one that was drawn.
    for k in range(2 if losses.finite_count else 1):
        which = 0 if k == 0 else 1 + int(action[0])
        lines = losses.passing[losses.passing_start[which] : losses.passing_start[which + 1]]
        count = list_touched(state, lines, count)
        if needs_losses:
            evaluate_lines(losses, state, lines)
    return count


@spliced
def _list_passing_lines(losses: Losses, point: np.ndarray) -> None:
    """Fill the first list of `losses.passing` with the lines whose gates a response can pass."""
    count = 0
    for line in range(len(losses.gate_features)):
        feature = losses.gate_features[line]
        # The line is written in any case and kept only if it passes, which spares a branch.
        losses.passing[count] = line
        count += feature == 0 or point[feature] > 0
    losses.passing_start[1] = count
