"""The weight rule `fixed`: exponential weights, `exp(rate * total loss)`.

With batches, the losses are gathered while a batch is open, and the weights move when it ends. This
is the shortest example of a built-in rule. engine/rules/fixed.py has its bound.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.kernel.accounts import record_move
from omm_dsl.kernel.arrays import LEAST_WEIGHT, LOST, MOST_POTENTIAL, LearnerState, record
from omm_dsl.kernel.jit import Packed, entry, inner, unpack

# For `jit.entry`: what users are told is being compiled.
PIECE = "the rule fixed"
# A coordinate's loss in the open batch, and whether that batch has touched it.
UNLEARNT = record("loss", "is_member")
#   shifts: over all batches, the sum of the values of the settled rounds' games.
#   closed: the number of the open batch's plays that are settled or lost.
#   members: the number of coordinates that those touched.
#   before: the number of plays that were settled before the batch.
BATCH = record("shifts", "closed members before")


class Exponential(NamedTuple):
    """The state of exponential weights: the learning rate, and the open batch's losses."""

    rate: float
    batch_size: int
    # One `BATCH`, an `UNLEARNT` for each coordinate, and the coordinates that the batch touched.
    batch: np.ndarray
    unlearnt: np.ndarray
    members: np.ndarray


@entry
def mark_if_late(
    packed: Packed[Exponential], state: LearnerState, play: Any, count: np.int64
) -> bool:
    """Note whether the play came after its batch was full."""
    rule = unpack(packed)
    play.late = state.totals[0].waiting + rule.batch[0].closed >= rule.batch_size
    return True


@entry
def learn(packed: Packed[Exponential], state: LearnerState, play: Any, count: np.int64) -> bool:
    """Add the losses in `by_line` to the open batch, and end that if it is over."""
    rule = unpack(packed)
    batch = rule.batch[0]
    totals = state.totals[0]
    # A late play that is lost takes no place in the batch, which could otherwise end while its own
    # plays wait. One that is settled voids the bound anyway.
    if not (play.late and play.status == LOST):
        batch.closed += 1
    if play.status != LOST:
        batch.shifts += play.shift * play.share
        totals.late += play.late
        for touch in state.touched[:count]:
            unlearnt = rule.unlearnt[touch.coordinate]
            unlearnt.loss += state.by_line[touch.line]
            if not unlearnt.is_member:
                unlearnt.is_member = True
                rule.members[batch.members] = touch.coordinate
                batch.members += 1
    if totals.waiting == 0 or batch.closed >= rule.batch_size:
        end_batch(rule, state)
    return True


@inner
def end_batch(rule: Exponential, state: LearnerState) -> None:
    """Move the weights of the coordinates that the open batch touched."""
    batch = rule.batch[0]
    totals = state.totals[0]
    gain = 0.0
    for j in rule.members[: batch.members]:
        unlearnt = rule.unlearnt[j]
        account = state.accounts[j]
        if unlearnt.loss != 0.0:
            record_move(account, unlearnt.loss, batch.before + 1, totals.settled)
            gain -= state.weights[j]
            state.weights[j] = _weight(rule.rate * account.total - totals.log_scale)
            gain += state.weights[j]
        unlearnt.loss = 0.0
        unlearnt.is_member = False
    batch.closed = 0
    batch.members = 0
    batch.before = totals.settled
    totals.potential += gain
    totals.peak = max(totals.peak, totals.potential)
    # A running sum that has shrunk a lot is mostly rounding, so it is taken afresh.
    if not 1e-4 * totals.peak < totals.potential < MOST_POTENTIAL:
        totals.log_scale = -math.inf
        for account in state.accounts:
            totals.log_scale = max(totals.log_scale, rule.rate * account.total)
        totals.potential = 0.0
        for j in range(len(state.weights)):
            state.weights[j] = _weight(rule.rate * state.accounts[j].total - totals.log_scale)
            totals.potential += state.weights[j]
        totals.peak = totals.potential


@inner
def _weight(exponent: float) -> float:
    return max(math.exp(max(exponent, -600.0)), LEAST_WEIGHT)
