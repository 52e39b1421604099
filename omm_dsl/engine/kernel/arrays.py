"""The records and tuples of arrays that compiled code works on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

RATES = 16
# A strategy is good enough within this share of the game's scale.
TOLERANCE = 1e-6


def _floats(*names: str) -> np.dtype:
    return np.dtype([(name, np.float64) for name in names])


# One coordinate. `r` is its loss less the shift. The streak is the window with the largest sum
# of `r` among those that end now, and the worst window is the largest so far.
ACCOUNT = _floats(
    *("total", "rounds", "shifts", "squares", "moves", "pending", "listed"),
    *("streak_sum", "streak_squares", "streak_start"),
    *("worst_sum", "worst_squares", "worst_start", "worst_end"),
)
# The whole learner. Wealth is stored divided by exp(log_scale). Slippage is what strategies
# within the solvers' tolerance gave away, and the bounds pay for it.
TOTALS = _floats(
    *("potential", "peak", "log_scale", "slippage", "shifts"),
    *("settled", "committed", "unmet", "listed"),
)
# One round's game: `upper` is the strategy's worst case, and no strategy beats `lower`.
VERDICT = _floats("upper", "lower", "scale", "open_weight", "budget")
# What a play leaves for its settlement.
TICKET = _floats("drawn", "shift", "slippage", "unmet")


class Shape(NamedTuple):
    """The two players' sets, and the cells of the game's matrix by action feature."""

    cell_start: np.ndarray
    cell_outcome: np.ndarray
    # The convex factor of the outcome: a box, in which some runs of features are simplices.
    low: np.ndarray
    high: np.ndarray
    simplex_end: np.ndarray
    # The mixture: for each feature its first case, last case and power; then the pieces.
    runs: np.ndarray
    edges: np.ndarray
    # The most mass that the pieces before each edge can hold.
    room: np.ndarray
    # The two ends, if the outcome set is a segment.
    ends: np.ndarray
    # Whether every action has at most one cell that varies with the outcome.
    diagonal: bool


class Scratch(NamedTuple):
    """A game, its solution, and room to find it. `strategy` and `preference` index like `phi`."""

    cells: np.ndarray
    allowed: np.ndarray
    possible: np.ndarray
    preference: np.ndarray
    strategy: np.ndarray
    verdict: np.ndarray
    slopes: np.ndarray
    response: np.ndarray
    series: np.ndarray
    roots: np.ndarray
    # For each stretch of pieces in a best response: its value, case, point, mass and end.
    pieces: np.ndarray
    columns: np.ndarray
    tableau: np.ndarray
    labels: np.ndarray
    duals: np.ndarray
    playable: np.ndarray


class Losses(NamedTuple):
    """The normal form, laid out once for weighing and once for settling."""

    # Families are (coordinate, line, lines), and their axes (selector, stride).
    families: np.ndarray
    axis_start: np.ndarray
    axes: np.ndarray
    # Links are (line, part).
    link_start: np.ndarray
    links: np.ndarray
    link_weight: np.ndarray
    line_gate: np.ndarray
    line_size: np.ndarray
    line_reach: np.ndarray
    line_prior: np.ndarray
    # Entries, in order of action feature, are (part, outcome feature, column).
    entry_start: np.ndarray
    entries: np.ndarray
    entry_weight: np.ndarray
    # For weighing, they become strips (part, column, cell, length) of neighbouring cells, and
    # the strays (part, column, cell) that are left.
    strips: np.ndarray
    strip_weight: np.ndarray
    strays: np.ndarray
    stray_weight: np.ndarray
    # For each drawn action, after those for any action, the lines whose gates it can pass.
    passing_start: np.ndarray
    passing: np.ndarray
    draws: int
    preference: int


class Rule(NamedTuple):
    anytime: bool
    requirements: bool
    fixed_rate: float
    delta: float
    batch: int
    least_shift: float
    most_shift: float
    seed: int


class State(NamedTuple):
    """What the learner has learnt (the first five), and room for one round's sums."""

    accounts: np.ndarray
    wealth: np.ndarray
    weights: np.ndarray
    totals: np.ndarray
    listed: np.ndarray
    # The open blocks as (coordinate, line, lines), up to one of no lines.
    opened: np.ndarray
    by_line: np.ndarray
    by_part: np.ndarray
    counting: np.ndarray


class Rounds(NamedTuple):
    """A block of rounds, one to a column.

    `inputs` holds the selectors, the context columns, then any masks of actions and of cases.
    `outcomes` holds the case, the scalar, then the convex factor's features.
    """

    inputs: np.ndarray
    outcomes: np.ndarray
    points: np.ndarray
    tickets: np.ndarray
    steps: np.ndarray
    first_column: int
    first_allowed: int
    first_possible: int
    first_round: int


# What follows a round's play: nothing yet, settling it, or also ending its batch.
WAIT, SETTLE, COMMIT = 0, 1, 2
