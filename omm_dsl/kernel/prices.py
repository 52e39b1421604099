"""The prices of an objective: a Lagrange multiplier for each coordinate, moved by dual ascent.

A price rises while its requirement loses, and so steers the favourite away from the actions that
cause that. It aims the total at a small margin inside the limit. Prices have no part in any bound.
"The prices" in docs/theory.md has the formulas. The constants below were tuned on the tasks of
benchmarks/limits.py.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.kernel.arrays import ABANDON, COMMIT, SETTLE, LearnerState, SubgameArrays, record
from omm_dsl.kernel.game import (
    AS_PREDICTED,
    evaluate_parts,
    predict_parts,
    sum_of_parts,
)
from omm_dsl.kernel.jit import Packed, PackedList, entry, hot, nth, unpack

# For `jit.entry`: what users are told is being compiled.
PIECE = "the prices of an objective"
# As in AdaGrad, a gradient is divided by sqrt(`squares`), which is called the deviation here. It is
# clipped to MOST_GRADIENT in size, and STEP times that is added to log(unit + price).
STEP = 0.5
MOST_GRADIENT = 3.0
# The margin inside a limit, in deviations of the prediction errors and of the losses.
ERROR_MARGIN = 0.7
LOSS_MARGIN = 0.2
# Each round adds PAYBACK * (total - aim) / rounds to the gradient. So an overrun raises the price,
# and unused allowance lowers it.
PAYBACK = 0.5
# total - aim is clipped to so many deviations, or a bad spell would stop all action.
MOST_FROM_AIM = 3.0
# The cap on a price, in the unit of `_step`. There it already outweighs the objective, and a higher
# one would only take longer to fall.
MOST_UNITS = 1e4

# One coordinate's multiplier, with the sums that set its step size. The letters are the theory's,
# and saved states fix the names.
#   price (mu): what one unit of its loss costs, in units of the objective.
#   rounds (m): the sum of the predicted chances that its rounds count.
#   total (L): as in its account, but with each waiting play as it was predicted.
#   squares (Y): the sum of the squares of each `unconstrained_loss` and each error of prediction.
#   errors: the sum of the squared errors alone.
#   checked: the same sum as `rounds`, over the settled plays only.
#   own_spread: the sum, over its rounds, of the range of its predicted loss among the actions.
#   objective_spread: the same of the predicted objective. A round that opens its line in k groups
#       adds that range divided by sqrt(k).
PRICE = record("price rounds total squares errors checked objective_spread own_spread")
# One line.
#   gap: the distance to a limit on the other side of the same mean, or infinity.
#   is_enforced: whether actions that would pass its limit are ruled out.
# The rest is of the present round.
#   open_count, price: the number of its open coordinates, and the sum of their prices.
#   objective_spread, own_spread: the range among the actions of the objective, and of its loss.
#   budget: the most that it may lose, or infinity if it is not enforced.
#   loss: the drawn action's predicted loss.
#   gate_chance: the predicted chance that the round counts.
#   unconstrained_loss: the predicted loss of the strategy that pays the prices, but ignores the
#       enforced limits.
LINE = record(
    "gap price objective_spread own_spread budget loss gate_chance unconstrained_loss",
    "is_enforced open_count",
)


class PriceArrays(NamedTuple):
    """A `PRICE` for each coordinate, a `LINE` for each line, and the subgames."""

    prices: np.ndarray
    lines: np.ndarray
    subgames: PackedList[SubgameArrays]
    subgame_count: int


@entry
def update_prices(
    packed: Packed[PriceArrays], state: LearnerState, cells: np.ndarray, steps: int
) -> bool:
    """Move the open coordinates' prices, when a play is issued, settled or lost.

    A price moves at once at issue, so that a budget is not spent again while outcomes wait. The
    gradients are as follows, with the fields of a `LINE`:

        issued    unconstrained_loss, plus a payback of the total's distance from its aim
        settled   the real loss less the predicted `loss`
        lost      minus the predicted `loss`

    A loss that reads no outcome has only the first of these.
    """
    pricing = unpack(packed)
    for k in range(pricing.subgame_count):
        _predict_lines(pricing, nth(pricing.subgames, k), state, cells, steps)
    is_past_limit = False
    for block in state.opened:
        if block.lines == 0:
            break
        for k in range(block.lines):
            number = block.line + k
            multiplier = pricing.prices[block.coordinate + k]
            line = pricing.lines[number]
            if steps & COMMIT:
                _update_at_issue(multiplier, line)
                is_past_limit |= line.loss > line.budget
            if state.is_known[number]:
                continue
            if steps & SETTLE:
                _update_at_settlement(multiplier, line, state.by_line[number])
            elif steps & ABANDON:
                multiplier.rounds = max(multiplier.rounds - line.gate_chance, 0.0)
                multiplier.total -= line.loss
                _step(multiplier, -line.loss)
    state.totals[0].past_limit += is_past_limit
    return True


@hot
def _predict_lines(
    pricing: PriceArrays, subgame: SubgameArrays, state: LearnerState, cells: np.ndarray, steps: int
) -> None:
    """Fill each line's predicted `loss`, `gate_chance` and, at issue, `unconstrained_loss`."""
    losses = subgame.losses
    evaluate_parts(subgame, state, cells, AS_PREDICTED)
    for span in losses.line_spans:
        for number in range(span.start, span.stop):
            pricing.lines[number].loss = sum_of_parts(losses, state, number)
            pricing.lines[number].gate_chance = state.by_part[losses.line_gate[number]]
    if not steps & COMMIT:
        return
    predict_parts(subgame, state, cells, subgame.scratch.unconstrained)
    for span in losses.line_spans:
        for number in range(span.start, span.stop):
            pricing.lines[number].unconstrained_loss = sum_of_parts(losses, state, number)


@hot
def _update_at_issue(multiplier: Any, line: Any) -> None:
    """Count a play as it is predicted, and move the price by the unconstrained strategy's loss.

    An enforced limit holds the played total at or below 0. That hides the excess demand, which only
    the unconstrained strategy shows.
    """
    # The prices of k overlapping groups add up, and their noise grows as sqrt(k). So divide the
    # spread, and with it the `unit` of `_step`, by that factor.
    multiplier.objective_spread += line.objective_spread / math.sqrt(line.open_count)
    multiplier.own_spread += line.own_spread
    multiplier.rounds += line.gate_chance
    multiplier.total += line.loss
    multiplier.squares += line.unconstrained_loss**2
    payback = 0.0
    if line.gate_chance > 0:
        payback = (
            PAYBACK
            * _above_aim(multiplier, line.gap)
            * line.gate_chance
            / max(multiplier.rounds, 1.0)
        )
    _step(multiplier, line.unconstrained_loss + payback)


@hot
def _above_aim(multiplier: Any, gap: float) -> float:
    """Return how far a coordinate's total is above its aim, which is a margin inside its limit.

    The margin is at most half of the `gap` to an opposite limit.
    """
    deviation = math.sqrt(multiplier.squares)
    # The plays that wait will bring errors like those so far, so the sum is scaled up for them.
    errors = multiplier.errors * max(multiplier.rounds / max(multiplier.checked, 1.0), 1.0)
    margin = ERROR_MARGIN * math.sqrt(errors) + LOSS_MARGIN * deviation
    distance = multiplier.total + min(margin, gap * multiplier.rounds / 2)
    return min(max(distance, -MOST_FROM_AIM * deviation), MOST_FROM_AIM * deviation)


@hot
def _update_at_settlement(multiplier: Any, line: Any, loss: float) -> None:
    """Replace a play's predicted loss by its real `loss`, and move the price by the difference."""
    error = loss - line.loss
    multiplier.total += error
    multiplier.squares += error**2
    multiplier.errors += error**2
    multiplier.checked += line.gate_chance
    _step(multiplier, error)


@hot
def _step(multiplier: Any, gradient: float) -> None:
    """Take a step of exponentiated gradient ascent on `unit + price`, and keep the price >= 0.

    `unit` is the price at which the loss and the objective vary equally among the actions. Steps
    are additive while the price is far below it, and multiplicative far above it.
    """
    if not (gradient != 0.0 and multiplier.squares > 0 and multiplier.own_spread > 0):
        return
    # Where the objective is indifferent, prices of any size choose alike.
    unit = 1.0
    if multiplier.objective_spread > 0:
        unit = multiplier.objective_spread / multiplier.own_spread
    step = min(max(gradient / math.sqrt(multiplier.squares), -MOST_GRADIENT), MOST_GRADIENT)
    moved = (unit + multiplier.price) * math.exp(STEP * step) - unit
    multiplier.price = min(max(moved, 0.0), MOST_UNITS * unit)
