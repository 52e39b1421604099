"""The default weight rule, `anytime`: each coordinate bets that its loss will be positive.

A coordinate has a wealth `W` at each of 16 betting rates. Let `r` be its loss less the round's
shift, let `B` bound the size of `r`, and put `x = r / B`. Then a round does

    W[k] <- max(W[k] * (1 + RATES[k] * x), floor),      weight = sum(RATES * W) / B.

So the bets change the sum of all wealth by the weighted sum of the `r`, whose mean the learner
keeps at most 0, or at most the room if there is a favourite. The floors add under 1/2 in all. So
the wealth is unlikely ever to be large. A large total loss would make it large, which gives the
bound. The floor lets a coordinate's weight recover fast after a long good spell, and gives the
bound on windows.

If the outcome comes late, the bet is split in two. When the play is issued, a *stake*
`RATES * W` is taken out of the wealth. When it is settled, `stake * (1 + x)` comes back. What is
not staked is *free wealth*, and the *potential* is the free wealth plus the stakes.

So that floats can hold it, a wealth of 1 is stored as `stored_one = exp(-totals.log_scale)`.

"The rule `anytime`" in docs/theory.md has the proofs, and engine/rules/anytime.py the bounds.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.kernel.accounts import list_open, record_move
from omm_dsl.kernel.arrays import (
    FROM_FORMAT_1,
    LEAST_WEIGHT,
    LOST,
    MOST_POTENTIAL,
    NO_STAKE,
    LearnerState,
    record,
)
from omm_dsl.kernel.jit import Packed, entry, hot, inner, spliced, unpack

# For `jit.entry`: what users are told is being compiled.
PIECE = "the rule anytime"
RATES = 0.5 ** np.arange(1, 17)
# Paying a stake lowers the logarithm of wealth by this.
STAKE_COST = -np.log1p(-RATES)
# For x >= -1, Fan, Grama and Liu show that log(1 + rate * x) >= rate * x - PSI * x^2. The letter
# is theirs, and has nothing to do with the outcome's features `psi`.
PSI = STAKE_COST - RATES
PSI_OVER_RATE_SQUARED = PSI / RATES**2
# The floor under a wealth is its prior over (moves + 1)^2. `moves` is how often that wealth has
# been updated, and counts as at least this.
FLOOR_MOVES = 3

# A line's constants: the starting wealth at each rate, its largest loss, and 1 / B.
LINE_CONSTANTS = record("prior high per_range")
# Only for learners from a state of format 1, and otherwise 0: see engine/rules/earlier_bounds.py.
# A coordinate's bounds on its total and on its worst window, with that window's sum.
EARLIER_BOUNDS = record("slack window_bound window_sum")
# How many plays wait on a coordinate, and the most that ever did at once. The `settled` fields
# are the two as they were at its last settlement, which is when its bound was last changed.
BACKLOG = record(integers="waiting most settled_waiting settled_most")
# What one play holds of one coordinate, whose `weight` this was before it paid. A play's stakes
# form a linked list, in which `following` is the next.
STAKE = record(floats="weight", integers="coordinate line following")
# The unused stakes form a linked list too, which has a first stake and a length.
# `has_overlapped` is whether two plays have ever waited on one coordinate at once.
POOL = record(integers="first_unused unused_count has_overlapped")
# The rounds over which `Bets.delay_penalty` is summed. The last two are the windows of an
# `ACCOUNT`.
ALL_ROUNDS, STREAK, WORST_WINDOW = range(3)


class Bets(NamedTuple):
    """The arrays of the rule `anytime`."""

    # The headroom is 1 / delta less the potential.
    # A favourite's room is the headroom or `least_room`, whichever is larger.
    inverse_delta: float
    least_room: float
    # By coordinate and rate: the wealth that is not staked.
    wealth: np.ndarray
    # The `LINE_CONSTANTS` of each line, and the `BACKLOG` of each coordinate.
    line_constants: np.ndarray
    backlog: np.ndarray
    # By coordinate, window and rate: the logarithm of wealth that plays may have lost by waiting at
    # the same time, which widens the bound. It sums the `shortfall` of `_collect_winnings`.
    delay_penalty: np.ndarray
    earlier_bounds: np.ndarray
    # One `POOL`, its `STAKE`s, and the size of each stake at each rate.
    pool: np.ndarray
    stakes: np.ndarray
    amounts: np.ndarray


@entry
def set_room(packed: Packed[Bets], state: LearnerState, solution: Any) -> bool:
    """Set a round's room: how large a favourite's worst case may be, if it is to be played."""
    bets = unpack(packed)
    totals = state.totals[0]
    stored_one = math.exp(-totals.log_scale)
    solution.headroom = stored_one * bets.inverse_delta - totals.potential
    solution.room = max(solution.headroom, stored_one * bets.least_room)
    return True


@entry
def learn(packed: Packed[Bets], state: LearnerState, play: Any, count: np.int64) -> bool:
    """Settle a play's bets. It touched `count` coordinates, whose losses are in `by_line`."""
    bets = unpack(packed)
    totals = state.totals[0]
    # With a shift, even a coordinate that loses nothing has an excess loss.
    if play.shift != 0.0:
        count = list_open(state)
    if play.stake == FROM_FORMAT_1:
        _widen_bounds(bets, state, play, count)
        return True
    if play.stake != NO_STAKE:
        _return_stakes(bets, state, play)
        if play.status == LOST:
            return True
    stored_one = math.exp(-totals.log_scale) if totals.log_scale else 1.0
    gain = 0.0
    has_overlapped = bets.pool[0].has_overlapped
    for place in range(count):
        j = state.touched[place].coordinate
        line = state.touched[place].line
        account = state.accounts[j]
        account.shifts += play.shift
        r = state.by_line[line] - play.shift
        # A coordinate whose plays have overlapped was settled by `_return_stakes`. After any
        # overlap every play pays stakes: see `can_settle_at_once` in engine/rules/anytime.py.
        if r == 0.0 or (has_overlapped and bets.backlog[j].most > 1):
            continue
        # The move covers one round, which is both its first and its last.
        record_move(account, r, totals.scored, totals.scored)
        gain += r * state.weights[j]
        floor = _floor(bets.line_constants[line].prior * stored_one, account.moves)
        per_range = bets.line_constants[line].per_range
        floor_gain, weight = _bet(bets.wealth[j], r * per_range, floor)
        gain += floor_gain
        state.weights[j] = weight * per_range
    totals.potential += gain
    totals.peak = max(totals.peak, totals.potential)
    # A running sum that has shrunk a lot is mostly rounding, so it is taken afresh.
    if not 1e-4 * totals.peak < totals.potential < MOST_POTENTIAL:
        _rescale(bets.wealth, bets.amounts, bets.stakes, state.weights, totals)
    return True


@hot
def _bet(wealth: np.ndarray, x: float, floor: float) -> tuple[float, float]:
    """Multiply each wealth by `1 + rate * x`, and raise it to the `floor` if it falls below.

    Return what the floor added, and the new sum of rate times wealth.
    """
    floor_gain = 0.0
    weight = 0.0
    for k in range(len(wealth)):
        after_bet = wealth[k] * (1.0 + RATES[k] * x)
        floored = after_bet if after_bet > floor else floor
        wealth[k] = floored
        floor_gain += floored - after_bet
        weight += RATES[k] * floored
    return floor_gain, weight


@spliced
def _floor(prior: float, moves: float) -> float:
    """The least wealth that a coordinate keeps at each rate, after so many moves."""
    return max(prior / (max(moves, FLOOR_MOVES) + 1) ** 2, LEAST_WEIGHT)


@entry
def take_stakes(packed: Packed[Bets], state: LearnerState, play: Any, count: np.int64) -> bool:
    """Take a waiting play's stakes: from each touched coordinate, or with a shift each open one."""
    bets = unpack(packed)
    pool = bets.pool[0]
    if play.shift != 0.0:
        count = list_open(state)
    for touch in state.touched[:count]:
        j = touch.coordinate
        # Move the first unused stake to the head of the play's list.
        place = pool.first_unused
        stake = bets.stakes[place]
        pool.first_unused = stake.following
        pool.unused_count -= 1
        stake.following = play.stake
        play.stake = place
        stake.coordinate = j
        stake.line = touch.line
        stake.weight = state.weights[j]
        backlog = bets.backlog[j]
        backlog.waiting += 1
        backlog.most = max(backlog.most, backlog.waiting)
        pool.has_overlapped |= backlog.most > 1
        paid, dropped, weight = _pay_stake(bets.wealth[j], bets.amounts[place], backlog.waiting)
        state.totals[0].potential -= dropped
        # The safety check counted on the dropped bets. No rate is above 1/2, so they could have
        # lowered the potential by dropped / 2, and it can now rise by that much more.
        play.exposure += dropped / 2
        state.totals[0].staked += paid
        state.weights[j] = weight * bets.line_constants[touch.line].per_range
    return True


@hot
def _pay_stake(wealth: np.ndarray, amounts: np.ndarray, waiting: int) -> tuple[float, float, float]:
    """Move `rate * wealth` into the `amounts` of a stake, when so many plays are `waiting`.

    Return the stake's total, the wealth that was dropped, and the new sum of rate times wealth.

    A rate above `1 / (waiting + 1)` is too high for the delay, and no bound uses it. Its bets would
    only chase outcomes that are out of date, so its wealth is dropped. The lowest rate is kept.
    """
    paid = 0.0
    dropped = 0.0
    weight = 0.0
    for k in range(len(wealth)):
        is_usable = RATES[k] * (waiting + 1) <= 1 or k == len(RATES) - 1
        kept = wealth[k] if is_usable else LEAST_WEIGHT
        dropped += wealth[k] - kept
        amount = RATES[k] * kept
        remaining = max(kept - amount, LEAST_WEIGHT)
        amounts[k] = amount
        wealth[k] = remaining
        paid += amount
        weight += RATES[k] * remaining
    return paid, dropped, weight


@inner
def _widen_bounds(bets: Bets, state: LearnerState, play: Any, count: np.int64) -> None:
    """Settle a play from a state of format 1, by adding its largest possible loss to each bound."""
    for touch in state.touched[:count]:
        if play.status != LOST and state.passed_gate[touch.line]:
            bets.earlier_bounds[touch.coordinate].slack += max(
                bets.line_constants[touch.line].high, 0.0
            )


@inner
def _return_stakes(bets: Bets, state: LearnerState, play: Any) -> None:
    """Return each of a play's stakes to its coordinate, and put it back in the pool."""
    pool = bets.pool[0]
    totals = state.totals[0]
    stored_one = math.exp(-totals.log_scale)
    while play.stake != NO_STAKE:
        place = play.stake
        stake = bets.stakes[place]
        backlog = bets.backlog[stake.coordinate]
        backlog.waiting -= 1
        if backlog.most == 1:
            _undo_stake(bets, state, place)
        else:
            r = 0.0 if play.status == LOST else state.by_line[stake.line] - play.shift
            _settle_stake(bets, state, place, r, stored_one)
        play.stake = stake.following
        stake.following = pool.first_unused
        pool.first_unused = place
        pool.unused_count += 1
    if totals.waiting == 0:
        totals.staked = 0.0


@spliced
def _undo_stake(bets: Bets, state: LearnerState, place: int) -> None:
    """Restore the wealth of a coordinate whose plays have never overlapped.

    `learn` then bets as if the play had not waited, so that a live loop and a run over a table
    agree to the last bit. The rates are powers of 2, which makes the division exact.
    """
    stake = bets.stakes[place]
    amounts = bets.amounts[place]
    wealth = bets.wealth[stake.coordinate]
    state.weights[stake.coordinate] = stake.weight
    for k in range(len(wealth)):
        wealth[k] = amounts[k] / RATES[k]
        state.totals[0].staked -= amounts[k]
        amounts[k] = 0.0


@spliced
def _settle_stake(bets: Bets, state: LearnerState, place: int, r: float, stored_one: float) -> None:
    """Settle one stake at the excess loss `r`."""
    totals = state.totals[0]
    j = bets.stakes[place].coordinate
    line_constants = bets.line_constants[bets.stakes[place].line]
    account = state.accounts[j]
    backlog = bets.backlog[j]
    delay_penalty = bets.delay_penalty[j]
    backlog.settled_waiting = backlog.waiting
    backlog.settled_most = backlog.most
    extends_streak = account.streak_sum > 0
    ends_worst_window = record_move(account, r, totals.scored, totals.scored)
    floor = _floor(line_constants.prior * stored_one, account.moves)
    # Rounding may take a loss just past its range, and a stake cannot return less than 0.
    x = max(r * line_constants.per_range, -1.0)
    paid, floor_gain, weight = _collect_winnings(
        bets.wealth[j], bets.amounts[place], delay_penalty, x, floor, extends_streak
    )
    state.weights[j] = weight * line_constants.per_range
    totals.staked -= paid
    totals.potential += paid * x + floor_gain
    if ends_worst_window:
        for k in range(len(RATES)):
            delay_penalty[WORST_WINDOW, k] = (
                delay_penalty[STREAK, k] + backlog.waiting * STAKE_COST[k]
            )


@hot
def _collect_winnings(
    wealth: np.ndarray,
    amounts: np.ndarray,
    delay_penalty: np.ndarray,
    x: float,
    floor: float,
    extends_streak: bool,
) -> tuple[float, float, float]:
    """Add `amounts * (1 + x)` to the wealth, and what the delay costs to the `delay_penalty`.

    Return the stake's total, what the `floor` added, and the new sum of rate times wealth.
    """
    all_rounds = delay_penalty[ALL_ROUNDS]
    streak = delay_penalty[STREAK]
    paid = 0.0
    floor_gain = 0.0
    weight = 0.0
    for k in range(len(wealth)):
        rate = RATES[k]
        psi_ratio = PSI_OVER_RATE_SQUARED[k]
        returned = amounts[k] * (1.0 + x)
        # Paying multiplied the wealth by 1 - rate, and collecting multiplies it by
        # 1 + returned / wealth. The product is 1 + z, and log(1 + z) >= z - psi_ratio * z^2. That
        # bound peaks at z = 0.5 / psi_ratio, so z is capped there. The shortfall is the same bound
        # for an undelayed bet, whose z is rate * x, minus this one: Lemma 6 of docs/theory.md.
        z = min((1.0 - rate) * returned / wealth[k] - rate, 0.5 / psi_ratio)
        shortfall = rate * x - z + psi_ratio * z * z - PSI[k] * x * x
        all_rounds[k] += shortfall
        streak[k] = streak[k] * extends_streak + shortfall
        after_bet = wealth[k] + returned
        floored = after_bet if after_bet > floor else floor
        wealth[k] = floored
        paid += amounts[k]
        floor_gain += floored - after_bet
        weight += rate * floored
        amounts[k] = 0.0
    return paid, floor_gain, weight


@inner
def _rescale(
    wealth: np.ndarray, amounts: np.ndarray, stakes: np.ndarray, weights: np.ndarray, totals: Any
) -> None:
    """Sum the potential afresh, and change the scale of all wealth if floats could not hold it."""
    factor = 1.0 / MOST_POTENTIAL if totals.potential >= MOST_POTENTIAL else 1.0
    if totals.log_scale > 1 and totals.potential < 1e-50:
        factor = MOST_POTENTIAL
    totals.log_scale -= math.log(factor)
    totals.exposure *= factor
    free = 0.0
    staked = 0.0
    for j in range(len(weights)):
        weights[j] = max(weights[j] * factor, LEAST_WEIGHT)
        for k in range(len(RATES)):
            wealth[j, k] = max(wealth[j, k] * factor, LEAST_WEIGHT)
            free += wealth[j, k]
    for place in range(len(stakes)):
        stakes[place].weight *= factor
        for k in range(len(RATES)):
            amounts[place, k] *= factor
            staked += amounts[place, k]
    totals.staked = staked
    totals.potential = free + staked
    totals.peak = totals.potential
