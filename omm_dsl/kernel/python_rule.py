"""The compiled part of a weight rule that a user writes in Python.

It only gathers the losses. engine/rules/custom.py passes them on, and sets the weights.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from omm_dsl.kernel.accounts import record_move
from omm_dsl.kernel.arrays import LOST, LearnerState
from omm_dsl.kernel.jit import Packed, entry, unpack

# For `jit.entry`: what users are told is being compiled.
PIECE = "the accounts of a rule in Python"


class PythonRuleArrays(NamedTuple):
    """What each coordinate has lost since Python last cleared these `losses`."""

    losses: np.ndarray


@entry
def learn(
    packed: Packed[PythonRuleArrays], state: LearnerState, play: Any, count: np.int64
) -> bool:
    """Record a play's losses in the accounts' windows, and keep them for Python."""
    if play.status == LOST:
        return True
    settled = state.totals[0].settled
    for touch in state.touched[:count]:
        loss = state.by_line[touch.line]
        unpack(packed).losses[touch.coordinate] += loss
        if loss != 0.0:
            record_move(state.accounts[touch.coordinate], loss, settled, settled)
    return True
