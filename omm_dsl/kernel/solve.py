"""Solve a round's zero-sum game, when the learner's strategy is one probability vector.

Each solver reads the game from the `Scratch`, and fills the `strategy` and its worst case `upper`.
The two minimax solvers also fill `lower`, a proved bound on the game's value, which may stay at
minus infinity once a strategy is safe. They return whether the strategy is safe or optimal.

`solve_segment` is for an adversary with two extreme outcomes. `solve_by_generation` takes any
adversary. `solve_preferring` minimises a preference among the safe strategies. The last two use
constraint generation: solve a linear program against a few outcomes, add the adversary's best
response to its solution, and repeat.
"""

from __future__ import annotations

import numpy as np

from omm_dsl.kernel.arrays import TOLERANCE, GameShape, Scratch
from omm_dsl.kernel.best_response import (
    KEEP_OUTCOME,
    VALUE_ONLY,
    PackedGame,
    fill_slopes,
    maximise_slopes,
)
from omm_dsl.kernel.game import cheapest
from omm_dsl.kernel.jit import clear, entry, finite, hot, inner, spliced, unpack

# For `jit.entry`: what users are told is being compiled.
PIECE = "the solver"
# The solvers aim this close to their target, as a share of the game's scale.
PRECISION = 1e-10
MOST_CONSTRAINTS = 400
# The loss of an action that is not allowed.
BARRED = 1e300
# The search for a change of sign first takes up to so many long strides through the actions.
COARSE_STEPS = 64
# A smaller entry of the tableau is taken for 0, and is never a pivot.
PIVOT_FLOOR = 1e-11


@entry
def solve_segment(game: PackedGame) -> bool:
    """Solve a game in which the adversary picks a point of a segment."""
    shape, scratch = unpack(game)
    _solve_segment(shape, scratch)
    return is_good_enough(scratch)


@entry
def solve_by_generation(game: PackedGame) -> bool:
    """Solve any game by constraint generation, unless a closed-form strategy is good enough."""
    shape, scratch = unpack(game)
    solution = scratch.solution[0]
    precision = PRECISION * solution.scale
    # Requirements stop at a worst case of 0. For losses the goal is minus infinity.
    goal = min(solution.room, 0.0) + precision
    lower = -np.inf
    if goal == -np.inf and len(shape.low):
        lower = _lower_bound_at_first_outcome(shape, scratch)
    target = max(goal, lower + precision)
    if (
        target > -np.inf
        and _try_closed_form(shape, scratch)
        and worst_case(shape, scratch, VALUE_ONLY) <= target
    ):
        solution.lower = lower
    else:
        _generate_constraints(shape, scratch, goal, precision)
    return is_good_enough(scratch)


@spliced
def is_good_enough(scratch: Scratch) -> bool:
    """Whether the strategy is safe or optimal, within the tolerance."""
    solution = scratch.solution[0]
    return solution.upper <= max(solution.lower, solution.room) + TOLERANCE * solution.scale


@spliced
def _lower_bound_at_first_outcome(shape: GameShape, scratch: Scratch) -> float:
    """Return a lower bound on the value: the best action's loss at the box's lowest corner.

    It is tight for regret, where all actions cost the same at that corner and the value is 0.
    """
    # With no slopes every outcome is a best response, and the lowest corner is the one returned.
    clear(scratch.slopes)
    maximise_slopes(shape, scratch, KEEP_OUTCOME)
    _payoffs(shape, scratch, scratch.best_response, scratch.payoff_rows[0])
    least = np.inf
    for action in range(len(scratch.allowed)):
        if scratch.allowed[action]:
            least = min(least, scratch.payoff_rows[0, action])
    return least


@spliced
def _try_closed_form(shape: GameShape, scratch: Scratch) -> bool:
    """Fill in the closed-form strategy that suits the game's shape. Return whether there is one."""
    has_several_pieces = len(shape.most_mass) > 2
    if has_several_pieces:
        return _sign_change(shape, scratch)
    if shape.is_diagonal:
        return _proportional(shape, scratch)
    is_square = len(scratch.allowed) == len(scratch.slopes) - 1 <= len(scratch.tableau)
    return is_square and _stationary(shape, scratch)


@inner
def worst_case(shape: GameShape, scratch: Scratch, keeps_outcome: np.bool_) -> float:
    """Return the strategy's worst case, and put it in `upper`.

    With `keeps_outcome`, the outcome that attains it is left in `best_response`.
    """
    fill_slopes(shape, scratch)
    upper = maximise_slopes(shape, scratch, keeps_outcome)
    scratch.solution[0].upper = upper
    return upper


@hot
def _payoffs(shape: GameShape, scratch: Scratch, outcome: np.ndarray, payoffs: np.ndarray) -> None:
    """Put in `payoffs` each action's loss against an `outcome`, given as its `psi`."""
    start = shape.pair_start
    # The first entry of `phi` is the constant, whose terms every action has in common.
    common = 0.0
    for action in range(len(scratch.strategy)):
        loss = common
        for pair in range(start[action], start[action + 1]):
            loss += scratch.pairs[pair] * outcome[shape.pair_outcome[pair]]
        if action:
            payoffs[action - 1] = loss
        else:
            common = loss


@hot
def _end_payoffs(shape: GameShape, scratch: Scratch, left: np.ndarray, right: np.ndarray) -> None:
    """Put in `left` and `right` each action's loss at the two ends of the segment."""
    start = shape.pair_start
    common_left = 0.0
    common_right = 0.0
    for action in range(len(scratch.strategy)):
        at_left = common_left
        at_right = common_right
        for pair in range(start[action], start[action + 1]):
            at_left += scratch.pairs[pair] * shape.segment_ends[0, shape.pair_outcome[pair]]
            at_right += scratch.pairs[pair] * shape.segment_ends[1, shape.pair_outcome[pair]]
        if action:
            left[action - 1] = at_left if scratch.allowed[action - 1] else BARRED
            right[action - 1] = at_right if scratch.allowed[action - 1] else BARRED
        else:
            common_left = at_left
            common_right = at_right


@finite
def _best_action_at(
    left: np.ndarray, right: np.ndarray, at: float, losses: np.ndarray
) -> tuple[int, float]:
    """Return the first action of least loss `at` a point of the segment [0, 1], and that loss.

    `losses` is working memory.
    """
    least = BARRED
    for action in range(len(losses)):
        loss = left[action] + at * (right[action] - left[action])
        losses[action] = loss
        least = loss if loss < least else least
    best = 0
    while best < len(losses) - 1 and losses[best] > least:
        best += 1
    return best, least


@hot
def _solve_segment(shape: GameShape, scratch: Scratch) -> None:
    """Find the highest point of the lower envelope of the actions' losses, which are linear.

    That point is the game's value. It is at an end of the segment, or where a rising loss crosses a
    falling one. Then the strategy mixes those two so that their slopes cancel.
    """
    left = scratch.payoff_rows[0]
    right = scratch.payoff_rows[1]
    losses = scratch.payoff_rows[2]
    solution = scratch.solution[0]
    _end_payoffs(shape, scratch, left, right)
    rising, solution.lower = _best_action_at(left, right, 0.0, losses)
    falling = rising
    # The probability of `rising`.
    share = 1.0
    if right[rising] > left[rising]:
        falling, solution.lower = _best_action_at(left, right, 1.0, losses)
        share = 0.0
        steps = len(left) if right[falling] < left[falling] else 0
        for _ in range(steps):
            up = right[rising] - left[rising]
            down = right[falling] - left[falling]
            share = down / (down - up)
            crossing = (left[falling] - left[rising]) / (up - down)
            best, solution.lower = _best_action_at(
                left, right, min(max(crossing, 0.0), 1.0), losses
            )
            if solution.lower >= left[rising] + crossing * up - 1e-14 * solution.scale:
                break
            # Some action passes under the crossing, and replaces the one that slopes its way.
            if right[best] > left[best]:
                rising = best
            else:
                falling = best
    clear_strategy(scratch)
    scratch.strategy[1 + rising] += share
    scratch.strategy[1 + falling] += 1.0 - share
    solution.upper = max(
        share * left[rising] + (1.0 - share) * left[falling],
        share * right[rising] + (1.0 - share) * right[falling],
    )


@inner
def list_playable(scratch: Scratch) -> int:
    """List the allowed actions in `playable`, and return their number."""
    count = 0
    for action in range(len(scratch.allowed)):
        if scratch.allowed[action]:
            scratch.playable[count] = action
            count += 1
    return count


@inner
def _add_constraint(shape: GameShape, scratch: Scratch, row_count: int) -> int:
    """Add a row of payoffs against the last best response, and return the new number of rows.

    If `payoff_rows` is full, the rows that do not bind are dropped first.
    """
    if row_count == len(scratch.payoff_rows):
        row_count = 0
        for old in range(len(scratch.payoff_rows)):
            if scratch.duals[old] > 0 and row_count + 1 < len(scratch.payoff_rows):
                for action in range(len(scratch.allowed)):
                    scratch.payoff_rows[row_count, action] = scratch.payoff_rows[old, action]
                row_count += 1
    _payoffs(shape, scratch, scratch.best_response, scratch.payoff_rows[row_count])
    return row_count + 1


@inner
def _solve_linear_program(
    scratch: Scratch, row_count: int, width: int, offset: float, limit: float
) -> bool:
    """Maximise over `x >= 0`, with `sum(x) <= 1` and `(row - offset) @ x <= limit` for each row.

    `x` has an entry for each of the `width` playable actions, and the rows are divided by the
    game's scale. The caller has put the negated objective in the tableau's row `row_count + 1`. The
    strategy becomes `x / sum(x)`, and `duals` gets the rows' multipliers. Return whether that
    worked.
    """
    tableau = scratch.tableau
    labels = scratch.labels
    playable = scratch.playable
    unit = 1.0 / scratch.solution[0].scale
    for row in range(row_count):
        for k in range(width):
            tableau[row, k] = (scratch.payoff_rows[row, playable[k]] - offset) * unit
        tableau[row, width] = limit
        scratch.duals[row] = 0.0
    # With a `limit` of 0, nothing but this last constraint bounds x.
    for k in range(width + 1):
        tableau[row_count, k] = 1.0
    if not maximise(tableau, labels, row_count + 1, width):
        return False
    # The basic variables give the strategy, and the slacks' reduced costs give the duals.
    clear_strategy(scratch)
    for row in range(row_count + 1):
        if labels[width + row] < width:
            scratch.strategy[1 + playable[labels[width + row]]] = tableau[row, width]
    for k in range(width):
        if width <= labels[k] < width + row_count:
            scratch.duals[labels[k] - width] = max(tableau[row_count + 1, k], 0.0)
    return normalise(scratch)


@inner
def _dual_bound(scratch: Scratch, row_count: int, width: int) -> float:
    """Return a lower bound on the value: the least loss against the rows, mixed by their duals."""
    mass = 0.0
    least = np.inf
    for row in range(row_count):
        mass += scratch.duals[row]
    for k in range(width):
        loss = 0.0
        for row in range(row_count):
            loss += scratch.duals[row] * scratch.payoff_rows[row, scratch.playable[k]]
        least = min(least, loss)
    return least / mass if mass > 0 else -np.inf


@spliced
def _generate_constraints(
    shape: GameShape, scratch: Scratch, goal: float, precision: float
) -> None:
    """Add best responses until the worst case reaches the `goal`, or meets the lower bound."""
    solution = scratch.solution[0]
    width = list_playable(scratch)
    row_count = 0
    # Start from the uniform strategy.
    for action in range(len(scratch.strategy)):
        scratch.strategy[action] = 1.0
    normalise(scratch)
    worst_case(shape, scratch, KEEP_OUTCOME)
    if solution.scale == 0:
        solution.lower = 0.0
    for _ in range(MOST_CONSTRAINTS):
        if solution.upper <= max(goal, solution.lower + precision):
            return
        row_count = _add_constraint(shape, scratch, row_count)
        for k in range(width + 1):
            scratch.tableau[row_count + 1, k] = -1.0
        # A matrix game as a linear program: shift the payoffs into [1, 3], then maximise sum(x)
        # subject to A x <= 0.5. That limit keeps sum(x) <= 1 from binding.
        if not _solve_linear_program(scratch, row_count, width, -2.0 * solution.scale, 0.5):
            solution.upper = np.inf
            return
        solution.lower = max(solution.lower, _dual_bound(scratch, row_count, width))
        worst_case(shape, scratch, KEEP_OUTCOME)


@inner
def _worst_case_so_far(scratch: Scratch, row_count: int) -> float:
    """Return the strategy's worst case against the outcomes of the first `payoff_rows`."""
    worst = -np.inf
    for row in range(row_count):
        loss = 0.0
        for action in range(len(scratch.allowed)):
            loss += scratch.strategy[1 + action] * scratch.payoff_rows[row, action]
        worst = max(worst, loss)
    return worst


@entry
def solve_preferring(game: PackedGame) -> bool:
    """Keep the `strategy` if it is safe, or else find the safe one of least `preference`.

    Return whether there is any. Safety is `(row - room) @ x <= 0` for every outcome's row of
    payoffs.
    """
    shape, scratch = unpack(game)
    room = scratch.solution[0].room
    precision = PRECISION * scratch.solution[0].scale
    width = list_playable(scratch)
    row_count = 0
    costs = scratch.preference[1:]
    least = costs[cheapest(scratch.preference, scratch.allowed)]
    spread = 0.0
    for k in range(width):
        spread = max(spread, costs[scratch.playable[k]] - least)
    for _ in range(MOST_CONSTRAINTS):
        upper = worst_case(shape, scratch, KEEP_OUTCOME)
        if upper <= room + precision:
            return True
        if upper <= _worst_case_so_far(scratch, row_count) + precision:
            # This best response is no worse than those in the program, so adding it cannot help.
            return upper <= room + TOLERANCE * scratch.solution[0].scale
        row_count = _add_constraint(shape, scratch, row_count)
        for k in range(width):
            extra_cost = (costs[scratch.playable[k]] - least) / spread if spread else 0.0
            # Every action then has a reward from 1 to 2, so the optimum has sum(x) = 1.
            scratch.tableau[row_count + 1, k] = extra_cost - 2.0
        if not _solve_linear_program(scratch, row_count, width, room, 0.0):
            return False
    return False


# Closed forms, which are cheap and often safe. The solver computes the worst case of each.


@hot
def clear_strategy(scratch: Scratch) -> None:
    """Set every probability of the strategy to 0, and its constant to 1."""
    clear(scratch.strategy)
    scratch.strategy[0] = 1.0


@inner
def normalise(scratch: Scratch) -> bool:
    """Scale the strategy to a distribution on the allowed actions. Return whether it has mass."""
    strategy = scratch.strategy
    mass = 0.0
    for action in range(1, len(strategy)):
        if not (strategy[action] > 0 and scratch.allowed[action - 1]):
            strategy[action] = 0.0
        mass += strategy[action]
    if not 0 < mass < 1e300:
        return False
    for action in range(1, len(strategy)):
        strategy[action] /= mass
    return True


@hot
def _outcome_slope(shape: GameShape, scratch: Scratch, action: int) -> float:
    """Return the sum of an action feature's pairs that vary with the outcome."""
    total = 0.0
    for pair in range(shape.pair_start[action], shape.pair_start[action + 1]):
        if shape.pair_outcome[pair]:
            total += scratch.pairs[pair]
    return total


@inner
def _sign_change(shape: GameShape, scratch: Scratch) -> bool:
    """Mix the first two neighbouring actions between which the slope in the outcome turns positive.

    This is the usual strategy for a quantile on a grid. The mixture makes the two slopes cancel.
    """
    clear_strategy(scratch)
    common = _outcome_slope(shape, scratch, 0)
    previous = 0
    previous_slope = 0.0
    start = 1
    stride = 1 + len(scratch.allowed) // COARSE_STEPS
    while start + stride < len(scratch.strategy) and scratch.allowed[start + stride - 1]:
        if common + _outcome_slope(shape, scratch, start + stride) >= 0:
            break
        start += stride
    for action in range(start, len(scratch.strategy)):
        if scratch.allowed[action - 1]:
            slope = common + _outcome_slope(shape, scratch, action)
            if slope >= 0:
                share = previous_slope / (previous_slope - slope) if previous else 1.0
                scratch.strategy[action] = share
                scratch.strategy[previous] += 1.0 - share
                return True
            previous = action
            previous_slope = slope
    scratch.strategy[previous] = 1.0
    return previous > 0


@inner
def _proportional(shape: GameShape, scratch: Scratch) -> bool:
    """Give each action the probability that cancels the slope of the one outcome feature it has.

    For external regret this plays the experts in proportion to their weights.
    """
    clear_strategy(scratch)
    slopes = scratch.slopes
    start = shape.pair_start
    clear(slopes)
    for pair in range(start[1]):
        slopes[shape.pair_outcome[pair]] = scratch.pairs[pair]
    for action in range(1, len(scratch.strategy)):
        for pair in range(start[action], start[action + 1]):
            if shape.pair_outcome[pair] and scratch.pairs[pair] != 0.0:
                scratch.strategy[action] = -slopes[shape.pair_outcome[pair]] / scratch.pairs[pair]
    return normalise(scratch)


@inner
def _stationary(shape: GameShape, scratch: Scratch) -> bool:
    """Solve the linear system that makes the loss's slope 0 in every feature of the outcome.

    For swap regret this is the stationary distribution of the weights, seen as a Markov chain.
    """
    size = len(scratch.allowed)
    system = scratch.tableau
    start = shape.pair_start
    for feature in range(size):
        for action in range(size):
            system[feature, action] = 0.0
    for action in range(size + 1):
        for pair in range(start[action], start[action + 1]):
            row = int(shape.pair_outcome[pair]) - 1
            if row < 0:
                continue
            if action:
                system[row, action - 1] += scratch.pairs[pair]
            else:
                # The constant's terms belong to every action.
                for other in range(size):
                    system[row, other] += scratch.pairs[pair]
    # The equations sum to zero, so one action stays free. Eliminate all the others.
    free = -1
    for action in range(size):
        if scratch.allowed[action]:
            if free >= 0:
                if system[free, free] == 0.0:
                    break
                _pivot(system, size, size, free, free)
            free = action
    clear_strategy(scratch)
    for action in range(free):
        scratch.strategy[1 + action] = -system[action, free]
    scratch.strategy[1 + free] = 1.0
    return normalise(scratch)


# The dense simplex method, on a tableau that stores no slack columns


@inner
def maximise(tableau: np.ndarray, labels: np.ndarray, rows: int, width: int) -> bool:
    """Maximise `c . x` subject to `A x <= b` and `x >= 0`, where `b >= 0`.

    The tableau holds `[A b]` above `[-c 0]`. Afterwards `labels` names the variable of each
    column and then of each row, with the slacks numbered from `width`.
    """
    for k in range(width + rows):
        labels[k] = k
    for step in range(50 * rows + 200):
        # The steepest column is fastest, but only Bland's rule is sure not to cycle.
        bland = step > 10 * rows + 20
        column = -1
        best = -1e-13
        for k in range(width):
            cost = tableau[rows, k]
            if bland:
                if cost < -1e-13 and (column < 0 or labels[k] < labels[column]):
                    column = k
            elif cost < best:
                column = k
                best = cost
        if column < 0:
            return True
        row = -1
        least = np.inf
        for k in range(rows):
            if tableau[k, column] > PIVOT_FLOOR:
                ratio = max(tableau[k, width], 0.0) / tableau[k, column]
                if ratio < least:
                    row = k
                    least = ratio
                elif ratio == 0.0 and not bland:
                    # Many rows tie at a degenerate corner, and a tiny pivot would ruin the tableau.
                    row = k if tableau[k, column] > tableau[row, column] else row
                elif ratio == least and labels[width + k] < labels[width + row]:
                    row = k
        if row < 0:
            return False
        _pivot(tableau, rows + 1, width + 1, row, column)
        labels[column], labels[width + row] = labels[width + row], labels[column]
    return False


@inner
def _pivot(tableau: np.ndarray, rows: int, width: int, row: int, column: int) -> None:
    """Exchange the variables of a row and a column."""
    chosen = tableau[row]
    inverse = 1.0 / chosen[column]
    chosen[column] = 1.0
    for k in range(width):
        chosen[k] *= inverse
    for other in range(rows):
        line = tableau[other]
        factor = line[column]
        if other != row and factor != 0.0:
            line[column] = 0.0
            for k in range(width):
                line[k] -= factor * chosen[k]
