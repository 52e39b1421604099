"""The built-in adversaries of simulations. Each sees the learner's strategy, but never its draw.

`WORST` plays a best response. `RANDOM` draws outcomes uniformly, and `DRIFT` draws them from a part
of their domain that slides to and fro.

A round's outcome is picked for each subgame apart, in three stages. `AIM` picks a direction and
finds the extreme outcome in it. `TRY` takes that outcome, and may ask for the extreme in the
opposite direction. `DECIDE` chooses between the two, or mixes them. The stages are separate calls
because only Python can find an extreme of a curved set, which it does between them.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.kernel.arrays import LearnerState, Scratch, SubgameArrays, record
from omm_dsl.kernel.best_response import (
    CASE,
    KEEP_OUTCOME,
    MASS,
    POINT,
    maximise_slopes,
)
from omm_dsl.kernel.game import build_game, sum_of_parts
from omm_dsl.kernel.jit import Packed, PackedList, clear, entry, inner, nth, unpack
from omm_dsl.kernel.play import uniform

# For `jit.entry`: what users are told is being compiled, and about how many seconds that takes.
PIECE = "the adversaries"
EFFORT = 4
# `EXTREME` picks an extreme outcome in a random direction, for a person to be tried against.
WORST, RANDOM, DRIFT, EXTREME = range(4)
STAGES = AIM, TRY, DECIDE = range(3)
# Small enough to decide only between outcomes that the game itself ranks alike.
TIE_BREAK = 1e-5
# `WORST` breaks ties by a softmax of the coordinates' totals. Its inverse temperature is this, over
# the root of the number of rounds that are left.
SHARPNESS = 1.0
# How many times `DRIFT` slides to and fro in a simulation.
DRIFT_PERIODS = 3

# The adversary's settings and counters.
#   kind: `WORST`, `RANDOM`, `DRIFT` or `EXTREME`, which multiplies its direction by `sign`.
#   key, drawn: the seed of its random numbers, and how many it has drawn.
#   rounds, number: the length of the simulation, and the number of this round.
PLAN = record("sign", "kind key drawn rounds number")
# An outcome variable, which a round has in its `cell`.
#   low, high: its range. If it is finite, it has `count` values from `first_value` on.
#   linear: its place in the convex factor of the adversary's set, or -1.
#   joint: its place among the finite outcomes that make up a case, or -1.
#   is_scalar: whether it is the real outcome that is cut into pieces.
#   width, phase: the share of its domain that `DRIFT` draws from, and where that starts to slide.
OUTCOME = record("low high width phase", "cell first_value count linear joint is_scalar")
# What one subgame's stages pass on within a round.
#   harm: the largest expected loss of a coordinate under the last extreme outcome.
#   share: the weight of the first extreme outcome in a mixture of the two.
#   has_responded: whether the last stage found an extreme outcome.
#   presses_conflict: whether this round is played against the `conflict` weights.
#   is_picked: whether its outcomes have been written to the round's cells.
PROGRESS = record("harm share", "has_responded presses_conflict is_picked")


class Opponent(NamedTuple):
    """The adversary of one subgame. It has its own `scratch`, for best responses."""

    subgame: SubgameArrays
    scratch: Scratch
    # An `OUTCOME` for each outcome variable, and the values of the finite ones end to end.
    outcomes: np.ndarray
    values: np.ndarray
    # The finite variables' values in each joint case.
    cases: np.ndarray
    # What the game subtracts from the real outcome, and the largest size of any loss.
    origin: float
    magnitude: float
    # In a tie, slopes that are smaller than this are taken for rounding.
    least_slope: float
    # Whether the real outcome is `smooth`, and whether only cvxpy can describe the outcome set.
    is_smooth: bool
    is_curved: bool
    # Whether a `where` limits the real outcomes, and whether the context rules out some cases.
    has_constraints: bool
    has_masks: bool
    # Whether the spec has `loss` statements, and not requirements.
    has_losses: bool
    # For each line: whether it is this subgame's, and its weight in a proof that the requirements
    # are infeasible, if there is one.
    is_own: np.ndarray
    conflict: np.ndarray
    has_conflict: bool
    # Working memory: one `PROGRESS`, the outcomes picked so far, a candidate to replace them, and
    # the direction in which to seek an extreme.
    progress: np.ndarray
    picked: np.ndarray
    other: np.ndarray
    aim: np.ndarray


class Adversary(NamedTuple):
    """A built-in adversary: one `PLAN`, and an `Opponent` for each subgame."""

    plan: np.ndarray
    # It shares the learner's accounts and open blocks, but has working memory of its own.
    work: LearnerState
    opponents: PackedList[Opponent]
    subgames: int
    # The outcomes' cells. They are copied to the row `number % len(transcript)`.
    outcome_cells: np.ndarray
    transcript: np.ndarray
    # The cell with the round's number.
    round_cell: int


@entry
def oppose(packed: Packed[Adversary], cells: np.ndarray, play: Any, steps: int, stage: int) -> bool:
    """Do one stage for every subgame. Return False if Python must finish some best response."""
    adversary = unpack(packed)
    plan = adversary.plan[0]
    plan.number = int(cells[adversary.round_cell])
    is_done = True
    for k in range(adversary.subgames):
        opponent = nth(adversary.opponents, k)
        progress = opponent.progress[0]
        if stage == AIM:
            progress.has_responded = _aim(opponent, plan, adversary.work, cells)
        elif progress.has_responded:
            progress.has_responded = _consider(opponent, plan, adversary.work, cells, stage)
        if progress.has_responded:
            sign = 1.0 if stage == AIM else -1.0
            for feature in range(len(opponent.aim)):
                opponent.scratch.slopes[feature] = sign * opponent.aim[feature]
            maximise_slopes(opponent.subgame.shape, opponent.scratch, KEEP_OUTCOME)
            is_done &= not opponent.is_curved
    if stage == DECIDE:
        _write_outcomes(adversary, cells)
    return is_done


@inner
def _random(plan: Any) -> float:
    plan.drawn += 1
    return uniform(plan.key, plan.drawn)


@inner
def _normal(plan: Any) -> float:
    return math.sqrt(-2 * math.log1p(-_random(plan))) * math.cos(2 * math.pi * _random(plan))


@inner
def _aim(opponent: Opponent, plan: Any, work: LearnerState, cells: np.ndarray) -> bool:
    """Do the stage `AIM`. Return whether the extreme outcome in the direction `aim` is needed."""
    learner = opponent.subgame.scratch
    for case in range(len(learner.possible)):
        opponent.scratch.possible[case] = learner.possible[case]
    # It reads `mixture`, since after a search `strategy` is the point that was already drawn.
    if not learner.solution[0].is_mixture:
        for action in range(len(learner.strategy)):
            learner.mixture[action] = learner.strategy[action]
    if plan.kind == WORST:
        _aim_to_hurt(opponent, plan, work, cells)
        return True
    if plan.kind != EXTREME:
        _pick_at_quantiles(opponent, plan)
        if not opponent.has_constraints:
            return False
    for feature in range(len(opponent.aim)):
        opponent.aim[feature] = plan.sign * _normal(plan)
    return True


@inner
def _consider(
    opponent: Opponent, plan: Any, work: LearnerState, cells: np.ndarray, stage: int
) -> bool:
    """Use the extreme outcome that was just found. Return whether the opposite one is needed."""
    _draw_from_response(opponent, plan, opponent.other)
    if plan.kind in (RANDOM, DRIFT):
        _mix_extremes(opponent, stage)
        return stage == TRY
    progress = opponent.progress[0]
    is_better = stage == TRY
    needs_opposite = False
    if plan.kind == WORST and not progress.presses_conflict:
        # A coordinate is harmed if it loses more than the shift.
        solution = opponent.subgame.scratch.solution[0]
        shift = 0.0
        if opponent.has_losses and solution.open_weight > 0:
            shift = solution.upper / solution.open_weight
        harm = _harm(opponent, work, cells)
        is_better = is_better or harm > max(progress.harm, shift)
        needs_opposite = stage == TRY and harm <= shift + TIE_BREAK * opponent.magnitude
        progress.harm = harm
    if is_better:
        for k in range(len(opponent.picked)):
            opponent.picked[k] = opponent.other[k]
    return needs_opposite


@inner
def _mix_extremes(opponent: Opponent, stage: int) -> None:
    """Take the first extreme outcome, or mix in the second. A mixture lies in any convex set."""
    share = 1.0 if stage == TRY else 1 - opponent.progress[0].share
    for k in range(len(opponent.outcomes)):
        if opponent.outcomes[k].linear >= 0 and not opponent.outcomes[k].count:
            opponent.picked[k] += share * (opponent.other[k] - opponent.picked[k])


@inner
def _add_slopes(
    subgame: SubgameArrays, pairs: np.ndarray, factor: float, slopes: np.ndarray
) -> None:
    """Add a multiple of the strategy's loss in a game, as a linear function of the outcome."""
    strategy = subgame.scratch.mixture
    start = subgame.shape.pair_start
    for action in range(len(strategy)):
        if strategy[action] != 0.0:
            for pair in range(start[action], start[action + 1]):
                slopes[subgame.shape.pair_outcome[pair]] += factor * strategy[action] * pairs[pair]


@inner
def _aim_to_hurt(opponent: Opponent, plan: Any, work: LearnerState, cells: np.ndarray) -> None:
    """Set `aim` to the slopes of the learner's loss in the round's game, for a best response.

    A good strategy leaves many outcomes tied. Ties go to the outcome that raises a softmax of the
    coordinates' totals, which sharpens as the end nears. So early on it punishes following the
    leader, and late it drives one coordinate up.

    If `check` has proved the requirements infeasible, it responds to the weights of that proof
    instead. That hurts in every round, whereas the learner's own weights drift away from the
    conflict.
    """
    subgame = opponent.subgame
    aim = opponent.aim
    _weigh_leaders(opponent, plan, work)
    presses = opponent.has_conflict
    for line in range(len(opponent.conflict)):
        presses &= opponent.conflict[line] == 0 or work.passed_gate[line]
    opponent.progress[0].presses_conflict = presses
    if presses:
        for line in range(len(opponent.conflict)):
            work.by_line[line] = opponent.conflict[line]
    build_game(subgame.losses, work, opponent.scratch.pairs, cells[subgame.places.coefficients :])
    clear(aim)
    _add_slopes(subgame, opponent.scratch.pairs, 1.0, aim)
    if presses:
        return
    largest = 0.0
    for slope in aim:
        largest = max(largest, abs(slope))
    for feature in range(len(aim)):
        # Noise only where there is a slope already, so that a sparse game stays sparse.
        if aim[feature] != 0.0 or not opponent.is_smooth:
            leading = aim[feature] / largest if largest > opponent.least_slope else 0.0
            aim[feature] = TIE_BREAK * (leading + 0.03 * (_random(plan) - 0.5))
    scale = subgame.scratch.solution[0].scale
    _add_slopes(subgame, subgame.scratch.pairs, 1 / scale if scale else 1.0, aim)


@inner
def _weigh_leaders(opponent: Opponent, plan: Any, work: LearnerState) -> None:
    """Put in `by_line` a softmax of the open coordinates' totals. Mark those in `passed_gate`."""
    clear(work.by_line)
    for line in range(len(work.passed_gate)):
        work.passed_gate[line] &= not opponent.is_own[line]
    sharpness = SHARPNESS / math.sqrt(max(plan.rounds - plan.number, 0) + 1) / opponent.magnitude
    highest = -np.inf
    # The first pass finds the highest exponent, which the second subtracts to avoid an overflow.
    for is_second_pass in range(2):
        for block in work.opened:
            if block.lines == 0:
                break
            for k in range(block.lines):
                if not opponent.is_own[block.line + k]:
                    continue
                account = work.accounts[block.coordinate + k]
                exponent = sharpness * (account.total - account.shifts)
                if is_second_pass:
                    work.by_line[block.line + k] += math.exp(exponent - highest)
                    work.passed_gate[block.line + k] = True
                else:
                    highest = max(highest, exponent)


@inner
def _harm(opponent: Opponent, work: LearnerState, cells: np.ndarray) -> float:
    """Return the largest expected loss of an open line, under the last best response."""
    subgame = opponent.subgame
    losses = subgame.losses
    strategy = subgame.scratch.mixture
    clear(work.by_part)
    for action in range(len(strategy)):
        if strategy[action] != 0.0:
            for term in losses.terms_by_action[
                losses.action_start[action] : losses.action_start[action + 1]
            ]:
                amount = term.weight * cells[subgame.places.coefficients + term.coefficient]
                feature = opponent.scratch.best_response[term.feature]
                work.by_part[term.part] += strategy[action] * amount * feature
    largest = -np.inf
    for span in losses.line_spans:
        for line in range(span.start, span.stop):
            if work.passed_gate[line]:
                largest = max(largest, sum_of_parts(losses, work, line))
    return largest


@inner
def _draw_from_response(opponent: Opponent, plan: Any, picked: np.ndarray) -> None:
    """Draw an outcome into `picked`, from the distribution that the last best response is."""
    pieces = opponent.scratch.pieces
    edges = opponent.subgame.shape.edges
    count = pieces.shape[1]
    piece = 0
    chance = _random(plan)
    for candidate in range(count):
        if pieces[MASS, candidate] > 0 and chance >= 0:
            piece = candidate
            chance -= pieces[MASS, candidate]
    for k in range(len(opponent.outcomes)):
        outcome = opponent.outcomes[k]
        if outcome.is_scalar:
            point = pieces[POINT, piece]
            if opponent.is_smooth:
                point = edges[piece] + _random(plan) * (edges[piece + 1] - edges[piece])
            picked[k] = min(max(opponent.origin + point, outcome.low), outcome.high)
        elif outcome.joint >= 0:
            picked[k] = opponent.cases[int(pieces[CASE, piece]) // count, outcome.joint]
        elif outcome.linear >= 0:
            picked[k] = opponent.scratch.best_response[1 + outcome.linear]
        else:
            picked[k] = opponent.values[outcome.first_value + int(_random(plan) * outcome.count)]


@inner
def _quantile(outcome: Any, plan: Any) -> float:
    """Return a random level from 0 to 1. `DRIFT` keeps it to a part that slides to and fro."""
    if plan.kind == RANDOM:
        return _random(plan)
    angle = 2 * math.pi * (DRIFT_PERIODS * plan.number / plan.rounds + outcome.phase)
    return (1 - outcome.width) * (1 + math.sin(angle)) / 2 + outcome.width * _random(plan)


@inner
def _pick_at_quantiles(opponent: Opponent, plan: Any) -> None:
    """Pick each outcome at a random quantile of its domain."""
    outcomes = opponent.outcomes
    picked = opponent.picked
    case = -1
    for k in range(len(outcomes)):
        outcome = outcomes[k]
        level = _quantile(outcome, plan)
        if outcome.linear == 0:
            opponent.progress[0].share = level
        if opponent.has_masks and outcome.joint >= 0:
            case = _possible_case(opponent.scratch.possible, level) if case < 0 else case
            picked[k] = opponent.cases[case, outcome.joint]
        elif outcome.count:
            picked[k] = opponent.values[outcome.first_value + int(level * outcome.count)]
        else:
            picked[k] = outcome.low + level * (outcome.high - outcome.low)
    for k in range(len(outcomes)):
        if outcomes[k].linear >= 0 and opponent.subgame.shape.simplex_end[outcomes[k].linear]:
            size = opponent.subgame.shape.simplex_end[outcomes[k].linear] - outcomes[k].linear
            _onto_simplex(picked[k : k + size])


@inner
def _possible_case(possible: np.ndarray, level: float) -> int:
    """Return the case at the quantile `level` among those that are `possible`."""
    count = 0
    for is_possible in possible:
        count += is_possible
    left = int(level * count)
    for case in range(len(possible)):
        left -= possible[case]
        if left < 0:
            return case
    return 0


@inner
def _onto_simplex(levels: np.ndarray) -> None:
    """Turn uniform numbers into a uniform point of the simplex."""
    total = 0.0
    for k in range(len(levels)):
        levels[k] = 1e-300 - math.log1p(-levels[k])
        total += levels[k]
    for k in range(len(levels)):
        levels[k] /= total


@inner
def _write_outcomes(adversary: Adversary, cells: np.ndarray) -> None:
    """Put the picked outcomes in their cells, and in the transcript.

    Subgames write in order of their scale, so the largest decides an outcome that several share.
    """
    for _ in range(adversary.subgames):
        lightest = 0
        least = np.inf
        for k in range(adversary.subgames):
            opponent = nth(adversary.opponents, k)
            scale = opponent.subgame.scratch.solution[0].scale
            if not opponent.progress[0].is_picked and scale < least:
                lightest = k
                least = scale
        opponent = nth(adversary.opponents, np.int64(lightest))
        opponent.progress[0].is_picked = True
        for k in range(len(opponent.outcomes)):
            cells[opponent.outcomes[k].cell] = opponent.picked[k]
    for k in range(adversary.subgames):
        nth(adversary.opponents, k).progress[0].is_picked = False
    row = adversary.plan[0].number % len(adversary.transcript)
    for k in range(len(adversary.outcome_cells)):
        adversary.transcript[row, k] = cells[adversary.outcome_cells[k]]
