"""An upper end of the AMF value against a smooth outcome, from actions that read one threshold.

Such an action does for an interval of values of the distribution function at its threshold. The
function rises from 0 to 1 and cannot rise fast. If it cannot avoid all the intervals, some
action always does.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from scipy import sparse

from omm_dsl.analysis.envelope import Envelope
from omm_dsl.engine.backends.players import Players

Intervals = list[tuple[float, float]]


def threshold_bound(players: Players, envelope: Envelope, goal: float, known: float) -> float:
    """`goal` if the argument reaches it, else the least level below `known` that it does reach."""
    space = players.form.outcomes
    if not space.is_smooth or len(space.joint) > 1:
        return known
    first_run = space.size - len(space.runs)
    piece_of = {first_run + k: last for k, (_, last, power) in enumerate(space.runs) if not power}
    by_action = sparse.csr_array(
        (np.ones(len(envelope.choice)), (envelope.choice, np.arange(len(envelope.choice)))),
        shape=(envelope.width, len(envelope.choice)),
    )
    reads = sparse.lil_array(by_action @ envelope.varying).rows
    pieces = {}
    for action, features in enumerate(reads):
        varying = [feature for feature in features if feature]
        if len(varying) <= 1 and all(feature in piece_of for feature in varying):
            pieces[action] = piece_of[varying[0]] if varying else 0
    # A bound that is convex in the function's value lies under its chord.
    at_zero, at_one = envelope(np.eye(1, space.size)[0]), envelope(np.ones(space.size))

    def holds(level: float) -> bool:
        with np.errstate(all="ignore"):
            crossing = np.nan_to_num((level - at_zero) / (at_one - at_zero))
        low, high = np.zeros(envelope.width), np.ones(envelope.width)
        np.maximum.at(
            low,
            envelope.choice,
            np.where(at_zero <= level, 0, np.where(at_one <= level, crossing, 2)),
        )
        np.minimum.at(high, envelope.choice, np.where(at_one <= level, 1, crossing))
        suffice: dict[int, Intervals] = defaultdict(list)
        for action, piece in pieces.items():
            if low[action] <= high[action]:
                suffice[piece].append((low[action], high[action]))
        return not _can_avoid(suffice, np.diff(players.shape.room))

    low, high = max(goal, 1e-9 * players.form.magnitude), known
    # Halfway to the goal leaves room for rounding on both sides.
    if holds(low / 2):
        return min(low / 2, known)
    for _ in range(25 if low < high else 0):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def _can_avoid(forbidden: dict[int, Intervals], caps: np.ndarray) -> bool:
    """Whether a distribution function may miss every interval. Doubt counts for the adversary."""
    reachable = [(0.0, 0.0)]
    for piece, cap in enumerate(caps.tolist()):
        risen: Intervals = []
        for low, high in reachable:
            if risen and low <= risen[-1][1]:
                low = risen.pop()[0]
            risen.append((low, min(high + cap + 1e-15, 1.0)))
        for start, end in forbidden.get(piece, ()):
            below = [(low, min(high, start)) for low, high in risen if low < start]
            risen = below + [(max(low, end), high) for low, high in risen if high > end]
        reachable = risen
    return bool(reachable) and reachable[-1][1] >= 1.0 - 1e-9
