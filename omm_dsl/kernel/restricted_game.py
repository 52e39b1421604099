"""Solve the restricted game of a search among responses, for both players' strategies.

The learner mixes over the points found so far, and the adversary has its whole set. The linear
program is the adversary's: maximise a level that every point's loss reaches. Its dual solution is
the learner's strategy.

A box of outcomes has too many corners to list, so each of its features is a variable. The rest of
the adversary's set comes in by column generation, one best response at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from omm_dsl.kernel.arrays import GameShape, Scratch
from omm_dsl.kernel.best_response import KEEP_OUTCOME, PackedGame
from omm_dsl.kernel.jit import Packed, clear, entry, inner, unpack
from omm_dsl.kernel.solve import (
    PRECISION,
    clear_strategy,
    is_good_enough,
    list_playable,
    maximise,
    normalise,
    worst_case,
)

# For `jit.entry`: what users are told is being compiled.
PIECE = "the solver for `respond`"
MOST_DIRECTIONS = 200
# Added to the payoffs, which lie in [-1, 1], so that the simplex method can start from 0.
LIFT = 2.0


class AdversaryProgram(NamedTuple):
    """Working memory for the adversary's linear program.

    Its strategy is `first`, plus any fraction of the way across each feature in `box`, plus
    fractions of the `directions` that sum to at most 1.
    """

    # A row for each point, with its loss as a linear function of `psi`. It is a view of
    # `scratch.pairs`, which is where `worst_case` reads it.
    payoffs: np.ndarray
    # The features of the outcome that range over an interval of their own.
    box: np.ndarray
    # The first best response. Each direction leads from it to a later one, with the box's features
    # left as they are.
    first: np.ndarray
    directions: np.ndarray
    # The solution: the `psi` of the adversary's strategy.
    outcome: np.ndarray
    tableau: np.ndarray
    labels: np.ndarray


def new_adversary_program(shape: GameShape, scratch: Scratch) -> AdversaryProgram:
    """Allocate the program of a game that has a pair for every action and outcome feature."""
    actions = len(scratch.allowed)
    size = len(scratch.slopes)
    is_free = np.ones(len(shape.low), bool)
    for start in np.flatnonzero(shape.simplex_end):
        is_free[start : shape.simplex_end[start]] = False
    box = 1 + np.flatnonzero(is_free)
    rows = actions + len(box) + 2
    width = len(box) + MOST_DIRECTIONS + 2
    return AdversaryProgram(
        payoffs=scratch.pairs.reshape(actions, size),
        box=box,
        first=np.zeros(size),
        directions=np.zeros((MOST_DIRECTIONS, size)),
        outcome=np.zeros(size),
        tableau=np.zeros((rows, width)),
        labels=np.zeros(rows + width, np.int64),
    )


@entry
def solve_restricted_game(game: PackedGame, packed: Packed[AdversaryProgram]) -> bool:
    """Solve the game by column generation. Return whether the strategy is optimal."""
    shape, scratch = unpack(game)
    program = unpack(packed)
    solution = scratch.solution[0]
    point_count = list_playable(scratch)
    solution.scale = 1.0
    solution.room = -np.inf
    # Start from the best response to the uniform mixture.
    for action in range(len(scratch.strategy)):
        scratch.strategy[action] = 1.0
    normalise(scratch)
    worst_case(shape, scratch, KEEP_OUTCOME)
    for feature in range(len(program.first)):
        program.first[feature] = scratch.best_response[feature]
    for direction_count in range(MOST_DIRECTIONS):
        rows = point_count + len(program.box) + 1
        width = 1 + len(program.box) + direction_count
        _write_program(shape, scratch, program, point_count, direction_count)
        if not maximise(program.tableau, program.labels, rows, width):
            break
        if not _read_strategies(shape, scratch, program, point_count, direction_count):
            break
        solution.lower = np.inf
        for action in scratch.playable[:point_count]:
            solution.lower = min(solution.lower, _dot(program.payoffs[action], program.outcome))
        is_optimal = worst_case(shape, scratch, KEEP_OUTCOME) <= solution.lower + PRECISION
        if is_optimal or not _add_direction(scratch, program, direction_count):
            return is_good_enough(scratch)
    return False


@entry
def step_towards(
    payoffs: np.ndarray, queries: np.ndarray, phi: np.ndarray, goal: np.ndarray, least_loss: float
) -> None:
    """Fill the last of the `queries` with a `psi` at which each point loses at least `least_loss`.

    The other `queries` are those to which the points are the responses, or for a `start` a guess
    at that. It starts from their mean under the learner's strategy `phi`, and moves towards `goal`
    no further than it must.
    """
    outcome = queries[len(payoffs)]
    clear(outcome)
    for point in range(len(payoffs)):
        for feature in range(len(outcome)):
            outcome[feature] += phi[1 + point] * queries[point, feature]
    fraction = 0.0
    for row in payoffs:
        loss = _dot(row, outcome)
        if loss < least_loss:
            loss_at_goal = max(_dot(row, goal), least_loss)
            fraction = max(fraction, (least_loss - loss) / (loss_at_goal - loss))
    for feature in range(len(outcome)):
        outcome[feature] += fraction * (goal[feature] - outcome[feature])


@inner
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@inner
def _across(shape: GameShape, program: AdversaryProgram, feature: int) -> float:
    """Return the step to the other end of a feature's interval. `first` is a corner of the box."""
    return shape.low[feature - 1] + shape.high[feature - 1] - 2 * program.first[feature]


@inner
def _write_program(
    shape: GameShape,
    scratch: Scratch,
    program: AdversaryProgram,
    point_count: int,
    direction_count: int,
) -> None:
    """Write the tableau.

    The variables are the level, a fraction for each feature of the box, and one for each direction.
    The constraints are one for each point, one for each feature of the box, and one for all
    the directions.
    """
    tableau = program.tableau
    box_size = len(program.box)
    rows = point_count + box_size + 1
    width = 1 + box_size + direction_count
    for row in range(rows + 1):
        clear(tableau[row, : width + 1])
        tableau[row, width] = 1.0 if row < rows else 0.0
    for row in range(point_count):
        payoffs = program.payoffs[scratch.playable[row]]
        tableau[row, 0] = 1.0
        for k in range(box_size):
            tableau[row, 1 + k] = -payoffs[program.box[k]] * _across(shape, program, program.box[k])
        for k in range(direction_count):
            tableau[row, 1 + box_size + k] = -_dot(payoffs, program.directions[k])
        tableau[row, width] = _dot(payoffs, program.first) + LIFT
    for k in range(box_size + direction_count):
        tableau[point_count + min(k, box_size), 1 + k] = 1.0
    tableau[rows, 0] = -1.0


@inner
def _read_strategies(
    shape: GameShape,
    scratch: Scratch,
    program: AdversaryProgram,
    point_count: int,
    direction_count: int,
) -> bool:
    """Read the adversary's strategy from the solution, and the learner's from its dual."""
    tableau = program.tableau
    labels = program.labels
    box_size = len(program.box)
    rows = point_count + box_size + 1
    width = 1 + box_size + direction_count
    for feature in range(len(program.first)):
        program.outcome[feature] = program.first[feature]
    # Labels below `width` are the variables, of which 0 is the level. The rest are the slacks.
    for row in range(rows):
        variable = labels[width + row] - 1
        share = min(max(tableau[row, width], 0.0), 1.0)
        if 0 <= variable < box_size:
            feature = program.box[variable]
            program.outcome[feature] += share * _across(shape, program, feature)
        elif box_size <= variable < box_size + direction_count:
            direction = program.directions[variable - box_size]
            for feature in range(len(direction)):
                program.outcome[feature] += share * direction[feature]
    # A point's probability is the reduced cost of its constraint's slack.
    clear_strategy(scratch)
    for k in range(width):
        if width <= labels[k] < width + point_count:
            scratch.strategy[1 + scratch.playable[labels[k] - width]] = tableau[rows, k]
    return normalise(scratch)


@inner
def _add_direction(scratch: Scratch, program: AdversaryProgram, direction_count: int) -> bool:
    """Add the direction to the last best response. Return whether it changes more than the box."""
    direction = program.directions[direction_count]
    for feature in range(len(direction)):
        direction[feature] = scratch.best_response[feature] - program.first[feature]
    for feature in program.box:
        direction[feature] = 0.0
    return _dot(direction, direction) > 0
