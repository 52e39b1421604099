"""The formulas of the bounds that betting proves. docs/theory.md has the symbols and the proofs."""

from __future__ import annotations

import math

import numpy as np

from omm_dsl.kernel.betting import PSI, RATES

# The floors can add at most this much to a potential that starts at 1.
RESERVE = 0.5
# The sum of 1 / ((n + 2) ln^2(n + 2)) over n >= 1 is under this.
SERIES_SUM = 1.07
# Any number of steps gives a valid bound in `largest_sum`, and more steps only tighten it.
NEWTON_STEPS = 3


def log_ceiling(delta: float) -> float:
    """Return `ln K` of Theorem 5: with probability `1 - delta`, the free wealth stays under K."""
    return math.log((1 + RESERVE) / delta)


def log_ceiling_with_room(delta: float, unsure_rounds: float, has_objective: bool) -> float:
    """Return `ln K` for a learner whose favourite has room: Theorem 9, or with an objective 10.

    With `c = 1 / delta + RESERVE` and `N` unsure rounds, `K = c (1 + 1.07 (N + 2) ln^2(N + 2) /
    delta)`. A round is *unsure* if it could have taken the potential past `1 / delta`. With no
    unsure round, `K = c`.

    Let `X` be the potential's excess over `c`, or 0. In an unsure round, the mean of `X` grows by
    at most the room, plus `c / 2` from cutting it off at 0, since a round loses at most half of the
    wealth. For a room of `c / 2` that is `c`. So with `a[k] = 1 / ((k + 2) ln^2(k + 2))`,

        a[N] * X + c * (the sum of a[k] over k > N)

    is a supermartingale, and Ville's inequality gives `K`. An objective's room of `c` is covered by
    doubling the term in `N`.
    """
    log_c = math.log(1 / delta + RESERVE)
    if not unsure_rounds:
        return log_c
    factor = 2 * SERIES_SUM if has_objective else SERIES_SUM
    growth = factor * (unsure_rounds + 2) * math.log(unsure_rounds + 2) ** 2 / delta
    return log_c + math.log1p(growth)


def largest_sum(log_level: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """Solve `sum over rates of exp(rate * S - penalty) = exp(log_level)` for S, from above.

    `penalty` has a row for each equation and a column for each rate. An infinite entry leaves its
    rate out of the sum.
    """
    # With the rates first, each sum over them runs along whole rows, which is faster.
    costs = log_level + np.ascontiguousarray(penalty.T)
    rates = RATES[:, None]
    # Any one term gives an upper bound on S. Start from the best of them.
    sums = (costs / rates).min(axis=0)
    # Newton's method on the logarithm of the sum. That is convex, so no step goes below the root.
    for _ in range(NEWTON_STEPS):
        terms = np.exp(rates * sums - costs)
        total = terms.sum(axis=0)
        sums = sums - np.log(total) * total / (terms * rates).sum(axis=0)
    return sums


def largest_noise(
    squares: np.ndarray, ranges: np.ndarray, backlogs: np.ndarray, log_inverse_delta: float
) -> np.ndarray:
    """Return how far a sum of losses can be from the sum of their conditional means: Theorem 17.

    The losses are at most `ranges` in size, `squares` sums their squares, and up to `backlogs`
    plays waited at once. Each mean is given what was known when its play was issued. The result is
    the half-width of a confidence sequence: it holds on both sides and at all times, but for a
    chance of `exp(-log_inverse_delta)`.
    """
    log_level = log_inverse_delta + np.log(2 * len(RATES) * (backlogs + 1.0))
    waiting = backlogs - 1
    penalty = np.outer((squares / ranges**2 + waiting) / backlogs, PSI)
    return ranges * (backlogs * largest_sum(log_level, penalty) + 2 * waiting)
