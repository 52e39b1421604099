"""What every rule shares: which coordinates a round reaches, their sums, and a play's life.

A play is issued, may wait, and is then settled by its outcome or is lost.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from omm_dsl.kernel.arrays import (
    ABANDON,
    COMMIT,
    COUNTED,
    LOST,
    NO_STAKE,
    NOT_COUNTED,
    SCORED,
    SETTLE,
    SETTLED,
    WAITING,
    Blocks,
    LearnerState,
    RuleFunctions,
)
from omm_dsl.kernel.jit import call, hot, spliced


@spliced
def find_block(blocks: Blocks, number: int, selectors: np.ndarray) -> tuple[int, bool]:
    """Return the first coordinate of a round's block in a family, and whether the block is open.

    Each of the round's `selectors` says which of some exclusive groups it is in, or is -1 for none.
    """
    first = blocks.families[number].coordinate
    is_open = True
    for k in range(blocks.axis_start[number], blocks.axis_start[number + 1]):
        slot = int(selectors[blocks.axes[k].selector])
        first += slot * np.int64(blocks.axes[k].stride)
        is_open &= slot >= 0
    return first, is_open


@hot
def open_blocks(blocks: Blocks, state: LearnerState, cells: np.ndarray) -> None:
    """List a round's open blocks in `state.opened`.

    Which are open is unpredictable, so each is written in any case and kept only if it is open.
    """
    count = 0
    for number in range(len(blocks.families)):
        family = blocks.families[number]
        first, is_open = find_block(blocks, number, cells)
        block = state.opened[count]
        block.coordinate = first
        block.line = family.line
        block.lines = family.lines
        count += is_open
    state.opened[count].lines = 0


@hot
def list_touched(state: LearnerState, lines: np.ndarray, count: np.int64) -> np.int64:
    """Add the open coordinates of some `lines` to the `count` in `touched`. Return the total."""
    for block in state.opened:
        if block.lines == 0:
            break
        for k in range(len(lines)):
            place = np.int64(lines[k]) - block.line
            if 0 <= place < block.lines:
                state.touched[count].coordinate = block.coordinate + place
                state.touched[count].line = lines[k]
                count += 1
    return count


@hot
def list_open(state: LearnerState) -> np.int64:
    """Put every open coordinate in `touched`, and return their number."""
    count = np.int64(0)
    for block in state.opened:
        if block.lines == 0:
            break
        for place in range(block.lines):
            state.touched[count].coordinate = block.coordinate + place
            state.touched[count].line = block.line + place
            count += 1
    return count


@hot
def record_losses(state: LearnerState, count: np.int64) -> None:
    """Add a play's losses, from `by_line`, to the accounts of the `count` touched coordinates."""
    state.totals[0].scored += 1
    number = float(state.totals[0].scored)
    counting = 0.0
    for k in range(count):
        touch = state.touched[k]
        counting += state.passed_gate[touch.line]
        account = state.accounts[touch.coordinate]
        account.rounds += state.passed_gate[touch.line]
        account.last_round = max(account.last_round, number * state.passed_gate[touch.line])
        account.total += state.by_line[touch.line]
    state.totals[0].idle += counting == 0


@hot
def _record_unsettled(state: LearnerState, count: np.int64, sign: float) -> None:
    """Add a waiting play's known losses to the `unsettled` sums. A `sign` of -1 takes them out."""
    for touch in state.touched[:count]:
        if not (state.is_known[touch.line] and state.passed_gate[touch.line]):
            continue
        account = state.accounts[touch.coordinate]
        loss = state.by_line[touch.line]
        account.unsettled_rounds += sign
        account.unsettled_total += sign * loss
        account.unsettled_squares = max(account.unsettled_squares + sign * loss * loss, 0.0)
        # With nothing left in the sums, whatever remains is rounding.
        if account.unsettled_rounds == 0:
            account.unsettled_total = 0.0
            account.unsettled_squares = 0.0


@hot
def record_move(account: Any, r: float, first: int, last: int) -> bool:
    """Record that a weight moved by the excess loss `r` of the rounds from `first` to `last`.

    Every rule calls this, since a certificate's noise and windows are made from these sums.

    This is a step of Kadane's algorithm for the window of largest sum. Return whether that window
    now ends here.
    """
    account.moves += 1
    account.squares += r * r
    # The sign is unpredictable, so a product takes the place of a branch.
    extends_streak = account.streak_sum > 0
    account.streak_start = account.streak_start if extends_streak else first
    account.streak_squares = account.streak_squares * extends_streak + r * r
    account.streak_sum = max(account.streak_sum, 0.0) + r
    if account.streak_sum <= account.worst_sum:
        return False
    account.worst_sum = account.streak_sum
    account.worst_squares = account.streak_squares
    account.worst_start = account.streak_start
    account.worst_end = last
    return True


# The life of a play


@spliced
def issue_play(play: Any, totals: Any) -> None:
    """Give a round the next play's number, and mark it as waiting."""
    totals.issued += 1
    play.number = totals.issued
    play.status = WAITING
    play.stake = NO_STAKE
    play.at_issue = NOT_COUNTED
    play.late = 0
    play.is_carried = 0


@spliced
def finish_event(
    rule: RuleFunctions, state: LearnerState, play: Any, steps: int, count: np.int64
) -> None:
    """Leave a play waiting, settle it or lose it, as the `steps` say, and tell the rule.

    The play touched `count` coordinates. If it is being settled, `by_line` has their losses. If it
    is only being issued, `by_line` has the losses that read no outcome.
    """
    totals = state.totals[0]
    if not steps & (SETTLE | ABANDON):
        _leave_waiting(rule, state, play, count)
        return
    if not steps & COMMIT:
        # An earlier event issued the play, which has waited until now.
        totals.backlog = max(totals.backlog, totals.waiting)
        totals.waiting -= 1
        totals.exposure = max(totals.exposure - play.exposure, 0.0) if totals.waiting else 0.0
    close_play(play, totals, steps)
    if steps & SETTLE:
        totals.settled += 1
    if play.at_issue == SCORED:
        return
    if steps & SETTLE:
        if play.at_issue == COUNTED:
            _record_unsettled(state, count, -1.0)
        record_losses(state, count)
    call(rule.learn, (state, play, count))


@spliced
def score_known_losses(
    rule: RuleFunctions, state: LearnerState, play: Any, count: np.int64
) -> None:
    """Score a play that is about to be lost: its known losses in `by_line`, and 0 for the others.

    Only an audit may do this. A learner's safety covers just the sum of a play's bets, so they must
    all be settled or all be lost.
    """
    for touch in state.touched[:count]:
        if not state.is_known[touch.line]:
            state.passed_gate[touch.line] = False
            state.by_line[touch.line] = 0.0
    _record_unsettled(state, count, -1.0)
    # Without its outcome, nobody knows whether the round was idle.
    idle = state.totals[0].idle
    record_losses(state, count)
    state.totals[0].idle = idle
    call(rule.learn, (state, play, count))
    play.at_issue = SCORED


@spliced
def _leave_waiting(rule: RuleFunctions, state: LearnerState, play: Any, count: np.int64) -> None:
    """Let a play wait for its outcome, and record at once the losses that need none."""
    totals = state.totals[0]
    if rule.on_wait.function:
        call(rule.on_wait, (state, play, count))
    if state.scores_at_issue:
        play.at_issue = SCORED
        play.exposure = 0.0
        record_losses(state, count)
        call(rule.learn, (state, play, count))
    elif state.has_known:
        play.at_issue = COUNTED
        _record_unsettled(state, count, 1.0)
    totals.waiting += 1
    totals.exposure += play.exposure


@spliced
def close_play(play: Any, totals: Any, steps: int) -> None:
    """Mark a play as settled or as lost."""
    if steps & SETTLE:
        totals.outcomes += 1
        play.order = totals.outcomes
        play.status = SETTLED
    else:
        totals.lost += 1
        play.status = LOST
