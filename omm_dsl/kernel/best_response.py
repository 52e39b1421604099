"""The adversary's exact best response to a strategy.

The strategy's loss is linear in the outcome's features: `slopes @ psi`. `GameShape` describes the
adversary's set, whose two factors are maximised apart. In the box each feature goes to the end that
its slope favours, and each simplex to its best corner. Over the cases, the adversary finds the best
point of each piece, and fills the best pieces with as much probability as they may hold.
"""

from __future__ import annotations

import numpy as np

from omm_dsl.kernel.arrays import GameShape, Scratch
from omm_dsl.kernel.jit import Packed, clear, entry, hot, inner, unpack

# For `jit.entry`: what users are told is being compiled.
PIECE = "the adversary's best response"
PackedGame = Packed[tuple[GameShape, Scratch]]
# The rows of `scratch.pieces`: a piece's largest loss, the case and the real value that attain it,
# the probability that it is given, and the number of the edge at which it ends.
VALUE, CASE, POINT, MASS, END = range(5)
# For `keeps_outcome`. They are NumPy booleans, since numba compiles once more for each Python
# literal.
KEEP_OUTCOME = np.True_
VALUE_ONLY = np.False_


@hot
def fill_slopes(shape: GameShape, scratch: Scratch) -> None:
    """Fill `slopes`: the strategy's loss as a linear function of the outcome's features."""
    slopes = scratch.slopes
    pairs = scratch.pairs
    start = shape.pair_start
    clear(slopes)
    for action in range(len(scratch.strategy)):
        share = scratch.strategy[action]
        if share != 0.0:
            for pair in range(start[action], start[action + 1]):
                slopes[shape.pair_outcome[pair]] += share * pairs[pair]


@inner
def maximise_slopes(shape: GameShape, scratch: Scratch, keeps_outcome: np.bool_) -> float:
    """Return the largest `slopes @ psi`. With `keeps_outcome`, put its `psi` in `best_response`."""
    slopes = scratch.slopes
    psi = scratch.best_response
    value = slopes[0]
    psi[0] = 1.0
    k = 0
    while k < len(shape.low):
        if shape.simplex_end[k]:
            best = k
            for other in range(k, shape.simplex_end[k]):
                psi[1 + other] = 0.0
                if slopes[1 + other] > slopes[1 + best]:
                    best = other
            psi[1 + best] = 1.0
            value += slopes[1 + best]
            k = shape.simplex_end[k]
        else:
            psi[1 + k] = shape.high[k] if slopes[1 + k] > 0 else shape.low[k]
            value += slopes[1 + k] * psi[1 + k]
            k += 1
    if len(shape.moments) or keeps_outcome:
        value += _maximise_over_cases(shape, scratch, keeps_outcome)
    return value


@entry
def best_response(game: PackedGame) -> float:
    """Return the largest `slopes @ psi`, and leave that `psi` in `scratch.best_response`."""
    shape, scratch = unpack(game)
    return maximise_slopes(shape, scratch, KEEP_OUTCOME)


@inner
def _maximise_over_cases(shape: GameShape, scratch: Scratch, keeps_outcome: np.bool_) -> float:
    """Return the most that the moments can add to the loss."""
    polynomials = scratch.polynomials
    pieces = scratch.pieces
    moments = shape.moments
    slopes = scratch.slopes[len(scratch.slopes) - len(moments) :]
    for power in range(len(polynomials)):
        clear(polynomials[power])
    # A moment adds to the polynomials of a range of cases. So first store only the differences
    # between neighbouring cases, which it changes at the two ends of that range.
    for moment in range(len(moments)):
        if slopes[moment] != 0.0:
            first_case = moments[moment, 0]
            last_case = moments[moment, 1]
            power = moments[moment, 2]
            polynomials[power, first_case] += slopes[moment]
            polynomials[power, last_case + 1] -= slopes[moment]
    is_step_function = len(polynomials) == 1 and len(scratch.possible) == 1
    if is_step_function and not keeps_outcome:
        return _fill_best_pieces(shape, pieces, _merge_level_pieces(polynomials[0], pieces))
    count = len(shape.most_mass) - 1
    _accumulate(polynomials)
    for piece in range(count):
        pieces[VALUE, piece] = -np.inf
        pieces[MASS, piece] = 0.0
        pieces[END, piece] = piece + 1
    for joint in range(len(scratch.possible)):
        if not scratch.possible[joint]:
            continue
        for piece in range(count):
            case = joint * count + piece
            point = shape.edges[piece + 1]
            if len(polynomials) > 1:
                point = highest_point(polynomials, scratch.roots, case, shape.edges[piece], point)
            value = _derivative(polynomials, case, 0, point)
            if value > pieces[VALUE, piece]:
                pieces[VALUE, piece] = value
                pieces[CASE, piece] = case
                pieces[POINT, piece] = point
    value = _fill_best_pieces(shape, pieces, count)
    if keeps_outcome:
        _record_moments(shape, scratch)
    return value


@hot
def _merge_level_pieces(steps: np.ndarray, pieces: np.ndarray) -> int:
    """Fill `pieces` with a step function, given its `steps`. Return the number of pieces.

    Neighbours with no step between them become one piece.
    """
    count = 0
    value = steps[0]
    for edge in range(1, len(steps)):
        if steps[edge] != 0.0 or edge == len(steps) - 1:
            pieces[VALUE, count] = value
            pieces[END, count] = edge
            count = count + 1
            value = value + steps[edge]
    return count


@inner
def _accumulate(polynomials: np.ndarray) -> None:
    """Replace each row by its running sums."""
    for power in range(polynomials.shape[0]):
        running = 0.0
        for case in range(polynomials.shape[1]):
            running += polynomials[power, case]
            polynomials[power, case] = running


@hot
def _fill_best_pieces(shape: GameShape, pieces: np.ndarray, count: int) -> float:
    """Give the pieces all the probability that they may hold, best first. Return the mean loss."""
    remaining = 1.0
    total = 0.0
    level = np.inf
    while remaining > 1e-14 and level > -np.inf:
        next_level = -np.inf
        for k in range(count):
            value = pieces[VALUE, k]
            if value == level:
                start = int(pieces[END, k - 1]) if k else 0
                capacity = shape.most_mass[int(pieces[END, k])] - shape.most_mass[start]
                mass = min(capacity, remaining)
                pieces[MASS, k] = mass
                remaining -= mass
                total += mass * value
            elif next_level < value < level:
                next_level = value
        level = next_level
    return total


@inner
def _record_moments(shape: GameShape, scratch: Scratch) -> None:
    """Put in `best_response` the moments of the distribution that is in `pieces`."""
    # The polynomials are done with, and their memory takes running sums over the cases.
    sums = scratch.polynomials
    pieces = scratch.pieces
    moments = shape.moments
    for power in range(len(sums)):
        clear(sums[power])
    for piece in range(len(shape.most_mass) - 1):
        term = pieces[MASS, piece]
        if term == 0.0:
            continue
        for power in range(sums.shape[0]):
            sums[power, int(pieces[CASE, piece]) + 1] = term
            term *= pieces[POINT, piece]
    _accumulate(sums)
    first_moment = len(scratch.slopes) - len(moments)
    for moment in range(len(moments)):
        first_case = moments[moment, 0]
        last_case = moments[moment, 1]
        power = moments[moment, 2]
        value = sums[power, last_case + 1] - sums[power, first_case]
        scratch.best_response[first_moment + moment] = value


@inner
def _derivative(polynomials: np.ndarray, case: int, order: int, point: float) -> float:
    """The derivative of some `order` of a case's polynomial at a point, by Horner's rule."""
    value = 0.0
    for power in range(polynomials.shape[0] - 1, order - 1, -1):
        coefficient = polynomials[power, case]
        for k in range(order):
            coefficient *= power - k
        value = value * point + coefficient
    return value


@inner
def highest_point(
    polynomials: np.ndarray, marks: np.ndarray, case: int, low: float, high: float
) -> float:
    """Return the point from `low` to `high` at which a case's polynomial is largest.

    A derivative is monotone between the roots of the next one, so bisection finds its roots. Going
    down from the linear derivative gives the critical points. `marks` is working memory for the
    roots.
    """
    degree = polynomials.shape[0] - 1
    marks[0] = low
    marks[1] = high
    count = 2
    if degree >= 2 and polynomials[degree, case] != 0.0:
        root = -polynomials[degree - 1, case] / (degree * polynomials[degree, case])
        marks[1] = min(max(root, low), high)
        marks[2] = high
        count = 3
    for order in range(degree - 2, 0, -1):
        left = low
        for k in range(1, count):
            a = left
            b = marks[k]
            left = marks[k]
            positive = _derivative(polynomials, case, order, a) > 0
            if positive != (_derivative(polynomials, case, order, b) > 0):
                for _ in range(52):
                    middle = 0.5 * (a + b)
                    if (_derivative(polynomials, case, order, middle) > 0) == positive:
                        a = middle
                    else:
                        b = middle
            marks[k] = b
        marks[count] = high
        count += 1
    best = low
    most = -np.inf
    for k in range(count):
        value = _derivative(polynomials, case, 0, marks[k])
        if value > most:
            best = marks[k]
            most = value
    return best
