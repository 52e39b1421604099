"""The step of a round in an audit. Somebody else has chosen the action, and the rule only bets."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.kernel.accounts import (
    finish_event,
    issue_play,
    list_touched,
    open_blocks,
    score_known_losses,
)
from omm_dsl.kernel.arrays import (
    ABANDON,
    COMMIT,
    COUNTED,
    SETTLE,
    Blocks,
    LearnerState,
    RuleFunctions,
)
from omm_dsl.kernel.jit import Packed, entry, unpack

# For `jit.entry`: what users are told is being compiled.
PIECE = "the audit"


class Audit(NamedTuple):
    """What an audit's step reads."""

    blocks: Blocks
    rule: RuleFunctions
    state: LearnerState
    # From this cell on, a round has whether its action can touch each line. One more cell follows,
    # with whether that action is off its grid.
    can_count: int
    # From this cell on, it has each line's loss, or NaN where the round does not count.
    losses: int
    shift: float
    # The alarm sounds in the round that first takes the unstaked wealth up to this.
    ceiling: float
    # The number of rounds whose action was off its grid, and memory for a list of lines.
    off_grid: np.ndarray
    lines: np.ndarray


@entry
def score(packed: Packed[Audit], cells: np.ndarray, play: Any, steps: int, task: int) -> bool:
    """Issue, settle or abandon a play, as the `steps` say, and test whether the alarm sounds."""
    audit = unpack(packed)
    state = audit.state
    totals = state.totals[0]
    open_blocks(audit.blocks, state, cells)
    if steps & COMMIT:
        issue_play(play, totals)
        play.shift = audit.shift
        audit.off_grid[0] += cells[audit.can_count + len(audit.lines)] > 0
    passing = 0
    for line in range(len(audit.lines)):
        audit.lines[passing] = line
        passing += cells[audit.can_count + line] > 0
        if steps & SETTLE or state.is_known[line]:
            loss = cells[audit.losses + line]
            state.passed_gate[line] = not math.isnan(loss)
            state.by_line[line] = loss if state.passed_gate[line] else 0.0
    count = list_touched(state, audit.lines[:passing], np.int64(0))
    if steps & ABANDON and play.at_issue == COUNTED:
        # Otherwise, losing the plays of one action would bias the bets on known losses.
        score_known_losses(audit.rule, state, play, count)
    finish_event(audit.rule, state, play, steps, count)
    if not totals.alarm and totals.potential - totals.staked >= audit.ceiling:
        totals.alarm = play.number
    return True
