"""Linearise convex functions of means, as in the reduction from approachability to regret.

An *atom* is a convex function of means. A `norm` or a `max` equals the largest `u @ means` over the
`u` in a ball or a simplex. So each round uses the linear loss at one *point* `u`, which then moves
by projected gradient ascent. A power or a logarithm in an objective uses its slope at the running
mean instead.

"Convex functions of means" in docs/theory.md bounds the points' regret.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.kernel.arrays import ABANDON, COMMIT, SETTLE, record
from omm_dsl.kernel.jit import Packed, entry, hot, spliced, unpack

# For `jit.entry`: what users are told is being compiled.
PIECE = "the convex functions of means"
NORM, MAX, POWER = range(3)
# The task that puts every point in a round's cells. The task `1 + k` is an event of the atom `k`.
READ = 0

# One atom. It has a point for each combination of its groups.
#   function, size: `NORM`, `MAX` or `POWER`, and the number of its arguments.
#   line: its requirement's line, or -1 in an objective.
#   diameter: that of the set of points.
#   gradient_bound: a bound on the length of a round's amounts.
#   scale, exponent, least, most: a power's slope is scale * clip(mean, least, most)^exponent.
#   cell, combination_cell: where a round has its point, and the number of its groups' combination.
#   first_ascent, first_entry: where its points begin in `ascents`, and in `points` and `sums`.
ATOM = record(
    "diameter gradient_bound scale exponent least most",
    "function size line cell combination_cell first_ascent first_entry",
)
# The sums of one point's gradient ascent.
#   squares: `J`, which sets the step size: the squared gradients, plus a charge for waiting plays.
#   earned: the sum of `u @ amounts`, each at the point with which its play was issued.
#   rounds, waiting: the numbers of its plays that are settled, and that wait.
ASCENT = record("squares earned rounds waiting")


class PointArrays(NamedTuple):
    """All of a learner's points."""

    # An `ATOM` for each atom, and an `ASCENT` for each point.
    atoms: np.ndarray
    ascents: np.ndarray
    # The points end to end, and in the same places the sums of their atoms' arguments.
    points: np.ndarray
    sums: np.ndarray
    # Whether the play that is being settled passed each line's gate.
    passed_gate: np.ndarray
    # The first of the cells with what that play adds to an atom's arguments: its *amounts*.
    amounts: int


@entry
def ascend(
    packed: Packed[PointArrays], cells: np.ndarray, play: Any, steps: int, task: int
) -> bool:
    """Give a round its points, or update one atom for a play that is issued, settled or lost."""
    arrays = unpack(packed)
    if task == READ:
        _read_points(arrays, cells)
    elif not play.is_carried:
        _update_atom(arrays, arrays.atoms[task - 1], cells, steps)
    return True


@spliced
def _read_points(arrays: PointArrays, cells: np.ndarray) -> None:
    """Copy each atom's point for the round's groups into the round's cells."""
    for atom in arrays.atoms:
        source = arrays.points[atom.first_entry + int(cells[atom.combination_cell]) * atom.size :]
        target = cells[atom.cell :]
        for k in range(atom.size):
            target[k] = source[k]


@spliced
def _update_atom(arrays: PointArrays, atom: Any, cells: np.ndarray, steps: int) -> None:
    """Count the plays that wait on an atom's point, and move it when one is settled."""
    combination = int(cells[atom.combination_cell])
    ascent = arrays.ascents[atom.first_ascent + combination]
    is_required = atom.line >= 0
    if is_required:
        if not steps & COMMIT:
            ascent.waiting -= 1
        elif not steps & (SETTLE | ABANDON):
            ascent.waiting += 1
    if not steps & SETTLE or (is_required and not arrays.passed_gate[atom.line]):
        return

    first = atom.first_entry + combination * atom.size
    point = arrays.points[first : first + atom.size]
    sums = arrays.sums[first : first + atom.size]
    amounts = cells[arrays.amounts : arrays.amounts + atom.size]
    earned = _inner_product(amounts, cells[atom.cell :])
    # An audit has no use for an objective, and so may give a row in which that has no value.
    if math.isnan(earned):
        return
    for k in range(len(sums)):
        sums[k] += amounts[k]
    ascent.rounds += 1
    if is_required:
        ascent.earned += earned
    if atom.function == POWER:
        point[0] = _slope(atom, sums[0], ascent.rounds)
    else:
        _step(atom, ascent, point, amounts)


@hot
def _inner_product(amounts: np.ndarray, point: np.ndarray) -> float:
    total = 0.0
    for k in range(len(amounts)):
        total += amounts[k] * point[k]
    return total


@hot
def _slope(atom: Any, total: float, rounds: float) -> float:
    """The slope of a power or a logarithm at the running mean."""
    mean = total / rounds
    if atom.exponent < 0:
        # The slope is infinite at 0. This floor falls fast, so it soon binds only there.
        mean = max(mean, atom.most / (rounds + 1) ** 2)
    return atom.scale * min(max(mean, atom.least), atom.most) ** atom.exponent


@hot
def _step(atom: Any, ascent: Any, point: np.ndarray, amounts: np.ndarray) -> None:
    """Move a point along the `amounts` by a step of size `diameter / sqrt(2 J)`. Project it."""
    # On the simplex, only the differences between the amounts matter.
    centre = 0.0
    if atom.function == MAX:
        for amount in amounts:
            centre += amount
        centre /= len(amounts)
    square = 0.0
    for amount in amounts:
        square += (amount - centre) ** 2
    # A waiting play holds an older point. Moving by d can add gradient_bound * d to its regret.
    ascent.squares += square + 2 * ascent.waiting * atom.gradient_bound * math.sqrt(square)
    if not ascent.squares > 0:
        return
    rate = atom.diameter / math.sqrt(2 * ascent.squares)
    for k in range(len(point)):
        point[k] += rate * (amounts[k] - centre)
    if atom.function == MAX:
        project_onto_simplex(point)
    else:
        project_onto_ball(point)


@hot
def project_onto_ball(point: np.ndarray) -> None:
    """Replace a point by the nearest one of the unit ball."""
    square = 0.0
    for x in point:
        square += x * x
    if square > 1:
        length = math.sqrt(square)
        for k in range(len(point)):
            point[k] /= length


@hot
def project_onto_simplex(point: np.ndarray) -> None:
    """Replace a point by the nearest one of the simplex, by Michelot's method.

    That is `max(point - level, 0)`, for the level at which it sums to 1. Each pass finds the level
    for the entries that are above the last one, until no more drop out.
    """
    level = -np.inf
    before = len(point) + 1
    while True:
        total = 0.0
        count = 0
        for x in point:
            if x > level:
                total += x
                count += 1
        if count >= before:
            break
        before = count
        level = (total - 1) / count
    for k in range(len(point)):
        point[k] = min(max(point[k] - level, 0.0), 1.0)
